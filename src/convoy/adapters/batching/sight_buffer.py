"""Gathers single observations, masks and states into the arrays of a `Sight`, checking their structure."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from convoy.adapters.batching.masks import find_mask, flat_mask
from convoy.adapters.batching.tensors import as_arrays
from convoy.adapters.checks.faults import Fault, describe, subscript
from convoy_envs.batch_env import EnvSpec, Flags, Sight
from convoy_envs.trees import Tree, TreePath, choice_sizes, map_tree, zeros

Writer = Callable[[Any, tuple[int, int]], None]  # puts a value at [copy, row]


class SightBuffer:
    def __init__(self, spec: EnvSpec, num_envs: int, unpadded: Sequence[Space[Any]], state: Space[Any] | None) -> None:
        """`unpadded` has each slot's action space before padding, and `state` is the environment's own space."""
        self._spec, self._num_envs, self._unpadded, self._state_space = spec, num_envs, unpadded, state
        self._obs = [zeros(kind.observation_space, num_envs, len(kind.slots)) for kind in spec.kinds]
        self._writers = [
            _writer(kind.observation_space, obs, ()) for kind, obs in zip(spec.kinds, self._obs, strict=True)
        ]
        self._masks: list[Flags | None] = [None] * len(spec.kinds)
        self._options = [sum(choice_sizes(space)) for space in unpadded]
        self._state = None if state is None else np.zeros((num_envs, spaces.flatdim(state)), np.float32)
        self.places = {
            slot: (index, row) for index, kind in enumerate(spec.kinds) for row, slot in enumerate(kind.slots)
        }
        for slot, options in enumerate(self._options):
            if options < sum(choice_sizes(spec.action_spaces[slot])):
                self._mask(self.places[slot][0])

    def put(self, copy: int, slot: int, obs: Any, info: Any) -> None:
        kind, row = self.places[slot]
        self._writers[kind](obs, (copy, row))
        given = find_mask(obs, info) if info or isinstance(obs, dict) else None
        options = self._options[slot]
        if given is not None and options:
            self._mask(kind)[copy, row, :options] = flat_mask(given, self._unpadded[slot], options)
        elif (mask := self._masks[kind]) is not None:
            mask[copy, row, :options] = True

    def put_state(self, copy: int, state: Any) -> None:
        assert self._state is not None
        assert self._state_space is not None
        if isinstance(self._state_space, spaces.Box):
            self._state[copy] = conform(state, self._state_space, "the state").ravel()
            return
        try:
            self._state[copy] = np.asarray(spaces.flatten(self._state_space, as_arrays(state)))
        except (LookupError, TypeError, ValueError):
            fix = "Make state() and state_space agree."
            raise Fault(f"a state from {self._state_space}", describe(state), fix) from None

    def sight(self) -> Sight:
        """The arrays themselves, which later calls overwrite."""
        return Sight(self._obs, list(self._masks), self._state)

    def snapshot(self) -> Sight:
        obs, masks, state = map_tree(np.copy, (tuple(self._obs), tuple(self._masks), self._state))
        return Sight(obs, masks, state)

    def _mask(self, index: int) -> Flags:
        """A kind's mask, made when its first agent gives one."""
        if (mask := self._masks[index]) is None:
            kind = self._spec.kinds[index]
            real = np.array([self._options[slot] for slot in kind.slots])  # [n]
            legal = np.arange(sum(choice_sizes(kind.action_space))) < real[:, None]  # [n, options]
            self._masks[index] = mask = np.tile(legal, (self._num_envs, 1, 1))
        return mask


def conform(value: Any, space: Any, what: str) -> np.ndarray:
    """`value` as an array of the space's shape. Its dtype must hold the value, apart from rounding floats."""
    try:
        array = np.asarray(as_arrays(value))
    except ValueError:  # ragged
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise Fault(f"{what} to be numbers, for {space}", describe(value), "Return an array, or change the space.")
    if array.shape != space.shape:
        fix = "Return that shape, or declare the right one in the space."
        raise Fault(f"{what} to have shape {space.shape}", f"shape {array.shape}", fix)
    if space.dtype.kind != "f" and not np.can_cast(array.dtype, space.dtype):
        with np.errstate(invalid="ignore"):
            changed = array.astype(space.dtype) != array
        if changed.any():
            fix = "Return whole numbers in its range, or declare a float32 Box."
            raise Fault(f"{what} to fit the space's dtype {space.dtype}", str(array[changed].flat[0]), fix)
    return array


def _writer(space: Space[Any], buffer: Tree, path: TreePath) -> Writer:
    """Walks the space once, so that a step pays only for the copying."""
    what = f"the observation{subscript(path)}"
    fix = "Return the structure that the observation space declares, or change the space."

    if isinstance(space, spaces.Dict):
        entries = {key: _writer(branch, buffer[key], (*path, key)) for key, branch in space.spaces.items()}

        def write_dict(value: Any, at: tuple[int, int]) -> None:
            if not isinstance(value, dict | Mapping) or value.keys() != entries.keys():
                raise Fault(f"{what} to be a dict with the keys {list(entries)}", describe(value), fix)
            for key, write in entries.items():
                write(value[key], at)

        return write_dict

    if isinstance(space, spaces.Tuple):
        parts = [_writer(branch, buffer[index], (*path, index)) for index, branch in enumerate(space.spaces)]

        def write_tuple(value: Any, at: tuple[int, int]) -> None:
            if not (isinstance(value, tuple | list) or np.ndim(value := as_arrays(value))) or len(value) != len(parts):
                raise Fault(f"{what} to be a tuple of {len(parts)}", describe(value), fix)
            for write, part in zip(parts, value, strict=True):
                write(part, at)

        return write_tuple

    shape, dtype = space.shape, space.dtype

    def write_leaf(value: Any, at: tuple[int, int]) -> None:
        fits = type(value) is np.ndarray and value.shape == shape and value.dtype == dtype
        buffer[at] = value if fits else conform(value, space, what)

    return write_leaf
