"""Weights & Biases. It never prompts, and whatever goes wrong with it, training goes on."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from convoy.config.schema import Config
from convoy.runs.scores import figures_of

INIT_SECONDS = 20


class Tracker:
    """`say` gets the line that tells where the run is, or what failed."""

    def __init__(self, config: Config, run_dir: Path, run_id: str, say: Callable[[str], None]) -> None:
        self._say, self._run_dir = say, run_dir
        self._run: Any = None
        self._wandb: Any = None
        if (mode := config.wandb.mode) == "auto":
            mode = os.environ.get("WANDB_MODE", mode)  # type: ignore[assignment]
        if mode != "disabled":
            with self._guarded():
                self._start(config, run_id, mode)

    def _start(self, config: Config, run_id: str, mode: str) -> None:
        import wandb

        self._wandb = wandb
        try:
            if mode in ("auto", "online") and wandb.login(prompt=False, verify=False):
                self._open(config, run_id, online=True)
                return
        except Exception as error:
            self._say(f"W&B cannot go online: {type(error).__name__}: {error}")
            self._stop_service()  # which holds on to the run's id
        self._open(config, run_id, online=False)

    def _open(self, config: Config, run_id: str, online: bool) -> None:
        wandb, run_dir = self._wandb, self._run_dir
        self._run = wandb.init(
            **config.wandb.model_dump(exclude={"mode"}),
            mode="online" if online else "offline",
            id=run_id,
            job_type=config.mode,
            resume="allow" if online else None,
            name=run_dir.name if config.run_dir else f"{run_dir.parent.name}/{run_dir.name}",
            dir=run_dir,
            config=config.model_dump(mode="json"),
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True, init_timeout=INIT_SECONDS),
        )
        # Not W&B's own step, which drops what is logged again after a resume.
        self._run.define_metric("*", step_metric="env_steps")
        if online:
            self._say(f"W&B: {self._run.url}")
        else:
            self._say(
                f"W&B is offline. To upload: wandb login && wandb sync {shlex.quote(self._run.settings.sync_dir)}"
            )

    def log(self, row: dict[str, Any]) -> None:
        if self._run is not None:
            with self._guarded():
                self._run.log({name: value for name, value in row.items() if value is not None})

    def log_results(self, results: dict[str, dict[str, Any]]) -> None:
        """The final table: a row for the policy and for each baseline. And the video, if there is one."""
        if self._run is None:
            return
        rows = {name: figures_of(result) for name, result in results.items()}
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        with self._guarded():
            data = [[name, *(row.get(column) for column in columns)] for name, row in rows.items()]
            self._run.log({"results": self._wandb.Table(["controller", *columns], data)})
            self._run.summary.update({f"eval/{name}": value for name, value in rows["policy"].items()})
            if name := results["policy"].get("video_file"):
                video = self._run_dir / "eval" / name
                self._run.log({"video": self._wandb.Video(str(video), format=video.suffix.lstrip("."))})

    def close(self, failed: bool) -> None:
        if self._wandb is not None:
            with self._guarded():
                if self._run is not None:
                    self._run.finish(exit_code=int(failed))
                self._stop_service()

    def _stop_service(self) -> None:
        if self._wandb.run is None:  # else the caller has a run of their own
            self._wandb.teardown()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            self._say(f"W&B failed, and the run goes on without it: {type(error).__name__}: {error}")
