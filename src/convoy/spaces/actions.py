"""Any action space as K discrete choices and C continuous amounts, which is all that a network knows of it."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree, choice_sizes, leaf_spaces, map_space


class ActionCodec:
    """An amount runs from -1 to 1 between its bounds. With `bins`, each becomes one more choice instead."""

    def __init__(self, space: Space[Any], bins: int | None = None) -> None:
        self.space = space
        boxes = [leaf for _, leaf in leaf_spaces(space) if isinstance(leaf, spaces.Box)]
        self.low = np.array([bound for box in boxes for bound in box.low.ravel()], np.float64)  # [numbers]
        self.high = np.array([bound for box in boxes for bound in box.high.ravel()], np.float64)
        bounded = np.isfinite(self.low) & np.isfinite(self.high) & (np.maximum(-self.low, self.high) < 1e18)
        if bins and not bounded.all():
            raise Refusal(f"Q-learning cannot discretise {space}, which has no bounds. Give it some, or use algo=ppo.")
        low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
        self.centre, self.radius = ((high + low) / 2).clip(self.low, self.high), (high - low) / 2

        self.own_choices = choice_sizes(space)  # the ones that the environment's masks cover
        self.bins = bins if boxes else None
        self.choices = self.own_choices + ((bins,) * len(bounded) if bins else ())
        self.amounts = 0 if bins else len(bounded)

    def decode(self, choices: NDArray[np.int64], amounts: NDArray[np.float32]) -> Tree:
        """Choices [E, n, K] and amounts [E, n, C] as values of the space, always within its bounds."""
        if self.bins:
            amounts = choices[..., len(self.own_choices) :] * (2 / (self.bins - 1)) - 1
        if len(self.low):
            amounts = (self.centre + self.radius * np.nan_to_num(amounts)).clip(self.low, self.high)
        unread: dict[bool, NDArray[Any]] = {True: amounts, False: choices}  # by whether the leaf is a Box

        def take(leaf: Any) -> NDArray[Any]:
            continuous, size = isinstance(leaf, spaces.Box), math.prod(leaf.shape)
            values, unread[continuous] = unread[continuous][..., :size], unread[continuous][..., size:]
            values = values.reshape(*values.shape[:2], *leaf.shape)
            if not continuous:
                values = values + getattr(leaf, "start", 0)
            elif leaf.dtype.kind != "f":
                values = values.round()
            return values.astype(leaf.dtype, copy=False)

        return map_space(take, self.space)
