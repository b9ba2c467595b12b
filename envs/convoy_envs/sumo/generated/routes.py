"""Random ways through a network."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from convoy_envs.sumo.generated.layout import SIDE

Edge: TypeAlias = Any  # sumolib's
Route: TypeAlias = tuple[Edge, ...]


def lanes_for(vehicle_class: str, edge: Edge) -> int:
    return sum(lane.allows(vehicle_class) for lane in edge.getLanes())


def size_for(vehicle_class: str, edge: Edge) -> float:
    """In lanes. A side street carries less than its one."""
    return lanes_for(vehicle_class, edge) * (0.15 if SIDE in edge.getID() else 1)


class Wanderer:
    """Draws the routes of one class of vehicle. Each road keeps its own chances of turning."""

    def __init__(self, vehicle_class: str, random: Generator, straight_on: float = 3, ending: float = 0.12) -> None:
        """`straight_on` is how much likelier that is than a turn, and `ending` the chance to end after a signal."""
        self._class, self._random, self._straight_on, self._ending = vehicle_class, random, straight_on, ending
        self._turns = cache(self._draw_turns)

    def route_from(self, edge: Edge) -> Route:
        """It ends at the town's edge, by chance after a signal, or before it would come round again."""
        route = [edge]
        while (onward := self._turns(edge))[0]:
            following = onward[0][np.searchsorted(onward[1], self._random.uniform(0, onward[1][-1]))]
            if any(following.getToNode() is earlier.getToNode() for earlier in route):
                break
            route.append(following)
            if edge.getTLS() and following.getLength() > 40 and self._random.random() < self._ending:
                break
            edge = following
        return tuple(route)

    def _draw_turns(self, edge: Edge) -> tuple[list[Edge], np.ndarray]:
        """The roads that follow, with their cumulative weights."""
        onward = edge.getAllowedOutgoing(self._class)
        usual = [
            (self._straight_on if links[0].getDirection() == "s" else 1) * size_for(self._class, to) ** 0.7
            for to, links in onward.items()
        ]
        return list(onward), np.cumsum(usual * self._random.lognormal(0, 0.5, len(usual)))
