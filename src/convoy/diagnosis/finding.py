"""One entry of a diagnosis, and the overrides that several of them suggest."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from convoy.config.schema import Config


class Finding(NamedTuple):
    cause: str
    evidence: str
    overrides: Sequence[str]

    def as_data(self) -> dict[str, Any]:
        return {"cause": self.cause, "evidence": self.evidence, "try": list(self.overrides)}


def longer(config: Config, factor: float, least_env_steps: int = 0) -> list[str]:
    """Each limit of `stop` times `factor`, or times more, if the run would have fewer than `least_env_steps`."""
    stop = config.stop
    steps = min(stop.env_steps or math.inf, (stop.iterations or math.inf) * config.algo.batch_size)
    factor = max(factor, least_env_steps / steps)
    limits = {"env_steps": stop.env_steps, "iterations": stop.iterations, "seconds": stop.seconds}
    return [f"stop.{key}={max(round(factor * limit), 1)}" for key, limit in limits.items() if limit and factor > 1]
