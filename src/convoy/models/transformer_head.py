"""The Multi-Agent Transformer (Wen et al. 2022): agents act in order, and each knows what those before it chose."""

import torch
from torch import Tensor, nn

from convoy.data.layout import PolicyLayout
from convoy.models.action_features import ActionFeatures
from convoy.models.communication import Attention, AttentionBlock, Few
from convoy.models.heads import StochasticHead
from convoy.models.layers import linear


class TransformerHead(StochasticHead):
    """Its scores are the encoded observations, which the decoder turns into a distribution, agent by agent."""

    acts_in_order = True
    earlier: Tensor

    def __init__(self, features: int, policy: PolicyLayout, *, heads: Few, layers: Few) -> None:
        super().__init__(features, policy)
        self.encoder = Attention(features, policy, heads=heads, layers=layers)
        self.action_features = ActionFeatures(policy)
        self.embed = nn.Sequential(linear(self.options + self.continuous, features, gain=4.0), nn.GELU())
        self.decoder = nn.ModuleList(AttentionBlock(features, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(features)
        self.register_buffer("earlier", torch.from_numpy(policy.teammates()).tril(-1), persistent=False)  # [n, n]

    def forward(self, features: Tensor, acting: Tensor) -> Tensor:  # type: ignore[override]
        """[..., n, features + 1], with `acting` as the last number, since the decoder needs it too."""
        return torch.cat([self.encoder(features, acting), acting[..., None].float()], dim=-1)

    def act(
        self, scores: Tensor, mask: Tensor, exploration: float, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if noise is None and exploration:
            noise = torch.rand(*scores.shape[:-1], self.options + self.continuous, device=scores.device).clamp(min=1e-7)
        action = scores.new_zeros(*scores.shape[:-1], self.choices + self.continuous)
        # With the same noise, each pass settles one more agent and repeats the draws of those before it.
        for _ in range(scores.shape[-2]):
            action, log_prob = super().act(self._decoded(scores, action), mask, exploration, noise)
        return action, log_prob

    def evaluate_actions(self, scores: Tensor, mask: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        return super().evaluate_actions(self._decoded(scores, action), mask, action)

    def _decoded(self, scores: Tensor, action: Tensor) -> Tensor:
        """[..., n, F + C] each agent's distribution, given the `action` of the teammates before it."""
        encoded, acting = scores[..., :-1], scores[..., -1] > 0
        chosen, hears = encoded + self.embed(self.action_features(action)), self.earlier & acting[..., None, :]
        for block in self.decoder:
            encoded = block(encoded, chosen, hears)
        return self.output(self.norm(encoded))
