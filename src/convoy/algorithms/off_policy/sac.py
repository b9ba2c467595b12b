"""Soft actor-critic (Haarnoja et al. 2018): ISAC, MASAC with central critics, and HASAC (Liu et al. 2024) in turns."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from convoy.algorithms.off_policy.actor_critic import ActorCritic, lowest, q_values
from convoy.algorithms.turns import actor_optimiser, turns
from convoy.config.algorithms import SACConfig
from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch, concat, masked
from convoy.data.layout import Layout
from convoy.data.rollout import Rollout

FIRST_TEMPERATURE = 0.1  # in standardised rewards
CANDIDATES = 2  # of each sort, for the conservative penalty


class SAC(ActorCritic):
    config: SACConfig
    learns_from_sources = "env", "dataset"

    def __init__(self, layout: Layout, model: ModelConfig, config: SACConfig) -> None:
        super().__init__(layout, model, config)
        self.log_temperatures = nn.ParameterList(torch.tensor(math.log(FIRST_TEMPERATURE)) for _ in layout.policies)
        if not config.sequential:
            self.add_optimiser("actor", self.actors, self.log_temperatures, lr=config.actor_lr)
            return
        for policy, parts in enumerate(zip(self.actors, self.log_temperatures, strict=True)):
            self.add_optimiser(actor_optimiser(policy), *parts, lr=config.actor_lr)

    @staticmethod
    def learns_in_turn(config: SACConfig) -> bool:
        return config.sequential

    def actor_steps(self) -> Iterator[tuple[str, Tensor]]:
        if not self.config.sequential:
            yield from super().actor_steps()
            return
        for turn in turns(self, torch.Generator().manual_seed(int(self.gradient_steps))):
            yield actor_optimiser(turn.policy), turn.whose

    def loss_terms(self, sequences: Rollout, env_steps: int) -> dict[str, Tensor]:
        terms = super().loss_terms(sequences, env_steps)
        if not self.config.conservative:
            return terms
        gap = self.conservative_gap(self.normalised(sequences.frames.at(slice(-1))), sequences.steps.action)
        return self.penalised(terms, gap, self.decisions_in(sequences))

    def conservative_gap(self, obs: ObsBatch, taken: tuple[Tensor, ...]) -> Tensor:
        """[L, B, N] over the logged action, draws from the policy and uniform ones. The others keep the logged."""
        with torch.no_grad():
            by_policy = list(zip(self.actors, self.actors.unroll(obs), obs.action_mask, strict=True))
            drawn = [[it.head.act(own, mask, 1.0)[0] for it, own, mask in by_policy] for _ in range(CANDIDATES)]
            uniform = [[it.head.uniform_action(mask) for it, _, mask in by_policy] for _ in range(CANDIDATES)]
        by_action = [q_values(self.critics, None, obs, taken, own) for own in (taken, *drawn, *uniform)]
        values = torch.stack([torch.stack(by_critic) for by_critic in by_action])  # [candidates, critics, L, B, N]
        return (values.logsumexp(0) - values[0]).mean(0)

    def next_value(self, obs: ObsBatch, env_steps: int | Tensor) -> Tensor:
        value, entropy = self._value_and_entropy(self.target_critics, obs)
        bonus = self.temperature(env_steps) * masked(obs.acting, entropy)
        if self.config.reward == "team":  # the entropy of the joint policy
            bonus = self.teams.spread(self.teams.total(bonus))
        return value + bonus

    def actor_terms(self, obs: ObsBatch, taken: tuple[Tensor, ...], env_steps: int | Tensor) -> dict[str, Tensor]:
        value, entropy = self._value_and_entropy(self.critics, obs)
        temperature = self.temperature(env_steps)
        loss = -value - temperature.detach() * entropy
        if self.config.temperature == "auto":  # it rises while the entropy is below its target; the term's value is 0
            log_temperature, surplus = self._log_temperature(), entropy.detach() - self._target_entropy(obs)
            loss = loss + (log_temperature - log_temperature.detach()) * surplus
        return {"loss": loss, "entropy": entropy, "temperature": (temperature * self.reward_scale).expand_as(loss)}

    def temperature(self, env_steps: int | Tensor) -> Tensor:
        """[N] the worth of a nat of entropy, in standardised rewards."""
        if self.config.temperature == "auto":
            return self._log_temperature().exp()
        return (self.config.temperature(env_steps) / self.reward_scale).expand(self.layout.size)

    def _log_temperature(self) -> Tensor:
        return concat([it.expand(p.size) for it, p in zip(self.log_temperatures, self.layout.policies, strict=True)])

    def _value_and_entropy(self, critics: nn.ModuleList, obs: ObsBatch) -> tuple[Tensor, Tensor]:
        """Both [L, B, N], when all agents draw from their present policies. A gradient reaches an agent's own draw."""
        by_policy = zip(self.actors, self.actors.unroll(obs), obs.action_mask, strict=True)
        draws = [actor.head.draw(scores, mask, actor.head.uniform_noise(scores)) for actor, scores, mask in by_policy]
        action, probabilities, entropy = zip(*draws, strict=True)
        theirs = [each.detach() for each in action]
        return lowest(q_values(critics, None, obs, theirs, action, probabilities)), concat(entropy)

    def _target_entropy(self, obs: ObsBatch) -> Tensor:
        """[L, B, N] -1 for each continuous action, and `algo.target_entropy` of the most that legal options allow."""
        targets = []
        for actor, policy, mask in zip(self.actors, self.layout.policies, obs.action_mask, strict=True):
            most = sum(options.sum(-1).clamp(min=1).log() for options in mask.split(policy.choices or [0], -1))
            targets.append(self.config.target_entropy * most - actor.head.real_continuous.sum(-1))
        return concat(targets)
