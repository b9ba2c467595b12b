"""How many people a vehicle holds, and how much its delay counts."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.network import Floats

Priority: TypeAlias = dict[str, float] | Literal["people", "occupancy"] | None  # the first has weights by class
USUAL_OCCUPANCY = {"bus": 20, "coach": 20, "tram": 50}  # people; our assumption for a town's busy hour


def occupancy(sumo: Sumo, vehicle: str) -> int:
    """Its driver, and those who ride in it or whom its `personNumber` names."""
    return 1 + sumo.vehicle.getPersonNumber(vehicle)


class Weights:
    """Of the vehicles of one episode, by `env.priority`."""

    def __init__(self, priority: Priority) -> None:
        self.priority = priority
        self._usual = dict(USUAL_OCCUPANCY) if priority == "people" else {}  # until one of the class has a passenger

    def of(self, sumo: Sumo, names: Sequence[str]) -> Floats:
        """[V]"""
        if self.priority is None:
            return np.ones(len(names))
        classes = list(map(sumo.vehicle.getVehicleClass, names))
        if isinstance(self.priority, dict):
            return np.array([self.priority.get(it, 1) for it in classes], np.float64)
        people = np.array([occupancy(sumo, name) for name in names], np.float64)
        for carrying in np.flatnonzero(people > 1):
            self._usual.pop(classes[carrying], None)
        return people * [self._usual.get(it, 1) for it in classes]
