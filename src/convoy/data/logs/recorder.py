"""Writes the first episode of each copy of an environment, with a row for each agent and step."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from convoy.data.logs.columns import (
    ACTION,
    FILE,
    MASK,
    NEXT,
    OBSERVATION,
    STATE,
    WRAPPERS,
    Column,
    columns_of,
    kinds_and_rows,
    wrappers_as_text,
)
from convoy_envs.batch_env import Actions, EnvSpec, Flags, Sight, Step
from convoy_envs.trees import Tree, leaf_at, leaf_spaces, leaves, map_tree

BYTES_AT_ONCE = 2**27
COMPRESSION = "zstd"  # the state, which each agent's row repeats, then takes little room


class _Seen(NamedTuple):
    """A `Sight` whose arrays are ours. The first two go by kind and leaf."""

    obs: tuple[Tree, ...]
    mask: tuple[Tree, ...]
    state: Any


class _Moment(NamedTuple):
    """A step of all E copies, or the steps [T * E] of several laid end to end."""

    step: Any
    seen: _Seen
    alive: Flags
    acting: Flags
    action: tuple[Tree, ...]
    outcome: tuple[Any, ...] = ()  # reward, terminated, truncated and whether there is a row, each [E, N]
    last: _Seen | None = None


class Recorder:
    """Writes one part of the file. Its episodes are numbered from `first_episode`, in the order of `seeds`."""

    def __init__(
        self, folder: Path, spec: EnvSpec, seeds: Sequence[int], first_episode: int, wrappers: Sequence[Any]
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = folder / f"{FILE}.{first_episode:09d}"
        self._spec, self._seeds, self._first_episode = spec, np.array(seeds), first_episode
        self._about = {WRAPPERS: wrappers_as_text(wrappers)}
        self._going, self._steps = np.ones(len(seeds), bool), 0
        self._moments: list[_Moment] = []
        self._writer: pq.ParquetWriter | None = None

    def before(self, step: Step, actions: Actions, are_taken: bool) -> None:
        """What the agents see after `step`, and the `actions` that they answer with."""
        by_kind = zip(self._spec.kinds, actions, strict=True)
        chosen = tuple(_leaves_of(action, kind.action_space) for kind, action in by_kind)
        number, seen = np.full(len(self._seeds), self._steps), self._seen(step.sight)
        self._opened = _Moment(number, seen, step.alive.copy(), step.acting & are_taken, chosen)

    def after(self, step: Step, is_cut: bool) -> None:
        """The outcome of those actions. Episodes that are `cut` here count as truncated."""
        moment, self._steps = self._opened, self._steps + 1
        truncated = step.truncated | (is_cut & moment.alive & ~step.terminated)
        has_row = self._going[:, None] & (moment.alive | (step.reward != 0))
        outcome = step.reward.astype(np.float64), step.terminated.copy(), truncated, has_row
        last = self._seen(step.last or step.sight) if truncated.any() else moment.seen
        self._moments.append(moment._replace(outcome=outcome, last=last))
        self._going &= ~step.episode_end
        size = sum(it.nbytes for it in leaves(moment)) + moment.alive.shape[1] * getattr(last.state, "nbytes", 0)
        if 2 * size * len(self._moments) > BYTES_AT_ONCE:
            self._flush()

    def close(self) -> None:
        self._flush()
        if self._writer:
            self._writer.close()

    def _seen(self, sight: Sight) -> _Seen:
        kinds = self._spec.kinds
        obs = tuple(_leaves_of(own, kind.observation_space) for kind, own in zip(kinds, sight.obs, strict=True))
        masks: list[Tree] = [()] * len(kinds)
        for column in columns_of(self._spec, MASK):
            for index, _, space in column.places:
                given = sight.action_mask[index] if sight.action_mask else None
                shape = len(self._seeds), len(kinds[index].slots), *space.shape
                masks[index] = (np.ones(shape, bool) if given is None else given.copy(),)
        has_state = sight.state is not None and self._spec.state_space is not None
        return _Seen(obs, tuple(masks), np.array(sight.state, np.float32) if has_state else None)

    def _flush(self) -> None:
        if not self._moments:
            return
        table = self._table(map_tree(lambda *parts: np.concatenate(parts), *self._moments))
        table = table.replace_schema_metadata(self._about)
        self._writer = self._writer or pq.ParquetWriter(self._file, table.schema, compression=COMPRESSION)
        self._writer.write_table(table)
        self._moments.clear()

    def _table(self, steps: _Moment) -> pa.Table:
        reward, terminated, truncated, has_row = steps.outcome
        time, slot = has_row.nonzero()
        order = np.argsort(time % len(self._seeds), kind="stable")
        at = time, slot = time[order], slot[order]
        copy, agents = time % len(self._seeds), pa.array([str(agent) for agent in self._spec.agents])

        def cells(field: str, arrays: tuple[Tree, ...], where: Flags) -> dict[str, pa.Array]:
            return {it.name: self._cells(it, arrays, time, slot, where) for it in columns_of(self._spec, field)}

        def sight(seen: _Seen, where: Flags) -> dict[str, pa.Array]:
            found = cells(OBSERVATION, seen.obs, where) | cells(MASK, seen.mask, where)
            if seen.state is None:
                return found
            return found | {STATE: _lists(seen.state[time[where]].ravel(), where * seen.state.shape[1], where)}

        assert steps.last is not None
        columns = {"episode": self._first_episode + copy, "seed": self._seeds[copy], "step": steps.step[time]}
        columns |= {"agent": agents.take(slot), **sight(steps.seen, steps.alive[at])}
        columns |= cells(ACTION, steps.action, steps.acting[at])
        columns |= {"reward": reward[at], "terminated": terminated[at], "truncated": truncated[at]}
        return pa.table(columns | {NEXT + name: it for name, it in sight(steps.last, truncated[at]).items()})

    def _cells(self, column: Column, arrays: tuple[Tree, ...], time: Any, slot: Any, where: Flags) -> pa.Array:
        kinds, rows = (by_slot[slot] for by_slot in kinds_and_rows(self._spec))
        sizes, filled = np.zeros(len(slot), np.int64), np.zeros(len(slot), bool)
        for place in column.places:
            own = where & (kinds == place.kind)
            sizes[own], filled[own] = place.size, True
        flat, starts = np.zeros(sizes.sum(), column.dtype), sizes.cumsum() - sizes
        for place in column.places:
            own = where & (kinds == place.kind)
            values = arrays[place.kind][place.leaf][time[own], rows[own]].reshape(own.sum(), place.size)
            flat[starts[own, None] + np.arange(place.size)] = values
        return (
            _lists(flat, sizes, filled) if column.holds_lists else pa.array(flat).take(pa.array(starts, mask=~filled))
        )


def join_parts(folder: Path) -> None:
    """Make one file of what the recorders have written in `folder`."""
    parts = sorted(folder.glob(f"{FILE}.*"))
    with pq.ParquetWriter(folder / FILE, pq.read_schema(parts[0]), compression=COMPRESSION) as writer:
        for part in parts:
            with pq.ParquetFile(part) as file:
                for group in range(file.num_row_groups):
                    writer.write_table(file.read_row_group(group))
            part.unlink()


def _leaves_of(tree: Tree, space: Any) -> tuple[Any, ...]:
    return tuple(np.array(leaf_at(tree, path), leaf.dtype) for path, leaf in leaf_spaces(space))


def _lists(flat: Any, sizes: Any, filled: Flags) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, sizes.cumsum()).astype(np.int32), flat, mask=pa.array(~filled))
