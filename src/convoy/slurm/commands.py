"""Asking SLURM, through its own commands."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable

from convoy_envs.refusal import Refusal


def ask(*command: str) -> str:
    """What a command prints, with times as seconds since 1970."""
    if not shutil.which(command[0]):
        raise Refusal(f"SLURM's {command[0]} is not on this machine's PATH. Run on a login node, or use cluster=local.")
    # SQUEUE_STATES and its like would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    environment["SLURM_TIME_FORMAT"] = "%s"
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.strip()


def own_job(field: str) -> str:
    """A field of this job, by its name in `squeue --Format`."""
    return ask("squeue", "--noheader", "--states=all", f"--jobs={own_id()}", f"--Format={field}:64")


def own_id() -> str:
    """An array's last task has the array's own number, which would name all of its tasks."""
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


def node_address(node: str) -> str:
    """The name or address by which SLURM itself reaches the node."""
    found = re.search(r"\bNodeAddr=(\S+)", ask("scontrol", "show", "node", node))
    return found[1] if found else node


def in_queue(ids: Iterable[str]) -> set[str]:
    """Those of the user's jobs that wait, run or are about to be requeued. It needs no accounting database."""
    return set(ids) & set(ask("squeue", "--me", "--all", "--array", "--noheader", "--format=%i").split())
