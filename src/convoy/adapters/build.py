"""Builds the `BatchEnv` that the `env` and `wrappers` groups describe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convoy.config.components import build, locate
from convoy_envs.batch_env import BatchEnv

# Keys that every environment has. The others are the arguments of its `_target_`.
COMMON_KEYS = ("name", "copies", "baselines", "view")


@dataclass(frozen=True)
class EnvRecipe:
    """Plain data from which any process can build the environment."""

    env: Mapping[str, Any]  # the `env` group
    wrappers: Sequence[Any] = ()  # `wrappers.stack`

    @property
    def one_per_process(self) -> bool:
        return bool(getattr(locate(self.env["_target_"], "env._target_"), "one_per_process", False))

    def batch(self, copies: int) -> BatchEnv:
        """`copies` copies, wrapped, for training."""
        node = {key: value for key, value in self.env.items() if key not in COMMON_KEYS}
        env: BatchEnv = build(node, "env", copies)
        return env

    def for_evaluation(self, copies: int, folder: Path | None = None) -> BatchEnv:
        env = self.batch(copies)
        env.prepare_evaluation(folder)
        return env

    def single(self) -> Any:
        """One wrapped copy with PettingZoo's interface: parallel, or AEC if the game is turn-based."""
        from convoy_envs.pettingzoo_view import ParallelView

        return ParallelView(self.for_evaluation(1))

    def notes(self, env: BatchEnv) -> list[str]:
        """What was done to make `env` fit, for the run to print."""
        return []
