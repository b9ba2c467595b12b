"""Lets a network skip the slots that hold no agent."""

import math
from typing import NamedTuple

from torch import Tensor

WORTH_SKIPPING = 0.1  # the share of empty slots that repays selecting the others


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


def rows_of(present: Tensor) -> Rows | None:
    """The entries that are `present` [..., n], or None where computing all of them is quicker."""
    if not present.is_cpu:  # a GPU would have to stop and tell us their number
        return None
    places = present.flatten().nonzero().squeeze(1)
    return Rows(places, present.shape) if 0 < len(places) < (1 - WORTH_SKIPPING) * present.numel() else None


def equal_rows_of(present: Tensor) -> Rows | None:
    """As `rows_of`, for [P, ..., n], and with as many for each of the P: some that are absent fill up."""
    if not present.is_cpu:
        return None
    by_policy = present.flatten(1)
    count = by_policy.sum(1, keepdim=True)  # [P, 1]
    return rows_of((by_policy | ((~by_policy).cumsum(1) <= count.max() - count)).view(present.shape))
