"""What an agent's own rewards after its end are worth, where an environment goes on paying it.

Within a rollout they are discounted like any others. At its cut, or at a time limit, they need a value as the living
have one. The dead observe nothing, so this critic looks at their teammates.
"""

import torch
from torch import Tensor, nn

from convoy.algorithms.process_group import ProcessGroup
from convoy.algorithms.returns import lambda_returns
from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch
from convoy.data.layout import Layout
from convoy.data.rollout import Rollout
from convoy.data.timeline import Timeline, own_timeline
from convoy.models.critics import CentralCritic
from convoy.models.value_scales import ValueScales

LR, LAMBDA = 2e-3, 0.9


class Afterlife(nn.Module):
    """Its methods take rollouts whose observations are normalised."""

    def __init__(self, layout: Layout, model: ModelConfig, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        with torch.random.fork_rng(devices=[]):  # alike in all learners
            torch.default_generator.manual_seed(0)
            self.critic = CentralCritic(layout, model, input="observations", other_actions=False)
        self.scales = ValueScales(layout)

    @torch.no_grad()
    def targets(self, rollout: Rollout, process_group: ProcessGroup) -> tuple[Tensor, Tensor]:
        """[T, E, N] the critic's normalised targets, and where they hold."""
        timeline = _timeline_of_the_absent(rollout)
        value, last_value = self._value(rollout.frames), rollout.at_last(self._value(rollout.last))
        returns, _ = lambda_returns(timeline, value, last_value, self.gamma, LAMBDA)
        valued = _is_absent(rollout)
        self.scales.follow(returns, valued, self.critic, process_group.total)
        return self.scales.normalised(returns), valued

    def loss(self, rollout: Rollout, target: Tensor, valued: Tensor, process_group: ProcessGroup) -> Tensor:
        return process_group.mean((self.critic(rollout.frames.at(slice(-1)), ()) - target).square(), valued)

    @torch.no_grad()
    def to_come(self, rollout: Rollout) -> Tensor:
        """[T, E, N] what the absent are still owed, as a reward at each step after which the rollout cannot tell."""
        last, cut, episode_end = rollout.last, rollout.frames.at(-1), rollout.steps.episode_end[..., None]
        owed = rollout.at_last(self._value(last) * ~last.alive) * episode_end
        owed[-1] += self._value(cut) * ~(cut.alive | episode_end[-1])
        return self.gamma * owed

    def _value(self, obs: ObsBatch) -> Tensor:
        if not obs.alive.numel():
            return obs.alive.float()
        return self.scales.restore(self.critic(obs, ()) * self.scales.known)


def paid_when_absent(rollout: Rollout) -> Tensor:
    """[] how many rewards went to agents that were not there."""
    return (_is_absent(rollout) & (rollout.steps.reward != 0)).sum()


def _is_absent(rollout: Rollout) -> Tensor:
    """[T, E, N]"""
    steps, alive = rollout.steps, rollout.frames.alive
    return ~alive[:-1] & (~alive[1:] | steps.episode_end[..., None]) & ~steps.carried[..., None]


def _timeline_of_the_absent(rollout: Rollout) -> Timeline:
    own, steps = own_timeline(rollout), rollout.steps
    is_time_limit = (steps.episode_end & steps.truncated.any(-1))[..., None].expand_as(own.ends)
    return Timeline(own.reward, ~rollout.frames.alive, own.handover, is_time_limit, own.handover)
