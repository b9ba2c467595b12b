"""`-m`, from start to end: work out a sweep's jobs, launch the unfinished ones, and tell how each ended."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from subprocess import STDOUT

from convoy.cluster.allocation import require_cpus
from convoy.cluster.resources import cores, local_cpus
from convoy.config import overrides
from convoy.config.locations import python_path
from convoy.errors import Interrupted, Refusal
from convoy.launch.children import relaying_signals
from convoy.launch.exits import FAILED, REFUSED
from convoy.launch.jobs import Job, expand, text_override
from convoy.launch.settings import SweepSettings


def sweep(typed: Sequence[str]) -> int:
    """The exit status: 0 if every job has finished, 2 if all the others were refused, and else 1."""
    parsed = overrides.parse(typed)
    for_hydra = [override for override in parsed if override.key_or_group.startswith(("hydra.", "hydra/"))]
    settings = SweepSettings(for_hydra)
    jobs, refused = expand([override for override in parsed if override not in for_hydra], settings.folder)
    if not jobs:
        raise next(iter(refused.values()))
    launch = _launcher(jobs, settings)
    try:
        settings.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(f"Cannot make the sweep's folder: {error}. Choose another with hydra.sweep.dir=DIR.") from None

    unfinished = [job for job in jobs if not job.is_finished()]
    print(f"Sweep folder: {settings.folder}\nJobs: {len(jobs) + len(refused)}, to run: {len(unfinished)}", flush=True)
    for name, refusal in refused.items():
        print(f"Refused {name}: {refusal}", file=sys.stderr)
    again = "To finish the rest, repeat the command with " + shlex.quote(
        text_override("hydra.sweep.dir", settings.folder)
    )
    try:
        statuses = (launch(unfinished) if unfinished else {}) | dict.fromkeys(refused, REFUSED)
    except KeyboardInterrupt:
        print(again)
        raise

    for name in (*(job.name for job in jobs), *refused):
        print(f"  {_verdict(statuses.get(name)):<18} {name}")
    if not (bad := set(statuses.values()) - {0}):
        return 0
    print(again)
    return REFUSED if bad == {REFUSED} else FAILED


def _launcher(jobs: Sequence[Job], settings: SweepSettings) -> Callable[[Sequence[Job]], dict[str, int]]:
    on_slurm = {job.config.cluster.name == "slurm" and job.config.mode != "check" for job in jobs}
    if True not in on_slurm and settings.launcher != "slurm":
        at_once = _jobs_at_once(settings)
        _check_allocation(jobs, at_once)
        return partial(_run_here, sweep_dir=settings.folder, at_once=at_once)
    if len(on_slurm) > 1 or settings.launcher not in (None, "slurm"):
        raise Refusal("A sweep runs either here or on SLURM. With cluster=slurm, give no other cluster or launcher.")
    from convoy.launch.slurm.array import JobArray

    return JobArray(settings).run


def _jobs_at_once(settings: SweepSettings) -> int:
    count = settings.launcher_keys(settings.launcher or "basic").get("n_jobs", 1)
    if not isinstance(count, int) or (count < 1 and count != -1):
        raise Refusal(f"hydra.launcher.n_jobs={count} must be at least 1, or -1 for a job per core.")
    return cores() if count == -1 else count


def _check_allocation(jobs: Sequence[Job], at_once: int) -> None:
    """Check that the jobs that run side by side fit together. Each job checks only its own needs."""
    needs = sorted(local_cpus(job.config.cluster, job.config.cluster.fixed_runners or 0) for job in jobs)[-at_once:]
    if len(needs) > 1:
        require_cpus(sum(needs), f"{len(needs)} jobs at a time", "hydra.launcher.n_jobs or cluster.runners")


def _run_here(jobs: Sequence[Job], sweep_dir: Path, at_once: int) -> dict[str, int]:
    """Each job's exit status. A stop signal lets the running ones save, and starts no other."""
    at_once = min(at_once, len(jobs))
    share = max(cores() // at_once, 1)  # or each job that chooses its own runners would take every core
    environment = os.environ | {"PYTHONPATH": python_path(), "LOKY_MAX_CPU_COUNT": str(share)}

    def run(job: Job) -> int:
        if children.received:
            return 0
        log = sweep_dir / f"{job.name}.log" if at_once > 1 else None  # their lines would mix on the terminal
        print(f"Starting {job.name}" + (f", with its output in {log}" if log else ""), flush=True)
        with log.open("ab") if log else nullcontext() as output:
            return children.run(job.overrides, env=environment, stdout=output, stderr=STDOUT if log else None)

    with relaying_signals() as children, ThreadPoolExecutor(at_once) as pool:
        statuses = dict(zip((job.name for job in jobs), pool.map(run, jobs), strict=True))
    if children.received:
        raise Interrupted(children.received)
    return statuses


def _verdict(status: int | None) -> str:
    return {None: "finished earlier", 0: "finished", REFUSED: "refused"}.get(status, f"failed with {status}")
