"""Logged episodes in memory, as the arrays that their environment would give.

Axes: M steps of all episodes, laid end to end; K of them at which an agent is truncated.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from convoy.data.logs.columns import ACTION, MASK, NEXT, OBSERVATION, STATE, Column, columns_of, kinds_and_rows
from convoy.data.logs.log_file import LogFile
from convoy_envs.batch_env import EnvSpec, Flags, Sight
from convoy_envs.refusal import Refusal
from convoy_envs.trees import Tree, choice_sizes, leaves, map_tree, zeros

GIB = 2**30
BYTES_OF_A_ROW = 200  # while the index is read and sorted
ENDINGS = (".parquet", ".parq", ".pq")


def files_in(path: Path) -> tuple[list[Path], list[Path]]:
    """The files to read, and those left out. A folder gives its least deep ones, so `eval/` gives no baseline's."""
    if not path.exists():
        raise Refusal(f"dataset={path} does not exist. Give a Parquet file, or a folder of them.")
    if not path.is_dir():
        return [path], []
    inside = (it for it in path.rglob("*") if not any(part[0] == "." for part in it.relative_to(path).parts))
    if not (found := sorted(it for it in inside if it.suffix.lower() in ENDINGS and it.is_file())):
        raise Refusal(f"dataset={path} holds no .parquet file. eval.record=true writes one.")
    depth = min(len(it.parts) for it in found)
    return [it for it in found if len(it.parts) == depth], [it for it in found if len(it.parts) > depth]


class Dataset:
    """All files at `path`, checked against `spec`. It is refused if it would take more than `most_bytes`."""

    def __init__(self, path: Path, spec: EnvSpec, with_state: bool, most_bytes: float = np.inf) -> None:
        self.spec, self._most_bytes = spec, most_bytes
        files = [file for file in map(LogFile, files_in(path)[0]) if file.rows]
        if not files:
            raise Refusal(f"dataset={path} has no rows.")
        self.nbytes = 0
        self._reserve(BYTES_OF_A_ROW * sum(file.rows for file in files))
        for file in files:
            file.read_index(spec)
        for file, start in zip(files, accumulate((it.lengths.sum() for it in files), initial=0), strict=False):
            file.moment += start
        self.lengths = np.concatenate([file.lengths for file in files])
        self.starts, self.seeds = self.lengths.cumsum() - self.lengths, set().union(*(it.seeds for it in files))
        self._allocate(int(self.lengths.sum()), with_state)
        for file in files:
            self._read(file)
        self._close_episodes()
        for file in files:
            self._check_lives(file)
            self._check_actions(file)
        self._find_lasts(files)

    def _reserve(self, size: int) -> None:
        self.nbytes += size
        if self.nbytes > self._most_bytes:
            raise Refusal(
                f"The dataset would need at least {self.nbytes / GIB:.3g} GiB of memory, but "
                f"{max(self._most_bytes, 0) / GIB:.3g} GiB is left for it (limits.memory_gb). Use fewer episodes."
            )

    def _allocate(self, steps: int, with_state: bool) -> None:
        def arrays(count: int) -> tuple[Any, ...]:
            kinds, state = self.spec.kinds, self.spec.state_space if with_state else None
            obs = tuple(zeros(it.observation_space, count, len(it.slots)) for it in kinds)
            masks = tuple(np.ones((count, len(it.slots), sum(choice_sizes(it.action_space))), bool) for it in kinds)
            seen = obs, masks, np.zeros((count, *state.shape), np.float32) if state else None
            actions = tuple(zeros(it.action_space, count, len(it.slots)) for it in kinds)
            shape = count, len(self.spec.agents)
            return seen, actions, np.zeros(shape, np.float32), np.zeros((4, *shape), bool)

        self._reserve(steps * (sum(it.nbytes for it in leaves(arrays(1))) + 8 * len(self.spec.agents) + 16))
        self._seen, self.actions, self.reward, flags = arrays(steps)
        self.alive, self.acting, self.terminated, self.truncated = flags  # each [M, N]
        self.episode_end = np.zeros(steps, bool)
        self.episode_end[self.starts + self.lengths - 1] = True

    def _read(self, file: LogFile) -> None:
        at = file.moment, file.slot
        self.reward[at], self.terminated[at], self.truncated[at] = file.reward, file.terminated, file.truncated
        self.alive[at] = alive = self._read_field(file, OBSERVATION, self._seen[0], file.moment)
        self.acting[at] = acting = self._read_field(file, ACTION, self.actions, file.moment)
        file.refuse(self._name(OBSERVATION), acting & ~alive, "it is empty, though the agent acts.")
        if not self.spec.turn_based:
            cause = "it is empty, though all agents act at each step. Did the controller choose no actions?"
            file.refuse(self._name(ACTION), alive & ~acting, cause)
        self._read_field(file, MASK, self._seen[1], file.moment, is_optional=True)
        if self._seen[2] is not None:
            file.require(STATE, "This algorithm learns from the global state. Log it, or use one such as algo=vdn.")
            has_state = np.isin(file.moment, self._read_state(file, STATE, self._seen[2], file.moment))
            file.refuse(STATE, alive & ~has_state, "no row of this step has a state.")

    def _read_field(
        self, file: LogFile, field: str, arrays: Tree, times: Any, prefix: str = "", is_optional: bool = False
    ) -> Flags:
        """Fill `arrays` at the rows' `times`, where those are not negative. Returns the rows that have the field."""
        kinds, rows = (by_slot[file.slot] for by_slot in kinds_and_rows(self.spec))
        parts = np.zeros(file.rows, int)
        columns = [it for it in columns_of(self.spec, field) if not is_optional or prefix + it.name in file.names]
        for column in columns:
            for place, own, values in self._cells(file, column, prefix + column.name, kinds, times >= 0):
                leaves(arrays[place.kind])[place.leaf][times[own], rows[own]] = values
                parts[own] += 1
        whole = np.array([len(leaves(own)) for own in arrays])[kinds]
        if columns:
            file.refuse(prefix + columns[0].name, (parts > 0) & (parts < whole), f"a part of the {field} is empty.")
        return parts > 0

    @staticmethod
    def _cells(file: LogFile, column: Column, name: str, kinds: Any, wanted: Flags) -> Iterator[tuple[Any, Any, Any]]:
        if not np.isin(kinds, [place.kind for place in column.places]).any():
            return
        file.require(name)
        for rows, sizes, numbers in file.cells(name, max(place.size for place in column.places)):
            for place in column.places:
                own = (kinds[rows] == place.kind) & wanted[rows]
                yield (
                    place,
                    rows[own],
                    file.fitted(name, rows[own], sizes[own], numbers[own.repeat(sizes)], place.space),
                )

    def _read_state(self, file: LogFile, name: str, states: Any, times: Any) -> Any:
        """Returns the times that have got one."""
        filled = [times[:0]]
        for rows, sizes, numbers in file.cells(name, states.shape[1]):
            values, own = file.fitted(name, rows, sizes, numbers, self.spec.state_space), times[rows] >= 0
            states[times[rows[own]]] = values[own]
            filled.append(times[rows[own]])
        return np.concatenate(filled)

    def _close_episodes(self) -> None:
        """A log may stop while its agents go on."""
        self.terminated &= self.alive
        self.truncated[:] = (self.truncated | self.episode_end[:, None]) & self.alive & ~self.terminated
        self._goes_on = self.alive & ~self.terminated & ~self.truncated
        self.first = self.alive & ~np.roll(self._goes_on, 1, axis=0)

    def _check_lives(self, file: LogFile) -> None:
        vanishes = self._goes_on[file.moment, file.slot] & ~self.alive[(file.moment + 1) % len(self.alive), file.slot]
        cause = "the agent neither ends here, nor has a row with an observation at the next step."
        file.refuse("terminated", vanishes, cause + " One who waits needs a row with no action." * self.spec.turn_based)

    def _check_actions(self, file: LogFile) -> None:
        kinds, rows = (by_slot[file.slot] for by_slot in kinds_and_rows(self.spec))
        acts, options_before = self.acting[file.moment, file.slot], [0] * len(self.spec.kinds)
        by_leaf = sorted((place.kind, place.leaf, it.name, place.space) for it in self._actions for place in it.places)
        for kind, leaf, name, space in by_leaf:
            (own,) = (acts & (kinds == kind)).nonzero()
            at = file.moment[own], rows[own]
            taken = leaves(self.actions[kind])[leaf][at].reshape(len(own), int(np.prod(space.shape)))
            if isinstance(space, spaces.Box):
                low, high = space.low.ravel(), space.high.ravel()
                outside = ~np.isclose(taken, taken.clip(low, high), atol=1e-5).all(1)
                file.refuse(name, outside, f"it lies outside the environment's {space}. Clip it as that would.", own)
                continue
            sizes = np.array(choice_sizes(space))
            options = options_before[kind] + sizes.cumsum() - sizes + taken - np.ravel(getattr(space, "start", 0))
            legal: Any = np.take_along_axis(self._seen[1][kind][at], options, 1).all(1)
            file.refuse(name, ~legal, f"the row's {MASK} forbids this action.", own)
            options_before[kind] += sizes.sum()

    def _find_lasts(self, files: Sequence[LogFile]) -> None:
        """An agent whose log lacks what came after its truncation has its previous observation there."""
        (times,) = self.truncated.any(1).nonzero()
        self._reserve(2 * len(times) * sum(it[:1].nbytes for it in leaves(self._seen)))
        self._last_of = np.full(len(self.alive), -1)
        self._last_of[times] = np.arange(len(times))
        obs, masks, state = self._last = map_tree(itemgetter(times + ~self.episode_end[times]), self._seen)
        for kind, *pairs in zip(self.spec.kinds, obs, masks, *self._seen[:2], strict=True):
            when, row = self.truncated[times][:, kind.slots].nonzero()
            for last, seen in zip(leaves(tuple(pairs[:2])), leaves(tuple(pairs[2:])), strict=True):
                last[when, row] = seen[times[when], row]
        for file in files:
            where = np.where(self.truncated[file.moment, file.slot], self._last_of[file.moment], -1)
            self._read_field(file, OBSERVATION, obs, where, NEXT, is_optional=True)
            self._read_field(file, MASK, masks, where, NEXT, is_optional=True)
            if state is not None and NEXT + STATE in file.names:
                self._read_state(file, NEXT + STATE, state, where)

    @property
    def _actions(self) -> list[Column]:
        return columns_of(self.spec, ACTION)

    def _name(self, field: str) -> str:
        return columns_of(self.spec, field)[0].name

    def sight(self, times: Any) -> Sight:
        return _as_sight(map_tree(itemgetter(times), self._seen))

    def sight_after(self, times: Any, following: Any) -> Sight:
        """What came after the steps at `times`, where the copies go on at `following`."""
        rows = self._last_of[times]
        return _as_sight(map_tree(partial(_either, rows, following), self._last, self._seen))


def _either(rows: Any, following: Any, last: Any, seen: Any) -> Any:
    values = seen[following]
    values[rows >= 0] = last[rows[rows >= 0]]
    return values


def _as_sight(seen: tuple[Any, ...]) -> Sight:
    obs, masks, state = seen
    return Sight(obs, [mask if mask.shape[-1] else None for mask in masks], state)
