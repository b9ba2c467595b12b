"""Any action space as K discrete choices and C continuous numbers, which is all that a network knows of it."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree, choice_sizes, leaf_at, leaf_spaces, map_space

Array: TypeAlias = Any  # NumPy's or PyTorch's


class ActionCodec:
    """A continuous action runs from -1 to 1 between its bounds. With `bins`, each becomes one more choice instead."""

    def __init__(self, space: Space[Any], bins: int | None = None) -> None:
        self.space = space
        self._leaf_spaces: list[Any] = [leaf for _, leaf in leaf_spaces(space)]
        self.starts = [np.asarray(getattr(leaf, "start", 0)) for leaf in self._leaf_spaces]
        self._forms = [(leaf.shape, isinstance(leaf, spaces.Box), leaf.dtype.kind == "f") for leaf in self._leaf_spaces]
        boxes = [leaf for leaf in self._leaf_spaces if isinstance(leaf, spaces.Box)]
        self.low = np.array([bound for box in boxes for bound in box.low.ravel()], np.float64)  # [numbers]
        self.high = np.array([bound for box in boxes for bound in box.high.ravel()], np.float64)
        bounded = np.isfinite(self.low) & np.isfinite(self.high) & (np.maximum(-self.low, self.high) < 1e18)
        self.is_bounded = bool(bounded.all())
        if bins and not self.is_bounded:
            raise Refusal(f"Q-learning cannot discretise {space}, which has no bounds. Give it some, or use algo=ppo.")
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        self.centre, self.radius = ((high + low) / 2).clip(self.low, self.high), (high - low) / 2

        self.own_choices = choice_sizes(space)  # the ones that the environment's masks cover
        self.bins = bins if boxes else None
        self.choices = self.own_choices + ((bins,) * len(bounded) if bins else ())
        self.continuous = 0 if bins else len(bounded)

    def decode(self, discrete: Array, continuous: Array) -> Tree:
        """Discrete actions [E, n, K] and continuous ones [E, n, C] as values of the space, always within its bounds.

        Arrays get the space's dtypes. Tensors are long or float32.
        """
        if not isinstance(discrete, np.ndarray):
            tensors = self.leaves(discrete.long(), continuous.nan_to_num())
            return map_space(lambda _: tensors.pop(0), self.space)
        arrays = self.leaves(discrete.astype(np.int64), np.nan_to_num(continuous) if self.continuous else continuous)
        return map_space(lambda leaf: arrays.pop(0).astype(leaf.dtype, copy=False), self.space)

    def encode(self, action: Tree) -> tuple[Array, Array]:
        """The reverse of `decode`, in NumPy. With `bins`, a number gets the nearest."""
        parts = [
            leaf.reshape(*leaf.shape[:2], -1) for leaf in (leaf_at(action, it) for it, _ in leaf_spaces(self.space))
        ]
        none, by_leaf = parts[0][..., :0], list(zip(parts, self._forms, self.starts, strict=True))
        discrete = np.concatenate([none, *(it - start.ravel() for it, form, start in by_leaf if not form[1])], -1)
        numbers = np.concatenate([none, *(it for it, form, _ in by_leaf if form[1])], -1)
        continuous = (numbers - self.centre) / np.where(self.radius > 0, self.radius, 1)
        if self.bins:
            return np.concatenate([discrete, ((continuous + 1) * (self.bins - 1) / 2).round()], -1), none
        return discrete, continuous

    def leaves(self, discrete: Array, continuous: Array, constant: Callable[[Any], Any] = lambda it: it) -> list[Array]:
        """Each leaf of the action space, [..., *its shape], before it is cast to its dtype.

        It uses only what NumPy and PyTorch both have. `constant` can turn our own arrays into tensors.
        """
        if self.bins:
            continuous = discrete[..., len(self.own_choices) : len(self.choices)] * (2 / (self.bins - 1)) - 1
        if numbers := len(self.low):
            centre, radius, low, high = map(constant, (self.centre, self.radius, self.low, self.high))
            continuous = (centre + radius * continuous[..., :numbers]).clip(low, high)
        unread, leaves = {True: continuous, False: discrete}, []  # by whether the leaf is a Box
        for (shape, continuous, is_float), start in zip(self._forms, self.starts, strict=True):
            size = math.prod(shape)
            values, unread[continuous] = unread[continuous][..., :size], unread[continuous][..., size:]
            values = values.reshape((*values.shape[:-1], *shape))
            if not continuous:
                values = values + constant(start)
            elif not is_float:
                values = values.round()
            leaves.append(values)
        return leaves
