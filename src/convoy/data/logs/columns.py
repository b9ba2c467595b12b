"""Which columns hold an environment's arrays. docs/logs.md describes the format."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from convoy_envs.batch_env import EnvSpec
from convoy_envs.trees import choice_sizes, leaf_spaces

FILE = "episodes.parquet"
OBSERVATION, ACTION, MASK, STATE = "observation", "action", "action_mask", "state"
NEXT = "next_"  # before the name of a column that holds what came after a truncation
WRAPPERS = b"convoy.wrappers"  # in the metadata of a file that Convoy wrote


class Place(NamedTuple):
    """One array of one kind of agent."""

    kind: int
    leaf: int  # in the order of `leaf_spaces`
    space: Any

    @property
    def size(self) -> int:
        return math.prod(self.space.shape)


@dataclass(frozen=True)
class Column:
    """A cell holds one agent's array: a number if that has no axes, and else a flat list."""

    name: str
    places: list[Place]

    @property
    def holds_lists(self) -> bool:
        return any(place.space.shape for place in self.places)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool) if self.name == MASK else np.result_type(*(it.space.dtype for it in self.places))


def columns_of(spec: EnvSpec, field: str) -> list[Column]:
    """Of the observation, the action or the mask. Each part of a Dict or a Tuple has its own."""
    by_name: dict[str, list[Place]] = {}
    for index, kind in enumerate(spec.kinds):
        options = sum(choice_sizes(kind.action_space))
        mask: Space[Any] = spaces.MultiBinary(options) if options else spaces.Tuple(())
        space = {OBSERVATION: kind.observation_space, ACTION: kind.action_space, MASK: mask}[field]
        for number, (path, leaf) in enumerate(leaf_spaces(space)):
            by_name.setdefault(".".join(map(str, (field, *path))), []).append(Place(index, number, leaf))
    return [Column(name, places) for name, places in by_name.items()]


def kinds_and_rows(spec: EnvSpec) -> tuple[Any, Any]:
    """[N] each slot's kind, and its row in that kind's arrays."""
    kinds, rows = np.zeros((2, len(spec.agents)), np.intp)
    for index, kind in enumerate(spec.kinds):
        kinds[kind.slots], rows[kind.slots] = index, np.arange(len(kind.slots))
    return kinds, rows


def wrappers_as_text(stack: Sequence[Any]) -> bytes:
    return json.dumps(list(stack), default=str).encode()
