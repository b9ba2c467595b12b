"""What `env=foraging` and `env=warehouse` share. Their rules are loops over the copies, which Numba compiles."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from convoy_envs.array_env import ArrayEnv
from convoy_envs.batch_env import EnvSpec, Flags, Step
from convoy_envs.refusal import Refusal

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]
Streams: TypeAlias = NDArray[np.uint64]  # [E] the state of each copy's random numbers
Function = TypeVar("Function", bound=Callable[..., Any])

MOST_SIDE = 256  # cells
MOST_AGENTS = 1024
MOST_NUMBERS = 2**22  # that the agents of one copy observe together


def compiled(function: Function) -> Function:
    """Compiled at its first call, and kept on disk beside the source or in the user's cache folder.

    Numba notices only changes to a function's own file. After changing `draw`, delete `__pycache__`.
    """
    if not find_spec("numba"):
        return function  # `GridEnv` refuses to run
    import numba

    try:
        return cast(Function, numba.njit(cache=True)(function))
    except RuntimeError:  # neither folder can be written
        return cast(Function, numba.njit(function))


@compiled
def draw(streams: Streams, copy: int, count: int) -> int:
    """A whole number below `count`, by SplitMix64. NumPy's generators are slow to hand to compiled code."""
    streams[copy] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[copy]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ (bits >> np.uint64(31))) % np.uint64(count)))


def check_range(id: str, what: str, number: int, least: int, most: int) -> None:
    if not least <= number <= most:
        raise Refusal(f"env.id={id} has {number:,} {what}. Choose an id with {least:,} to {most:,}.")


def check_observed(id: str, numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise Refusal(
            f"The agents of env.id={id} observe {numbers:,} numbers together, and the limit is {MOST_NUMBERS:,}. "
            "Choose an id with fewer agents or a shorter sight."
        )


class GridEnv(ArrayEnv):
    """Agents of one kind who end together. The global state is all their observations joined."""

    always_ends = True

    def __init__(
        self, copies: int, agents: int, observed: Space[Any], actions: int, time_limit: int, bootstrap: bool
    ) -> None:
        if not find_spec("numba"):
            raise Refusal(f"env={type(self).__name__.lower()} needs Numba. Run `pip install numba`.")
        flat: Any = spaces.flatten_space(observed)
        spec = EnvSpec(
            agents=[f"agent_{index}" for index in range(agents)],
            observation_spaces=[observed] * agents,
            action_spaces=[spaces.Discrete(actions)] * agents,
            state_space=spaces.Box(np.tile(flat.low, agents), np.tile(flat.high, agents), dtype=np.float32),
        )
        super().__init__(copies, spec, time_limit)
        self._bootstrap = bootstrap
        self._streams: Streams = np.zeros(copies, np.uint64)

    def reset(self, seeds: Sequence[int]) -> Step:
        self._streams = np.array([np.random.SeedSequence(seed).generate_state(1, np.uint64)[0] for seed in seeds])
        return super().reset(seeds)

    def _with_clock(self, terminated: Flags) -> Flags:
        """[E, N]. Without `bootstrap`, the time limit terminates too."""
        return terminated if self._bootstrap else terminated | (self.time >= self.time_limit)[:, None]
