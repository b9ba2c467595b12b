"""Finds the runs under a folder, and reads what a report needs of each."""

import math
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from convoy.config.differences import by_dotted_key
from convoy.errors import note
from convoy.plugin import EnvPlugin, plugin_of
from convoy.runs.folder import RunFolder
from convoy.stored import read

INSIDE_A_RUN = ("checkpoints", "eval", "evals", "export", "tensorboard", "wandb")
MOST_LINES = 1000  # read of a run's metrics; a figure shows no more


@dataclass(frozen=True, eq=False)
class Record:
    name: str
    path: Path
    config: dict[str, Any] = field(default_factory=dict)  # by dotted key
    summary: dict[str, Any] = field(default_factory=dict)
    plugin: EnvPlugin = field(default_factory=EnvPlugin)  # its environment's
    is_stored: bool = False  # only a row in a file of scores, with no settings and no curves

    @property
    def status(self) -> str:
        return str(self.summary.get("status", "running"))

    def score(self, metric: str, baseline: str | None = None) -> float | None:
        """In the final evaluation, of the policy or of a baseline."""
        result = self.summary.get("eval") if baseline is None else self.baselines.get(baseline)
        value = result.get(metric) if self.status == "finished" and isinstance(result, dict) else None
        return float(value) if _is_number(value) else None  # type: ignore[arg-type]

    def diverged(self, metric: str) -> bool:
        """Whether training blew up, or the policy's `metric` came out as no finite number."""
        result = self.summary.get("eval")
        was_measured = self.status == "finished" and isinstance(result, dict) and metric in result
        return self.status == "diverged" or (was_measured and self.score(metric) is None)

    @property
    def baselines(self) -> dict[str, Any]:
        return self.summary.get("baselines") or {}

    def curve(self, metric: str, of_evaluations: bool = False) -> NDArray[np.float64]:
        """[points, 3] env steps, seconds and the metric: of training episodes, or of evaluations during training."""
        training, evaluations = self._rows
        rows, key = (evaluations, f"selection/{metric}") if of_evaluations else (training, f"train/{metric}")
        points = ([row.get(name) for name in ("env_steps", "seconds", key)] for row in rows)
        return np.array([point for point in points if all(map(_is_number, point))], np.float64).reshape(-1, 3)

    def from_the_start(self, metric: str, of_evaluations: bool = False) -> NDArray[np.float64]:
        """The `curve` with a point at step 0, where that is known. The first training episodes began there."""
        if not len(curve := self.curve(metric, of_evaluations)) or not curve[0, 0]:
            return curve
        first = self._first_row.get(f"start/{metric}") if of_evaluations else curve[0, 2]
        return np.vstack([[0, 0, first], curve]) if _is_number(first) else curve

    @cached_property
    def _first_row(self) -> dict[str, Any]:
        return next(read.metrics(self.path), ({}, 0))[0]

    @cached_property
    def _rows(self) -> tuple[list[Any], list[Any]]:
        try:
            lines = (self.path / read.METRICS).read_bytes().splitlines()
        except OSError:
            lines = []
        training, evaluations = (
            [read.metrics_row(line) for line in chosen[:: -math.ceil(len(chosen) / MOST_LINES) or None][::-1]]
            for chosen in (lines, [line for line in lines if b'"selection/' in line])
        )  # each ends on its last line
        if None in training:
            note(f"{self.path / read.METRICS} has blank or broken lines. They are skipped.")
        return [_metrics(row, "train/") for row in training], [_metrics(row, "selection/") for row in evaluations]


def find_runs(root: Path, trust: bool = False) -> list[Record]:
    """With `trust`, the users' own environments are imported for their plug-ins."""
    records, seen = [], set()
    for folder, children, files in os.walk(root, followlinks=True):
        path = Path(folder)
        if path.resolve() in seen:  # through a link
            children.clear()
            continue
        seen.add(path.resolve())
        is_run = "config.yaml" in files and ("summary.json" in files or read.METRICS in files)
        children[:] = sorted(name for name in children if name[0] != "." and not (is_run and name in INSIDE_A_RUN))
        if is_run:
            records.append(_read(path.name if path == root else path.relative_to(root).as_posix(), path, trust))
    return records


def _read(name: str, path: Path, trust: bool) -> Record:
    folder = RunFolder(path)
    try:
        nested = folder.config()
        config = by_dotted_key(nested)
        summary = folder.summary()
        if summary is None and (path / "summary.json").exists():
            raise ValueError("summary.json is damaged.")
        if not {"env.name", "algo.name", "seed"} <= config.keys():
            raise ValueError("config.yaml is not the config of a run.")
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        return Record(name, path, summary={"status": "unreadable", "error": str(error)})
    return Record(name, path, config, summary or {}, plugin_of(nested["env"], trust))


def _metrics(row: dict[str, Any] | None, prefix: str) -> dict[str, Any]:
    """Without the losses and the like, since the rows of all runs stay in memory."""
    return {key: value for key, value in (row or {}).items() if key.startswith((prefix, "env_steps", "seconds"))}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
