"""An evaluation's result, as `summary.json` holds it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from convoy.data.episodes import Episode, means
from convoy.data.grouping import Grouping
from convoy_envs.batch_env import AgentId


def result_of(episodes: Sequence[Episode], agents: Sequence[AgentId], grouping: Grouping) -> dict[str, Any]:
    """The means over episodes, and in `ci95` the confidence interval of each that more than one episode has."""
    by_agent = np.mean([episode.returns for episode in episodes], axis=0).tolist()
    samples = defaultdict(list)
    for episode in episodes:
        for name, value in means([episode], grouping).items():
            samples[name].append(value)
    return {
        **means(episodes, grouping),
        "returns": dict(zip(map(str, agents), by_agent, strict=True)),
        "episodes": len(episodes),
        "episode_returns": samples["return"],
        "ci95": {name: bounds for name, values in samples.items() if (bounds := interval(values))},
    }


def difference(
    ours: Sequence[Episode], theirs: Sequence[Episode], metric: str, grouping: Grouping
) -> dict[str, Any] | None:
    """Our scores minus theirs, paired by seed, so that the luck of each seed cancels out."""
    pairs = [[means([episode], grouping).get(metric) for episode in pair] for pair in zip(ours, theirs, strict=True)]
    gaps = [first - second for first, second in pairs if first is not None and second is not None]
    return {"metric": metric, "mean": float(np.mean(gaps)), "ci95": interval(gaps)} if gaps else None


def interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean."""
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    from scipy.special import stdtrit

    radius = stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(len(values))
    return [float(np.mean(values) - radius), float(np.mean(values) + radius)]


def share_interval(values: Sequence[float]) -> list[float]:
    """Wilson's 95% interval for the mean of values from 0 to 1. Unlike Student's, it leaves doubt after only wins."""
    count, share, z = len(values), float(np.mean(values)), 1.96
    centre, radius = share + z**2 / (2 * count), z * math.sqrt(share * (1 - share) / count + (z / (2 * count)) ** 2)
    return [min(max((centre + sign * radius) / (1 + z**2 / count), 0.0), 1.0) for sign in (-1, 1)]


def metrics_of(result: dict[str, Any]) -> dict[str, float]:
    """The return and the metrics."""
    return {name: value for name, value in result.items() if isinstance(value, float)}
