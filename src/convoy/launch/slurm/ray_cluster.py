"""A Ray cluster over the nodes of this job."""

import ipaddress
import os
import re
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from convoy.launch.children import python_module
from convoy.launch.slurm import commands
from convoy.launch.slurm.node import READY

SECONDS_TO_END = 15
_NODE = "convoy.launch.slurm.node"
_SRUN = ("srun", "--overlap", "--export=ALL")
# srun gets only these. It would apply the others, which describe the whole job or its submitter's, to each step.
_WHICH_JOB = ("SLURM_JOB_ID", "SLURM_JOB_NAME", "SLURM_SUBMIT_", "SLURM_WORKING_CLUSTER")


class JobSteps:
    """Starts Python on another node of this job, with all that the job has there."""

    def __init__(self, nodes: Sequence[str], environment: Mapping[str, str]) -> None:
        """Run one step on all nodes to learn what each has. With `PrivateData=nodes`, scontrol cannot tell."""
        self.environment = commands.outside_the_job(environment)
        self.environment |= {name: value for name, value in environment.items() if name.startswith(_WHICH_JOB)}
        tasks = sum(commands.cpu_counts(environment["SLURM_TASKS_PER_NODE"]))  # the job's GPUs may go by the task
        report = 'echo "node=$SLURMD_NODENAME gpus=$SLURM_STEP_GPUS head=$SLURM_LAUNCH_NODE_IPADDR"'
        command = [*_SRUN, f"--nodes={len(nodes)}", f"--ntasks={tasks}", "--input=none", "/bin/sh", "-c", report]
        survey = subprocess.run(command, env=self.environment, stdout=subprocess.PIPE, text=True).stdout
        self.gpus: dict[str, set[str]] = {node: set() for node in nodes}
        self.head_seen_from: dict[str, str] = {}
        for node, gpus, head in re.findall(r"node=(\S+) gpus=(\S*) head=(\S+)", survey):  # a line for each task
            self.gpus[node].update(re.findall(r"\d+", gpus))
            self.head_seen_from[node] = head
        if silent := [node for node in nodes if node not in self.head_seen_from]:
            raise RuntimeError(f"No step started on {', '.join(silent)}. SLURM's own message is above.")

    def python(self, node: str, arguments: Sequence[str]) -> subprocess.Popen[str]:
        """A step for each node, so that the loss of one does not end the others. Its input and output are pipes."""
        step = [*_SRUN, "--nodes=1", "--ntasks=1", f"--nodelist={node}", "--whole"]
        if any(self.gpus.values()):  # a step that names no GPUs is held to the job's total
            step += [f"--gpus={len(self.gpus[node])}" if self.gpus[node] else "--gres=none"]
            # SLURM 22.05 also tries that number on nodes outside --nodelist, and gives up if they have fewer.
            step += ["--exclude=" + ",".join(other for other in self.gpus if other != node)]
        python = os.environ.get("CONVOY_PYTHON") or sys.executable  # a step starts outside our container
        command = [*step, python, "-P", *arguments]
        return subprocess.Popen(command, env=self.environment, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@contextmanager
def ray_cluster() -> Iterator[tuple[str, dict[str, str]]]:
    """Yields its address, and the environment that a run needs to join it."""
    cpus = commands.allocation()
    head = os.environ["SLURMD_NODENAME"]
    others = [node for node in cpus if node != head]
    # The token is passed on in the environment alone. Each start of the job has a new one.
    environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    environment |= {"RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0", "CONVOY_CLUSTER_CPUS": str(sum(cpus.values()))}
    environment.pop("SLURM_STEP_GPUS", None)  # after sbatch in an interactive job, they are that job's
    if not others:
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray's switch for staying on 127.0.0.1
    nodes: list[subprocess.Popen[str]] = []
    steps = JobSteps(list(cpus), environment) if others else None
    try:
        ip = _head_ip(head, others[0], steps) if steps else "127.0.0.1"
        command, pipe = [*python_module(_NODE), ip, str(cpus[head])], subprocess.PIPE
        nodes.append(subprocess.Popen(command, env=environment, text=True, stdin=pipe, stdout=pipe))
        address = _address_once_up(nodes[0], head)
        if steps:
            for node in others:
                nodes.append(steps.python(node, ["-m", _NODE, _listed_ip(node) or "auto", str(cpus[node]), address]))
        for node, process in zip(others, nodes[1:], strict=True):
            _address_once_up(process, node)
        shares = ", ".join(f"{node} with {count} CPU{'s' * (count > 1)}" for node, count in cpus.items())
        print(f"Ray is up at {address}, on {shares}.", flush=True)
        yield address, environment
    finally:
        _end(nodes[1:])  # stop the other nodes first, or they report the head's loss
        _end(nodes[:1])


def _address_once_up(process: subprocess.Popen[str], node: str) -> str:
    for line in process.stdout or ():
        if line.startswith(READY):
            return line.removeprefix(READY).strip()
    raise RuntimeError(f"Ray did not start on {node}. Its own message is above.")


def _end(nodes: Sequence[subprocess.Popen[str]]) -> None:
    for process in nodes:
        assert process.stdin is not None
        process.stdin.close()
    for process in nodes:
        try:
            process.wait(SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            process.kill()


def _listed_ip(node: str) -> str | None:
    address = commands.node_address(node)
    return socket.gethostbyname(address) if address else None


def _head_ip(head: str, neighbour: str, steps: JobSteps) -> str:
    """The head's address.

    SLURM may hide it, and many hosts resolve their own name to loopback, so another node may be asked.
    """
    own, other = _listed_ip(head), _listed_ip(neighbour)
    if own and other and (not ipaddress.ip_address(own).is_loopback or ipaddress.ip_address(other).is_loopback):
        return own
    return steps.head_seen_from[neighbour]
