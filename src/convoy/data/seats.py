"""Several controllers in one game: who acts for which agent, and which side has won."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from convoy_envs.batch_env import Actions, EnvSpec, Flags
from convoy_envs.trees import map_tree

OUTCOMES = ("return", "win", "draw", "loss")


def seated(spec: EnvSpec, seats: Flags, theirs: Actions, others: Actions) -> Actions:
    """`theirs` in the `seats`, [E, N] or [1, N] by slot, and `others` elsewhere."""

    def choose(rows: Flags, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        return np.where(rows.reshape(*rows.shape, *[1] * (old.ndim - 2)), new, old).astype(old.dtype, copy=False)

    by_kind = zip(spec.kinds, theirs, others, strict=True)
    return [map_tree(partial(choose, seats[:, kind.slots]), new, old) for kind, new, old in by_kind]


def outcome(returns: NDArray[np.float64], side: list[int], teams: Iterable[list[int]]) -> dict[str, float]:
    """A side's return in one episode, and a 1 for its outcome. It wins if every other team's return is lower."""
    own, best = returns[side].sum(), max(returns[team].sum() for team in teams if team != side)
    is_draw = abs(own - best) <= 1e-9 * abs(own)
    metrics = (own, own > best and not is_draw, is_draw, own < best and not is_draw)
    return dict(zip(OUTCOMES, map(float, metrics), strict=True))
