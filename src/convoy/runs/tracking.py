"""Weights & Biases. It never prompts, and whatever goes wrong with it, training goes on."""

import os
import re
import shlex
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from convoy.cluster.signals import interruptible
from convoy.config.schema import Config
from convoy.runs import wandb_artifacts
from convoy.runs.checkpoints import Checkpoint
from convoy.runs.files import write_text
from convoy.runs.metrics import read_metrics
from convoy.runs.scores import metrics_of
from convoy.runs.wandb_service import ANSWER_SECONDS, stop_service
from convoy.stored.read import METRICS

INIT_SECONDS = 20
CATCH_UP_SECONDS = 40
FINISH_SECONDS = 25
SPARE_SECONDS = 5  # for W&B to give up by itself
OUTAGE_SECONDS = 50  # for all the waits at the end of a run together

PENDING = "upload-pending"  # marks an online segment until it is fully uploaded, which W&B does not record
CUT_SHORT = re.compile(rb"incomplete record|next record: EOF")  # what `wandb sync` says of a killed run's segment
DELETED = "was previously created and deleted"  # what the server says of an id that it will never take again


class Tracker:
    """`say` gets the line that tells where the run is, or what failed."""

    def __init__(self, config: Config, run_dir: Path, run_id: str, say: Callable[[str], None]) -> None:
        self._config, self._run_dir, self._say = config, run_dir, say
        self._segments = Segments(run_dir, run_id)
        self._run: Any = None  # None after a failure
        self._unfinished: Any = None  # the same run, which still has to be finished then
        self._wandb: Any = None
        self._waited = 0.0
        if config.wandb.mode != "disabled":
            try:
                with self._guarded():
                    self._start(config.wandb.mode)
            except KeyboardInterrupt:
                self.close(failed=True)
                raise

    def _start(self, mode: str) -> None:
        import wandb

        self._wandb = wandb
        if mode == "auto":
            mode = wandb.setup().settings.mode  # by WANDB_MODE, `wandb offline` or `wandb disabled`; else online
        if mode != "disabled":
            self._connect(online=mode == "online")

    def _connect(self, online: bool, may_start_anew: bool = True) -> None:
        try:
            if online and self._wandb.login(prompt=False, verify=False):
                with interruptible():
                    # W&B numbers new rows after the last one that it has, so any missing rows must be uploaded first.
                    self._segments.sync(CATCH_UP_SECONDS)
                    self._open(online=True)
                return
        except Exception as error:
            stop_service(SPARE_SECONDS)  # which holds on to the run's id
            if may_start_anew and DELETED in str(error):
                self._start_anew()
                return
            self._say(f"W&B cannot go online: {type(error).__name__}: {error}")
        self._open(online=False)

    def _start_anew(self) -> None:
        self._say(f"Run {self._segments.id} was deleted on W&B, so it goes up as a new one, with its metrics so far.")
        self._segments.start_anew()
        self._connect(online=True, may_start_anew=False)
        if (self._run_dir / METRICS).exists():
            for row in read_metrics(self._run_dir):
                self.log(row)

    def _open(self, online: bool) -> None:
        wandb, config, run_dir = self._wandb, self._config, self._run_dir
        self._run = self._unfinished = wandb.init(
            **config.wandb.model_dump(include={"project", "entity", "group", "tags"}),
            mode="online" if online else "offline",
            id=self._segments.id,
            job_type=config.mode,
            resume="allow",  # offline too, or `wandb sync` numbers each segment's rows from 0
            name=run_dir.name if config.run_dir else f"{run_dir.parent.name}/{run_dir.name}",
            dir=run_dir,
            config=config.model_dump(mode="json"),
            reinit="create_new",
            settings=wandb.Settings(
                console="off",
                silent=True,
                init_timeout=INIT_SECONDS,
                finish_timeout=FINISH_SECONDS,
                finish_timeout_raises=True,
            ),
        )
        # Not W&B's own step, which drops what is logged again after a resume.
        self._run.define_metric("*", step_metric="env_steps")
        if online:
            Path(self._run.settings.sync_dir, PENDING).touch()
            self._say(f"W&B: {self._run.url}")
        else:
            self._say(f"W&B is offline. To upload: {self._segments.sync_line()}")

    def log(self, row: dict[str, Any]) -> None:
        if self._run is not None:
            with self._guarded():
                self._run.log({name: value for name, value in row.items() if value is not None})

    def log_results(self, results: dict[str, dict[str, Any]]) -> None:
        """The final table: a row for the policy and for each baseline. And the video, if there is one."""
        self._log_files(lambda: self._send_results(results))

    def log_checkpoint(self, checkpoint: Checkpoint) -> None:
        def send() -> None:
            override = wandb_artifacts.upload(checkpoint, self._run)
            self._say(f"Once W&B has the best checkpoint, a run can start from it with {override}")

        self._log_files(send)

    def _send_results(self, results: dict[str, dict[str, Any]]) -> None:
        rows = {name: metrics_of(result) for name, result in results.items()}
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        data = [[name, *(row.get(column) for column in columns)] for name, row in rows.items()]
        self._run.log({"results": self._wandb.Table(["controller", *columns], data)})
        self._run.summary.update({f"eval/{name}": value for name, value in rows["policy"].items()})
        if name := results["policy"].get("video_file"):
            video = self._run_dir / self._config.eval.folder / name
            self._run.log({"video": self._wandb.Video(str(video), format=video.suffix.lstrip("."))})

    def _log_files(self, send: Callable[[], None]) -> None:
        """Log artifacts and tables.

        Online this needs an answer from the server; offline they are kept in the segment.
        """
        if self._run is not None:
            with self._guarded():
                try:
                    self._while_server_answers(send)
                except self._wandb.errors.CommError:
                    self._finish(failed=False)
                    self._open(online=False)
                    send()

    def _while_server_answers(self, send: Callable[[], None]) -> None:
        started = time.monotonic()
        try:
            with interruptible():
                if not self._run.offline:
                    self._wandb.Api(timeout=ANSWER_SECONDS)  # asks the server; `send` would take 40 s to give up
                send()
        finally:
            self._waited += time.monotonic() - started

    def close(self, failed: bool) -> None:
        if self._wandb is not None:
            with self._guarded():
                if trouble := self._finish(failed):
                    self._say(f"W&B has not got everything ({trouble}). To upload: {self._segments.sync_line()}")

    def _finish(self, failed: bool) -> str | None:
        """End the segment and W&B's process. Returns the reason if the upload is incomplete."""
        run, self._run, self._unfinished = self._unfinished, None, None
        if run is None:
            stop_service(SPARE_SECONDS)
            return None
        pending = Path(run.settings.sync_dir, PENDING)
        seconds = min(FINISH_SECONDS + SPARE_SECONDS, max(OUTAGE_SECONDS - self._waited, SPARE_SECONDS))
        try:
            stop_service(seconds, lambda: run.finish(exit_code=int(failed)))
        except TimeoutError:
            return "the server took too long"
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        pending.unlink(missing_ok=True)
        return None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            self._say(f"W&B failed, and the run goes on without it: {type(error).__name__}: {error}")


class Segments:
    """The parts of a W&B run on the disk: each start or resume writes a segment, in a folder of its own.

    `id` is the run's id on W&B: its own, until `start_anew` replaces it.
    """

    def __init__(self, run_dir: Path, run_id: str) -> None:
        self._root = run_dir.absolute() / "wandb"
        self._new_id = self._root / f"id-for-{run_id}"
        self.id = self._new_id.read_text().strip() if self._new_id.is_file() else run_id

    @property
    def _log(self) -> str:
        return f"run-{self.id}.wandb"

    def start_anew(self) -> None:
        """Take a new id, also for later starts. The segments so far are no longer uploaded."""
        self.id = uuid.uuid4().hex[:16]
        write_text(self._new_id, self.id)

    def unsynced(self) -> list[Path]:
        """Oldest first."""
        found = [
            folder
            for folder in self._root.glob("*run-*")
            if (folder.name.startswith("offline-") or (folder / PENDING).exists())
            and (folder / self._log).exists()
            and not self._synced_mark(folder).exists()
        ]
        return sorted(found, key=lambda folder: folder.name.removeprefix("offline-"))

    def sync_line(self) -> str:
        """For a shell. Each segment has its own command, since one for all would stop at a killed run's segment."""
        return " && ".join(["wandb login", *(shlex.join(_sync_command(folder)) for folder in self.unsynced())])

    def sync(self, seconds: float) -> None:
        """Upload them, or raise."""
        deadline = time.monotonic() + seconds
        for folder in self.unsynced():
            with suppress(subprocess.TimeoutExpired):
                said = subprocess.run(
                    [sys.executable, "-P", "-m", *_sync_command(folder)],
                    cwd=self._root.parent,
                    env=os.environ | {"WANDB_SILENT": "false", "WANDB_DIR": str(self._root.parent)},  # for its log
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=deadline - time.monotonic(),
                ).stderr
                if CUT_SHORT.search(said):  # all that it holds has gone up
                    self._synced_mark(folder).touch()
            if not self._synced_mark(folder).exists():
                raise ConnectionError(self._why_not_synced(folder))

    def _why_not_synced(self, folder: Path) -> str:
        # While `wandb sync` keeps trying, only its log has the server's answer.
        newest = max(self._root.glob("logs/debug-sync.*.log"), default=None)
        if newest and f"{self.id} {DELETED}".encode() in newest.read_bytes():
            return f"run {self.id} {DELETED}"
        return f"the run's earlier metrics must go up first, and {folder.name} did not"

    def _synced_mark(self, folder: Path) -> Path:
        return folder / f"{self._log}.synced"


def _sync_command(folder: Path) -> list[str]:
    return ["wandb", "sync", str(folder), *([] if folder.name.startswith("offline-") else ["--include-online"])]
