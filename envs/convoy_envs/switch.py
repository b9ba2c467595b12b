"""Agents swap rooms through a corridor that is one cell wide, so some must wait for the others."""

from typing import Annotated

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field

from convoy_envs.array_env import ArrayEnv
from convoy_envs.batch_env import Actions, EnvSpec, Flags, Sight
from convoy_envs.drawing import AGENT_COLOURS, INK, Canvas

WALLS = np.array([[cell == "#" for cell in row] for row in ("..###..", ".......", "..###..")])
STARTS = ((0, 1), (0, 5), (2, 1), (2, 5))  # (row, column)
GOALS = ((0, 6), (0, 0), (2, 6), (2, 0))
MOVES = ((1, 0), (0, -1), (-1, 0), (0, 1), (0, 0))  # down, left, up, right, stay
STEPS = 50

_PLACES = np.array(list(np.ndindex(WALLS.shape)))  # [cells, 2] the row and column of each numbered cell
_LAST_PLACE = _PLACES[-1]


def _cells(places: NDArray[np.int64]) -> NDArray[np.int64]:
    """[..., 2] rows and columns as [...] cell numbers."""
    return places @ np.array([WALLS.shape[1], 1])


def _destinations() -> NDArray[np.int64]:
    """[cells, moves] where each move leads if no agent is in the way."""
    wanted = _cells((_PLACES[:, None] + MOVES).clip(0, _LAST_PLACE))
    return np.where(WALLS.ravel()[wanted], _cells(_PLACES)[:, None], wanted)


class Switch(ArrayEnv):
    """Each agent pays 1 for every step that it ends away from its goal in the other room."""

    opposing_sides = False

    def __init__(self, copies: int, *, n_agents: Annotated[int, Field(ge=2, le=4)]) -> None:
        spec = EnvSpec(
            agents=[f"agent_{index}" for index in range(n_agents)],
            observation_spaces=[spaces.Box(0, 1, (4,), np.float32)] * n_agents,
            action_spaces=[spaces.Discrete(len(MOVES))] * n_agents,
            state_space=spaces.Box(0, 1, (2 * n_agents + 1,), np.float32),
        )
        super().__init__(copies, spec, STEPS)
        self._destinations = _destinations()
        self._scaled_places = (_PLACES / _LAST_PLACE).astype(np.float32)  # [cells, 2]
        self._scaled_indices = np.linspace(0, 1, n_agents)  # [N]
        self._starts = _cells(np.array(STARTS[:n_agents]))  # [N]
        self._goals = _cells(np.array(GOALS[:n_agents]))  # [N]
        self._cell = np.tile(self._starts, (copies, 1))  # [E, N]

    def begin(self, copy: int, generator: np.random.Generator) -> None:
        self._cell[copy] = self._starts

    def advance(self, actions: Actions) -> tuple[NDArray[np.float32], Flags]:
        wanted = self._destinations[self._cell, actions[0]]  # [E, N]
        for slot in range(wanted.shape[1]):
            free = (self._cell != wanted[:, slot, None]).all(axis=1)  # [E]
            np.copyto(self._cell[:, slot], wanted[:, slot], where=free)
        reward = (self._cell == self._goals).astype(np.float32) - 1
        # The clock is observed and part of the game, so its end is a termination: nothing follows to bootstrap from.
        return reward, self.alive & (self.time == STEPS)[:, None]

    def look(self) -> Sight:
        places, clock = self._scaled_places[self._cell], self.time[:, None] / STEPS  # [E, N, 2], [E, 1]
        obs = np.empty((*self._cell.shape, 4), np.float32)
        obs[..., 0], obs[..., 1:3], obs[..., 3] = self._scaled_indices, places, clock
        return Sight([obs], state=np.concatenate([places.reshape(self.copies, -1), clock], axis=1, dtype=np.float32))

    def episode_metrics(self, copy: int) -> dict[str, float]:
        return {"arrived": float(np.mean(self._cell[copy] == self._goals))}

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        canvas = Canvas(WALLS.shape[1], WALLS.shape[0], scale=64)
        corners = _PLACES[:, ::-1]  # [cells, 2] as (x, y)
        for corner in corners[WALLS.ravel()]:
            canvas.box(corner, 1, INK)
        for cell, goal, colour in zip(self._cell[copy], self._goals, AGENT_COLOURS, strict=False):
            canvas.disc(corners[goal] + 0.5, 0.45, colour, hole=0.38)
            canvas.disc(corners[cell] + 0.5, 0.3, colour)
        return canvas.pixels
