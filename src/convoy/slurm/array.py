"""Submits a sweep as a job array through Hydra's submitit launcher, and waits for it."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.types import HydraContext
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import SlurmLauncher
from omegaconf import DictConfig, OmegaConf
from submitit import SlurmJob
from submitit.core.utils import FailedJobError

from convoy.cluster.signals import handling_signals, interruptible
from convoy.exits import FAILED, exit_status
from convoy.slurm import commands, snapshot
from convoy.slurm.job import run_job
from convoy.slurm.site import read_site
from convoy.sweeps.jobs import Job, text_override
from convoy.sweeps.settings import SweepSettings
from convoy_envs.refusal import Refusal

LONGEST_PAUSE = 60  # seconds between questions to SLURM
_NOT_FOR_ARRAYS = ("nodes", "ntasks", "ntasks_per_node", "output", "error", "signal", "open_mode", "array")
_SBATCH_NAMES = {"timeout_min": "time", "mem_gb": "mem", "name": "job_name"}  # where the launcher has its own


class JobArray:
    def __init__(self, settings: SweepSettings) -> None:
        if not shutil.which("sbatch"):
            raise Refusal("cluster=slurm needs sbatch, which is not on the PATH. Run on a login node, or drop it.")
        self.sweep_dir, self.site = settings.folder, read_site()
        if "%" in str(self.sweep_dir):
            raise Refusal(f"SLURM reads the % in {self.sweep_dir} as a pattern. Choose another hydra.sweep.dir.")
        self.config = settings.hydra_config(
            "submitit_slurm",
            text_override("hydra.sweep.dir", self.sweep_dir),
            "hydra.sweep.subdir=slurm",
            "hydra.output_subdir=null",
            "hydra.job.chdir=false",
            "hydra/job_logging=none",
            "hydra.launcher.name=convoy",
            "hydra.launcher.stderr_to_stdout=true",
            "hydra.launcher.submitit_folder=${hydra.sweep.dir}/slurm",
        )
        launcher = self.config.hydra.launcher
        if launcher.nodes != 1 or launcher.tasks_per_node != 1:
            raise Refusal("A sweep's jobs have one node and one task each. Submit larger runs with jobs/train.sbatch.")
        typed = [override.key_or_group.removeprefix("hydra.launcher.") for override in settings.launcher_overrides]
        overruled = {*_NOT_FOR_ARRAYS, *(_SBATCH_NAMES.get(key, key) for key in typed)}
        self.options = {name.replace("-", "_"): value for name, value in self.site.options.items()}
        self.options = {name: value for name, value in self.options.items() if name not in overruled}

    def run(self, jobs: Sequence[Job]) -> dict[str, int]:
        """Each job's exit status."""
        submission = Path(tempfile.mkdtemp(prefix=".submission-", dir=self.sweep_dir))
        snapshot.take(submission / "code")
        ids = self._submit(jobs, submission)
        for job, job_id in zip(jobs, ids, strict=True):
            print(f"Submitted {job.name} as job {job_id}, with its output in {self.sweep_dir}/slurm/{job_id}_0_log.out")
        print("Waiting for the jobs. They go on without this command.", flush=True)
        try:
            _wait_for(ids)
        except KeyboardInterrupt:
            print(f"The jobs go on. To end them: scancel {ids[0].partition('_')[0]}")
            raise
        statuses = {file.stem: int(file.read_text() or FAILED) for file in submission.glob("*.status")}
        return {job.name: statuses.get(str(number), FAILED) for number, job in enumerate(jobs)}

    def _submit(self, jobs: Sequence[Job], submission: Path) -> list[str]:
        code = shlex.quote(os.pathsep.join(str(submission / "code" / part) for part in ("src", "envs")))
        params = OmegaConf.to_container(self.config.hydra.launcher, resolve=True)
        assert isinstance(params, dict)
        del params["_target_"]
        params["setup"] = [
            self.site.setup,
            *(params["setup"] or ()),
            f"export PYTHONPATH={code}${{PYTHONPATH:+:$PYTHONPATH}}",
        ]
        params["additional_parameters"] = {"requeue": True, **self.options, **params["additional_parameters"]}
        cpus = params["additional_parameters"].get("cpus_per_task") or params["cpus_per_task"]
        params["srun_args"] = [f"--cpus-per-task={cpus}"] if cpus else []  # some versions of srun do not inherit it

        launcher = SlurmLauncher(**params)  # type: ignore[arg-type]
        loader = ConfigLoaderImpl(create_config_search_path(None))  # a job must not read the conf/ that we have frozen
        task = partial(_run_task, [job.overrides for job in jobs], submission)
        launcher.setup(hydra_context=HydraContext(loader, Callbacks()), task_function=task, config=self.config)
        # The launcher would wait for each result in turn: without sacct for ever, and else only up to a failure.
        with patch.object(SlurmJob, "results", lambda job: [job.job_id]):
            try:
                return [str(job_id) for job_id in launcher.launch([[f"+number={n}"] for n in range(len(jobs))], 0)]
            except FailedJobError as error:
                shutil.rmtree(submission)
                raise Refusal(
                    f"SLURM does not take the jobs: {error} Change jobs/train.sbatch, or a key of hydra.launcher."
                ) from None


def _run_task(overrides: list[list[str]], submission: Path, task: DictConfig) -> None:
    """In the job. It exits with the run's status, which submitit would otherwise keep from SLURM."""
    status = exit_status(lambda: run_job(overrides[task.number]))
    (submission / f"{task.number}.status").write_text(str(status))
    sys.exit(status)


def _wait_for(ids: Sequence[str]) -> None:
    started = time.monotonic()
    with handling_signals(), interruptible():
        while True:
            time.sleep(min(2 + (time.monotonic() - started) / 20, LONGEST_PAUSE))
            with suppress(subprocess.CalledProcessError):  # a busy controller is no reason to give up
                if not commands.in_queue(ids):
                    return
