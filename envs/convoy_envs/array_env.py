"""What environments written in NumPy share: random streams, the clock, endings and automatic resets."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from convoy_envs.batch_env import Actions, BatchEnv, EnvSpec, Flags, Sight, Step
from convoy_envs.refusal import Refusal


class ArrayEnv(BatchEnv):
    """A game whose agents all start together and act at every step until they end.

    An episode ends when no agent is left, or after `time_limit` steps, which truncates those still there.
    A subclass writes the rules: `begin`, `advance` and `look`.
    """

    def __init__(self, copies: int, spec: EnvSpec, time_limit: int) -> None:
        self.copies = copies
        self.spec = spec
        self.time_limit = time_limit
        self.time = np.zeros(copies, np.int64)  # [E] steps of this episode, with the one being taken
        self.alive = np.zeros((copies, len(spec.agents)), bool)  # [E, N]
        self._generators: list[np.random.Generator] = []

    def begin(self, copy: int, generator: np.random.Generator) -> None:
        """Lay out a new episode in one copy, with that copy's own random stream."""
        raise NotImplementedError(f"{type(self).__name__} needs the method `begin` or `begin_all`.")

    def begin_all(self, copies: NDArray[np.intp]) -> None:
        """Lay out new episodes in these copies. Write this in place of `begin` where a call for each is too slow."""
        for copy in copies.tolist():
            self.begin(copy, self._generators[copy])

    @abstractmethod
    def advance(self, actions: Actions) -> tuple[NDArray[np.float32], Flags]:
        """Advance every copy by one step. Returns the rewards, and which living agents terminate. Both are [E, N]."""

    @abstractmethod
    def look(self) -> Sight:
        """The current observations, in arrays that later calls of `begin` and `look` do not change."""

    def episode_metrics(self, copy: int) -> dict[str, float]:
        """Metrics about the episode that has just ended in one copy."""
        return {}

    def reset(self, seeds: Sequence[int]) -> Step:
        if len(seeds) != self.copies:
            raise Refusal(f"{type(self).__name__} has {self.copies} copies but got {len(seeds)} seeds. Give one each.")
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        self.alive = np.ones_like(self.alive)
        self._restart(np.arange(self.copies))
        return Step.opening(self.look(), self.alive)

    def step(self, actions: Actions) -> Step:
        if not self._generators:
            raise Refusal(f"{type(self).__name__} has no episode to step. Call reset first.")
        self.time += 1
        reward, terminated = self.advance(actions)
        survivors = self.alive & ~terminated  # [E, N]
        episode_end = (self.time >= self.time_limit) | ~survivors.any(axis=1)  # [E]
        first = episode_end[:, None].repeat(survivors.shape[1], axis=1)  # [E, N]
        self.alive = survivors
        sight, last, tally = self.look(), None, {}
        if len(ended := episode_end.nonzero()[0]):
            tally = {copy: metrics for copy in ended.tolist() if (metrics := self.episode_metrics(copy))}
            self.alive = survivors | first
            self._restart(ended)
            sight, last = self.look(), sight
        return Step(
            sight,
            alive=self.alive,
            acting=self.alive,
            first=first,
            reward=reward,
            terminated=terminated,
            truncated=survivors & first,
            episode_end=episode_end,
            last=last,
            metrics=tally,
        )

    def _restart(self, copies: NDArray[np.intp]) -> None:
        self.time[copies] = 0
        self.begin_all(copies)
