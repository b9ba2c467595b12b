"""The Q critics of COMA, SAC and DDPG, which value an agent's other actions while the others keep theirs."""

import inspect
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch, concat, masked
from convoy.data.layout import Layout, PolicyLayout
from convoy.models.action_features import ActionFeatures
from convoy.models.critics import CentralCritic, LocalCritic
from convoy.models.layers import linear
from convoy_envs.refusal import Refusal


class _ByOption(LocalCritic):
    @staticmethod
    def outputs(policy: PolicyLayout) -> int:
        return max(sum(policy.choices), 1)


class _CentralByOption(_ByOption, CentralCritic):
    pass


class CounterfactualCritic(nn.Module):
    """Q(observations, state, joint action). With `input=own`, an agent's value depends on nothing of the others.

    An agent's continuous actions are inputs, and its options are outputs, so one pass values them all. With several
    choices, an action is worth the mean over them. Without `opponents`, the others are just its teammates.
    """

    sees_own_action = True
    values_each_option = True

    def __init__(
        self,
        layout: Layout,
        model: ModelConfig,
        *,
        input: Literal["own", "state", "observations"],
        opponents: bool = True,
        own_observation: bool = True,
        memory: bool = True,
    ) -> None:
        super().__init__()
        sight = {"own_observation": own_observation, "memory": memory}
        local, central = (_ByOption, _CentralByOption) if self.values_each_option else (LocalCritic, CentralCritic)
        self.networks = (
            local(layout, model, **sight)
            if input == "own"
            else central(layout, model, input=input, other_actions=True, opponents=opponents, **sight)
        )
        self.uses_state = input == "state"
        self.features = nn.ModuleList(ActionFeatures(policy) for policy in layout.policies)
        sizes = (it.continuous + (0 if self.values_each_option else sum(it.choices)) for it in layout.policies)
        self.own_amounts = nn.ModuleList(
            linear(size, model.hidden[0], gain=1.0) if size else nn.Identity() for size in sizes
        )

    def output_layers(self) -> list[nn.Linear]:
        return self.networks.output_layers()

    def forward(
        self,
        obs: ObsBatch,
        action: Sequence[Tensor],
        own_action: Sequence[Tensor] | None = None,
        probabilities: Sequence[Tensor] | None = None,
    ) -> Tensor:
        """[..., N] each agent's value of `own_action`, while the others take `action`. By default they are one.

        probabilities: by policy, [..., n, F]. They stand in for the one-hot options of `own_action`.
        """
        shared, values = self.networks.context(obs, tuple(action)), []
        parts = zip(self.networks.spans, self.networks.policies, self.features, self.own_amounts, strict=True)
        for index, (agents, network, features, embed) in enumerate(parts):
            alive = obs.alive[..., agents]
            own = masked(alive, (own_action or action)[index])  # so an absent agent has one value, whatever is asked
            context = None if shared is None else shared[..., agents, :]
            options = features.one_hot(own)  # type: ignore[operator]
            if probabilities is not None:
                options = torch.where(alive[..., None], probabilities[index], options)
            if isinstance(embed, nn.Linear):
                inputs = features.continuous(own)  # type: ignore[operator]
                embedded = embed(inputs if self.values_each_option else torch.cat([options, inputs], dim=-1))
                context = embedded if context is None else context + embedded
            value = network(obs.obs[index], obs.memory[index], context, None, alive)  # [..., n] or [..., n, F]
            values.append((options * value).sum(-1) / features.choices if value.ndim > alive.ndim else value)
        return concat(values)


class ActionInputCritic(CounterfactualCritic):
    """DDPG's: an agent's one-hot options are inputs too, and the actor follows the gradient with respect to them."""

    values_each_option = False


def require_counterfactual(critic: nn.Module, exact: bool = True) -> None:
    """An `exact` one gives the mean over an agent's options."""
    is_exact = getattr(critic, "values_each_option", True)
    if "probabilities" not in inspect.signature(critic.forward).parameters or (exact and not is_exact):
        raise Refusal(
            f"algo.critic: {type(critic).__name__} cannot value an agent's other actions. "
            f"Use {__name__}.CounterfactualCritic, or a class whose forward takes the same arguments."
        )
