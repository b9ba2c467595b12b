"""Level-based foraging (Albrecht and Ramamoorthy 2013), with the rules and observations of lbforaging 2.0.0.

Agents and foods are rows of (row, column, level). Axes: E copies, N agents, F foods, W the side of a grid observation.
"""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field

from convoy_envs.batch_env import Actions, Flags, Sight, Step
from convoy_envs.drawing import BLUE, GREY, ORANGE, PAPER, Canvas
from convoy_envs.grid_env import (
    MOST_AGENTS,
    MOST_SIDE,
    Floats,
    GridEnv,
    Ints,
    Streams,
    check_observed,
    check_range,
    compiled,
    draw,
)
from convoy_envs.refusal import Refusal

ROW, COLUMN, LEVEL = range(3)
STAY, NORTH, SOUTH, WEST, EAST, LOAD = range(6)
STEPS = 50
TOP_LEVEL = 2  # of an agent
PENALTY = 0.1  # for a load that fails, in the tasks with `pen`
ATTEMPTS = 1000  # to place an episode's foods; those that have no place by then are left out

_ID = re.compile(
    r"(?:lbforaging:)?Foraging(?P<grid>-grid)?(?:-(?P<sight>\d{1,9})s)?"
    r"-(?P<rows>\d{1,9})x(?P<columns>\d{1,9})-(?P<agents>\d{1,9})p-(?P<foods>\d{1,9})f"
    r"(?(sight)|(?:-(?P<late_sight>\d{1,9})s)?)"  # where the paper writes it
    r"(?P<coop>-coop|-c)?(?P<ind>-ind)?(?P<pen>-pen)?(?:-v(?P<version>[0-3]))?",
    re.ASCII,
)


class ForagingTask(NamedTuple):
    rows: int
    columns: int
    agents: int
    foods: int
    sight: int
    grid: bool  # observations are three layers of the cells in sight
    coop: bool  # every food has the highest level
    ind: bool  # every food has level 1
    penalty: float


def read_id(id: str, food_levels: str) -> ForagingTask:
    if not (parts := _ID.fullmatch(id)):
        raise Refusal(
            f"env.id={id} is no id of level-based foraging. Write it as Foraging-10x10-3p-3f-v3, or in full "
            "Foraging[-grid][-2s]-10x10-3p-3f[-coop][-ind][-pen]-v3, with any numbers."
        )
    rows, columns, agents, foods = (int(parts[name]) for name in ("rows", "columns", "agents", "foods"))
    sight = int(parts["sight"] or parts["late_sight"] or max(rows, columns))
    grid, coop, ind = (bool(parts[name]) for name in ("grid", "coop", "ind"))
    check_range(id, "rows", rows, 3, MOST_SIDE)
    check_range(id, "columns", columns, 3, MOST_SIDE)
    check_range(id, "agents", agents, 1, min(rows * columns // 2, MOST_AGENTS))
    # A food and the four cells beside it are its own, and none of them is a corner.
    check_range(id, "foods", foods, 1, min((rows * columns - 4) // 5, ATTEMPTS))
    check_range(id, "cells of sight", sight, 1, MOST_SIDE)
    check_observed(id, 3 * agents * ((2 * sight + 1) ** 2 if grid else foods + agents))
    if parts["version"] not in (None, "3") and food_levels == "package" and not (coop or ind):
        raise Refusal(
            f"env.id={id} is from an older lbforaging, whose foods have lower levels. "
            "Add env.food_levels=paper for those, or end the id in -v3 for today's."
        )
    return ForagingTask(rows, columns, agents, foods, sight, grid, coop, ind, PENALTY if parts["pen"] else 0.0)


class Foraging(GridEnv):
    """Agents beside a food collect it if they load together and their levels add up to its own.

    A food pays its share of the episode's food levels, split by the loaders' levels. So the best return is 1.
    """

    opposing_sides = False

    def __init__(
        self,
        copies: int,
        *,
        id: str,
        food_levels: Literal["package", "paper"] = "package",
        max_steps: Annotated[int, Field(ge=1)] | None = None,
        bootstrap: bool = True,
    ) -> None:
        self.task = task = read_id(id, food_levels)
        super().__init__(copies, task.agents, _observation_space(task), LOAD + 1, max_steps or STEPS, bootstrap)
        self._is_lowered = food_levels == "paper" and not task.coop
        self.agents = np.zeros((copies, task.agents, 3), np.int64)
        # In reading order. Those that are collected, or found no place, have level 0.
        self.foods = np.zeros((copies, task.foods, 3), np.int64)
        self.total = np.zeros(copies, np.int64)  # [E] the sum of the food levels that the episode began with
        self._collected = np.zeros(copies, np.int64)  # [E] foods
        self._is_cleared = np.zeros(copies, bool)  # [E]

    def reset(self, seeds: Sequence[int]) -> Step:
        self.agents[:] = -1
        return super().reset(seeds)

    def begin_all(self, copies: NDArray[np.intp]) -> None:
        task = self.task
        rules = task.rows, task.columns, task.coop, task.ind, self._is_lowered
        _spawn(copies, self._streams, self.agents, self.foods, self.total, *rules)
        self._collected[copies] = 0

    def advance(self, actions: Actions) -> tuple[Floats, Flags]:
        task, chosen = self.task, np.array(actions[0], np.int64, order="C").reshape(self.alive.shape)
        _move(chosen, self.agents, self.foods, task.rows, task.columns)
        reward = _load(chosen, self.agents, self.foods, self.total, task.penalty, self._collected, self._is_cleared)
        return reward, self._with_clock(self._is_cleared[:, None].repeat(task.agents, axis=1))

    def look(self) -> Sight:
        task = self.task
        if task.grid:
            obs = _grids(self.agents, self.foods, task.sight, task.rows, task.columns)
        else:
            obs = _lists(self.agents, self.foods, task.sight)
        return Sight([obs], state=obs.reshape(self.copies, -1))

    def episode_metrics(self, copy: int) -> dict[str, float]:
        return {"collected": float(self._collected[copy]), "cleared": float(self._is_cleared[copy])}

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        """Agents are blue discs and foods orange squares. Each shows its level as dots."""
        rows, columns = self.task.rows, self.task.columns
        canvas = Canvas(columns, rows, scale=min(48, 1536 // max(rows, columns)))
        canvas.grid(GREY)
        foods = self.foods[copy][self.foods[copy, :, LEVEL] > 0]
        for row, column, _ in foods:
            canvas.box((column + 0.1, row + 0.1), 0.8, ORANGE)
        for row, column, _ in self.agents[copy]:
            canvas.disc((column + 0.5, row + 0.5), 0.42, BLUE)
        for row, column, level in (*foods, *self.agents[copy]):
            for turn in np.exp(2j * np.pi * np.arange(level) / level) * (0.22 if level > 1 else 0):
                canvas.disc((column + 0.5 + turn.real, row + 0.5 + turn.imag), 0.08, PAPER)
        return canvas.pixels


def _observation_space(task: ForagingTask) -> spaces.Box:
    top_food = 1 if task.ind else TOP_LEVEL * min(task.agents, 3)
    if task.grid:
        layers = np.array([TOP_LEVEL, top_food, 1], np.float32)[:, None, None]
        return spaces.Box(0, np.tile(layers, (1, 2 * task.sight + 1, 2 * task.sight + 1)), dtype=np.float32)
    levels = [top_food] * task.foods + [TOP_LEVEL] * task.agents
    high = np.array([(task.rows - 1, task.columns - 1, level) for level in levels], np.float32).ravel()
    return spaces.Box(np.tile(np.array([-1, -1, 0], np.float32), len(levels)), high, dtype=np.float32)


@compiled
def _is_near(things: Ints, copy: int, row: int, column: int, distance: int) -> bool:
    """Whether one of a copy's agents or foods is at most so many moves from a cell."""
    for index in range(things.shape[1]):
        moves = abs(things[copy, index, ROW] - row) + abs(things[copy, index, COLUMN] - column)
        if moves <= distance and things[copy, index, LEVEL] > 0:
            return True
    return False


@compiled
def _spawn(
    copies: Ints,
    streams: Streams,
    agents: Ints,
    foods: Ints,
    total: Ints,
    rows: int,
    columns: int,
    coop: bool,
    ind: bool,
    is_lowered: bool,
) -> None:
    count = agents.shape[1]
    for copy in copies:
        weakest = 0  # how many agents have level 1
        for agent in range(count):
            # As in the package, the agents that are yet to be placed still hold their cells of the last episode.
            row, column = draw(streams, copy, rows), draw(streams, copy, columns)
            while _is_near(agents, copy, row, column, 0):
                row, column = draw(streams, copy, rows), draw(streams, copy, columns)
            level = 1 + draw(streams, copy, TOP_LEVEL)
            agents[copy, agent, ROW], agents[copy, agent, COLUMN], agents[copy, agent, LEVEL] = row, column, level
            weakest += level == 1
        three_lowest = TOP_LEVEL * min(count, 3) - min(weakest, 3)  # the sum of their levels
        top = 1 if ind else max(three_lowest - is_lowered, 1)

        foods[copy], total[copy], placed = 0, 0, 0
        for _ in range(ATTEMPTS):
            row, column = 1 + draw(streams, copy, rows - 2), 1 + draw(streams, copy, columns - 2)
            if _is_near(foods, copy, row, column, 2) or _is_near(agents, copy, row, column, 0):
                continue
            at = placed
            while at and (foods[copy, at - 1, ROW], foods[copy, at - 1, COLUMN]) > (row, column):
                for field in range(3):
                    foods[copy, at, field] = foods[copy, at - 1, field]
                at -= 1
            level = top if coop else 1 + draw(streams, copy, top)
            foods[copy, at, ROW], foods[copy, at, COLUMN], foods[copy, at, LEVEL] = row, column, level
            total[copy] += level
            placed += 1
            if placed == foods.shape[1]:
                break


@compiled
def _move(actions: Ints, agents: Ints, foods: Ints, rows: int, columns: int) -> None:
    """An agent moves if no other wants its new cell. So two can swap, and one can join another whose move failed."""
    copies, count = actions.shape
    wanted = np.empty(count, np.int64)  # cells, numbered in reading order
    for copy in range(copies):
        for agent in range(count):
            action, row, column = actions[copy, agent], agents[copy, agent, ROW], agents[copy, agent, COLUMN]
            if not STAY <= action <= LOAD:
                raise ValueError("An action of env=foraging is a number from 0 to 5.")
            to_row, to_column = (
                row + (action == SOUTH) - (action == NORTH),
                column + (action == EAST) - (action == WEST),
            )
            is_open = 0 <= to_row < rows and 0 <= to_column < columns
            if is_open and not _is_near(foods, copy, to_row, to_column, 0):
                row, column = to_row, to_column
            wanted[agent] = row * columns + column
        for agent in range(count):
            rivals = 0
            for other in range(count):
                rivals += wanted[other] == wanted[agent]
            if rivals == 1:
                agents[copy, agent, ROW], agents[copy, agent, COLUMN] = divmod(wanted[agent], columns)


@compiled
def _load(
    actions: Ints, agents: Ints, foods: Ints, total: Ints, penalty: float, collected: Ints, is_cleared: Flags
) -> Floats:
    """Returns the rewards, [E, N]. Foods lie so far apart that no agent is beside two."""
    copies, count = actions.shape
    reward = np.zeros((copies, count), np.float32)
    pull = np.empty(count, np.int64)  # the level with which each agent loads one food
    for copy in range(copies):
        is_cleared[copy] = True
        for food in range(foods.shape[1]):
            row, column, level = foods[copy, food, ROW], foods[copy, food, COLUMN], foods[copy, food, LEVEL]
            if not level:
                continue
            together = 0
            for agent in range(count):
                moves = abs(agents[copy, agent, ROW] - row) + abs(agents[copy, agent, COLUMN] - column)
                pull[agent] = agents[copy, agent, LEVEL] * (moves == 1 and actions[copy, agent] == LOAD)
                together += pull[agent]
            for agent in range(count if together else 0):
                if pull[agent]:
                    share = pull[agent] * level / (together * total[copy])
                    reward[copy, agent] += share if together >= level else -penalty
            if together >= level:
                foods[copy, food, LEVEL] = 0
                collected[copy] += 1
            else:
                is_cleared[copy] = False
    return reward


@compiled
def _lists(agents: Ints, foods: Ints, sight: int) -> Floats:
    """[E, N, 3 (F + N)]: the foods in sight, then the agent itself and the others in sight. The rest are (-1, -1, 0).

    Places count from the corner of the sight, cut to the map. As in the package, an agent near the top or left edge
    sees other agents, though not foods, as far as a whole window from that corner.
    """
    copies, count, most_foods = agents.shape[0], agents.shape[1], foods.shape[1]
    obs = np.empty((copies, count, most_foods + count, 3), np.float32)
    for copy in range(copies):
        for agent in range(count):
            for at in range(most_foods + count):
                obs[copy, agent, at, ROW], obs[copy, agent, at, COLUMN], obs[copy, agent, at, LEVEL] = -1, -1, 0
            own_row, own_column = agents[copy, agent, ROW], agents[copy, agent, COLUMN]
            top, left = max(own_row - sight, 0), max(own_column - sight, 0)
            at = 0
            for food in range(most_foods):
                row, column, level = foods[copy, food, ROW], foods[copy, food, COLUMN], foods[copy, food, LEVEL]
                if level and abs(row - own_row) <= sight and abs(column - own_column) <= sight:
                    obs[copy, agent, at, ROW], obs[copy, agent, at, COLUMN] = row - top, column - left
                    obs[copy, agent, at, LEVEL] = level
                    at += 1
            at = most_foods
            for turn in range(count):
                other = agent if turn == 0 else turn - (turn <= agent)
                row, column = agents[copy, other, ROW] - top, agents[copy, other, COLUMN] - left
                if 0 <= row <= 2 * sight and 0 <= column <= 2 * sight:
                    obs[copy, agent, at, ROW], obs[copy, agent, at, COLUMN] = row, column
                    obs[copy, agent, at, LEVEL] = agents[copy, other, LEVEL]
                    at += 1
    return obs.reshape(copies, count, 3 * (most_foods + count))


@compiled
def _grids(agents: Ints, foods: Ints, sight: int, rows: int, columns: int) -> Floats:
    """[E, N, 3, W, W] around each agent: the agents' levels, the foods' levels, and which cells are free."""
    copies, count, side = agents.shape[0], agents.shape[1], 2 * sight + 1
    obs = np.zeros((copies, count, 3, side, side), np.float32)
    for copy in range(copies):
        for agent in range(count):
            top, left = agents[copy, agent, ROW] - sight, agents[copy, agent, COLUMN] - sight
            obs[copy, agent, 2, max(-top, 0) : rows - top, max(-left, 0) : columns - left] = 1
            for layer, things in enumerate((agents, foods)):
                for index in range(things.shape[1]):
                    row, column = things[copy, index, ROW] - top, things[copy, index, COLUMN] - left
                    if things[copy, index, LEVEL] and 0 <= row < side and 0 <= column < side:
                        obs[copy, agent, layer, row, column] = things[copy, index, LEVEL]
                        obs[copy, agent, 2, row, column] = 0
    return obs
