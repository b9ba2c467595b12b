"""Submits a sweep as job arrays, and waits for them."""

import json
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from convoy.cluster.signals import handling_signals, interruptible
from convoy.launch.exits import FAILED, REFUSED
from convoy.launch.jobs import Job
from convoy.launch.settings import SweepSettings
from convoy.launch.slurm import commands, snapshot
from convoy.launch.slurm.script import BatchScript
from convoy.runs.files import write_json
from convoy_envs.refusal import Refusal

LONGEST_PAUSE = 60  # seconds between questions to SLURM
_WHERE_TO_CHANGE = "Their options come from jobs/train.sbatch and hydra.launcher."


@dataclass(frozen=True)
class _Array:
    number: str
    cluster: str | None  # None is this machine's own
    size: int

    @property
    def ids(self) -> list[str]:
        return [f"{self.number}_{task}" for task in range(self.size)] if self.size > 1 else [self.number]


class JobArray:
    def __init__(self, settings: SweepSettings) -> None:
        if not shutil.which("sbatch"):
            raise Refusal("cluster=slurm needs sbatch, which is not on the PATH. Run on a login node, or drop it.")
        self.sweep_dir = settings.folder
        self.script = BatchScript(settings.launcher_keys("slurm"), settings.typed_keys(), self.sweep_dir)

    def run(self, jobs: Sequence[Job]) -> dict[str, int]:
        """Each job's exit status."""
        self._refuse_if_queued(jobs)
        self.script.logs.mkdir(parents=True, exist_ok=True)
        submission = Path(tempfile.mkdtemp(prefix=".submission-", dir=self.sweep_dir))
        snapshot.take(submission / "code")
        (submission / "jobs.json").write_text(json.dumps([job.overrides for job in jobs]))
        arrays: list[_Array] = []
        try:
            with handling_signals(), interruptible():
                self._submit_all(jobs, submission, arrays)
                print("Waiting for the jobs. They go on without this command.", flush=True)
                _wait_for([job_id for array in arrays for job_id in array.ids], arrays[0].cluster)
        except KeyboardInterrupt:
            if arrays:
                print("The jobs go on. To end them:", _scancel([array.number for array in arrays], arrays[0].cluster))
            raise
        submitted = sum(array.size for array in arrays)
        statuses = {int(file.stem): int(file.read_text() or FAILED) for file in submission.glob("*.status")}
        return {job.name: statuses.get(n, FAILED if n < submitted else REFUSED) for n, job in enumerate(jobs)}

    def _refuse_if_queued(self, jobs: Sequence[Job]) -> None:
        """An earlier command may have submitted some of them."""
        folders = {str(job.run_dir) for job in jobs}
        receipts = [json.loads(file.read_text()) for file in self.sweep_dir.glob(".submission-*/*.receipt")]
        for cluster in {receipt["cluster"] for receipt in receipts}:
            places = (receipt["run_dirs"] for receipt in receipts if receipt["cluster"] == cluster)
            ids = [job_id for run_dirs in places for job_id, folder in run_dirs.items() if folder in folders]
            if ids and (queued := commands.in_queue(ids, cluster)):
                raise Refusal(
                    f"SLURM's queue still has {len(queued)} of these jobs. Repeat the command when they have ended, "
                    f"or end them with: {_scancel(sorted(queued), cluster)}"
                )

    def _submit_all(self, jobs: Sequence[Job], submission: Path, arrays: list[_Array]) -> None:
        """Add to `arrays` as many as SLURM takes."""
        clusters = self.script.clusters()
        names = clusters.split(",") if clusters and clusters != "all" else [None]
        size = min(commands.largest_array(name) for name in names)
        # SLURM limits each array by itself. So only this many run side by side, and each later one follows another.
        abreast = max(self.script.parallelism // size, 1)
        for start in range(0, len(jobs), size):
            numbers = range(len(jobs))[start : start + size]
            after = arrays[-abreast].number if len(arrays) >= abreast else None
            (file := submission / f"from-{start}.sbatch").write_text(self.script.text(submission, numbers, after))
            try:
                number, clusters = commands.submit(str(file), clusters)  # a job can follow only one of its own cluster
            except commands.Declined as declined:
                if not arrays:
                    shutil.rmtree(submission)
                    raise Refusal(f"SLURM does not take the jobs: {declined} {_WHERE_TO_CHANGE}") from None
                print(f"SLURM does not take the last {len(jobs) - start} jobs: {declined}", file=sys.stderr)
                return
            arrays.append(array := _Array(number, clusters, len(numbers)))
            submitted = dict(zip(array.ids, jobs[start:], strict=False))
            run_dirs = {job_id: str(job.run_dir) for job_id, job in submitted.items()}
            write_json(submission / f"{number}.receipt", {"cluster": clusters, "run_dirs": run_dirs})
            for job_id, job in submitted.items():
                where = f"job {job_id} on cluster {clusters}" if clusters else f"job {job_id}"
                print(f"Submitted {job.name} as {where}, with its output in {self.script.logs}/{job_id}.out")


def _scancel(ids: Sequence[str], cluster: str | None) -> str:
    return shlex.join(["scancel", *commands.on_cluster(cluster), *ids])


def _wait_for(ids: Sequence[str], cluster: str | None) -> None:
    started = time.monotonic()
    while True:
        time.sleep(min(2 + (time.monotonic() - started) / 20, LONGEST_PAUSE))
        with suppress(commands.Declined):  # the jobs outlast a controller that is away for hours
            if not commands.in_queue(ids, cluster):
                return
