"""Search and rescue: observers find targets from high up, and drones fly to them and pick them up.

Axes: E copies, N agents (the D drones, then the O observers), T targets, C cells of ground.
Lengths are metres. A point on the ground is the complex number x + iy, so `abs` gives a distance.
"""

import math
from typing import Annotated, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field

from convoy_envs.array_env import ArrayEnv
from convoy_envs.batch_env import Actions, Controller, EnvSpec, Flags, Sight, Step
from convoy_envs.drawing import BLUE, GREEN, GREY, INK, ORANGE, RED, Canvas
from convoy_envs.refusal import Refusal, suggest

Points: TypeAlias = NDArray[np.complex128]
Numbers: TypeAlias = NDArray[np.float64]

TOP_SPEED = 10.0  # metres a second, along each axis
OBSERVER_CEILING = 100.0
SIGHT_PER_HEIGHT = 2.5  # an observer sees 250 m from its ceiling, and nothing from the ground
DRONE_CEILING = 50.0
DRONE_SIGHT = 10.0
REACH = 60.0  # from a drone to a target in three dimensions, so 33 m sideways from the ceiling
LARGEST_CELL = 100.0  # side of the squares by which searched ground is remembered

PICK_UP_REWARD = 3.0
DISCOVERY_REWARD = 0.5
CELL_REWARD = 0.05
PROGRESS_REWARD = 0.01  # a metre
CRASH_REWARD = -3.0

DRONE_FEATURES = 10
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))  # its multiples never repeat a direction


class DroneRescue(ArrayEnv):
    """Agents steer by velocity. Each is shown a waypoint, and is paid for getting nearer to it.

    A drone's waypoint is the nearest target that someone has found; an observer's, the nearest unsearched cell.
    """

    opposing_sides = False

    def __init__(
        self,
        copies: int,
        *,
        n_drones: Annotated[int, Field(ge=1, le=1000)],
        n_observers: Annotated[int, Field(ge=0, le=100)],
        n_targets: Annotated[int, Field(ge=1, le=1000)],
        area_size: Annotated[float, Field(ge=100, le=10_000)],
        max_cycles: Annotated[int, Field(ge=1, le=1_000_000)],
        time_factor: Annotated[float, Field(gt=0, le=60)],
    ) -> None:
        n_agents = n_drones + n_observers
        spec = EnvSpec(
            agents=[f"drone_{i}" for i in range(n_drones)] + [f"observer_{i}" for i in range(n_observers)],
            observation_spaces=[_features(DRONE_FEATURES)] * n_drones + [_features(9 + 2 * n_drones)] * n_observers,
            action_spaces=[spaces.Box(-TOP_SPEED, TOP_SPEED, (3,), np.float32)] * n_agents,
            state_space=_features(6 * n_agents + n_drones + 4 * n_targets + 3),
        )
        super().__init__(copies, spec, max_cycles)
        self._area_size, self._diagonal, self._time_factor = area_size, area_size * math.sqrt(2), time_factor
        self._drones, self._observers = slice(n_drones), slice(n_drones, None)
        self._start_height = np.repeat([DRONE_CEILING, 0.0], [n_drones, n_observers])  # [N]
        self._ceiling = np.repeat([DRONE_CEILING, OBSERVER_CEILING], [n_drones, n_observers])  # [N]
        self._other_drone = ~np.eye(n_drones, dtype=bool)  # [D, D]
        self._cell_size, self._cells = ground_cells(area_size)

        self._place: Points = np.zeros((copies, n_agents), complex)
        self._height = np.zeros((copies, n_agents))
        self._to_waypoint = np.zeros((copies, n_agents), complex)  # 0 for an agent that has none
        self._targets = np.zeros((copies, n_targets), complex)
        self._hidden = np.ones((copies, n_targets), bool)
        self._waiting = np.zeros((copies, n_targets), bool)  # found, and not yet picked up
        self._unsearched = np.ones((copies, len(self._cells)), bool)

    def begin(self, copy: int, generator: np.random.Generator) -> None:
        for points in (self._place[copy], self._targets[copy]):
            points.real, points.imag = generator.uniform(0, self._area_size, (2, len(points)))
        self._height[copy] = self._start_height
        self._hidden[copy], self._waiting[copy], self._unsearched[copy] = True, False, True
        self._choose_waypoints(slice(copy, copy + 1))

    def advance(self, actions: Actions) -> tuple[NDArray[np.float32], Flags]:
        reward = PROGRESS_REWARD * self._fly(np.concatenate(actions, axis=1))  # [E, N]
        crashed = np.zeros_like(self.alive)
        crashed[:, self._drones] = (self.alive & (self._height == 0))[:, self._drones]
        flying = self.alive & (self._height > 0)  # [E, N]

        sight = SIGHT_PER_HEIGHT * self._height  # [E, N]
        sight[:, self._drones] = DRONE_SIGHT
        distance = np.abs(self._targets[:, None] - self._place[..., None])  # [E, N, T]
        reward += CRASH_REWARD * crashed
        reward += DISCOVERY_REWARD * self._discover(flying[..., None] & (distance <= sight[..., None]))
        reward[:, self._observers] += CELL_REWARD * self._search(sight[:, self._observers])
        slant = distance[:, self._drones] ** 2 + self._height[:, self._drones, None] ** 2  # [E, D, T], squared
        in_reach = flying[:, self._drones, None] & (slant <= REACH**2)
        reward[:, self._drones] += PICK_UP_REWARD * _claim(self._waiting, in_reach)
        self._choose_waypoints(slice(None))

        targets_left = (self._hidden | self._waiting).any(axis=1, keepdims=True)  # [E, 1]
        going_on = targets_left & flying[:, self._drones].any(axis=1, keepdims=True)  # [E, 1]
        return reward.astype(np.float32), crashed | (self.alive & ~going_on)

    def _fly(self, velocity: NDArray[np.floating]) -> Numbers:
        """Move by `velocity`, [E, N, 3]. Returns the metres gained on the waypoint and on the ceiling, [E, N]."""
        velocity = np.where(self.alive[..., None], velocity, 0.0).clip(-TOP_SPEED, TOP_SPEED)
        if np.isnan(velocity).any():
            raise Refusal(f"A velocity is NaN. Give three numbers between {-TOP_SPEED:g} and {TOP_SPEED:g}.")
        east, south, up = self._time_factor * velocity.transpose(2, 0, 1)  # each [E, N]
        x, y = (self._place.real + east).clip(0, self._area_size), (self._place.imag + south).clip(0, self._area_size)
        place, height = x + 1j * y, (self._height + up).clip(0, self._ceiling)

        # Measured against the waypoint that the agent was shown, so a change of waypoint pays nothing.
        nearer = np.abs(self._to_waypoint) - np.abs(self._to_waypoint - (place - self._place))
        higher = height - self._height
        self._place, self._height = place, height
        return np.where(self._to_waypoint == 0, 0.0, nearer) + higher

    def _discover(self, in_sight: Flags) -> Numbers:
        """Make the targets `in_sight`, [E, N, T], known to all. Returns each agent's finds, [E, N]."""
        self._waiting |= self._hidden & in_sight.any(axis=1)
        return _claim(self._hidden, in_sight)

    def _search(self, sight: Numbers) -> Numbers:
        """Mark the cells within `sight` [E, O] as searched. Returns how many each observer marked, [E, O]."""
        distance = np.abs(self._cells - self._place[:, self._observers, None])  # [E, O, C]
        # Only a cell that is in sight up to its corners counts, so no target stays hidden in searched ground.
        searched = _claim(self._unsearched, distance <= sight[..., None] - self._cell_size / math.sqrt(2))
        self._unsearched &= self._hidden.any(axis=1, keepdims=True)  # otherwise it could pay to delay the last pick-up
        return searched

    def _choose_waypoints(self, copies: slice) -> None:
        place, waypoints = self._place[copies, :, None], self._to_waypoint[copies]
        to_targets = self._targets[copies, None] - place[:, self._drones]  # [E, D, T]
        waypoints[:, self._drones] = _shortest(to_targets, self._waiting[copies, None])
        to_cells = self._cells - place[:, self._observers]  # [E, O, C]
        waypoints[:, self._observers] = _shortest(to_cells, self._unsearched[copies, None])

    def look(self) -> Sight:
        place: Points = self._place / self._area_size  # [E, N]
        distance = np.abs(self._to_waypoint)  # [E, N]
        heading = self._to_waypoint / np.maximum(distance, 1e-9)
        remoteness = distance / self._diagonal
        x, y, height = 2 * place.real - 1, 2 * place.imag - 1, self._height / self._ceiling
        # Both types start with these six, so that one policy can fly either.
        own = _columns(x, y, height, heading.real, heading.imag, remoteness)  # [E, N, 6]
        rescued = ~(self._hidden | self._waiting)  # [E, T]
        mission = _columns(
            *(flags.sum(axis=1) / flags.shape[1] for flags in (self._waiting, rescued, self._unsearched))
        )
        told = mission[:, None].repeat(place.shape[1], axis=1)  # [E, N, 3]

        flying = self._height[:, self._drones] > 0  # [E, D]
        to_drones = (place[:, None, self._drones] - place[..., None]) * flying[:, None]  # [E, N, D]
        to_mate = _shortest(to_drones[:, self._drones], flying[:, None] & self._other_drone)  # [E, D]
        obs = [_join(own[:, self._drones], told[:, self._drones, :2], _xy(to_mate[..., None]))]
        if len(self.spec.kinds) > 1:
            obs.append(_join(own[:, self._observers], told[:, self._observers], _xy(to_drones[:, self._observers])))

        targets = _xy(self._targets) / self._area_size  # [E, 2T]
        return Sight(obs, state=_join(own.reshape(self.copies, -1), flying, targets, self._waiting, rescued, mission))

    def episode_metrics(self, copy: int) -> dict[str, float]:
        return {
            "rescued": float(np.mean(~(self._hidden[copy] | self._waiting[copy]))),
            "found": float(np.mean(~self._hidden[copy])),
            "crashed": float(np.mean(self._height[copy, self._drones] == 0)),
        }

    def baseline(self, name: str) -> Controller:
        """`scripted` flies everyone to their waypoints; `grounded` is the same with the observers left standing."""
        if name not in (names := ("scripted", "grounded")):
            raise Refusal(f"The drone environment has no baseline {name!r}. {suggest(name, ('random', *names))}")
        return Pilot(TOP_SPEED, self._diagonal / self._time_factor, grounded=name == "grounded")

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        """From above. Unsearched ground is grey; targets are black while hidden, red once found, then green."""
        canvas = Canvas(self._area_size, self._area_size, scale=400 / self._area_size)
        pixel = self._area_size / 400
        for middle in _xy(self._cells[self._unsearched[copy], None]):
            canvas.box(middle - self._cell_size / 2, self._cell_size, GREY)
        for index, target in enumerate(_xy(self._targets[copy, :, None])):
            colour = INK if self._hidden[copy, index] else RED if self._waiting[copy, index] else GREEN
            canvas.box(target - 4 * pixel, 8 * pixel, colour)
        places, heights = _xy(self._place[copy, :, None]), self._height[copy]
        for place, sight in zip(places[self._observers], SIGHT_PER_HEIGHT * heights[self._observers], strict=True):
            canvas.disc(place, sight, ORANGE, hole=sight - 1.5 * pixel)
            canvas.disc(place, 6 * pixel, ORANGE)
        for place, height in zip(places[self._drones], heights[self._drones], strict=True):
            canvas.disc(place, 6 * pixel, BLUE, hole=0 if height else 4 * pixel)
        return canvas.pixels


def ground_cells(area_size: float) -> tuple[float, Points]:
    """The side of a cell, and the middles of all, [C]."""
    cells_a_side = math.ceil(area_size / LARGEST_CELL)
    middles = (np.arange(cells_a_side) + 0.5) * (side := area_size / cells_a_side)
    return side, (middles + 1j * middles[:, None]).ravel()


def _features(size: int) -> spaces.Box:
    return spaces.Box(-1, 1, (size,), np.float32)


def _claim(unclaimed: Flags, in_reach: Flags) -> Numbers:
    """Clear what is `in_reach`, [E, n, X], from `unclaimed`, [E, X]. Returns each agent's count; ties are shared."""
    claims = in_reach & unclaimed[:, None]
    if not claims.any():
        return np.zeros(claims.shape[:2])
    claimants = claims.sum(axis=1)  # [E, X]
    unclaimed &= claimants == 0
    return (claims / np.maximum(claimants, 1)[:, None]).sum(axis=2)


def _shortest(offsets: Points, wanted: Flags) -> Points:
    """The shortest of the `wanted` offsets along the last axis, [E, n, X] to [E, n], or 0 if none is wanted."""
    choice = np.where(wanted, np.abs(offsets), np.inf).argmin(axis=2)  # [E, n]
    copies, rows = np.indices(choice.shape, sparse=True)
    return offsets[copies, rows, choice] * wanted.any(axis=2)


def _xy(points: Points) -> Numbers:
    """[..., X] points as [..., 2X] numbers: x, y, x, y, ..."""
    return np.ascontiguousarray(points).view(np.float64)


def _columns(*columns: NDArray) -> NDArray[np.float32]:
    return _join(*(column[..., None] for column in columns))


def _join(*parts: NDArray) -> NDArray[np.float32]:
    return np.concatenate(parts, axis=-1, dtype=np.float32)


class Pilot:
    """Climbs, and flies straight to the waypoint. Without one it searches, bouncing off the area's edges.

    These are the scripted baselines, which read each agent's own observation and nothing else.
    `crossing_speed` would cover the area's diagonal in one step. If `grounded`, the observers never take off.
    """

    def __init__(self, top_speed: float, crossing_speed: float, *, grounded: bool) -> None:
        self._top_speed, self._crossing_speed, self._grounded = top_speed, crossing_speed, grounded
        self._course = np.zeros(2)  # [E, N, 2] once called: where each agent flies when it has no waypoint

    def __call__(self, step: Step) -> Actions:
        # Both types of agent start their observations alike.
        seen = np.concatenate([obs[..., :6] for obs in step.sight.obs], axis=1)  # [E, N, 6]
        place, heading, remoteness = seen[..., :2], seen[..., 3:5], seen[..., 5:]
        self._turn(place, step.first)
        way = self._crossing_speed * np.where(remoteness > 0, heading * remoteness, self._course)  # [E, N, 2]

        velocity = np.full((*step.first.shape, 3), self._top_speed, np.float32)
        fastest = np.abs(way).max(axis=-1, keepdims=True)
        velocity[..., :2] = way * self._top_speed / np.maximum(fastest, self._top_speed)
        n_drones = step.sight.obs[0].shape[1]
        if self._grounded:
            velocity[:, n_drones:] = 0
        return np.split(velocity, [n_drones], axis=1)[: len(step.sight.obs)]

    def _turn(self, place: NDArray[np.float32], first: Flags) -> None:
        """Give each newcomer a course of its own, and reflect the course of an agent at an edge."""
        angles = GOLDEN_ANGLE * np.arange(1, first.shape[1] + 1)  # [N]
        course = np.where(first[..., None], np.stack([np.cos(angles), np.sin(angles)], axis=1), self._course)
        self._course = np.where(np.abs(place) >= 1, np.copysign(course, -place), course)
