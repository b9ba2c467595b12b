"""Teams as tensors, and what a central critic or a mixer sees of each. G is the number of teams."""

import torch
from gymnasium import spaces
from torch import Tensor, nn

from convoy.config.schema import ModelConfig
from convoy.models.body import AgentEncoder
from convoy.spaces.frames import Frames, keep
from convoy.spaces.layout import Layout


class Teams(nn.Module):
    """Moves values between the N agents and their G teams."""

    team_of: Tensor

    def __init__(self, members: list[list[int]]) -> None:
        super().__init__()
        self.members = members
        by_agent = {agent: team for team, agents in enumerate(members) for agent in agents}
        self.register_buffer("team_of", torch.tensor([team for _, team in sorted(by_agent.items())]), persistent=False)

    def split(self, values: Tensor, axis: int = -1) -> list[Tensor]:
        """Each team's part of the agent axis."""
        if len(self.members) == 1:
            return [values]
        return [values.index_select(axis, self.team_of.new_tensor(agents)) for agents in self.members]

    def total(self, values: Tensor, axis: int = -1) -> Tensor:
        """N to G: the sum over each team's members."""
        return torch.stack([part.sum(axis) for part in self.split(values, axis)], dim=axis)

    def spread(self, values: Tensor, axis: int = -1) -> Tensor:
        """G to N: each agent gets its team's value."""
        return values.index_select(axis, self.team_of)


class TeamView(nn.Module):
    """One vector for each team: the global state, or else its members' encoded observations side by side."""

    def __init__(self, layout: Layout, model: ModelConfig, use_state: bool = True) -> None:
        super().__init__()
        self.teams = Teams(layout.teams)
        self.encoders = None
        if use_state and layout.spec.state_space is not None:
            self.sizes = [spaces.flatdim(layout.spec.state_space)] * len(layout.teams)
            return
        width = min(model.hidden[0], max(spaces.flatdim(policy.observation_space) for policy in layout.policies))
        self.encoders = nn.ModuleList(AgentEncoder(policy, model, width) for policy in layout.policies)
        self.sizes = [len(members) * (width + 1) for members in layout.teams]

    def forward(self, frames: Frames) -> list[Tensor]:
        """By team, [..., its size]."""
        if self.encoders is None:
            assert frames.state is not None
            return [frames.state] * len(self.sizes)
        encoded = torch.cat([encoder(obs) for encoder, obs in zip(self.encoders, frames.obs, strict=True)], dim=-2)
        seen = torch.cat([keep(frames.alive, encoded), frames.alive[..., None]], dim=-1)  # [..., N, width + 1]
        return [part.flatten(-2) for part in self.teams.split(seen, axis=-2)]
