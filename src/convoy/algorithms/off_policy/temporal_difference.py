"""What all that learn action values share: standardised rewards, an optional mixer, and TD(lambda) targets."""

from collections.abc import Callable

import torch
from torch import Tensor

from convoy.algorithms.base import Trainer
from convoy.algorithms.returns import lambda_returns, steady_value
from convoy.config.algorithms import TDConfig
from convoy.config.schema import ModelConfig
from convoy.config.section import Component
from convoy.data.batches import ObsBatch
from convoy.data.layout import Layout
from convoy.data.rollout import BURN_IN, Rollout
from convoy.data.timeline import Timeline, team_timeline
from convoy.errors import NeedsJointMoves
from convoy.models.mixers import TeamMixers
from convoy.models.reward_scale import RewardScale


class TDTrainer(Trainer):
    """X below is whoever has a value: the G teams if there are `mixers`, else the N agents."""

    config: TDConfig
    on_policy = False
    starts_at_the_level = False  # of the returns; with a target network, a start from 0 learns better
    value_level: Tensor  # in the rewards' own units; the networks give the difference from it

    def __init__(self, layout: Layout, model: ModelConfig, config: TDConfig) -> None:
        super().__init__(layout, model, config)
        self.reward_moments = RewardScale(config.standardise_rewards)
        self.register_buffer("value_level", torch.zeros(()))
        self.mixers: TeamMixers | None = None

    def mix_with(self, mixer: Component | None, instead: str) -> None:
        """Learn each team's value. `instead` is what to use in a game of turns."""
        if mixer and self.layout.spec.turn_based:
            raise NeedsJointMoves(
                f"algo={self.config.name} mixes the values of agents that act together, but this environment takes "
                f"turns. Use {instead}."
            )
        self.mixers = TeamMixers(self.layout, self.actors.model, mixer.model_dump()) if mixer else None

    def timeline(self, rollout: Rollout) -> Timeline:
        return team_timeline(rollout, self.teams) if self.mixers else super().timeline(rollout)

    def update_reward_scale(self, rollout: Rollout) -> None:
        if not self.config.standardise_rewards:
            return
        timeline, is_first = self.timeline(rollout), self.reward_moments.count == 0
        real = self.reward_moments.follow(timeline, rollout.steps.carried, self.peers.total)
        if self.starts_at_the_level and not self.reward_moments.is_centred:
            ends, steps = (self.peers.total(it.sum()) for it in (real & timeline.ends & ~timeline.bootstraps, real))
            level = steady_value(self.reward_moments.centre, ends / steps.clamp(min=1), self.config.gamma)
            self.value_level.copy_(torch.where(is_first, level, self.value_level))

    @torch.no_grad()
    def td_targets(
        self,
        sequences: Rollout,
        value_of: Callable[[ObsBatch], Tensor],
        td_lambda: float = 0.0,
        value: Tensor | None = None,
        last_value: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Each step's TD(lambda) return in the networks' units, and whether to learn from it. Both are [L, B, X].

        value_of: from normalised sequences [...] to the target networks' values [..., X].
        value, last_value: what it gives for `sequences.frames` and through `last_values`, if the caller has them.
        """
        value = value_of(self.normalised(sequences.frames)) if value is None else value
        last_value = self.last_values(sequences, value_of) if last_value is None else last_value
        timeline = self.reward_moments.standardised(self.timeline(sequences))
        level = self.value_level / self.reward_scale
        target, valued = lambda_returns(timeline, value + level, last_value + level, self.config.gamma, td_lambda)
        target = target - level
        if BURN_IN in sequences.steps.extras:
            valued = valued & ~sequences.steps.extras[BURN_IN][..., None]
        return target, valued & self.learning_values(sequences)

    @torch.no_grad()
    def last_values(self, sequences: Rollout, value_of: Callable[[ObsBatch], Tensor]) -> Tensor:
        """[L, B, X] the value after each step that truncates, and 0 elsewhere."""
        if not len(sequences.last.alive):
            return self.learning_values(sequences) * 0.0
        return sequences.at_last(value_of(self.normalised(sequences.last).at(None))[0])

    def penalised(self, terms: dict[str, Tensor], gap: Tensor, decided: Tensor) -> dict[str, Tensor]:
        """With the penalty of conservative Q-learning (Kumar et al. 2020).

        gap: [L, B, N] how far the soft maximum of an agent's values lies above the value of its logged action.
        """
        mean = self.peers.mean(gap, decided)
        return terms and terms | {"loss": terms["loss"] + self.config.conservative * mean, "conservative_gap": mean}  # type: ignore[attr-defined]

    def decisions_in(self, sequences: Rollout) -> Tensor:
        """bool [L, B, N] the actions of the policies that learn, after any burn-in."""
        decided = sequences.frames.acting[:-1] & self.learning_seats(sequences)
        return decided & ~sequences.steps.extras[BURN_IN][..., None] if BURN_IN in sequences.steps.extras else decided

    def in_rewards_units(self, value: Tensor) -> Tensor:
        return self.value_level + self.reward_scale * value

    def learning_values(self, sequences: Rollout) -> Tensor:
        """bool [L, B, X] the values that belong to a policy that learns."""
        seats = self.learning_seats(sequences)
        return self.teams.total(seats) > 0 if self.mixers else seats

    @property
    def reward_scale(self) -> Tensor:
        return self.reward_moments.unit
