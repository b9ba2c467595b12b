"""Mixers: from the values [..., n] of a team's members and its state [..., S], the team's value [...].

Your own mixer takes the number of members and S, then its YAML keys. A dead member's value arrives as 0.
One that `sees_actions` gets more, as `DuplexMixer` does, and one that also `sees_members` as `QPLEXMixer` does.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from convoy.config.components import build, locate
from convoy.config.schema import ModelConfig, Width
from convoy.data.batches import ObsBatch, masked
from convoy.data.layout import Layout
from convoy.data.teams import Teams
from convoy.models.action_features import ActionFeatures
from convoy.models.communication import UNHEARD, Few
from convoy.models.layers import ReLU, linear
from convoy.models.teams import TeamView

ATTENTION_WIDTH = 32
MOST_LOG_SCALE = 6.0
LEAST_WEIGHT = 0.3  # a weight that reaches 0 leaves its member without a gradient, on whatever action it then prefers


class SumMixer(nn.Module):
    """VDN (Sunehag et al. 2018)."""

    uses_state = False

    def __init__(self, members: int, state_size: int) -> None:
        super().__init__()

    def forward(self, values: Tensor, state: Tensor | None) -> Tensor:
        return values.sum(-1)


class MonotonicMixer(nn.Module):
    """QMIX (Rashid et al. 2018). No weight is negative, so each member's best action is also the team's."""

    def __init__(self, members: int, state_size: int, *, width: Width, hyper_width: Width) -> None:
        super().__init__()
        self.members = members
        self.first_weights = _hypernetwork(state_size, hyper_width, members * width)
        self.first_bias = nn.Linear(state_size, width)
        self.second_weights = _hypernetwork(state_size, hyper_width, width)
        self.second_bias = _hypernetwork(state_size, hyper_width, 1)

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        weights = self.first_weights(state).abs().unflatten(-1, (self.members, -1))  # [..., n, width]
        hidden = torch.nn.functional.elu((values[..., None] * weights).sum(-2) + self.first_bias(state))  # [..., width]
        return (hidden * self.second_weights(state).abs()).sum(-1) + self.second_bias(state).squeeze(-1)


class QPLEXMixer(nn.Module):
    """QPLEX (Wang et al. 2021). The team's advantage weighs its members' by amounts that depend on the joint action.

    They are positive, so each member's best action is still the team's, but any such value function can be learned.
    `layers` is the depth of the networks that give those amounts.
    """

    sees_actions = sees_members = True

    def __init__(
        self,
        members: int,
        state_size: int,
        options: int,
        member_size: int,
        *,
        heads: Few,
        hyper_width: Width,
        layers: Few = 3,
    ) -> None:
        super().__init__()
        self.queries = _Heads(heads, [state_size, hyper_width, ATTENTION_WIDTH])
        self.keys = nn.Linear(member_size, heads * ATTENTION_WIDTH, bias=False)
        self.bias = _hypernetwork(state_size, hyper_width, 1)
        hidden = [hyper_width] * (layers - 1)
        self.scale = _Heads(heads, [state_size, *hidden, 1])
        self.by_member = _Heads(heads, [state_size, *hidden, members])
        self.by_action = _Heads(heads, [state_size + members * options, *hidden, members])

    def forward(self, values: Tensor, state: Tensor, best_values: Tensor, actions: Tensor, members: Tensor) -> Tensor:
        """best_values: [..., n] of each member's best legal action. actions: [..., n, options], one-hot.

        members: [..., n, member_size] their encoded observations, and then whether they are alive.
        """
        # The transformation: in each head, the state attends to the living members, as in Qatten (Yang et al. 2020).
        keys = self.keys(members).unflatten(-1, (-1, ATTENTION_WIDTH))  # [..., n, heads, width]
        match = (keys * self.queries(state)[..., None, :, :]).sum(-1) / ATTENTION_WIDTH**0.5
        weights = torch.where(members[..., -1:] > 0, match, UNHEARD).softmax(-2).sum(-1)  # [..., n]
        gates = self.by_member(state).sigmoid() * self.by_action(torch.cat([state, actions.flatten(-2)], -1)).sigmoid()
        importance = (self.scale(state).abs() * gates).sum(-2)  # [..., n], the paper's lambda
        return _duplex(values, best_values, weights, importance) + self.bias(state).squeeze(-1)


class DuplexMixer(nn.Module):
    """QPLEX whose importances have an exponential scale that sees the joint action, and whose weights have a floor."""

    sees_actions = True

    def __init__(self, members: int, state_size: int, options: int, *, heads: Few, hyper_width: Width) -> None:
        super().__init__()
        self.heads = heads
        self.weights = _hypernetwork(state_size, hyper_width, members)
        self.bias = _hypernetwork(state_size, hyper_width, 1)
        self.by_member = _hypernetwork(state_size, hyper_width, heads * members)
        self.by_action = _hypernetwork(inputs := state_size + members * options, hyper_width, heads * members)
        hidden = linear(inputs, hyper_width), ReLU(), linear(hyper_width, hyper_width), ReLU()
        self.log_scale = nn.Sequential(*hidden, linear(hyper_width, 1, gain=0.1))

    def forward(self, values: Tensor, state: Tensor, best_values: Tensor, actions: Tensor) -> Tensor:
        """As for `QPLEXMixer`."""
        weights = LEAST_WEIGHT + nn.functional.softplus(self.weights(state))  # [..., n], near 1
        situation = torch.cat([state, actions.flatten(-2)], -1)
        gates = (self.by_member(state).sigmoid() * self.by_action(situation).sigmoid()).unflatten(-1, (self.heads, -1))
        # The paper scales by the state alone, and linearly. That grows too slowly to leave a sum's wrong best action.
        importance = self.log_scale(situation).clamp(max=MOST_LOG_SCALE).exp() * 4 * gates.mean(-2)  # [..., n], near 1
        return _duplex(values, best_values, weights, importance) + self.bias(state).squeeze(-1)


def _duplex(values: Tensor, best_values: Tensor, weights: Tensor, importance: Tensor) -> Tensor:
    """As in the paper, the members' networks learn through the plain sum alone."""
    advantages = (weights * (values - best_values)).detach()
    return (weights * values + (importance - 1) * advantages).sum(-1)


class _Heads(nn.Module):
    """An MLP for each head, in one batched product: from [..., sizes[0]] to [..., heads, sizes[-1]]."""

    def __init__(self, heads: int, sizes: list[int]) -> None:
        super().__init__()
        self.weights, self.biases, self.activation = nn.ParameterList(), nn.ParameterList(), ReLU()
        for inputs, outputs in pairwise(sizes):
            bound = inputs**-0.5  # as in nn.Linear
            self.weights.append(torch.empty(heads, inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(heads, 1, outputs).uniform_(-bound, bound))

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs.flatten(0, -2).expand(len(self.weights[0]), -1, -1)  # [heads, rows, size]
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, self.activation(values) if depth else values, weight)
        return values.transpose(0, 1).unflatten(0, inputs.shape[:-1])


def _hypernetwork(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), ReLU(), nn.Linear(width, outputs))


class TeamMixers(nn.Module):
    """A mixer for each team, as the config `node` describes it."""

    def __init__(self, layout: Layout, model: ModelConfig, node: Mapping[str, Any]) -> None:
        super().__init__()
        self.teams = Teams(layout.teams)
        view = TeamView(layout, model)
        kind = locate(node["_target_"], "algo.mixer._target_")
        self.sees_actions = getattr(kind, "sees_actions", False)
        self.members = TeamView(layout, model, use_state=False) if getattr(kind, "sees_members", False) else None
        self.options = max(sum(policy.choices) for policy in layout.policies)
        self.features = nn.ModuleList(ActionFeatures(policy) for policy in layout.policies if self.sees_actions)
        more = [self.options] * self.sees_actions + ([self.members.width + 1] if self.members else [])
        self.mixers = nn.ModuleList(
            build(node, "algo.mixer", len(members), size, *more)
            for members, size in zip(layout.teams, view.sizes, strict=True)
        )
        self.view = view if getattr(self.mixers[0], "uses_state", True) else None

    def forward(
        self, values: Tensor, obs: ObsBatch, best_values: Tensor | None = None, action: Sequence[Tensor] = ()
    ) -> Tensor:
        """[..., N] to [..., G]. The last two are for a mixer that `sees_actions`."""
        states = [None] * len(self.mixers) if self.view is None else self.view(obs)
        inputs = [self.teams.split(masked(obs.alive, values)), states]
        if best_values is not None:
            one_hot = [features(chosen) for features, chosen in zip(self.features, action, strict=True)]
            padded = torch.cat([nn.functional.pad(each, (0, self.options - each.shape[-1])) for each in one_hot], -2)
            inputs.append(self.teams.split(masked(obs.alive, best_values)))
            inputs.append(self.teams.split(masked(obs.alive, padded), axis=-2))
        if self.members is not None:
            inputs.append([seen.unflatten(-1, (-1, self.members.width + 1)) for seen in self.members(obs)])
        return torch.stack([mix(*own) for mix, *own in zip(self.mixers, *inputs, strict=True)], dim=-1)
