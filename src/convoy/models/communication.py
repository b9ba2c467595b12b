"""Layers through which the agents of a policy hear their teammates. No weight depends on the number of agents.

Each maps `features` [..., n, width] and `present` bool [..., n] to new features. Your own takes `width` and `policy`,
then its YAML keys, and is named in `model.communication`.
"""

from typing import Annotated, TypeAlias

import torch
from pydantic import Field
from torch import Tensor, nn

from convoy.data.batches import masked
from convoy.data.layout import PolicyLayout
from convoy.models.layers import ReLU, linear
from convoy_envs.refusal import Refusal

Few: TypeAlias = Annotated[int, Field(ge=1, le=64)]

UNHEARD = -1e9  # finite, so that an agent who hears nobody gives no NaN


class Attention(nn.Module):
    """A transformer's encoder (Vaswani et al. 2017), in which each agent is a token."""

    teammates: Tensor

    def __init__(self, width: int, policy: PolicyLayout, *, heads: Few, layers: Few) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(AttentionBlock(width, heads) for _ in range(layers))
        self.register_buffer("teammates", torch.from_numpy(policy.teammates()), persistent=False)  # [n, n]

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        features, hears = masked(present, features), self.teammates & present[..., None, :]
        for block in self.blocks:
            features = block(features, features, hears)
        return features


class AttentionBlock(nn.Module):
    """Attention and then an MLP, each added to its input."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = dividing(width, heads)
        self.query = nn.Sequential(nn.LayerNorm(width), linear(width, width, gain=1.0))
        self.key_and_value = nn.Sequential(nn.LayerNorm(width), linear(width, 2 * width, gain=1.0))
        self.output = linear(width, width, gain=0.5)
        self.mlp = nn.Sequential(nn.LayerNorm(width), linear(width, width), nn.GELU(), linear(width, width, gain=0.5))

    def forward(self, listeners: Tensor, speakers: Tensor, hears: Tensor) -> Tensor:
        """listeners: [..., m, width]. speakers: [..., n, width]. hears: bool [..., m, n]. Returns [..., m, width]."""
        return self.listen(listeners, self.key_and_value(speakers), hears)

    def listen(self, listeners: Tensor, keys_and_values: Tensor, hears: Tensor) -> Tensor:
        listeners = listeners + self.output(attended(self.query(listeners), keys_and_values, hears, self.heads))
        return listeners + self.mlp(listeners)


def attended(queries: Tensor, keys_and_values: Tensor, hears: Tensor, heads: int) -> Tensor:
    """[..., m, width] and [..., n, 2 * width] to [..., m, width], which is 0 for one who `hears` [..., m, n] nobody."""
    parts = queries, *keys_and_values.chunk(2, dim=-1)
    # Each becomes [..., heads, m or n, width / heads].
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(-2, -3) for part in parts)
    match = torch.where(hears[..., None, :, :], query @ key.mT / query.shape[-1] ** 0.5, UNHEARD)
    return masked(hears.any(-1), (match.softmax(-1) @ value).transpose(-2, -3).flatten(-2))


def dividing(width: int, heads: int) -> int:
    if width % heads:
        raise Refusal(f"{heads} attention heads cannot share {width} features. Choose heads that divide {width}.")
    return heads


class MessagePassing(nn.Module):
    """A graph network: in each layer, an agent takes in the mean of its neighbours' messages (Gilmer et al. 2017)."""

    neighbours: Tensor

    def __init__(self, width: int, policy: PolicyLayout, *, layers: Few) -> None:
        super().__init__()
        self.messages = nn.ModuleList(nn.Sequential(linear(width, width), ReLU()) for _ in range(layers))
        self.updates = nn.ModuleList(
            nn.Sequential(linear(2 * width, width), ReLU(), linear(width, width, gain=0.5)) for _ in range(layers)
        )
        self.register_buffer("neighbours", torch.from_numpy(policy.neighbours()).float(), persistent=False)  # [n, n]

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        count = (self.neighbours @ present[..., None].float()).clamp(min=1)  # [..., n, 1]
        for message, update in zip(self.messages, self.updates, strict=True):
            heard = self.neighbours @ masked(present, message(features)) / count
            features = features + update(torch.cat([features, heard], dim=-1))
        return features
