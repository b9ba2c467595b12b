"""The batches that networks and losses get."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from convoy.data.layout import Layout
from convoy_envs.batch_env import Flags, Sight
from convoy_envs.trees import Tree, leaves, map_tree


class ObsBatch(NamedTuple):
    """What the agents see. The leading axes are [E] when acting, and [T, E] or [L, B] when learning."""

    obs: tuple[Tree, ...]  # by policy, leaves [..., n, *shape]
    action_mask: tuple[Tensor, ...]  # by policy, bool [..., n, F]
    memory: tuple[Tensor, ...]  # by policy, [..., n, M] from before this moment; M is 0 without a GRU
    state: Tensor | None  # [..., S]
    alive: Tensor  # bool [..., N]
    acting: Tensor  # bool [..., N]
    first: Tensor  # bool [..., N] the agent's memory starts anew here

    def at(self, *index: int | slice | Tensor | None) -> "ObsBatch":
        """Index the leading axes."""
        obs: ObsBatch = map_tree(lambda leaf: leaf[index], self)
        return obs

    def without_padding(self, layout: Layout) -> "ObsBatch":
        """Zeros in place of whatever the slots of absent agents hold."""
        if everyone(self.alive):
            return self
        by_policy = zip(layout.policies, self.obs, self.action_mask, self.memory, strict=True)
        cleaned = (
            map_tree(partial(masked, self.alive[..., policy.span]), tuple(parts)) for policy, *parts in by_policy
        )
        obs, action_mask, memory = zip(*cleaned, strict=True)
        return self._replace(obs=obs, action_mask=action_mask, memory=memory)


class TrainBatch(NamedTuple):
    """A rollout with its targets. The leading axes are [T, E], or [L, B] in a minibatch."""

    frames: ObsBatch  # normalised
    action: tuple[Tensor, ...]  # by policy, [..., n, K + C]
    log_prob: Tensor  # [..., N] before the update
    advantage: Tensor  # [..., N]
    value_target: Tensor  # [..., N]
    valued: Tensor  # bool [..., N] where the targets are valid, and the policy learns
    extras: dict[str, Tensor] = {}  # noqa: RUF012 - an algorithm's own fields, [..., *any]

    @property
    def decided(self) -> Tensor:
        """bool [..., N] the actions to learn from."""
        return self.valued & self.frames.acting

    def with_extras(self, **fields: Tensor) -> "TrainBatch":
        return self._replace(extras=self.extras | fields)


def obs_batch(
    layout: Layout, sight: Sight, alive: Flags, acting: Flags, first: Flags, memory: tuple[Tensor, ...]
) -> ObsBatch:
    """One step of an environment, [E]. It may share the environment's arrays, so it is valid until the next step."""
    return ObsBatch(
        tuple(map_tree(_tensor, policy.observations(sight)) for policy in layout.policies),
        tuple(_tensor(policy.action_mask(sight, len(alive))) for policy in layout.policies),
        memory,
        None if sight.state is None or layout.spec.state_space is None else _tensor(sight.state).float(),
        *(_tensor(flags[:, layout.order]) for flags in (alive, acting, first)),
    )


def may_read(values: Tensor) -> bool:
    """Whether a shortcut may depend on the values. A GPU would have to stop, and compiled code has fixed shapes."""
    return values.is_cpu and not torch.compiler.is_compiling()


def everyone(present: Tensor) -> bool:
    """Whether all are known to be `present`, so that masking can be skipped."""
    return may_read(present) and bool(present.all())


def masked(present: Tensor, values: Tensor) -> Tensor:
    """`values` [..., n, *shape] where `present` [..., n], else zero. It selects, since NaN * 0 is NaN."""
    return values.masked_fill(~present.reshape(*present.shape, *[1] * (values.ndim - present.ndim)), 0)


def concat(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    """`parts` side by side. A single one is not copied."""
    return parts[0] if len(parts) == 1 else torch.cat(tuple(parts), dim=axis)


def in_parts(function: Callable[..., Tensor], inputs: tuple[Tree, ...], axis: int, size: int) -> Tensor:
    """`function(*inputs)`, computed for `size` entries of a leading `axis` at a time."""
    starts = range(0, leaves(inputs)[0].shape[axis], size)
    cuts = ((*[slice(None)] * axis, slice(start, start + size)) for start in starts)
    return concat([function(*map_tree(itemgetter(cut), inputs)) for cut in cuts], axis)


def _tensor(array: np.ndarray | Tensor) -> Tensor:
    if isinstance(array, Tensor):
        return array
    # PyTorch cannot share an array that is read-only or runs backwards.
    return torch.from_numpy(array if array.flags.carray else array.copy())
