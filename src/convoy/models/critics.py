"""Critics: from a normalised `ObsBatch` [...] and the joint action, a value for each agent, [..., N].

A V critic's value for an agent must not depend on that agent's own action. A Q critic's does, and it says so with
`sees_own_action`. Your own critic takes `layout` and `model`, then its YAML keys.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch, concat, everyone, masked
from convoy.data.layout import Layout, PolicyLayout
from convoy.models.action_features import ActionFeatures
from convoy.models.body import Body
from convoy.models.layers import linear, precision
from convoy.models.rows import Rows, rows_of, within_the_cache
from convoy.models.stacks import Stack, stackable
from convoy.models.teams import TeamView
from convoy_envs.refusal import Refusal


class BlindBody(Body):
    """The hidden layers on the context and the agent's id alone."""

    plain = False

    def __init__(self, policy: PolicyLayout, model: ModelConfig, widths: list[int]) -> None:
        super().__init__(policy, model.model_copy(update={"communication": None}), widths)
        del self.encoder

    def forward(
        self, obs: object, context: Tensor | None = None, rows: Rows | None = None, present: Tensor | None = None
    ) -> Tensor:
        assert context is not None
        context = context if self.ids is None else context + self.ids
        with precision(self.in_bfloat16, context):
            return self.layers(context if rows is None else rows.take(context)).float()


class PolicyCritic(nn.Module):
    """Values for the agents of one policy. It reads a recurrent actor's `memory`, and so needs no GRU of its own."""

    def __init__(
        self, policy: PolicyLayout, model: ModelConfig, outputs: int = 1, observes: bool = True, memory: bool = True
    ) -> None:
        super().__init__()
        widths = [*model.hidden, model.memory] if model.memory else model.hidden
        self.body = (Body if observes else BlindBody)(policy, model, widths)
        self.recall = linear(model.memory, widths[0], gain=1.0) if model.memory and memory and observes else None
        self.output = linear(widths[-1], outputs, gain=1.0)

    @property
    def plain(self) -> bool:
        return self.body.plain

    def forward(
        self, obs: object, memory: Tensor, context: Tensor | None, rows: Rows | None = None, alive: Tensor | None = None
    ) -> Tensor:
        """[..., n], or [..., n, outputs] if there are several."""
        if self.recall is not None:
            recalled = self.recall(memory[..., : self.recall.in_features])  # a last action may follow the GRU's units
            context = recalled if context is None else context + recalled
        values = self.output(self.body(obs, context, rows, alive)).squeeze(-1)
        return values if rows is None else rows.put(values)


class LocalCritic(nn.Module):
    """A V critic that sees the agent's own observation and, unless `memory` is false, a recurrent actor's memory."""

    uses_state = False  # whether the environment must supply its global state
    values_the_absent = True  # the trainer turns this off if it will not read those values

    def __init__(
        self, layout: Layout, model: ModelConfig, *, memory: bool = True, own_observation: bool = True
    ) -> None:
        super().__init__()
        if not own_observation and type(self).context is LocalCritic.context:
            raise Refusal("algo.critic.own_observation=false leaves this critic nothing to see. Use a central one.")
        self.spans = [policy.span for policy in layout.policies]
        self.policies = nn.ModuleList(
            PolicyCritic(policy, model, self.outputs(policy), own_observation, memory) for policy in layout.policies
        )
        self.runs = stackable(layout, self.policies, model.memory)

    @property
    def independent(self) -> bool:
        """Whether each agent's value is known to depend on its own observation alone."""
        return type(self) is LocalCritic and not any(critic.body.communication for critic in self.policies)  # type: ignore[union-attr]

    @staticmethod
    def outputs(policy: PolicyLayout) -> int:
        """How many values an agent has."""
        return 1

    def context(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor | None:
        """[..., N, model.hidden[0]] to add to each agent's encoded observation."""
        return None

    def output_layers(self) -> list[nn.Linear]:
        """By policy. A critic that names them keeps its values when their normaliser moves."""
        return [critic.output for critic in self.policies]  # type: ignore[misc]

    def forward(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        return within_the_cache(self._values, obs.alive, obs, action)

    def _values(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        context, skip, values = self.context(obs, action), not self.values_the_absent, []
        critics: list[Any] = list(self.policies)
        for run, agents in self.runs:
            alive, own = obs.alive[..., agents], None if context is None else context[..., agents, :]
            if len(members := critics[run]) == 1:
                rows = rows_of(alive) if skip and members[0].body.communication is None else None
                values.append(members[0](obs.obs[run.start], obs.memory[run.start], own, rows, alive))
            else:
                stack = Stack([critic.body for critic in members], [critic.output for critic in members])
                values.append(stack.on_agents(obs.obs[run], alive, own, skip).squeeze(-1))
        return concat(values)


class CentralCritic(LocalCritic):
    """A V critic that also sees the team. That view is encoded once, so the cost is linear in the team's size.

    Without `own_observation`, the agent's id stands in for its observation and its memory. With `opponents`, the
    observations and actions are those of all agents.
    """

    def __init__(
        self,
        layout: Layout,
        model: ModelConfig,
        *,
        input: Literal["state", "observations"],
        other_actions: bool,
        opponents: bool = False,
        own_observation: bool = True,
        memory: bool = True,
    ) -> None:
        super().__init__(layout, model, memory=memory, own_observation=own_observation)
        width = model.hidden[0]
        self.uses_state = input == "state"
        self.view = TeamView(layout, model, self.uses_state, opponents)
        self.projections = nn.ModuleList(linear(size, width, gain=1.0) for size in self.view.sizes)
        self.absence = nn.Parameter(torch.randn(width))  # marks a dead agent, which has no observation of its own
        self.actions = (
            nn.ModuleList(ActionEncoder(policy, width) for policy in layout.policies) if other_actions else None
        )

    def context(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        teams = self.view.teams
        shared = [project(seen)[..., None, :] for project, seen in zip(self.projections, self.view(obs), strict=True)]
        by_team = concat(shared, axis=-2)  # [..., G, width]
        if self.actions is None:
            context = teams.spread(by_team, axis=-2)
        else:  # a baseline that saw the agent's own action would bias its gradient
            own = self._encoded(obs, action)
            context = teams.spread(by_team + teams.total(own, axis=-2), axis=-2) - own
        return context if everyone(obs.alive) else context + ~obs.alive[..., None] * self.absence

    def _encoded(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        """[..., N, width]"""
        assert self.actions is not None
        encoded = concat([encode(chosen) for encode, chosen in zip(self.actions, action, strict=True)], axis=-2)
        return encoded if everyone(obs.acting) else masked(obs.acting, encoded)


class QCritic(CentralCritic):
    """Q(observations, state, joint action) for each agent, [..., N]. Gradients reach continuous actions."""

    sees_own_action = True
    actions: nn.ModuleList

    def __init__(
        self, layout: Layout, model: ModelConfig, *, input: Literal["state", "observations"] = "state"
    ) -> None:
        super().__init__(layout, model, input=input, other_actions=True)

    def forward(
        self, obs: ObsBatch, action: tuple[Tensor, ...], own_action: tuple[Tensor, ...] | None = None
    ) -> Tensor:
        """With `own_action`, each agent's value is that of taking it while its teammates keep to `action`."""
        return super().forward(obs, (*action, *(own_action or action)))

    def context(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        policies = len(self.actions)
        return super().context(obs, action[:policies]) + self._encoded(obs, action[policies:])


class ActionEncoder(nn.Module):
    """Actions [..., n, K + C] to [..., n, width], with each agent's own weights, so that a sum tells who did what."""

    def __init__(self, policy: PolicyLayout, width: int) -> None:
        super().__init__()
        self.features = ActionFeatures(policy)
        self.weight = nn.Parameter(0.1 * torch.randn(policy.size, sum(policy.choices) + policy.continuous, width))

    def forward(self, action: Tensor) -> Tensor:
        return torch.einsum("...nf,nfw->...nw", self.features(action), self.weight)
