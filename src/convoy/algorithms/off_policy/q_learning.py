"""Q-learning. From a replay it is IQL, or with a mixer VDN, QMIX or QPLEX. From the latest rollout it is PQN."""

from collections.abc import Iterator

import torch
from torch import Tensor

from convoy.algorithms.base import averaged
from convoy.algorithms.losses import LossInputs, apply_loss
from convoy.algorithms.minibatches import MinibatchTrainer
from convoy.algorithms.off_policy.base import OffPolicy
from convoy.algorithms.off_policy.q_loss import QBatch
from convoy.algorithms.off_policy.temporal_difference import TDTrainer
from convoy.config.algorithms import ActionValueConfig, PQNConfig, QLearningConfig
from convoy.config.components import build
from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch, TrainBatch, concat
from convoy.data.layout import Layout
from convoy.data.rollout import Rollout
from convoy.models.mixers import TeamMixers
from convoy.models.policies import Actors


class ActionValues(TDTrainer):
    """The actors' scores are their options' values, and they explore epsilon-greedily."""

    head = "value"
    learns_from_sources = "env", "dataset"
    without_mixer = "algo=iql"
    config: ActionValueConfig

    def __init__(self, layout: Layout, model: ModelConfig, config: ActionValueConfig) -> None:
        super().__init__(layout, model, config)
        self.mix_with(config.mixer, self.without_mixer)
        self.actors.values_the_absent = config.reward == "team" and not config.mixer
        self.loss = build(config.loss.model_dump(), "algo.loss", config)

    @property
    def uses_state(self) -> bool:
        return self.mixers is not None and self.mixers.view is not None

    @staticmethod
    def exploration(config: ActionValueConfig, env_steps: int) -> float:
        return config.epsilon(env_steps)

    def update(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        return super().update(rollout, env_steps) | {"epsilon": self.config.epsilon(env_steps)}

    @torch.no_grad()
    def value(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        obs = self.normalised(obs)
        return self.in_rewards_units(_joint_value(self.actors, self.mixers, obs, self.actors.unroll(obs), action))

    def conservative_gap(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        """[L, B, N] of each agent's own values, since a team has too many joint actions to go through."""
        by_policy = zip(self.actors, self.actors.unroll(obs), obs.action_mask, action, strict=True)
        return concat(
            [it.head.soft_maximum(own, mask) - it.head.value(own, taken) for it, own, mask, taken in by_policy]
        )


class QLearning(ActionValues, OffPolicy):
    config: QLearningConfig

    def __init__(self, layout: Layout, model: ModelConfig, config: QLearningConfig) -> None:
        super().__init__(layout, model, config)
        self.target_actors = self.target_of(self.actors)
        self.target_mixers = self.target_of(self.mixers) if self.mixers else None

    def learn_from(self, sequences: Rollout, env_steps: int) -> Iterator[dict[str, Tensor]]:
        yield self.optimise(self.loss_terms(sequences, env_steps), env_steps)

    def loss_terms(self, sequences: Rollout, env_steps: int) -> dict[str, Tensor]:
        """The loss on sequences [L, B], together with those of the other learners."""
        # On the CPU, the number of last observations varies, so they stay outside the compiled code.
        last_value = self.last_values(sequences, self._greedy_value) if sequences.steps.reward.is_cpu else None
        terms = apply_loss(self, self._loss_inputs, (sequences, last_value), env_steps)
        if not self.config.conservative:
            return terms
        gap = self.conservative_gap(self.normalised(sequences.frames.at(slice(-1))), sequences.steps.action)
        return self.penalised(terms, gap, self.decisions_in(sequences))

    def _loss_inputs(self, sequences: Rollout, last_value: Tensor | None) -> LossInputs:
        obs = self.normalised(sequences.frames)
        scores = self.actors.unroll(obs)  # by policy, [L + 1, B, n, F]
        taken = [policy_scores[:-1] for policy_scores in scores]
        value = _joint_value(self.actors, self.mixers, obs.at(slice(-1)), taken, sequences.steps.action)  # [L, B, X]
        ahead = self._greedy_value(obs, scores)  # [L + 1, B, X]
        target, valued = self.td_targets(sequences, self._greedy_value, self.config.td_lambda, ahead, last_value)
        full = sequences._replace(frames=obs).with_extras(value=value, target=target, valued=valued)
        return LossInputs(QBatch, {"mean": (valued, (value, target))}, full)

    @torch.no_grad()
    def _greedy_value(self, obs: ObsBatch, online_scores: list[Tensor] | None = None) -> Tensor:
        """The target networks' value of the best legal actions, as the online networks rank them if `double_q`."""
        scores = self.target_actors.unroll(obs)
        ranks = (online_scores or self.actors.unroll(obs)) if self.config.double_q else scores
        return _joint_value(self.target_actors, self.target_mixers, obs, scores, _best(self.actors, obs, ranks))


class PQN(ActionValues, MinibatchTrainer):
    """Gallici et al. (2025). Layer norm and many copies do what a target network and a replay would."""

    without_mixer = "algo.mixer=null algo.reward=own"
    starts_at_the_level = True
    config: PQNConfig

    def learn(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        self.seed_shuffling()
        self.update_reward_scale(rollout)
        rollout = self.with_afterlife(rollout, env_steps, self.config.epochs)
        target, valued = self.td_targets(rollout, self._greedy_value, self.config.td_lambda)
        obs, steps = self.normalised(rollout.frames.at(slice(-1))), rollout.steps
        batch = TrainBatch(obs, steps.action, steps.log_prob, torch.zeros_like(target), target, valued, steps.extras)
        return averaged(self.optimise(self.loss_terms(it, env_steps), env_steps) for it in self.minibatches(batch))

    def loss_terms(self, batch: TrainBatch, env_steps: int) -> dict[str, Tensor]:
        terms = apply_loss(self, self._loss_inputs, (batch,), env_steps)
        if not self.config.conservative:
            return terms
        learns = self.teams.spread(batch.valued) if self.mixers else batch.valued
        return self.penalised(terms, self.conservative_gap(batch.frames, batch.action), learns & batch.frames.acting)

    def _loss_inputs(self, batch: TrainBatch) -> LossInputs:
        value = _joint_value(self.actors, self.mixers, batch.frames, self.actors.unroll(batch.frames), batch.action)
        return LossInputs(QBatch, {"mean": (batch.valued, (value, batch.value_target))}, batch.with_extras(value=value))

    def _greedy_value(self, obs: ObsBatch) -> Tensor:
        scores = self.actors.unroll(obs)
        return _joint_value(self.actors, self.mixers, obs, scores, _best(self.actors, obs, scores))


def _best(actors: Actors, obs: ObsBatch, scores: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(it.head.best(own, mask) for it, own, mask in zip(actors, scores, obs.action_mask, strict=True))


def _joint_value(
    actors: Actors, mixers: TeamMixers | None, obs: ObsBatch, scores: list[Tensor], action: tuple[Tensor, ...]
) -> Tensor:
    """[..., X]"""

    def by_agent(chosen: tuple[Tensor, ...]) -> Tensor:
        return concat([actor.head.value(*own) for actor, *own in zip(actors, scores, chosen, strict=True)])  # [..., N]

    if mixers is None:
        return by_agent(action)
    return mixers(by_agent(action), obs, by_agent(_best(actors, obs, scores)) if mixers.sees_actions else None, action)
