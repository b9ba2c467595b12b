"""What the training loop needs of an algorithm, be it one of Convoy's or one of RLlib's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from convoy.data.episodes import Episode
from convoy.data.grouping import Grouping
from convoy_envs.batch_env import Controller, EnvSpec


@dataclass(frozen=True)
class Iteration:
    env_steps: int  # taken in it
    episodes: list[Episode]  # that ended in it
    metrics: dict[str, float]  # losses and the like


class Engine(Protocol):
    device: str  # of the first learner, with the card's name

    @property
    def mid_update(self) -> bool:
        """Whether an update was cut short, so that the state must not be saved."""

    def iterate(self) -> Iteration:
        """Sample a batch and learn from it."""

    def save_policy(self, folder: Path) -> None:
        """Write what acting needs: `policy.json`, and other files whose names start with `policy`."""

    def save_learner(self, folder: Path) -> None:
        """Write what else resuming needs. Files whose names start with `replay` may be deleted later."""

    def restore(self, folder: Path, env_steps: int) -> None:
        """Go on from a checkpoint."""

    def adopt_policy(self, folder: Path) -> None:
        """Start from the policies in another run's checkpoint."""

    def close(self) -> None:
        """End runners and learners."""


class SavedPolicy(Protocol):
    """The policies of a checkpoint, ready to act."""

    spec: EnvSpec
    grouping: Grouping

    def controller(self, num_envs: int, greedy: bool) -> Controller:
        """With an empty memory. It draws from PyTorch's global generator if it is not greedy."""
