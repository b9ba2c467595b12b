"""The Multi-Agent Transformer (Wen et al. 2022): agents act in order, and each knows what those before it chose."""

import torch
from torch import Tensor, nn

from convoy.data.batches import masked
from convoy.data.layout import PolicyLayout
from convoy.models.action_features import ActionFeatures
from convoy.models.communication import Attention, AttentionBlock, Few, attended, dividing
from convoy.models.heads import StochasticHead
from convoy.models.layers import linear

QUIET_GAIN = 0.01  # the authors', with which a block starts close to the identity


class Cache:
    """One attention layer's keys and values for the n agents, which are added as the agents are decoded."""

    def __init__(self, like: Tensor) -> None:
        self.kept = like.new_zeros(*like.shape[:-1], 2 * like.shape[-1])  # [..., n, 2 * width]

    def up_to(self, rows: slice, new: Tensor) -> Tensor:
        """Those of all agents up to the last of `rows`, whose own are `new`."""
        self.kept[..., rows, :] = new
        return self.kept[..., : rows.stop, :]


class OrderedHead(StochasticHead):
    """Its scores are the encoded observations, which a decoder turns into a distribution, agent by agent."""

    acts_in_order = True
    attention_layers: int  # of the decoder
    earlier: Tensor

    def __init__(self, features: int, policy: PolicyLayout) -> None:
        super().__init__(features, policy)
        self.action_features = ActionFeatures(policy)
        self.register_buffer("earlier", torch.from_numpy(policy.teammates()).tril(-1), persistent=False)  # [n, n]

    def encoded(self, features: Tensor, acting: Tensor) -> Tensor:
        """[..., n, features]"""
        raise NotImplementedError

    def decoded(self, encoded: Tensor, action: Tensor, before: Tensor, rows: slice, caches: list[Cache]) -> Tensor:
        """[..., m, F + C] the distributions of the m agents in `rows`, from everyone's `encoded` and `action`.

        before: bool [..., m, rows.stop] the teammates that act before each.
        caches: by attention layer, with the agents before `rows`. There are none if `rows` are all.
        """
        raise NotImplementedError

    def forward(self, features: Tensor, acting: Tensor) -> Tensor:  # type: ignore[override]
        """[..., n, features + 1], with `acting` as the last number, since the decoder needs it too."""
        return torch.cat([self.encoded(features, acting), acting[..., None].float()], dim=-1)

    def act(
        self, scores: Tensor, mask: Tensor, exploration: float, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if noise is None and exploration:
            noise = torch.rand(*scores.shape[:-1], self.options + self.continuous, device=scores.device).clamp(min=1e-7)
        encoded, acting, mask = scores[..., :-1], scores[..., -1] > 0, mask.expand(*scores.shape[:-1], -1)
        action = scores.new_zeros(*scores.shape[:-1], self.choices + self.continuous)
        caches, decoded = [Cache(encoded) for _ in range(self.attention_layers)], []
        for agent in range(scores.shape[-2]):
            own = slice(agent, agent + 1)
            before = self.earlier[own, : own.stop] & acting[..., None, : own.stop]
            decoded.append(self.decoded(encoded, action, before, own, caches))
            own_noise = None if noise is None else noise[..., own, :]
            action[..., own, :] = super().act(decoded[-1], mask[..., own, :], exploration, own_noise)[0]
        # The same draws again, now with log-probabilities that leave out each agent's own padding.
        return super().act(torch.cat(decoded, dim=-2), mask, exploration, noise)

    def evaluate_actions(self, scores: Tensor, mask: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        before = self.earlier & (scores[..., None, :, -1] > 0)
        decoded = self.decoded(scores[..., :-1], action, before, slice(0, len(self.earlier)), [])
        return super().evaluate_actions(decoded, mask, action)


class MATHead(OrderedHead):
    """The paper's network. The decoder's tokens are the actions, shifted by one agent.

    They attend to those before them, and then each agent's encoded observation attends to the result.
    """

    teammates: Tensor

    def __init__(self, features: int, policy: PolicyLayout, *, heads: Few, layers: Few) -> None:
        super().__init__(features, policy)
        self.attention_layers = 2 * layers
        self.norm = nn.LayerNorm(features)
        self.encoder = nn.ModuleList(NormedBlock(features, heads) for _ in range(layers))
        self.embed = projection(1 + self.options + self.continuous, features)  # the first input marks the start
        self.on_actions = nn.ModuleList(NormedAttention(features, heads) for _ in range(layers))
        self.on_observations = nn.ModuleList(NormedBlock(features, heads) for _ in range(layers))
        self.hidden = projection(features, features)
        self.register_buffer("teammates", torch.from_numpy(policy.teammates()), persistent=False)  # [n, n]

    def encoded(self, features: Tensor, acting: Tensor) -> Tensor:
        features, hears = self.norm(masked(acting, features)), self.teammates & acting[..., None, :]
        for block in self.encoder:
            features = block(features, block.key_and_value(features), hears)  # type: ignore[operator]
        return features

    def decoded(self, encoded: Tensor, action: Tensor, before: Tensor, rows: slice, caches: list[Cache]) -> Tensor:
        # An agent's token is the action of the last teammate before it, which need not be its neighbour.
        places = torch.arange(rows.stop, device=action.device)
        last = torch.where(before, places, -1).amax(-1, keepdim=True)  # [..., m, 1]
        chosen = self.action_features(action)
        chosen = chosen.gather(-2, last.clamp(min=0).expand(*last.shape[:-1], chosen.shape[-1]))
        tokens = self.embed(torch.cat([(last < 0).float(), torch.where(last < 0, 0.0, chosen)], dim=-1))
        hears, waiting = before | (places[rows, None] == places), list(caches)
        for on_actions, on_observations in zip(self.on_actions, self.on_observations, strict=True):
            for layer, listeners in ((on_actions, tokens), (on_observations, encoded[..., rows, :])):
                spoken = layer.key_and_value(tokens)  # type: ignore[operator]
                tokens = layer(listeners, waiting.pop().up_to(rows, spoken) if caches else spoken, hears)
        return self.output(self.hidden(tokens))


class TransformerHead(OrderedHead):
    """A smaller decoder, in which an agent attends once to the observations and actions of those before it."""

    def __init__(self, features: int, policy: PolicyLayout, *, heads: Few, layers: Few) -> None:
        super().__init__(features, policy)
        self.attention_layers = layers
        self.encoder = Attention(features, policy, heads=heads, layers=layers)
        self.embed = nn.Sequential(linear(self.options + self.continuous, features, gain=4.0), nn.GELU())
        self.decoder = nn.ModuleList(AttentionBlock(features, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(features)

    def encoded(self, features: Tensor, acting: Tensor) -> Tensor:
        return self.encoder(features, acting)

    def decoded(self, encoded: Tensor, action: Tensor, before: Tensor, rows: slice, caches: list[Cache]) -> Tensor:
        fresh = slice(max(rows.start - 1, 0), rows.stop)  # the agent before has only now chosen
        chosen = encoded[..., fresh, :] + self.embed(self.action_features(action)[..., fresh, :])
        own, waiting = encoded[..., rows, :], list(caches)
        for block in self.decoder:
            spoken = block.key_and_value(chosen)  # type: ignore[operator]
            own = block.listen(own, waiting.pop().up_to(fresh, spoken) if caches else spoken, before)  # type: ignore[operator]
        return self.output(self.norm(own))


class NormedAttention(nn.Module):
    """Attention that is added to its input, and then normalised."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = dividing(width, heads)
        self.query, self.output = linear(width, width, QUIET_GAIN), linear(width, width, QUIET_GAIN)
        self.key_and_value = linear(width, 2 * width, QUIET_GAIN * 2**0.5)
        self.norm = nn.LayerNorm(width)

    def forward(self, listeners: Tensor, keys_and_values: Tensor, hears: Tensor) -> Tensor:
        return self.norm(listeners + self.output(attended(self.query(listeners), keys_and_values, hears, self.heads)))


class NormedBlock(NormedAttention):
    """That, and then an MLP in the same way."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.mlp = nn.Sequential(linear(width, width), nn.GELU(), linear(width, width, QUIET_GAIN))
        self.last_norm = nn.LayerNorm(width)

    def forward(self, listeners: Tensor, keys_and_values: Tensor, hears: Tensor) -> Tensor:
        heard = super().forward(listeners, keys_and_values, hears)
        return self.last_norm(heard + self.mlp(heard))


def projection(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(linear(inputs, width), nn.GELU(), nn.LayerNorm(width))
