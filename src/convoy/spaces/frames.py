"""What the networks see of a moment, for any leading axes: [E] when acting, [T, E] when learning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from convoy.spaces.layout import Layout
from convoy_envs.batch_env import Flags, Sight
from convoy_envs.trees import Tree, map_tree


class Frames(NamedTuple):
    obs: tuple[Tree, ...]  # by policy, leaves [..., n, *shape]
    action_mask: tuple[Tensor, ...]  # by policy, bool [..., n, F]
    memory: tuple[Tensor, ...]  # by policy, [..., n, M] from before this moment; M is 0 without a GRU
    state: Tensor | None  # [..., S]
    alive: Tensor  # bool [..., N]
    acting: Tensor  # bool [..., N]
    first: Tensor  # bool [..., N] `memory` does not follow from the frame before

    def at(self, *index: int | slice | Tensor | None) -> "Frames":
        """Index the leading axes."""
        frames: Frames = map_tree(lambda leaf: leaf[index], self)
        return frames


def frames_of(
    layout: Layout, sight: Sight, alive: Flags, acting: Flags, first: Flags, memory: tuple[Tensor, ...]
) -> Frames:
    """An environment's moment, [E]. It may share the environment's arrays, so it lasts until the next step."""
    return Frames(
        tuple(map_tree(_tensor, policy.observations(sight)) for policy in layout.policies),
        tuple(torch.from_numpy(policy.action_mask(sight, len(alive))) for policy in layout.policies),
        memory,
        None if sight.state is None or layout.spec.state_space is None else _tensor(sight.state).float(),
        *(_tensor(flags[:, layout.order]) for flags in (alive, acting, first)),
    )


def keep(present: Tensor, values: Tensor) -> Tensor:
    """`values` [..., n, *shape] where `present` [..., n], else zero. It selects, since NaN * 0 is NaN."""
    return values.masked_fill(~present.reshape(*present.shape, *[1] * (values.ndim - present.ndim)), 0)


def joined(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    """`parts` side by side. A single one is not copied."""
    return parts[0] if len(parts) == 1 else torch.cat(tuple(parts), dim=axis)


def _tensor(array: np.ndarray) -> Tensor:
    # PyTorch cannot share an array that is read-only or runs backwards.
    return torch.from_numpy(array if array.flags.carray else array.copy())
