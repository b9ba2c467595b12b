"""The drone environment's scripted baselines. They read each agent's own observation and nothing else."""

import numpy as np
from numpy.typing import NDArray

from convoy_envs.batch_env import Actions, Flags, Step

GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))  # its multiples never repeat a direction


class Pilot:
    """Climbs, and flies straight to the waypoint. Without one it searches, bouncing off the area's edges.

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
