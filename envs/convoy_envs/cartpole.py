"""Several poles, each of them Gymnasium's CartPole-v1, that fall at different times."""

import math
from typing import Annotated

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field

from convoy_envs.array_env import ArrayEnv
from convoy_envs.batch_env import Actions, EnvSpec, Flags, Sight
from convoy_envs.drawing import BLUE, GREY, INK, ORANGE, Canvas

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
POLE_MOMENT = POLE_MASS * HALF_LENGTH
FORCE = 10.0
SECONDS_A_STEP = 0.02
POSITION_LIMIT = 2.4
ANGLE_LIMIT = math.radians(12)
TIME_LIMIT = 500


class CartPole(ArrayEnv):
    """Each agent pushes its own cart left (0) or right (1), and earns 1 a step until its pole falls."""

    opposing_sides = False

    def __init__(self, copies: int, *, n_agents: Annotated[int, Field(ge=1, le=100_000)], hide_velocity: bool) -> None:
        self._shown = slice(None, None, 2 if hide_velocity else 1)
        high = np.array([2 * POSITION_LIMIT, np.inf, 2 * ANGLE_LIMIT, np.inf], np.float32)[self._shown]
        spec = EnvSpec(
            agents=[f"pole_{index}" for index in range(n_agents)],
            observation_spaces=[spaces.Box(-high, high)] * n_agents,
            action_spaces=[spaces.Discrete(2)] * n_agents,
        )
        super().__init__(copies, spec, TIME_LIMIT)
        # Position, velocity, angle and spin come first, so that each is one contiguous array.
        self._motion = np.zeros((4, copies, n_agents))  # [4, E, N]

    def begin(self, copy: int, generator: np.random.Generator) -> None:
        self._motion[:, copy] = generator.uniform(-0.05, 0.05, (len(self.spec.agents), 4)).T

    def advance(self, actions: Actions) -> tuple[NDArray[np.float32], Flags]:
        position, velocity, angle, spin = self._motion  # views, each [E, N]
        sin, cos = np.sin(angle), np.cos(angle)
        # In Gymnasium's order of operations: an upright pole magnifies any difference in rounding.
        push = (np.where(actions[0], FORCE, -FORCE) + POLE_MOMENT * (spin * spin) * sin) / TOTAL_MASS
        effective_length = HALF_LENGTH * (4 / 3 - POLE_MASS * (cos * cos) / TOTAL_MASS)
        angular_acceleration = (GRAVITY * sin - cos * push) / effective_length
        acceleration = push - POLE_MOMENT * angular_acceleration * cos / TOTAL_MASS

        seconds = SECONDS_A_STEP * self.alive  # a fallen pole stands still, or its numbers would overflow
        position += seconds * velocity
        velocity += seconds * acceleration
        angle += seconds * spin
        spin += seconds * angular_acceleration

        fallen = (np.abs(position) > POSITION_LIMIT) | (np.abs(angle) > ANGLE_LIMIT)
        return self.alive.astype(np.float32), fallen & self.alive

    def look(self) -> Sight:
        return Sight([self._motion[self._shown].transpose(1, 2, 0).astype(np.float32, order="C")])  # [E, N, 4 or 2]

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        count = len(self.spec.agents)
        columns = math.ceil(math.sqrt(count))
        panel_width, panel_height = 6.0, 2.0  # metres
        scale = 8 * max(1, 14 // columns)
        canvas = Canvas(columns * panel_width, math.ceil(count / columns) * panel_height, scale)
        for slot, (position, _, angle, _) in enumerate(self._motion[:, copy].T):
            row, column = divmod(slot, columns)
            x, y = (column + 0.5) * panel_width, (row + 0.75) * panel_height
            canvas.line((x - POSITION_LIMIT, y), (x + POSITION_LIMIT, y), 1.5 / scale, INK)
            x += position
            cart, pole = (BLUE, ORANGE) if self.alive[copy, slot] else (GREY, GREY)
            canvas.box((x - 0.25, y - 0.12), (0.5, 0.24), cart)
            tip = (x + 2 * HALF_LENGTH * math.sin(angle), y - 2 * HALF_LENGTH * math.cos(angle))
            canvas.line((x, y), tip, 0.1, pole)
        return canvas.pixels
