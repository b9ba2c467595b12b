"""Off-policy actor-critic: Q critics learn from the replay, and the actors climb them. SAC and DDPG build on it."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from convoy.algorithms.losses import LossInputs, apply_loss
from convoy.algorithms.off_policy.base import OffPolicy
from convoy.algorithms.off_policy.q_loss import QBatch
from convoy.config.algorithms import ActorCriticConfig
from convoy.config.components import build
from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch
from convoy.data.layout import Layout
from convoy.data.rollout import POLICY_ID, Rollout
from convoy.models.counterfactual import require_counterfactual
from convoy.models.mixers import TeamMixers
from convoy.models.off_policy_heads import OffPolicyHead
from convoy_envs.refusal import Refusal
from convoy_envs.trees import map_tree


class ActorCritic(OffPolicy):
    """A subclass writes `next_value` [L, B, X] and `actor_terms` [L, B, N], and gives the actors their optimisers."""

    config: ActorCriticConfig
    takes_exact_means = True  # over an agent's options, which its critic must then value one by one

    def __init__(self, layout: Layout, model: ModelConfig, config: ActorCriticConfig) -> None:
        super().__init__(layout, model, config)
        if not isinstance(next(iter(self.actors)).head, OffPolicyHead):
            raise Refusal(f"algo.head must be a subclass of {OffPolicyHead.__module__}.OffPolicyHead.")
        node = config.critic.model_dump()
        self.critics = nn.ModuleList(build(node, "algo.critic", layout, model) for _ in range(config.critics))
        require_counterfactual(self.critics[0], self.takes_exact_means)
        self.target_critics = self.target_of(self.critics)
        self.loss = build(config.loss.model_dump(), "algo.loss", config)

    def next_value(self, obs: ObsBatch, env_steps: int | Tensor) -> Tensor:
        """[L, B, X] what the target networks expect from `obs` on."""
        raise NotImplementedError

    def actor_terms(self, obs: ObsBatch, taken: tuple[Tensor, ...], env_steps: int | Tensor) -> dict[str, Tensor]:
        """[L, B, N] each agent's `loss`, and any metrics to log. `taken` are the replayed actions."""
        raise NotImplementedError

    def actor_steps(self) -> Iterator[tuple[str, Tensor]]:
        """For each of an update's steps, its optimiser and the agents [N] that learn in it."""
        yield "actor", self.trains

    @property
    def uses_state(self) -> bool:
        return getattr(self.critics[0], "uses_state", True) or bool(self.mixers and self.mixers.view)

    @torch.no_grad()
    def value(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        return self.in_rewards_units(lowest(q_values(self.critics, self.mixers, self.normalised(obs), action)))

    def learn_from(self, sequences: Rollout, env_steps: int) -> Iterator[dict[str, Tensor]]:
        sequences = without_frozen_opponents(sequences)
        yield self.optimise(self.loss_terms(sequences, env_steps), env_steps)
        if self.gradient_steps % self.config.policy_delay:
            return
        obs, decided = self.normalised(sequences.frames.at(slice(-1))), self.decisions_in(sequences)
        for optimiser, agents in self.actor_steps():
            terms = self.compiled(self.actor_terms)(obs, sequences.steps.action, self.compiled.input(env_steps))
            means = {name: self.peers.mean(term, decided & agents) for name, term in terms.items()}
            yield self.optimise(means, env_steps, optimiser)

    def loss_terms(self, sequences: Rollout, env_steps: int) -> dict[str, Tensor]:
        """The critics' loss on sequences [L, B], together with those of the other learners."""
        # On the CPU, the number of last observations varies, so they stay outside the compiled code.
        apart = self.compiled.enabled and sequences.steps.reward.is_cpu
        last_value = self.last_values(sequences, lambda it: self.next_value(it, env_steps)) if apart else None
        arguments = sequences, last_value, self.compiled.input(env_steps)
        return apply_loss(self, self._loss_inputs, arguments, env_steps)

    def _loss_inputs(self, sequences: Rollout, last_value: Tensor | None, env_steps: int | Tensor) -> LossInputs:
        obs = self.normalised(sequences.frames)
        target, valued = self._targets_of(sequences, obs, last_value, env_steps)
        values = q_values(self.critics, self.mixers, obs.at(slice(-1)), sequences.steps.action)
        # The critics stand side by side, [L, B, critics * X], and have one target.
        value, target, valued = (torch.cat(it, -1) for it in (values, [target] * len(values), [valued] * len(values)))
        full = sequences._replace(frames=obs).with_extras(value=value, target=target, valued=valued)
        return LossInputs(QBatch, {"mean": (valued, (value, target))}, full)

    @torch.no_grad()
    def _targets_of(
        self, sequences: Rollout, obs: ObsBatch, last_value: Tensor | None, env_steps: int | Tensor
    ) -> tuple[Tensor, Tensor]:
        if last_value is not None or self.actors.model.memory:
            ahead = self.next_value(obs, env_steps)
        else:  # one pass serves the next observations and the last ones
            later, last = obs.at(slice(1, None)), self.normalised(sequences.last)
            both = map_tree(lambda own, ends: torch.cat([own.flatten(0, 1), ends])[None], later, last)
            ahead, at_ends = self.next_value(both, env_steps)[0].tensor_split([later.alive[..., 0].numel()])
            ahead, last_value = ahead.unflatten(0, later.alive.shape[:2]), sequences.at_last(at_ends)
            ahead = torch.cat([ahead[:1], ahead])  # no target reads the first step's value
        return self.td_targets(sequences, lambda it: self.next_value(it, env_steps), 0.0, ahead, last_value)


def without_frozen_opponents(sequences: Rollout) -> Rollout:
    """They count as part of the environment, so critics see no actions of theirs. Our actors cannot predict those."""
    if (policy_id := sequences.steps.extras.get(POLICY_ID)) is None:
        return sequences
    (frames, steps, last), ours = sequences, policy_id == 0  # [L, B, N]
    at_last = ours.new_ones(len(last.alive) + 1, ours.shape[-1]).index_put_((steps.last_row,), ours)[:-1]  # NO_LAST
    frames = frames._replace(acting=frames.acting & torch.cat([ours, ours[-1:]]))
    return Rollout(frames, steps, last._replace(acting=last.acting & at_last))


def q_values(
    critics: Sequence[nn.Module] | nn.ModuleList, mixers: TeamMixers | None, obs: ObsBatch, *actions: object
) -> list[Tensor]:
    """By critic, [..., X]. `actions` are the arguments of `CounterfactualCritic`."""
    values = [critic(obs, *actions) for critic in critics]
    return [mixers(value, obs) for value in values] if mixers else values


def lowest(values: list[Tensor]) -> Tensor:
    """An actor seeks out its critic's errors, and the lowest of several critics offsets that."""
    return values[0] if len(values) == 1 else torch.stack(values).amin(0)
