"""Returns and metrics of whole episodes, in training and in evaluation alike."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convoy.data.grouping import Grouping
from convoy_envs.batch_env import Flags, Step

USUAL_SHARE = 0.9  # of episodes, that a curve waits for; a rare long one must not hold it up


class Episode(NamedTuple):
    """A finished episode of one environment, as `Callback.on_episode_end` gets it."""

    returns: NDArray[np.float64]  # [N] by slot: the undiscounted sum of the environment's own rewards
    length: int
    metrics: dict[str, float]
    is_first: bool = False  # of its copy
    seats: NDArray[np.int64] | None = None  # [N] by slot, if there are frozen opponents: who played; 0 is the learner
    seated_at: int = 0  # the env steps at which those opponents' weights were sent


class EpisodeTracker:
    """Adds up the rewards of each copy's current episode. A team that is `paid_alike` shares its reward out."""

    def __init__(self, num_envs: int, agents: int, paid_alike: Sequence[list[int]] = ()) -> None:
        self._paid_alike = paid_alike
        self._returns = np.zeros((num_envs, agents))
        self._lengths = np.zeros(num_envs, np.int64)
        self._has_ended = np.zeros(num_envs, bool)

    def record(self, step: Step) -> dict[int, Episode]:
        """The episodes that `step` ended, by copy."""
        reward = step.reward if step.unwrapped_reward is None else step.unwrapped_reward
        return self.add(reward, step.episode_end, step.metrics)

    def add(self, reward: NDArray[Any], episode_end: Flags, metrics: dict[int, dict[str, float]]) -> dict[int, Episode]:
        """The same from these fields of a step."""
        for team in self._paid_alike:
            reward = reward.astype(np.float64)
            reward[:, team] /= np.count_nonzero(reward[:, team], axis=1, keepdims=True).clip(min=1)
        self._returns += reward
        self._lengths += 1
        return {env_id: self.close(env_id, metrics.get(env_id, {})) for env_id in episode_end.nonzero()[0].tolist()}

    def close(self, env_id: int, metrics: dict[str, float]) -> Episode:
        episode = Episode(
            self._returns[env_id].copy(), int(self._lengths[env_id]), dict(metrics), not self._has_ended[env_id]
        )
        self._has_ended[env_id] |= episode.length > 0
        self._returns[env_id] = self._lengths[env_id] = 0
        return episode


class RecentEpisodes:
    """The training episodes that a curve's point is the mean of.

    They count by when they began. By their ends the short ones would come first, as a false optimum.
    """

    def __init__(self, num_envs: int, most_kept: int, patience: int) -> None:
        """It waits `patience` steps at most for every copy's first episode."""
        self._num_envs, self._most_kept, self._patience = num_envs, most_kept, patience
        self._steps = 0.0  # of each copy
        self._waiting: list[tuple[float, Episode]] = []  # each with the step at which it began
        self._batches: deque[list[Episode]] = deque()

    def add(self, episodes: Sequence[Episode], env_steps: int) -> bool:
        """Take in an iteration, and tell whether any more episodes count now."""
        self._steps += (steps := env_steps / self._num_envs)
        self._waiting += [(self._steps - steps / 2 - episode.length, episode) for episode in episodes]
        sample = self.latest(self._num_envs) or [episode for _, episode in self._waiting if episode.is_first]
        if not sample or (not self._batches and len(sample) < self._num_envs and self._steps < self._patience):
            return False
        began_by = self._steps - np.quantile([episode.length for episode in sample], USUAL_SHARE, method="higher")
        if not (counted := [episode for began, episode in self._waiting if began <= began_by]):
            return False
        self._waiting = [entry for entry in self._waiting if entry[0] > began_by]
        self._batches.append(counted)
        while sum(map(len, self._batches)) - len(self._batches[0]) >= self._most_kept:
            self._batches.popleft()
        return True

    def latest(self, count: int) -> list[Episode]:
        """At least `count` if there are so many. Those that came to count together stay together."""
        episodes: list[Episode] = []
        for batch in reversed(self._batches):
            if len(episodes) < count:
                episodes += batch
        return episodes


def means(episodes: Sequence[Episode], grouping: Grouping) -> dict[str, float]:
    """Mean return, length and metrics; and returns by policy and by team, where there are several."""
    returns = np.mean([episode.returns for episode in episodes], axis=0)  # [N]
    metrics = {"return": float(returns.sum()), "length": float(np.mean([episode.length for episode in episodes]))}
    for kind, groups in (("policy", grouping.policies), ("team", grouping.teams)):
        if len(groups) > 1:
            metrics |= {f"return/{kind}/{name}": float(returns[slots].sum()) for name, slots in groups.items()}
    reported = defaultdict(list)
    for episode in episodes:
        for name, value in episode.metrics.items():
            reported[f"env/{name}" if name in (*metrics, "returns", "episodes", "episode_returns") else name].append(
                value
            )
    return metrics | {name: float(np.mean(values)) for name, values in reported.items()}
