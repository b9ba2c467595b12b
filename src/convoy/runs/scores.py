"""An evaluation's result, as `summary.json` holds it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convoy.algorithms.episodes import Episode, means
from convoy.grouping import Grouping
from convoy_envs.batch_env import AgentId


def result_of(episodes: Sequence[Episode], agents: Sequence[AgentId], grouping: Grouping) -> dict[str, Any]:
    by_agent = np.mean([episode.returns for episode in episodes], axis=0).tolist()
    returns = dict(zip(map(str, agents), by_agent, strict=True))
    return {**means(episodes, grouping), "returns": returns, "episodes": len(episodes)}


def figures_of(result: dict[str, Any]) -> dict[str, float]:
    """The return and the metrics."""
    return {name: value for name, value in result.items() if isinstance(value, float)}
