"""Observations as network input: flat features, images, and one space for agents whose spaces differ."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from convoy.data.actions import Array
from convoy_envs.trees import Tree, leaf_at, leaf_spaces, leaves, map_tree

# PyTorch cannot index the wide unsigned types, and float64 would only double the rollouts.
_STORED_AS = {"uint16": np.int32, "uint32": np.int64, "uint64": np.float32, "float64": np.float32}


def stored(values: Array) -> Array:
    """`values` in the dtype that rollouts keep them in: mostly their own."""
    if isinstance(values, Tensor):
        return values.float() if values.dtype == torch.float64 else values
    if values.dtype == np.float32:
        return values
    return values.astype(_STORED_AS.get(values.dtype.name, values.dtype), copy=False)


def is_image(space: Space[Any], images: str) -> bool:
    """Whether a leaf goes through a CNN, under the setting `model.images`."""
    if images == "never" or not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return False
    if images == "always":
        return True
    if len(space.shape) == 2:  # more likely a table of entities, unless it holds bytes
        return space.dtype == np.uint8 and min(space.shape) >= 16
    return min(image_shape(space)[1:]) >= 8


def channels_first(space: Space[Any]) -> bool:
    assert space.shape is not None
    return len(space.shape) == 3 and space.shape[0] < min(space.shape[1:])


def image_shape(space: spaces.Box) -> tuple[int, ...]:
    """Channels, height and width."""
    height, width, channels = (*space.shape, 1)[:3]
    return space.shape if channels_first(space) else (channels, height, width)


def flat_features(values: Tensor, space: Space[Any]) -> Tensor:
    """A leaf's [B, *shape] as float [B, flatdim(space)]; choices become one-hot."""
    return Flattening(space)(values)


class Flattening:
    """`flat_features` for one space, held as plain numbers, which compiled code can read."""

    def __init__(self, space: Space[Any]) -> None:
        self._sizes: list[int] = []
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self._sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
            self._starts = np.ravel(space.start).tolist()

    def __call__(self, values: Tensor) -> Tensor:
        if not self._sizes:
            return values.reshape(values.shape[0], math.prod(values.shape[1:])).float()
        sizes = values.new_tensor(self._sizes, dtype=torch.long)
        chosen = values.reshape(values.shape[0], len(sizes)).long() - sizes.new_tensor(self._starts)  # [B, K]
        columns = chosen.clamp(min=0).minimum(sizes - 1) + sizes.cumsum(0) - sizes  # absent agents may be out of range
        return values.new_zeros((values.shape[0], sum(self._sizes)), dtype=torch.float32).scatter_(1, columns, 1.0)


class CommonSpace:
    """One observation space for several: Boxes of equal rank are padded along each axis, others flattened first."""

    def __init__(self, members: Sequence[Space[Any]]) -> None:
        self.space = members[0]
        self.padded = any(member != members[0] for member in members)
        boxes = [member for member in members if isinstance(member, spaces.Box)]
        self._flattens = len(boxes) < len(members) or len({len(box.shape) for box in boxes}) > 1
        if self.padded and self._flattens:
            self.space = spaces.Box(-np.inf, np.inf, (max(map(spaces.flatdim, members)),), np.float32)
        elif self.padded:
            low, high = min(0, *(box.low.min() for box in boxes)), max(0, *(box.high.max() for box in boxes))
            dtype = np.uint8 if all(box.dtype == np.uint8 for box in boxes) else np.float32
            shape = [max(sizes) for sizes in zip(*(box.shape for box in boxes), strict=True)]
            self.space = spaces.Box(float(low), float(high), shape, dtype)
        self._flatteners = [[(path, Flattening(leaf)) for path, leaf in leaf_spaces(it)] for it in members]
        self._tensor_dtype = torch.uint8 if self.space.dtype == np.uint8 else torch.float32

    def fit(self, obs: Tree, member: int) -> Tree:
        """Observations [E, n, ...] of the member with this index, in the common space."""
        obs = map_tree(stored, obs)
        if not self.padded:
            return obs
        if isinstance(leaves(obs)[0], np.ndarray):
            values = self._flattened(map_tree(torch.tensor, obs), member).numpy() if self._flattens else obs
            return self._pad(values, np.zeros, self.space.dtype)
        values = self._flattened(obs, member) if self._flattens else obs
        return self._pad(values, values.new_zeros, self._tensor_dtype)

    def real_entries(self, member: Space[Any]) -> NDArray[np.bool_]:
        """[*shape] where an observation of the space `member` is not padding."""
        shape = (spaces.flatdim(member),) if self._flattens else member.shape
        return self._pad(np.ones((1, 1, *(shape or ())), bool), np.zeros, bool)[0, 0]

    def _flattened(self, obs: Tree, member: int) -> Tensor:
        """Leaves [E, n, ...] as [E, n, features]."""
        parts = [flatten(leaf_at(obs, path).flatten(0, 1)) for path, flatten in self._flatteners[member]]
        return torch.cat(parts, dim=1).unflatten(0, leaves(obs)[0].shape[:2])

    def _pad(self, values: Array, zeros: Callable[..., Array], dtype: Any) -> Array:
        padded = zeros((*values.shape[:2], *(self.space.shape or ())), dtype=dtype)
        padded[tuple(slice(size) for size in values.shape)] = values
        return padded
