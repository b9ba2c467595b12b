"""A Ray cluster over the nodes of this job."""

import ipaddress
import os
import secrets
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from convoy.slurm import commands
from convoy.slurm.node import READY
from convoy.sweeps.children import python_module

SECONDS_TO_END = 15


@contextmanager
def ray_cluster() -> Iterator[tuple[str, dict[str, str]]]:
    """Yields its address, and the environment that a run needs to join it."""
    cpus = commands.allocation()
    head = os.environ["SLURMD_NODENAME"]
    others = [node for node in cpus if node != head]
    # The token is passed on in the environment alone. Each start of the job has a new one.
    environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    environment |= {"RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0", "CONVOY_CLUSTER_CPUS": str(sum(cpus.values()))}
    if not others:
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray's switch for staying on 127.0.0.1
    nodes: list[subprocess.Popen[str]] = []

    def start(node: str, ip: str, *head_address: str) -> None:
        # A step for each node, so that the loss of one does not end the others.
        step = ["srun", "--overlap", "--export=ALL", "--nodes=1", "--ntasks=1", f"--nodelist={node}"]
        step += [f"--cpus-per-task={cpus[node]}"]
        command = [*(step if head_address else []), *python_module("convoy.slurm.node"), ip, str(cpus[node])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        nodes.append(subprocess.Popen([*command, *head_address], env=environment, text=True, **pipes))  # type: ignore[call-overload]

    try:
        start(head, _own_ip(head, others[0]) if others else "127.0.0.1")
        address = _address_once_up(nodes[0], head)
        for node in others:
            start(node, _ip(node), address)
        for node, process in zip(others, nodes[1:], strict=True):
            _address_once_up(process, node)
        shares = ", ".join(f"{node} with {count} CPU{'s' * (count > 1)}" for node, count in cpus.items())
        print(f"Ray is up at {address}, on {shares}.", flush=True)
        yield address, environment
    finally:
        _end(nodes[1:])  # before the head, whose loss they would complain of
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


def _ip(node: str) -> str:
    return socket.gethostbyname(commands.node_address(node))


def _own_ip(node: str, neighbour: str) -> str:
    """Many systems resolve their own name to loopback. The route to another node of the job then tells."""
    own, other = _ip(node), _ip(neighbour)
    if not ipaddress.ip_address(own).is_loopback or ipaddress.ip_address(other).is_loopback:
        return own
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((other, 9))  # sends nothing
        return str(route.getsockname()[0])
