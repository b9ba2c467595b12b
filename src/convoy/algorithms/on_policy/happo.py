"""HAPPO (Kuba et al. 2022): agents take their PPO steps in turn, and each allows for those that came before."""

from collections.abc import Iterator

import torch
from torch import Tensor

from convoy.algorithms.losses import LossInputs, apply_loss
from convoy.algorithms.on_policy.ppo import PPO, loss_inputs
from convoy.algorithms.turns import actor_optimiser, turns
from convoy.config.algorithms import PPOConfig
from convoy.config.schema import ModelConfig
from convoy.data.batches import TrainBatch
from convoy.data.layout import Layout
from convoy.data.rollout import cut
from convoy.models.rows import rows_of


class HAPPO(PPO):
    def __init__(self, layout: Layout, model: ModelConfig, config: PPOConfig) -> None:
        super().__init__(layout, model, config)
        for policy, actor in enumerate(self.actors):
            self.add_optimiser(actor_optimiser(policy), actor)

    @staticmethod
    def learns_in_turn(config: PPOConfig) -> bool:
        return True

    def learn_from(self, batch: TrainBatch, env_steps: int) -> Iterator[dict[str, Tensor]]:
        for agent, policy, whose in turns(self, self.shuffling):
            before = self._log_prob(batch, policy, whose)  # with a shared policy, earlier turns have moved it
            for minibatch in self.minibatches(batch):
                own = apply_loss(self, self._actor_inputs, (minibatch, policy, whose), env_steps)
                own = {name: term for name, term in own.items() if name != "value_loss"}
                yield self.optimise(own, env_steps, actor_optimiser(policy))
            # Weighted by this ratio, the batch is as if the agent had already sampled with its new policy.
            teammates = self.teams.team_of == self.teams.team_of[agent]
            ratio = torch.where(teammates & ~whose, (self._log_prob(batch, policy, whose) - before).exp(), 1.0)
            batch = batch._replace(advantage=batch.advantage * ratio)
        for minibatch in self.minibatches(batch):
            own = apply_loss(self, self._critic_inputs, (minibatch,), env_steps)
            yield self.optimise({name: own[name] for name in ("loss", "value_loss") if name in own}, env_steps)

    @torch.no_grad()
    def _log_prob(self, batch: TrainBatch, policy: int, whose: Tensor) -> Tensor:
        """[T, E, 1] of the agent's actions under the present weights; 0 where it did not act."""
        steps = cut(batch, len(batch.valued), 1)  # each from its own recorded memory
        log_prob = torch.where(steps.decided & whose, self._evaluated(steps, policy, whose)[0], 0.0)
        return log_prob.sum(-1).view(*batch.valued.shape[:2], 1)

    def _evaluated(self, batch: TrainBatch, policy: int, whose: Tensor) -> tuple[Tensor, ...]:
        """The log-probability and the entropy [L, B, N], which mean something only for the agent `whose` turn it is."""
        actor, obs = list(self.actors)[policy], batch.frames
        acting, first = obs.acting[..., actor.span], obs.first[..., actor.span]
        rows = rows_of(acting & whose[actor.span]) if actor.independent else None
        scores = actor.unroll(obs.obs[policy], obs.memory[policy], acting, first, rows)
        own = actor.head.evaluate_actions(scores, actor.legal(obs.action_mask[policy], acting), batch.action[policy])
        return tuple(torch.nn.functional.pad(each, (actor.span.start, len(whose) - actor.span.stop)) for each in own)

    def _actor_inputs(self, batch: TrainBatch, policy: int, whose: Tensor) -> LossInputs:
        log_prob, entropy = self._evaluated(batch, policy, whose)
        return loss_inputs(batch._replace(valued=batch.valued & whose), log_prob, entropy, batch.value_target)

    def _critic_inputs(self, batch: TrainBatch) -> LossInputs:
        nothing = torch.zeros_like(batch.advantage)
        value = self.critic(batch.frames, batch.action)
        return loss_inputs(batch._replace(advantage=nothing), batch.log_prob, nothing, value)
