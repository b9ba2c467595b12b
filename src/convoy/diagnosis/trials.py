"""Short plays of a run's environment, on seeds of their own, until the time for them is up."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from scipy.special import stdtrit

from convoy.adapters.random_actions import actions_from, draws_needed
from convoy.diagnosis.history import Series
from convoy.evaluation.contenders import Contender
from convoy.planning.plan import Plan
from convoy.seeds import Stream, episode_seeds
from convoy_envs.batch_env import Actions, BatchEnv, Controller, EnvSpec, Step

Maker: TypeAlias = Callable[[BatchEnv, Sequence[int]], Controller]  # with an empty memory, for the copies' seeds

SECONDS_OF_A_TEST = 3.0
STEPS_OF_A_TRIAL, MOST_ROUNDS = 4000, 8
CHANCE = 1e-3  # that a gain which counts is luck; a diagnosis makes about ten comparisons


class TimeIsUp(Exception):
    pass


@dataclass(frozen=True)
class Played:
    reward: Series  # [episodes, steps] of all agents, as the run's return sums them; 0 after an episode's end

    @property
    def returns(self) -> Series:
        return self.reward.sum(1)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    def weighted(self, weight: Callable[[Series], Series]) -> float:
        """The mean return if each step counts by the `weight` of its number."""
        return float((self.reward @ weight(np.arange(self.reward.shape[1], dtype=float))).mean())

    def beats(self, other: "Played") -> bool:
        """Beyond the luck of the episodes. They are paired, since trials have the same seeds."""
        count = min(len(self.reward), len(other.reward))
        gains = self.returns[:count] - other.returns[:count]
        doubt = stdtrit(count - 1, 1 - CHANCE) * gains.std(ddof=1) / math.sqrt(count)
        return bool(gains.mean() > max(doubt, 0.02 * abs(other.mean), 1e-9))


class Trials:
    def __init__(self, plan: Plan, env: BatchEnv, policy: Contender) -> None:
        self.plan, self.env, self.policy = plan, env, policy
        self.highest = -math.inf  # return of any episode so far
        self.played: list[Played] = []
        self._deadline = math.inf

    def allow(self) -> None:
        self._deadline = time.monotonic() + SECONDS_OF_A_TEST

    def steps(self, make: Maker, fresh: int = 0) -> Iterator[tuple[Step, Controller]]:
        """The outcome of each step, for ever. Each value of `fresh` has other seeds."""
        copies = self.env.copies
        seeds = episode_seeds(self.plan.config.seed, Stream.DIAGNOSIS, (fresh + 1) * copies)[-copies:]
        control = make(self.env, seeds)
        step = self.env.reset(seeds)
        while time.monotonic() < self._deadline:
            yield (step := self.env.step(control(step))), control
        raise TimeIsUp

    def play(self, make: Maker, fresh: int = 0) -> Played:
        """Equally many episodes of each copy, so that short ones are no more likely to count than long ones."""
        rewards, ends, rounds = [], [], np.zeros(self.env.copies, int)
        for step, _ in islice(self.steps(make, fresh), self.plan.most_episode_steps):
            rewards.append(self._paid(step))
            ends.append(step.episode_end.copy())
            rounds += step.episode_end
            if rounds.min() >= (1 if len(ends) * len(rounds) >= STEPS_OF_A_TRIAL else MOST_ROUNDS):
                break
        episode: Any = np.cumsum(ends, 0) - np.array(ends)  # [T, E]
        time_of, copy = (episode < max(rounds.min(), 1)).nonzero()
        began = np.maximum.accumulate(np.where(np.roll(ends, 1, 0), np.arange(len(ends))[:, None], 0))
        rows, age = episode[time_of, copy] * len(rounds) + copy, time_of - began[time_of, copy]
        reward = np.zeros((rows.max() + 1, age.max() + 1))
        reward[rows, age] = np.array(rewards)[time_of, copy]
        self.played.append(played := Played(reward))
        self.highest = max(self.highest, played.returns.max())
        return played

    def _paid(self, step: Step) -> Series:
        """[E]"""
        reward = (step.reward if step.unwrapped_reward is None else step.unwrapped_reward).astype(float)
        return reward.sum(1) / (np.count_nonzero(reward, axis=1).clip(min=1) if self.plan.paid_alike else 1)


def held(spec: EnvSpec, step: Step, levels: Series | float) -> Actions:
    """The legal actions at these `levels`, which run from 0 for the first or lowest to 1. They broadcast to [E, N]."""
    masks, levels = step.sight.action_mask or [None] * len(spec.kinds), np.broadcast_to(levels, step.alive.shape)
    return [
        actions_from(it.action_space, levels[:, it.slots, None].repeat(draws_needed(it.action_space), -1), mask)
        for it, mask in zip(spec.kinds, masks, strict=True)
    ]
