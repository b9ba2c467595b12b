"""Every random stream of a run, derived from its one seed.

A stream is named by its purpose and place, so none overlaps another, and a resumed run needs no saved generator.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    TRAINING_EPISODES = 0
    SELECTION_EPISODES = 1  # choose the best checkpoint
    FINAL_EPISODES = 2
    WEIGHTS = 3
    ACTIONS = 4
    UPDATES = 5
    FINAL_EPISODES_AFTER_LOGS = 6  # a dataset may hold the final episodes of another run with the same seed
    DIAGNOSIS = 7


_ROOM = 8  # for streams; a seed's remainder tells its stream


def derive(seed: int, stream: Stream, *place: int) -> int:
    """A seed below 2**31, which SUMO and old NumPy accept. Two streams never give the same one."""
    (bits,) = np.random.SeedSequence(seed, spawn_key=(stream, *place)).generate_state(1)
    return int(bits) % (2**31 // _ROOM) * _ROOM + stream


def episode_seeds(seed: int, stream: Stream, count: int) -> list[int]:
    """`count` different seeds; a longer list starts with the shorter one."""
    first = derive(seed, stream)
    return [(first + index * _ROOM) % 2**31 for index in range(count)]


def seed_globals(seeds: Sequence[int]) -> None:
    """Seed the generators that an environment draws from if it has none of its own."""
    random.seed(seeds[0])
    np.random.seed(seeds[0])


@contextmanager
def borrowed_globals(seeds: Sequence[int]) -> Iterator[None]:
    """Seed those generators inside the block, and restore training's states afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    seed_globals(seeds)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
