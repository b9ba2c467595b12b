"""What a central critic or a mixer sees of each team."""

import torch
from gymnasium import spaces
from torch import Tensor, nn

from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch, masked
from convoy.data.layout import Layout
from convoy.data.teams import Teams
from convoy.models.body import AgentEncoder


class TeamView(nn.Module):
    """One vector for each team: the global state, or else its members' encoded observations side by side.

    With `opponents`, all agents count as one team.
    """

    def __init__(self, layout: Layout, model: ModelConfig, use_state: bool = True, opponents: bool = False) -> None:
        super().__init__()
        teams = [list(range(layout.size))] if opponents else layout.teams
        self.teams = Teams(teams)
        self.encoders = None
        if use_state and layout.spec.state_space is not None:
            self.sizes = [spaces.flatdim(layout.spec.state_space)] * len(teams)
            return
        self.width = width = min(
            model.hidden[0], max(spaces.flatdim(policy.observation_space) for policy in layout.policies)
        )
        self.encoders = nn.ModuleList(AgentEncoder(policy, model, width) for policy in layout.policies)
        self.sizes = [len(members) * (width + 1) for members in teams]

    def forward(self, obs: ObsBatch) -> list[Tensor]:
        """By team, [..., its size]."""
        if self.encoders is None:
            assert obs.state is not None
            return [obs.state] * len(self.sizes)
        encoded = torch.cat(
            [encoder(policy_obs) for encoder, policy_obs in zip(self.encoders, obs.obs, strict=True)], dim=-2
        )
        seen = torch.cat([masked(obs.alive, encoded), obs.alive[..., None]], dim=-1)  # [..., N, width + 1]
        return [part.flatten(-2) for part in self.teams.split(seen, axis=-2)]
