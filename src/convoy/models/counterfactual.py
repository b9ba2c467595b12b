"""The Q critic of COMA, SAC and DDPG. One pass values all of an agent's options, while its teammates keep theirs."""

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
    """Q(observations, state, joint action). With `input=own`, an agent's value depends on nothing of its teammates.

    An agent's continuous actions are inputs, and its options are outputs. With several choices, an action is worth the
    mean over them.
    """

    sees_own_action = True

    def __init__(
        self,
        layout: Layout,
        model: ModelConfig,
        *,
        input: Literal["own", "state", "observations"],
        own_observation: bool = True,
        memory: bool = True,
    ) -> None:
        super().__init__()
        sight = {"own_observation": own_observation, "memory": memory}
        self.networks = (
            _ByOption(layout, model, **sight)
            if input == "own"
            else _CentralByOption(layout, model, input=input, other_actions=True, **sight)
        )
        self.uses_state = input == "state"
        self.features = nn.ModuleList(ActionFeatures(policy) for policy in layout.policies)
        self.own_amounts = nn.ModuleList(
            linear(it.continuous, model.hidden[0], gain=1.0) if it.continuous else nn.Identity()
            for it in layout.policies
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
        """[..., N] each agent's value of `own_action`, while its teammates take `action`. By default they are one.

        probabilities: by policy, [..., n, F]. With them, an agent's value is the mean over its options.
        """
        shared, values = self.networks.context(obs, tuple(action)), []
        parts = zip(self.networks.spans, self.networks.policies, self.features, self.own_amounts, strict=True)
        for index, (agents, network, features, embed) in enumerate(parts):
            alive = obs.alive[..., agents]
            own = masked(alive, (own_action or action)[index])  # so an absent agent has one value, whatever is asked
            context = None if shared is None else shared[..., agents, :]
            if isinstance(embed, nn.Linear):
                continuous = embed(features.continuous(own))  # type: ignore[operator]
                context = continuous if context is None else context + continuous
            value = network(obs.obs[index], obs.memory[index], context, None, alive)  # [..., n] or [..., n, F]
            if value.ndim > alive.ndim:
                weights = features.one_hot(own)  # type: ignore[operator]
                if probabilities is not None:
                    weights = torch.where(alive[..., None], probabilities[index], weights)
                value = (weights * value).sum(-1) / features.choices
            values.append(value)
        return concat(values)


def require_counterfactual(critic: nn.Module) -> None:
    if "probabilities" not in inspect.signature(critic.forward).parameters:
        raise Refusal(
            f"algo.critic: {type(critic).__name__} cannot value an agent's other actions. "
            f"Use {__name__}.CounterfactualCritic, or a class whose forward takes the same arguments."
        )
