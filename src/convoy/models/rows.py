"""Lets a network on the CPU skip the slots that hold no agent, and take the others a cache's worth at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torch import Tensor

from convoy.data.batches import in_parts, may_read
from convoy_envs.trees import Tree

ROWS_AT_ONCE = 8192  # larger layers leave the CPU's cache, and the system maps their memory anew at each step
WORTH_SKIPPING = 0.1  # the share of empty slots that repays selecting the others
WORTH_SKIPPING_COMPILED = 0.2
ROW_COUNTS = 16  # that a selection can have, since `products.py` prepares each new shape

_compiled_code_skips = False


class Rows(NamedTuple):
    """R of the entries of the leading axes [..., n]."""

    places: Tensor  # long [R] in the flattened axes
    shape: tuple[int, ...]

    @property
    def agents(self) -> Tensor:
        """[R] each row's index among the n."""
        return self.places % self.shape[-1]

    def take(self, values: Tensor) -> Tensor:
        """[..., n, *rest] to [R, *rest]."""
        return values.flatten(0, len(self.shape) - 1).index_select(0, self.places)

    def put(self, values: Tensor) -> Tensor:
        """[R, *rest] to [..., n, *rest], with zeros for the others."""
        every = values.new_zeros(math.prod(self.shape), *values.shape[1:])
        return every.index_copy_(0, self.places, values).unflatten(0, self.shape)


def within_the_cache(function: Callable[..., Tensor], alive: Tensor, *inputs: Tree) -> Tensor:
    """`function(*inputs)`, whose leading axes are those of `alive` [..., B, n], in parts of the B if they are many."""
    axis = alive.ndim - 2
    if not may_read(alive) or axis < 0 or alive.numel() < 2 * ROWS_AT_ONCE:
        return function(*inputs)
    return in_parts(function, inputs, axis, max(1, ROWS_AT_ONCE * alive.shape[axis] // alive.numel()))


def rows_of(present: Tensor) -> Rows | None:
    """The entries that are `present` [..., n] and a few more, or None where computing all of them is quicker."""
    return _rows(filled_up(present.flatten()).view_as(present)) if may_read(present) or _compiled_code_skips else None


def filled_up(present: Tensor) -> Tensor:
    """`present` [..., R], with the first absent entries set too, until all have one count out of `ROW_COUNTS`."""
    count, unit = present.sum(-1, keepdim=True), max(present.shape[-1] // ROW_COUNTS, 1)
    return present | ((~present).cumsum(-1) <= (count.max() + unit - 1) // unit * unit - count)


def _rows(present: Tensor) -> Rows | None:
    places = present.flatten().nonzero().squeeze(1)
    pays = not may_read(present) or 0 < len(places) < (1 - WORTH_SKIPPING) * present.numel()
    return Rows(places, present.shape) if pays else None


@contextmanager
def skipping_if_many_are_absent(alive: Tensor) -> Iterator[None]:
    """Compiled code cannot decide for each minibatch, so it has two variants, and a whole batch decides."""
    global _compiled_code_skips
    _compiled_code_skips = alive.is_cpu and bool(alive.float().mean() < 1 - WORTH_SKIPPING_COMPILED)
    try:
        yield
    finally:
        _compiled_code_skips = False


def equal_rows_of(present: Tensor) -> Rows | None:
    """As `rows_of`, for [P, ..., n], and with as many for each of the P."""
    return _rows(filled_up(present.flatten(1)).view_as(present)) if may_read(present) else None
