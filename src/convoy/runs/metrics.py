"""A line for each iteration, in `metrics.jsonl` and as TensorBoard events."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from convoy.runs.files import sync, to_json
from convoy.runs.progress import Progress

FILE = "metrics.jsonl"
FLUSH_SECONDS = 10


class MetricsLog:
    """Goes on from `progress`: what a run logged after its last checkpoint is dropped, and logged anew."""

    def __init__(self, run_dir: Path, progress: Progress) -> None:
        self._path = run_dir / FILE
        self._path.touch()
        os.truncate(
            self._path, sum(len(line) for line, row in _lines(run_dir) if row["iteration"] <= progress.iteration)
        )
        # Not SummaryWriter: on a full disk its thread dies, and every later call blocks.
        (run_dir / "tensorboard").mkdir(exist_ok=True)
        self._events = EventsWriter(str(run_dir / "tensorboard" / "events"), f".{progress.iteration:08d}")
        self._flushed_at = float("-inf")
        self._add_event(progress.env_steps + 1, session_log=SessionLog(status=SessionLog.START))  # hides later steps

    def write(self, row: dict[str, Any]) -> None:
        with self._path.open("ab") as file:
            file.write(f"{to_json(row)}\n".encode())
        scalars = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in row.items()
            if value is not None and name != "env_steps"
        ]
        self._add_event(row["env_steps"], summary=Summary(value=scalars))

    def sync(self) -> None:
        """Call it before a checkpoint, so that the checkpoint is never ahead of the lines."""
        sync(self._path)

    def close(self) -> None:
        self._events.close()

    def _add_event(self, step: int, **content: Any) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))
        if time.monotonic() - self._flushed_at >= FLUSH_SECONDS:
            self._flushed_at = time.monotonic()
            self._events.flush()


def read_metrics(run_dir: Path) -> Iterator[dict[str, Any]]:
    return (row for _, row in _lines(run_dir))


def _lines(run_dir: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """The whole lines; a crash can leave half of one, or zeros, at the end."""
    with (run_dir / FILE).open("rb") as file:
        for line in file:
            if not line.endswith(b"\n") or b"\0" in line:
                return
            yield line, json.loads(line)
