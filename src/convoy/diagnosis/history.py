"""What a run's files say of how it went."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from convoy.config.schema import Config
from convoy.runs.metrics import FILE, read_metrics

Series: TypeAlias = np.ndarray
LOST_SHARE = 0.5  # of what a run had gained, for it to have fallen back


@dataclass(frozen=True)
class History:
    config: Config
    path: Path
    summary: dict[str, Any]

    def series(self, name: str) -> Series:
        """A metric's values, by iteration."""
        return self.curve(name)[:, 1]

    def curve(self, name: str) -> Series:
        """[points, 2] env steps and values."""
        points = [(row.get("env_steps"), row.get(name)) for row in self._rows]
        return np.array([it for it in points if all(isinstance(x, int | float) for x in it)], float).reshape(-1, 2)

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        return list(read_metrics(self.path)) if (self.path / FILE).exists() else []

    @property
    def result(self) -> dict[str, Any]:
        """Of the final evaluation; empty if there was none."""
        return self.summary.get("eval") or {}

    @property
    def random(self) -> dict[str, Any]:
        """The same for random play."""
        return (self.summary.get("baselines") or {}).get("random", {})

    @property
    def has_diverged(self) -> bool:
        return self.summary.get("status") == "diverged"

    @cached_property
    def is_no_better_than_random(self) -> bool:
        gap = self.random.get("policy_gap")
        if not gap or gap["mean"] is None:
            return False
        sign = 1 if self.config.checkpoint.goal == "max" else -1
        return min(sign * bound for bound in gap["ci95"] or [gap["mean"]]) <= 0

    @cached_property
    def has_fallen_back(self) -> bool:
        """Whether the last eighth of training has lost much of what the best eighth had gained."""
        if len(returns := self.series("train/return")) < 16:
            return False
        means = [part.mean() for part in np.array_split(returns, 8)]
        lost = max(means) - means[-1]
        return bool(lost > max(LOST_SHARE * (max(means) - returns[0]), 4 * noise_of(returns)))


def noise_of(values: Series) -> float:
    """The deviation of a curve's points from its trend. A point that only repeats the one before tells nothing."""
    fresh = values[np.diff(values, prepend=np.nan) != 0]
    return float(np.sqrt(np.mean(np.diff(fresh, 2) ** 2) / 6)) if len(fresh) > 2 else 0.0
