"""The multi-robot warehouse (Christianos et al. 2020), with the rules and observations of rware 2.0.0.

Axes: E copies, N robots, H rows, C columns, W the side of what a robot sees.
"""

import re
from typing import Annotated, Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pydantic import Field

from convoy_envs.batch_env import Actions, Flags, Sight
from convoy_envs.drawing import BLUE, GREEN, GREY, INK, PAPER, RED, Canvas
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

ROW, COLUMN, FACING, CARRIES, HAS_DELIVERED = range(5)  # a robot's fields
NOTHING, SHELF, REQUESTED = range(3)  # what stands in a cell, or what a robot carries
UP, DOWN, LEFT, RIGHT = range(4)
WAIT, FORWARD, TURN_LEFT, TURN_RIGHT, TOGGLE = range(5)
STEPS = 500
SIZES = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}  # rows and columns of blocks of shelves
REQUESTS_PER_ROBOT = {"easy": 2, None: 1, "hard": 0.5}
OWN, PER_CELL, LAYERS = 8, 7, 5  # numbers of a flat observation, and layers of an image

# By facing.
_AHEAD = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
_TO_THE_LEFT = np.array([LEFT, RIGHT, DOWN, UP])
_TO_THE_RIGHT = np.array([RIGHT, LEFT, UP, DOWN])

_ID = re.compile(
    r"(?:rware:)?rware(?:-(?P<form>img|imgdict))?(?P<upright>-Nd)?(?:-(?P<sight>\d{1,9})s)?"
    r"-(?:(?P<size>tiny|small|medium|large)|(?P<rows>\d{1,9})x(?P<columns>\d{1,9}))(?:-(?P<height>\d{1,9})h)?"
    r"-(?P<robots>\d{1,9})ag(?:-(?P<difficulty>easy|hard)|-(?P<requests>\d{1,9})req)?"
    r"(?:-(?P<reward>indiv|global|twostage))?(?:-v[12])?",
    re.ASCII,
)


class WarehouseTask(NamedTuple):
    highways: Flags  # [H, C] the cells where no shelf may be put down
    robots: int
    requests: int
    sight: int
    form: str | None  # of the observations: img, imgdict, or None for flat
    turns: bool  # an image turns with its robot
    reward: str


def read_id(id: str) -> WarehouseTask:
    if not (parts := _ID.fullmatch(id)):
        raise Refusal(
            f"env.id={id} is no id of the warehouse. Write it as rware-tiny-4ag-v2, or in full "
            "rware[-img|-imgdict][-Nd][-2s]-SIZE[-8h]-4ag[-easy|-hard|-4req][-indiv|-global|-twostage]-v2, "
            "with any numbers. SIZE is tiny, small, medium, large, or rows by columns of shelves, such as 2x5."
        )
    rows, columns = SIZES.get(parts["size"]) or (int(parts["rows"]), int(parts["columns"]))
    height, robots, sight = int(parts["height"] or 8), int(parts["robots"]), int(parts["sight"] or 1)
    requests = int(parts["requests"] or robots * REQUESTS_PER_ROBOT[parts["difficulty"]])
    check_range(id, "shelves in a column", height, 1, MOST_SIDE - 3)
    check_range(id, "rows of shelves", rows, 1, (MOST_SIDE - 2) // (height + 1))
    check_range(id, "columns of shelves", columns, 1, (MOST_SIDE - 1) // 3)
    if columns % 2 == 0:
        raise Refusal(
            f"env.id={id} has {columns} columns of shelves. Choose an odd number: the goals lie below the middle one."
        )
    highways = _highways(rows, columns, height)
    check_range(id, "robots", robots, 1, min(highways.size, MOST_AGENTS))
    if requests >= (shelves := int((~highways).sum())):
        raise Refusal(
            f"env.id={id} requests {requests:,} of its {shelves:,} shelves, so none is left to request next. "
            "Choose a larger warehouse or fewer requests."
        )
    check_range(id, "cells of sight", sight, 1, MOST_SIDE)
    check_observed(id, robots * (OWN + PER_CELL * (2 * sight + 1) ** 2))
    return WarehouseTask(
        highways, robots, requests, sight, parts["form"], not parts["upright"], parts["reward"] or "indiv"
    )


def _highways(rows: int, columns: int, height: int) -> Flags:
    """Blocks of shelves are two cells wide. The bottom middle one is left out, for the queue to the goals."""
    highways = np.ones((rows * (height + 1) + 2, 3 * columns + 1), bool)
    for row, column in np.ndindex(rows, columns):
        if (row, column) != (rows - 1, columns // 2):
            top, left = 1 + row * (height + 1), 1 + 3 * column
            highways[top : top + height, left : left + 2] = False
    return highways


class Warehouse(GridEnv):
    """Robots carry requested shelves to a goal, for a reward of 1, and must put each back before they take another."""

    opposing_sides = False

    def __init__(
        self, copies: int, *, id: str, max_steps: Annotated[int, Field(ge=1)] | None = None, bootstrap: bool = True
    ) -> None:
        self.task = task = read_id(id)
        super().__init__(copies, task.robots, _observation_space(task), TOGGLE + 1, max_steps or STEPS, bootstrap)
        self.shared_reward = task.reward == "global"
        self.details = [] if task.requests else ["This id requests no shelves, so its robots can earn nothing."]
        self.robots = np.zeros((copies, task.robots, 5), np.int64)
        self.shelves = np.zeros((copies, *task.highways.shape), np.int8)  # [E, H, C] those that stand
        self._deliveries = np.zeros(copies, np.int64)  # [E]

    def begin_all(self, copies: NDArray[np.intp]) -> None:
        self.shelves[copies] = np.where(self.task.highways, NOTHING, SHELF)
        self._deliveries[copies] = 0
        _spawn(copies, self._streams, self.robots, self.shelves, self.task.requests)

    def advance(self, actions: Actions) -> tuple[Floats, Flags]:
        task, chosen = self.task, np.array(actions[0], np.int64, order="C").reshape(self.alive.shape)
        _drive(chosen, self.robots, self.shelves)
        pay = task.reward == "global", task.reward == "twostage"
        reward = _handle(chosen, self._streams, self.robots, self.shelves, task.highways, self._deliveries, *pay)
        return reward, self._with_clock(np.zeros(self.alive.shape, bool))

    def look(self) -> Sight:
        task = self.task
        if task.form:
            obs = _images(self.robots, self.shelves, task.sight, task.turns)
        else:
            obs = _vectors(self.robots, self.shelves, task.highways, task.sight)
        if task.form != "imgdict":
            return Sight([obs], state=obs.reshape(self.copies, -1))
        row, column, facing, carries, _ = np.moveaxis(self.robots, -1, 0)  # each [E, N]
        features = np.dstack([np.eye(4)[facing], task.highways[row, column], carries != NOTHING]).astype(np.float32)
        state = np.dstack([features, obs.reshape(*row.shape, -1)]).reshape(self.copies, -1)
        return Sight([{"features": features, "image": obs}], state=state)

    def episode_metrics(self, copy: int) -> dict[str, float]:
        return {"deliveries": float(self._deliveries[copy])}

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        """Goals are dark, shelves grey, and requested ones green. A robot is blue, or red under a shelf it carries."""
        rows, columns = self.task.highways.shape
        canvas = Canvas(columns, rows, scale=min(32, 1536 // max(rows, columns)))
        canvas.grid(GREY)
        canvas.box((columns // 2 - 1, rows - 1), (2, 1), INK)
        shelves = self.shelves[copy].copy()
        for row, column, _, carries, _ in self.robots[copy]:
            shelves[row, column] += carries
        for row, column in np.argwhere(shelves):
            canvas.box((column + 0.08, row + 0.08), 0.84, GREEN if shelves[row, column] == REQUESTED else GREY)
        for row, column, facing, carries, _ in self.robots[copy]:
            centre = np.array([column, row]) + 0.5
            canvas.disc(centre, 0.33, RED if carries else BLUE)
            canvas.line(centre, centre + 0.28 * _AHEAD[facing, ::-1], 0.1, PAPER)
        return canvas.pixels


def _observation_space(task: WarehouseTask) -> Space[Any]:
    side = 2 * task.sight + 1
    if task.form:
        image = spaces.Box(0, 1, (LAYERS, side, side), np.float32)
        features = spaces.Box(0, 1, (6,), np.float32)
        return image if task.form == "img" else spaces.Dict({"features": features, "image": image})
    high = np.ones(OWN + PER_CELL * side**2, np.float32)
    high[1], high[0] = np.subtract(task.highways.shape, 1)
    return spaces.Box(0, high, dtype=np.float32)


@compiled
def _mark(floor: Ints, robots: Ints, copy: int, is_there: bool) -> None:
    """Writes the number of each robot of a copy into its cell of `floor`, [H, C], or takes it out, which leaves -1."""
    for robot in range(robots.shape[1]):
        floor[robots[copy, robot, ROW], robots[copy, robot, COLUMN]] = robot if is_there else -1


@compiled
def _request(streams: Streams, robots: Ints, shelves: NDArray[np.int8], copy: int) -> None:
    """Requests one more shelf, standing or carried. Each that is not yet requested is as likely."""
    _, rows, columns = shelves.shape
    while True:
        place = draw(streams, copy, rows * columns + robots.shape[1])
        row, column = divmod(place, columns)
        if row < rows and shelves[copy, row, column] == SHELF:
            shelves[copy, row, column] = REQUESTED
            return
        if row >= rows and robots[copy, place - rows * columns, CARRIES] == SHELF:
            robots[copy, place - rows * columns, CARRIES] = REQUESTED
            return


@compiled
def _spawn(copies: Ints, streams: Streams, robots: Ints, shelves: NDArray[np.int8], requests: int) -> None:
    _, rows, columns = shelves.shape
    floor = np.full((rows, columns), -1)
    for copy in copies:
        for robot in range(robots.shape[1]):
            row, column = draw(streams, copy, rows), draw(streams, copy, columns)
            while floor[row, column] >= 0:
                row, column = draw(streams, copy, rows), draw(streams, copy, columns)
            floor[row, column] = robot
            robots[copy, robot, ROW], robots[copy, robot, COLUMN] = row, column
            robots[copy, robot, FACING] = draw(streams, copy, 4)
            robots[copy, robot, CARRIES], robots[copy, robot, HAS_DELIVERED] = NOTHING, False
        _mark(floor, robots, copy, False)
        for _ in range(requests):
            _request(streams, robots, shelves, copy)


@compiled
def _drive(actions: Ints, robots: Ints, shelves: NDArray[np.int8]) -> None:
    """Turns and moves the robots. A queue moves up to an empty cell, and a ring of them goes round. None swap.

    Of those who want one cell, the robot with the longest queue behind it has it, and on a tie the first.
    """
    (copies, count), (_, rows, columns) = actions.shape, shelves.shape
    floor, claims = np.full((rows, columns), -1), np.full((rows, columns), -1)  # who is in a cell, and who gets it
    to_row, to_column = np.empty(count, np.int64), np.empty(count, np.int64)
    ahead = np.empty(count, np.int64)  # the robot in the cell that each wants, which is itself if it stays
    behind = np.empty(count, np.int64)  # the length of its longest queue
    ring = np.empty(count, np.int64)  # the length of the ring that it is in, or 0
    for copy in range(copies):
        _mark(floor, robots, copy, True)
        for robot in range(count):
            action, facing = actions[copy, robot], robots[copy, robot, FACING]
            row, column = robots[copy, robot, ROW], robots[copy, robot, COLUMN]
            if not WAIT <= action <= TOGGLE:
                raise ValueError("An action of env=warehouse is a number from 0 to 4.")
            if action in (TURN_LEFT, TURN_RIGHT):
                robots[copy, robot, FACING] = _TO_THE_LEFT[facing] if action == TURN_LEFT else _TO_THE_RIGHT[facing]
            next_row, next_column = row + _AHEAD[facing, ROW], column + _AHEAD[facing, COLUMN]
            is_driving = action == FORWARD and 0 <= next_row < rows and 0 <= next_column < columns
            if is_driving and not (robots[copy, robot, CARRIES] and shelves[copy, next_row, next_column]):
                row, column = next_row, next_column
            to_row[robot], to_column[robot], ahead[robot] = row, column, floor[row, column]
            behind[robot] = ring[robot] = 0
        _mark(floor, robots, copy, False)

        for robot in range(count):
            front = robot
            for length in range(1, count + 1):
                if ahead[front] in (-1, front):
                    break
                front = ahead[front]
                behind[front] = max(behind[front], length)
                if front == robot:
                    ring[robot] = length
                    break
        for robot in range(count):
            rival = claims[to_row[robot], to_column[robot]]
            if rival < 0 or behind[robot] > behind[rival]:
                claims[to_row[robot], to_column[robot]] = robot

        for robot in range(count):
            front = robot  # becomes -1 if every robot from here to an empty cell gets the cell that it wants
            for _ in range(count):
                if front < 0 or ahead[front] == front or claims[to_row[front], to_column[front]] != front:
                    break
                front = ahead[front]
            if front < 0 or ring[robot] > 2:
                robots[copy, robot, ROW], robots[copy, robot, COLUMN] = to_row[robot], to_column[robot]
        for robot in range(count):
            claims[to_row[robot], to_column[robot]] = -1


@compiled
def _handle(
    actions: Ints,
    streams: Streams,
    robots: Ints,
    shelves: NDArray[np.int8],
    highways: Flags,
    deliveries: Ints,
    pays_all: bool,
    pays_twice: bool,
) -> Floats:
    """Lifts, puts down and delivers shelves. Returns the rewards, [E, N]."""
    (copies, count), (rows, columns) = actions.shape, highways.shape
    reward = np.zeros((copies, count), np.float32)
    for copy in range(copies):
        for robot in range(count):
            row, column, carries = robots[copy, robot, ROW], robots[copy, robot, COLUMN], robots[copy, robot, CARRIES]
            if actions[copy, robot] == TOGGLE and not highways[row, column]:
                robots[copy, robot, CARRIES], shelves[copy, row, column] = shelves[copy, row, column], carries
                reward[copy, robot] = 0.5 * robots[copy, robot, HAS_DELIVERED]
                robots[copy, robot, HAS_DELIVERED] = False
        for goal in (columns // 2 - 1, columns // 2):
            for robot in range(count):
                is_there = robots[copy, robot, ROW] == rows - 1 and robots[copy, robot, COLUMN] == goal
                if is_there and robots[copy, robot, CARRIES] == REQUESTED:
                    _request(streams, robots, shelves, copy)  # first, so that it is another shelf
                    robots[copy, robot, CARRIES], robots[copy, robot, HAS_DELIVERED] = SHELF, pays_twice
                    deliveries[copy] += 1
                    for paid in range(count) if pays_all else range(robot, robot + 1):
                        reward[copy, paid] += 0.5 if pays_twice else 1.0
    return reward


@compiled
def _vectors(robots: Ints, shelves: NDArray[np.int8], highways: Flags, sight: int) -> Floats:
    """[E, N, OWN + PER_CELL W W]. First x, y, whether the robot carries, its facing, and whether it is on a highway.

    Then for each cell in sight: a robot, its facing (up if there is none), a shelf, and whether that is requested.
    """
    (copies, rows, columns), count = shelves.shape, robots.shape[1]
    obs = np.zeros((copies, count, OWN + PER_CELL * (2 * sight + 1) ** 2), np.float32)
    floor = np.full((rows, columns), -1)
    for copy in range(copies):
        _mark(floor, robots, copy, True)
        for robot in range(count):
            own_row, own_column = robots[copy, robot, ROW], robots[copy, robot, COLUMN]
            obs[copy, robot, 0], obs[copy, robot, 1] = own_column, own_row
            obs[copy, robot, 2] = robots[copy, robot, CARRIES] != NOTHING
            obs[copy, robot, 3 + robots[copy, robot, FACING]] = 1
            obs[copy, robot, 7] = highways[own_row, own_column]
            at = OWN
            for row in range(own_row - sight, own_row + sight + 1):
                for column in range(own_column - sight, own_column + sight + 1):
                    facing, shelf = UP, NOTHING
                    if 0 <= row < rows and 0 <= column < columns:
                        shelf, other = shelves[copy, row, column], floor[row, column]
                        if other >= 0:
                            obs[copy, robot, at] = 1
                            facing, shelf = robots[copy, other, FACING], shelf + robots[copy, other, CARRIES]
                    obs[copy, robot, at + 1 + facing] = 1
                    obs[copy, robot, at + 5], obs[copy, robot, at + 6] = shelf != NOTHING, shelf == REQUESTED
                    at += PER_CELL
        _mark(floor, robots, copy, False)
    return obs


@compiled
def _images(robots: Ints, shelves: NDArray[np.int8], sight: int, turns: bool) -> Floats:
    """[E, N, LAYERS, W, W]: shelves, requested shelves, robots, goals, and cells without a robot."""
    (copies, rows, columns), count, side = shelves.shape, robots.shape[1], 2 * sight + 1
    obs = np.zeros((copies, count, LAYERS, side, side), np.float32)
    floor = np.full((rows, columns), -1)
    for copy in range(copies):
        _mark(floor, robots, copy, True)
        for robot in range(count):
            up = robots[copy, robot, FACING] if turns else UP
            right = _TO_THE_RIGHT[up]
            for y, x in np.ndindex(side, side):
                row = robots[copy, robot, ROW] + (sight - y) * _AHEAD[up, ROW] + (x - sight) * _AHEAD[right, ROW]
                column = (
                    robots[copy, robot, COLUMN] + (sight - y) * _AHEAD[up, COLUMN] + (x - sight) * _AHEAD[right, COLUMN]
                )
                if 0 <= row < rows and 0 <= column < columns:
                    other = floor[row, column]
                    shelf = shelves[copy, row, column] + (robots[copy, other, CARRIES] if other >= 0 else NOTHING)
                    is_goal = row == rows - 1 and column in (columns // 2 - 1, columns // 2)
                    for layer, is_set in enumerate(
                        (shelf != NOTHING, shelf == REQUESTED, other >= 0, is_goal, other < 0)
                    ):
                        obs[copy, robot, layer, y, x] = is_set
        _mark(floor, robots, copy, False)
    return obs
