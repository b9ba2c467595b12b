"""A line for each iteration, in `metrics.jsonl` and as TensorBoard events."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from convoy.runs.files import sync, to_json
from convoy.runs.progress import Progress

FILE = "metrics.jsonl"


class MetricsLog:
    """Goes on from `progress`: what a run logged after its last checkpoint is dropped, and logged anew."""

    def __init__(self, run_dir: Path, progress: Progress) -> None:
        from tensorboardX import SummaryWriter

        self._path = run_dir / FILE
        self._path.touch()
        os.truncate(
            self._path, sum(len(line) for line, row in _lines(run_dir) if row["iteration"] <= progress.iteration)
        )
        self._events = SummaryWriter(str(run_dir / "tensorboard"), purge_step=progress.env_steps + 1, flush_secs=10)

    def write(self, row: dict[str, Any]) -> None:
        with self._path.open("ab") as file:
            file.write(f"{to_json(row)}\n".encode())
        for name, value in row.items():
            if value is not None and name != "env_steps":
                self._events.add_scalar(name, value, row["env_steps"])

    def sync(self) -> None:
        """Call it before a checkpoint, so that the checkpoint is never ahead of the lines."""
        sync(self._path)

    def close(self) -> None:
        self._events.close()


def read_metrics(run_dir: Path) -> Iterator[dict[str, Any]]:
    return (row for _, row in _lines(run_dir))


def _lines(run_dir: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """The whole lines; a crash can leave half of one at the end."""
    with (run_dir / FILE).open("rb") as file:
        yield from ((line, json.loads(line)) for line in file if line.endswith(b"\n"))
