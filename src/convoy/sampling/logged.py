"""With `dataset`, rollouts come from logged episodes. They pass through the sampler, and so get a policy's memory."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convoy.data.batches import ObsBatch
from convoy.data.episodes import Episode
from convoy.data.logs.dataset import Dataset
from convoy.models.player import Decision
from convoy.sampling.sampler import Sampler
from convoy_envs.batch_env import Actions, BatchEnv, Step
from convoy_envs.trees import map_tree


class LoggedEnv(BatchEnv):
    """Each copy plays back one episode after another, drawn at random.

    Unless episodes must be `whole`, it begins at any step. Else the first rollouts would hold only beginnings.
    """

    def __init__(self, copies: int, dataset: Dataset, whole: bool) -> None:
        self.copies, self.spec, self._data, self._whole = copies, dataset.spec, dataset, whole

    def reset(self, seeds: Sequence[int]) -> Step:
        data, self._generator = self._data, np.random.default_rng(list(seeds))
        self._times = times = self._generator.choice(data.starts if self._whole else len(data.alive), self.copies)
        return Step.opening(data.sight(times), data.alive[times], data.acting[times])

    def logged_actions(self) -> Actions:
        return map_tree(itemgetter(self._times), self._data.actions)

    def step(self, actions: Actions) -> Step:
        data, before = self._data, self._times
        ends = data.episode_end[before]
        self._times = now = np.where(ends, self._generator.choice(data.starts, self.copies), before + 1)
        flags = data.alive[now], data.acting[now], data.first[now]
        outcome = data.reward[before], data.terminated[before], data.truncated[before], ends
        last = data.sight_after(before, now) if data.truncated[before].any() else None
        return Step(data.sight(now), *flags, *outcome, last)


class LoggedSampler(Sampler):
    env: LoggedEnv

    def _play(self, obs: ObsBatch, exploration: Any, noise: Tensor | None) -> Sequence[Any]:
        logged, actors = self.env.logged_actions(), self.player.actors
        action, memory = tuple(map(torch.from_numpy, self.layout.policy_actions(logged))), obs.memory
        if actors.model.remembers:
            with torch.inference_mode():
                memory = self.player.act(obs, 0.0, None)[1]
                if actors.model.last_action:
                    memory = tuple(
                        actor.last_action.noted(own, taken, getattr(actor.head, "real_continuous", True))  # type: ignore[union-attr]
                        for actor, own, taken in zip(actors, memory, action, strict=True)
                    )
                    by_policy = zip(actors, memory, obs.memory, strict=True)
                    memory = tuple(torch.where(obs.acting[:, it.span, None], new, old) for it, new, old in by_policy)
        self._step = step = self.env.step(logged)
        return self._recorded(step, Decision(action, torch.zeros(obs.alive.shape)), memory, {})

    def _episodes(self, *_: Any) -> list[Episode]:
        return []  # their returns are not the learner's
