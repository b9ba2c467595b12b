"""Stores a tree for each step of a rollout, and gives them back as one tree of tensors [T, ...]."""

from typing import Any

import numpy as np
import torch

from convoy_envs.trees import Tree, leaves, map_tree


class ArrayTape:
    """Copies each row, since an environment may reuse its arrays. NumPy copies small ones faster than PyTorch.

    A row that is never set holds anything, and takes no memory.
    """

    def __init__(self, length: int) -> None:
        self._length = length
        self._arrays: Tree = None
        self._leaves: list[np.ndarray] = []

    def __setitem__(self, time: int, tree: Tree) -> None:
        if self._arrays is None:
            self._arrays = map_tree(lambda leaf: np.empty((self._length, *leaf.shape), _array(leaf).dtype), tree)
            self._leaves = leaves(self._arrays)
        for rows, leaf in zip(self._leaves, leaves(tree), strict=True):
            if rows.size:
                rows[time] = _array(leaf)

    def stacked(self) -> Tree:
        return map_tree(torch.from_numpy, self._arrays)


class TensorTape(list[Tree]):
    """Keeps the tensors themselves, which a `TensorEnv` does not change later."""

    def __init__(self, length: int) -> None:
        super().__init__([None] * length)

    def stacked(self) -> Tree:
        columns = list(zip(*map(leaves, self), strict=True))
        return map_tree(lambda _: torch.stack(columns.pop(0)), self[0])


def read_together(tensors: Tree) -> Tree:
    """As arrays. From a GPU they come in one transfer, as float32."""
    parts = leaves(tensors)
    if parts[0].is_cpu:
        return map_tree(lambda leaf: leaf.double().numpy(), tensors)
    read = torch.cat([part.flatten().float() for part in parts]).cpu().numpy()
    arrays = iter(np.split(read, np.cumsum([part.numel() for part in parts])))
    return map_tree(lambda leaf: next(arrays).reshape(leaf.shape), tensors)


def _array(leaf: Any) -> np.ndarray:
    return leaf if isinstance(leaf, np.ndarray) else leaf.numpy()
