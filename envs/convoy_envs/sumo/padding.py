"""Between lists with an entry for each signal, and the arrays of a `BatchEnv`. Axes: N signals, S slots.

With several networks, the spec has room for the largest, and a smaller one leaves slots, rows and columns at zero.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convoy_envs.batch_env import Actions, EnvSpec, Flags, Sight


def by_slot(spec: EnvSpec, values: NDArray[Any]) -> NDArray[Any]:
    """From [N] to [1, S]."""
    padded = np.zeros((1, len(spec.agents)), values.dtype)
    padded[0, : len(values)] = values
    return padded


def sight_of(spec: EnvSpec, obs: Sequence[NDArray[np.float32]], masks: Sequence[Flags] | None) -> Sight:
    observed = [_stacked(obs, kind.slots, kind.observation_space.shape or ()) for kind in spec.kinds]
    if masks is None:
        return Sight(observed)
    return Sight(observed, [_stacked(masks, kind.slots, (kind.action_space.n,)) for kind in spec.kinds])  # type: ignore[attr-defined]


def actions_by_kind(spec: EnvSpec, actions: NDArray[np.intp]) -> Actions:
    """From [N] to [1, n] for each kind."""
    return [by_slot(spec, actions)[:, kind.slots] for kind in spec.kinds]


def actions_by_signal(spec: EnvSpec, actions: Actions, signals: int) -> list[int]:
    """From [1, n] for each kind to [N]."""
    chosen = np.empty(len(spec.agents), np.intp)
    for kind, of_kind in zip(spec.kinds, actions, strict=True):
        chosen[kind.slots] = of_kind[0]
    return chosen[:signals].tolist()


def _stacked(arrays: Sequence[NDArray[Any]], slots: Sequence[int], shape: tuple[int, ...]) -> NDArray[Any]:
    """[1, n, *shape]"""
    own = [arrays[slot] for slot in slots if slot < len(arrays)]
    if len(own) == len(slots) and all(array.shape == shape for array in own):
        return np.array([own])
    together = np.zeros((1, len(slots), *shape), own[0].dtype)
    for row, array in enumerate(own):
        together[0, row][tuple(map(slice, array.shape))] = array
    return together
