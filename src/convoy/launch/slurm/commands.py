"""SLURM's own commands, repeated while its controller is too busy to answer."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from convoy_envs.refusal import Refusal

Answer = TypeVar("Answer")

PAUSES = (1, 2, 4, 8, 15, 30, 30)  # seconds between tries
SECONDS_TO_CATCH_UP = 2
_BUSY = re.compile(
    "Socket timed out|Unable to contact slurm controller|Zero Bytes were transmitted|temporarily un|standby mode"
    "|Communication .* failure|Connection (refused|reset|timed out)|Unexpected message received|rate limit exceeded"
)
_SETTINGS = ("SLURM_CONF", "SLURM_JWT", "SLURM_MPI_TYPE")  # the site's or the user's, whatever the job


class Declined(Refusal):
    """A command of SLURM's has failed."""


class Busy(Declined):
    """The controller has not answered. It may still have done what it was asked."""


def run(*command: str, environment: dict[str, str] | None = None) -> str:
    """Run a command once, and return its output."""
    if not shutil.which(command[0]):
        raise Refusal(f"SLURM's {command[0]} is not on this machine's PATH. Run on a login node, or use cluster=local.")
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        complaint = " ".join((done.stderr or done.stdout).split()).rstrip(".") or f"status {done.returncode}"
        raise (Busy if _BUSY.search(complaint) else Declined)(f"{command[0]} failed: {complaint}.")
    return done.stdout.strip()


def patiently(attempt: Callable[[], Answer]) -> Answer:
    """Try again, ever more slowly, while the controller is busy."""
    for pause in PAUSES:
        try:
            return attempt()
        except Busy as busy:
            print(f"{busy} Trying again in {pause} s.", file=sys.stderr, flush=True)
            time.sleep(pause)
    try:
        return attempt()
    except Busy as busy:  # not Busy any more, or the caller would repeat all the retries
        raise Declined(f"{busy} SLURM's controller stays out of reach: see `scontrol ping`.") from None


def ask(program: str, *arguments: str, cluster: str | None = None) -> str:
    """Run a query on `cluster`, or on this machine's own. Times come as seconds since 1970."""
    # SQUEUE_STATES and its like would hide jobs, and SLURM_CLUSTERS would send the question elsewhere.
    ignored = ("SQUEUE_", "SLURM_CLUSTERS")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ignored)}
    environment["SLURM_TIME_FORMAT"] = "%s"
    return patiently(lambda: run(program, *on_cluster(cluster), *arguments, environment=environment))


def submit(script: str, clusters: str | None) -> tuple[str, str | None]:
    """Submit a script once, also to a controller that is too busy to say whether it has taken it.

    `script` must have a path that no other job has had. SLURM picks one of `clusters`, which is a list or `all`.
    Returns the job's number and its cluster, which is None for this machine's own.
    """
    tried = False

    def attempt() -> tuple[str, str | None]:
        nonlocal tried
        if tried and (queued := _look_up(script, clusters)):
            return queued
        tried = True
        answer = run("sbatch", "--parsable", *on_cluster(clusters), script, environment=outside_the_job(os.environ))
        if not (found := re.search(r"^(\d+)(?:;(\S+))?$", answer, re.MULTILINE)):  # sites add lines of their own
            raise Declined(f"sbatch named no job, but said {answer!r}.")
        return found[1], found[2]

    return patiently(attempt)


def _look_up(script: str, clusters: str | None) -> tuple[str, str | None] | None:
    question = ("squeue", "--me", "--all", "--states=all", "--noheader", "--Format=ArrayJobID:|,Cluster:|,Command:")
    for pause in (0, SECONDS_TO_CATCH_UP):  # a controller that recovers may answer us before it gets to the script
        time.sleep(pause)
        queue = ask(*question, cluster=clusters)
        if found := re.search(rf"^(\d+)\|(.*?)\|{re.escape(script)}$", queue, re.MULTILINE):
            return found[1], found[2] if clusters else None
    return None


def outside_the_job(environment: Mapping[str, str]) -> dict[str, str]:
    """Without the variables that describe the job we are in.

    A job inherits them from the one that submits it. srun takes them as options, and then asks for the other job's
    cores, GPUs or memory.
    """
    inherited = ("SLURM_", "SLURMD_", "SRUN_") if "SLURM_JOB_ID" in environment else ()
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_SETTINGS) or not name.startswith(inherited)
    }


def on_cluster(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def own_job(field: str) -> str:
    """A field of this job, by its name in `squeue --Format`."""
    return ask("squeue", "--noheader", "--states=all", f"--jobs={own_id()}", f"--Format={field}:64")


def own_id() -> str:
    """This job's id. In an array it includes the task, since the last task's own number would name the whole array."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", "0"))


def allocation() -> dict[str, int]:
    """The CPUs that this job has on each of its nodes."""
    nodes = ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    return dict(zip(nodes, cpu_counts(os.environ["SLURM_JOB_CPUS_PER_NODE"]), strict=True))


def cpu_counts(compressed: str) -> list[int]:
    """`8(x2),4` is 8, 8 and 4."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", compressed)
    return [int(cpus) for cpus, times in runs for _ in range(int(times or 1))]


def node_address(node: str) -> str | None:
    """The name or address by which SLURM itself reaches the node, unless `PrivateData=nodes` hides it."""
    try:
        found = re.search(r"\bNodeAddr=(\S+)", ask("scontrol", "show", "node", node))
    except Declined:
        return None
    return found[1] if found else None


def in_queue(ids: Iterable[str], cluster: str | None = None) -> set[str]:
    """Those of the user's jobs that wait, run or are about to be requeued. It needs no accounting database."""
    queue = ask("squeue", "--me", "--all", "--array", "--noheader", "--format=%i", cluster=cluster)
    return set(ids) & set(queue.split())


def largest_array(cluster: str | None) -> int:
    """How many jobs one submission may hold: 1 where arrays are switched off."""
    config = ask("scontrol", "show", "config", cluster=cluster)
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", config)
    return max(min(map(int, limits)), 1)
