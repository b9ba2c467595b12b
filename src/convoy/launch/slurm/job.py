"""What a job does: start Ray, run Convoy on it, and queue again if a signal has cut the run short."""

import json
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from convoy.config.compose import compose
from convoy.config.locations import config_flags_applied, project_root
from convoy.config.schema import validate
from convoy.launch.children import relaying_signals
from convoy.launch.exits import REFUSED, SIGNALLED, exit_status
from convoy.launch.jobs import text_override
from convoy.launch.slurm import commands
from convoy.launch.slurm.ray_cluster import ray_cluster
from convoy.launch.slurm.snapshot import taken_at
from convoy_envs.refusal import Refusal

MOST_REQUEUES = 100  # so that a job too short to finish an iteration does not go round for ever


def run_job(overrides: Sequence[str], most_requeues: int = MOST_REQUEUES) -> int:
    """The run's exit status."""
    with relaying_signals() as children:
        try:
            with ray_cluster() as (address, environment):
                status = children.run([*overrides, text_override("cluster.address", address)], env=environment)
        except Exception:
            if not children.received:
                raise
            status = SIGNALLED + children.received  # the signal also reached Ray while it was starting
        if children.received not in (None, signal.SIGINT) and status not in (0, REFUSED):
            try:
                _requeue(most_requeues)
            except commands.Declined as declined:
                print(f"{declined} If the job does not come back, submit it with the same run_dir.", file=sys.stderr)
    return status


def _requeue(most: int) -> None:
    # TERM also comes with scancel, and when SLURM requeues a job by itself. The job is then no longer running.
    if commands.own_job("State") != "RUNNING":
        return
    if commands.restarts() >= most:
        print(f"The job has been requeued {most} times, and ends here.", flush=True)
        return
    print("Requeueing the job, to resume from its last checkpoint.", flush=True)
    commands.ask("scontrol", "requeue", commands.own_id())


def _run_from_sbatch(overrides: Sequence[str]) -> int:
    if {"-m", "--multirun"} & set(overrides):
        raise Refusal("A job is one run. Submit a sweep from the login node: convoy -m cluster=slurm seed=0,1,2")
    config = validate(compose(*overrides))
    if config.cluster.address:
        raise Refusal("The job starts a Ray cluster of its own. Leave out cluster=ray and cluster.address.")
    # The snapshot's time and the job's number stay the same over requeues.
    name = f"{taken_at(project_root()):%Y-%m-%d_%H-%M-%S}_job{commands.own_id()}"
    run_dir = config.run_dir or Path("outputs", f"{config.env.name}_{config.algo.name}", name)
    return run_job([*overrides, text_override("run_dir", run_dir.absolute())])


def _run_from_sweep(submission: Path, most_requeues: int, number: int) -> int:
    """The status goes into a file, since many sites keep no record of a job that has ended."""
    overrides = json.loads((submission / "jobs.json").read_text())[number]
    status = exit_status(lambda: run_job(overrides, most_requeues))
    (submission / f"{number}.status").write_text(str(status))
    return status


def _main(arguments: Sequence[str]) -> int:
    with config_flags_applied(arguments) as rest:
        match rest:
            case ["--of-sweep", folder, most_requeues, number]:
                return _run_from_sweep(Path(folder), int(most_requeues), int(number))
            case _:
                return _run_from_sbatch(rest)


if __name__ == "__main__":
    sys.exit(exit_status(lambda: _main(sys.argv[1:])))
