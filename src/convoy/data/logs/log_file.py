"""One Parquet file of episodes, whose rows may stand in any order. A fault is refused by its column and row."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from gymnasium import spaces

from convoy.data.logs.columns import WRAPPERS
from convoy_envs.batch_env import EnvSpec, Flags
from convoy_envs.refusal import Refusal, suggest

NUMBERS_AT_ONCE = 2**22
INDEX = ("episode", "step", "agent", "reward", "terminated", "truncated")
FORMAT_IS = "The manual's page on learning from logs has the format."


class LogFile:
    """After `read_index`, the arrays below have an entry for each row."""

    slot: Any
    moment: Any  # the step's place among those of all the file's episodes, laid end to end
    reward: Any
    terminated: Flags
    truncated: Flags

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.rows, self.names = file.metadata.num_rows, file.schema_arrow.names
            self.wrappers: bytes | None = (file.schema_arrow.metadata or {}).get(WRAPPERS)

    def require(self, name: str, why: str = FORMAT_IS) -> None:
        if self.names.count(name) != 1:
            have = ", ".join(self.names)
            raise Refusal(f"dataset: {self.path} needs one column {name!r}, and has these: {have}. {why}")

    def refuse(self, column: str, faulty: Flags, cause: str, rows: Any = None) -> None:
        """If any is `faulty`. They stand for these `rows`, or for all."""
        if faulty.any():
            row = faulty.argmax() if rows is None else rows[faulty].min()
            raise Refusal(f"dataset: {self.path}, column {column!r}, row {row} (counted from 0): {cause}")

    def read_index(self, spec: EnvSpec) -> None:
        """Also sets `lengths`, with an entry for each episode, and the `seeds` that they had."""
        for name in INDEX:
            self.require(name)
        with self._opened() as file:
            table = file.read([*INDEX, *["seed"] * ("seed" in self.names)])
        for name in INDEX:
            self.refuse(name, _is_null(table[name]), "it is empty. Each row needs a value here.")
        step, self.reward, *ends = (self._numbers(name, table[name]) for name in ("step", *INDEX[3:]))
        for name, flags in zip(INDEX[4:], ends, strict=True):
            self.refuse(name, ~np.isin(flags, (0, 1)), "it must be true or false.")
        self.terminated, self.truncated = ends[0] == 1, (ends[1] == 1) & (ends[0] == 0)
        self.refuse("reward", ~np.isfinite(self.reward), "it is not finite.")
        self.refuse("step", ~(np.abs(step) < 2**53) | (step != step.round()), "it must be a whole number.")
        self.slot = self._slots(table["agent"], spec)
        self._place(_codes(self._texts("episode", table["episode"]))[0], step.astype(np.int64))
        self.seeds = set(pc.unique(self._texts("seed", table["seed"])).to_pylist()) if "seed" in self.names else set()

    def cells(self, name: str, size: int) -> Iterator[tuple[Any, Any, Any]]:
        """In parts: the rows whose cells are filled, those cells' sizes, and their numbers end to end."""
        start = 0
        with self._opened() as file:
            for batch in file.iter_batches(max(NUMBERS_AT_ONCE // max(size, 1), 1), columns=[name]):
                values = batch.column(name)
                rows, start = start + (~_is_null(values)).nonzero()[0], start + len(values)
                values, ends = values.drop_null(), np.arange(len(rows) + 1)
                values = values.storage if isinstance(values, pa.ExtensionArray) else values
                while pa.types.is_nested(values.type) and not pa.types.is_struct(values.type):
                    ends = np.append(0, pc.list_value_length(values).fill_null(0).to_numpy().cumsum())[ends]
                    values = pc.list_flatten(values)
                if len(rows):
                    yield rows, np.diff(ends), self._numbers(name, values, rows[0])

    def fitted(self, name: str, rows: Any, sizes: Any, numbers: Any, space: Any) -> Any:
        """[rows, *shape] from cells of these `sizes`, if they are values of `space`. A Box's bounds are not checked."""
        size = int(np.prod(space.shape))
        found = sizes[(sizes != size).argmax()] if len(sizes) else size
        self.refuse(name, sizes != size, f"it has {found} numbers, but the environment has {size}: {space}.", rows)
        values = numbers.reshape(len(rows), size)
        self.refuse(name, ~np.isfinite(values).all(1), "it has a number that is missing or not finite.", rows)
        if space.dtype.kind != "f":
            low, high = (np.ravel(bound) for bound in _whole_bounds(space))
            outside = (values < low) | (values > high) | (values % 1 != 0)
            self.refuse(name, outside.any(1), f"it is no value of the environment's {space}.", rows)
        return values.reshape(len(rows), *space.shape)

    def _slots(self, agents: Any, spec: EnvSpec) -> Any:
        codes, names = _codes(self._texts("agent", agents))
        known = {str(agent): slot for slot, agent in enumerate(spec.agents)}
        for code, name in enumerate(names):
            if name not in known:
                self.refuse("agent", codes == code, f"the environment has no agent {name!r}. {suggest(name, known)}")
        return np.array([known[name] for name in names], np.intp)[codes]

    def _place(self, episode: Any, step: Any) -> None:
        order = np.lexsort((self.slot, step, episode))
        begins = np.diff(episode[order], prepend=-1) != 0
        advance = np.where(begins, 1, np.diff(step[order], prepend=0))
        self.refuse(
            "step", advance > 1, "its episode lacks the step before. Give each stretch an id of its own.", order
        )
        repeats = (advance == 0) & (np.diff(self.slot[order], prepend=-1) == 0)
        self.refuse("step", repeats, "this agent has another row for it. Do two episodes share an id?", order)
        self.moment = np.empty(self.rows, np.int64)
        self.moment[order] = in_order = advance.cumsum() - 1
        self.lengths = np.diff(in_order[begins], append=in_order[-1] + 1)

    def _numbers(self, name: str, values: Any, row: int = 0) -> Any:
        """As float64, with NaN for an empty entry."""
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
        kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        cause = f"it holds {kind}, and must hold numbers. {FORMAT_IS}"
        self.refuse(name, np.array([not any(test(kind) for test in kinds)]), cause, np.array([row]))
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def _texts(self, name: str, values: Any) -> Any:
        self.refuse(name, np.array([pa.types.is_nested(values.type)]), "it must hold a number or a text.")
        return values.cast(pa.large_string()).combine_chunks()

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with self.path.open("rb") as stream:
                yield pq.ParquetFile(stream)
        except (pa.ArrowException, OSError) as error:
            raise Refusal(f"dataset: {self.path} cannot be read as Parquet: {error} {FORMAT_IS}") from None


def _is_null(values: Any) -> Flags:
    """pandas writes NaN for a missing number."""
    return np.asarray(pc.is_null(values, nan_is_null=True).to_numpy(zero_copy_only=False), bool)


def _codes(texts: Any) -> tuple[Any, list[str]]:
    """Each entry's place among the different ones. They are sorted, so that the rows' order changes nothing."""
    names = pc.unique(texts).sort()
    return pc.index_in(texts, names).to_numpy(), names.to_pylist()


def _whole_bounds(space: Any) -> tuple[Any, Any]:
    if hasattr(space, "start"):  # Discrete or MultiDiscrete
        return space.start, space.start + (space.nvec if space.shape else space.n) - 1
    if isinstance(space, spaces.MultiBinary) or space.dtype == bool:
        return 0, 1
    return np.iinfo(space.dtype).min, np.iinfo(space.dtype).max
