"""The units in which an algorithm learns from rewards, under `algo.standardise_rewards`."""

from typing import Literal

import torch
from torch import Tensor

from convoy.data.timeline import Timeline
from convoy.models.normalisers import RunningMeanStd, SumOverLearners


class RewardScale(RunningMeanStd):
    """Rewards are `centred` only on request, since a shift changes the worth of staying alive."""

    def __init__(self, standardise: bool | Literal["centred"]) -> None:
        super().__init__()
        self.is_centred = standardise == "centred"

    def follow(self, timeline: Timeline, carried: Tensor, over_learners: SumOverLearners) -> Tensor:
        """Take in the rewards of the steps that are not `carried` [T, E]. Returns which counted, [T, E, X]."""
        real = (timeline.decides[:-1] | (timeline.reward != 0)) & ~carried[..., None]
        self.update(timeline.reward.flatten(), real.flatten(), over_learners)
        return real

    @property
    def unit(self) -> Tensor:
        """The rewards' root mean square, or their deviation if they are centred."""
        size = (self.variance if self.is_centred else self.variance + self.mean.square()).sqrt().float()
        return torch.where(size > 0, size, 1.0)

    def standardised(self, timeline: Timeline) -> Timeline:
        reward = timeline.reward - self.centre * timeline.decides[:-1] if self.is_centred else timeline.reward
        return timeline._replace(reward=reward / self.unit)
