"""What a SLURM job or a container may use on this node.

Many sites enforce none of a job's limits, so both SLURM and Linux's control groups are asked.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from convoy_envs.refusal import Refusal

MIB = 2**20
# By the type of the mount: the files of the limit and of the use, and the prefix of totals in memory.stat.
_CGROUP_NAMES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


def allocated_cpus() -> int | None:
    """The job's CPUs on this node. None outside a job, and in the shell that salloc leaves on a login node."""
    return _count("SLURM_CPUS_ON_NODE") or None


def allocated_gpus() -> int:
    if count := _count("SLURM_GPUS_ON_NODE"):
        return count
    ids = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")  # before SLURM 21.08
    return len(ids.split(",")) if ids else 0


def allocated_memory() -> int | None:
    """In bytes. None also for `--mem=0`, which is all that the node has."""
    if not (cpus := allocated_cpus()):
        return None
    units = {"NODE": 1, "CPU": cpus, "GPU": allocated_gpus()}
    told = [mib for unit, count in units.items() if (mib := _count(f"SLURM_MEM_PER_{unit}") * count)]
    return int((told[0] if len(told) == 1 else _mib_on_record(units)) * MIB) or None


def cgroup_memory_left(process: Path = Path("/proc/self")) -> int | None:
    """Bytes below the tightest limit, if there is one. SLURM sets it on the job, some levels above the process."""
    left = []
    for kind, group in _cgroups(process):
        limit, use, total = _CGROUP_NAMES[kind]
        with suppress(OSError, ValueError):  # a group without a limit has no such file, or "max" in it
            stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            cache = sum(int(stat.get(total + name, 0)) for name in ("active_file", "inactive_file"))  # gives way
            left.append(int((group / limit).read_text()) - int((group / use).read_text()) + cache)
    return min(left, default=None)


def require_cpus(needed: int, by: str, keys: str) -> None:
    """Refuse to use more CPUs than the job has, since they belong to other jobs. Outside SLURM there is no limit."""
    if (cpus := allocated_cpus()) and needed > cpus:
        raise Refusal(
            f"{by} need {needed} CPUs, and SLURM has allocated {cpus} on this node. "
            f"Lower {keys}, or ask SLURM for --cpus-per-task={needed}."
        )


def _mib_on_record(units: dict[str, int]) -> float:
    """Ask the controller, and give up if it is busy.

    A job started by srun has no variable for its memory, and one submitted from another job may have that one's too.
    """
    environment = {name: value for name, value in os.environ.items() if name != "SLURM_CLUSTERS"}
    with suppress(KeyError, OSError, subprocess.SubprocessError):
        question = ["scontrol", "show", "job", os.environ["SLURM_JOB_ID"]]
        record = subprocess.run(question, env=environment, capture_output=True, text=True, timeout=10).stdout
        if found := re.search(r"\bMemPerTres=gres[:/]gpu[:=](\d+)", record):
            return int(found[1]) * units["GPU"]
        if found := re.search(r"\bMinMemory(Node|CPU)=([\d.]+)([MGT])", record):
            return float(found[2]) * 1024 ** "MGT".index(found[3]) * units[found[1].upper()]
    return 0


def _cgroups(process: Path) -> Iterator[tuple[str, Path]]:
    """The process's own group and those above it, as far up as they are mounted."""
    try:
        memberships, mounts = ((process / name).read_text().splitlines() for name in ("cgroup", "mountinfo"))
    except OSError:  # not Linux
        return
    own = {}
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for mount in mounts:
        (root, folder), kind = mount.split()[3:5], mount.partition(" - ")[2].split()[0]
        if kind in own and own[kind].is_relative_to(root):  # a container sees only its own part of the tree
            inside = own[kind].relative_to(root)
            yield from ((kind, folder / level) for level in (inside, *inside.parents))


def _count(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
