"""Reduces the `info` keys that `env.metrics` names to one figure an episode."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from convoy.adapters.batching.tensors import as_arrays
from convoy.adapters.checks.faults import Fault, describe
from convoy_envs.batch_env import AgentId

Reduction = Literal["sum", "mean", "last"]


class InfoMetrics:
    """`sum` and `mean` run over every step and agent. `last` is the mean over agents of each one's latest value."""

    def __init__(self, reductions: Mapping[str, Reduction]) -> None:
        self.reductions = reductions
        self.seen: set[str] = set()
        self.clear()

    def clear(self) -> None:
        self._totals: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._latest: dict[str, dict[AgentId, float]] = defaultdict(dict)

    def add(self, infos: Mapping[AgentId, Any]) -> None:
        """Take one step's infos. A key may also stand at the top, beside the agents."""
        for agent, info in ((None, infos), *infos.items()):
            if isinstance(info, Mapping):
                for key in self.reductions:
                    if key in info:
                        self._add(key, info[key], agent)

    def _add(self, key: str, value: Any, agent: AgentId | None) -> None:
        numbers = np.asarray(as_arrays(value))
        if numbers.dtype.kind not in "biuf" or numbers.size != 1:
            fix = f"StepReport a number, or take {key} out of env.metrics."
            raise Fault(f"info[{key!r}] to be a number", describe(value), fix, agent)
        self.seen.add(key)
        if math.isfinite(number := float(numbers.item())):  # NaN is a common way to say "none yet"
            self._totals[key] += number
            self._counts[key] += 1
            self._latest[key][agent] = number

    def summary(self) -> dict[str, float]:
        """The episode's metrics. A key that never came sums to 0, and has no mean or last value."""
        metrics = {}
        for key, reduction in self.reductions.items():
            if reduction == "sum":
                metrics[key] = self._totals[key]
            elif self._counts[key] and reduction == "mean":
                metrics[key] = self._totals[key] / self._counts[key]
            elif self._counts[key]:
                metrics[key] = sum(self._latest[key].values()) / len(self._latest[key])
        return metrics
