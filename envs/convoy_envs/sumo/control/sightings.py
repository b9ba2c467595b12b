"""The quantities of the table of movements that need every vehicle's place and route. Axes are `movements.py`'s."""

from typing import TypeAlias

import numpy as np

from convoy_envs.sumo.control.quantities import (
    COMING_METERS,
    DISCHARGE,
    DUE_SECONDS,
    FRONT_METERS,
    LONGEST_SECONDS,
    MOST_BACKLOG,
    NEAR_METERS,
    RIDERS_SECONDS,
    VEHICLES,
)
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.movements import NONE, STOP, Heading, Movements
from convoy_envs.sumo.scenario.network import Floats
from convoy_envs.sumo.scenario.traffic import CAR_METERS, QUEUE_SPEED, Traffic

Columns: TypeAlias = dict[str, Floats]  # by name, [M]
STEADY_QUEUE = 3  # vehicles near the line, which keep a green busy for a whole decision
DISCHARGE_SECONDS = 60  # of busy green, over which its running mean forgets


class Sightings:
    def __init__(self, movements: Movements, decision: int, is_whole: bool) -> None:
        """A table that is not whole has 35 quantities."""
        self._network = network = movements.network
        self._movements, self._decision, self._is_whole = movements, decision, is_whole
        self._limits = movements.of_lanes(network.speed_limits) + (movements.source >= len(network.lanes))  # [M] not 0
        self._fan = np.array([len(it.targets) for it in movements.all])  # [M]
        road = np.unique(network.roads, return_inverse=True)[1]  # [L]
        self._road_lanes = np.bincount(road)[road]  # [L]
        same_lane = (np.flatnonzero(movements.source == source) for source in movements.source)
        pairs = [(one, other) for one, others in enumerate(same_lane) for other in others if other != one]
        self._lane_mates = np.array(pairs, np.intp).reshape(-1, 2).T
        self.begin()

    def begin(self) -> None:
        self._was_busy = np.zeros(len(self._network.lanes), bool)  # [L]
        self._discharge = np.full(len(self._network.lanes), DISCHARGE)  # [L]

    def read(self, traffic: Traffic, colours: Floats) -> tuple[Columns, Floats, Floats]:
        """The columns, and the queued and the moving vehicles by lane, [L]. It must be called at every decision."""
        heading = traffic.heading
        speed, weight = heading.speed, traffic.weights(heading.names)  # [V]
        counts = np.where(traffic.is_stopped, 0.0, 1.0 if self._is_whole else weight)
        near, slow = counts * (heading.meters < NEAR_METERS), speed < QUEUE_SPEED
        queued, moving = (self._movements.by_lane(self._sum(heading, near * which)) for which in (slow, ~slow))
        own = self._approaching(heading, counts) | self._around(traffic, heading)
        own |= self._passing(heading, colours, queued + moving)
        own |= self._riders(traffic.sumo, heading, weight - 1) | self._next_lights(heading, slow, counts, colours)
        return own, queued, moving

    def _approaching(self, heading: Heading, counts: Floats) -> Columns:
        movement, meters, speed = heading.movement, heading.meters, heading.speed
        first, rival = np.full((2, len(self._fan)), np.inf)  # metres to its own first vehicle, and to another's
        np.minimum.at(first, movement, meters)
        np.minimum.at(rival, self._lane_mates[0], first[self._lane_mates[1]])
        slow, front, limit = speed < QUEUE_SPEED, meters < FRONT_METERS, self._limits[movement]
        shares: dict[str, np.ndarray] = {"queued": slow, "front": slow & front, "speed": front * speed / limit}
        shares |= {"blocking": slow & heading.at_the_entry, "leading": front & (meters < rival[movement])}
        place = np.interp(meters / limit, (*DUE_SECONDS, 2 * DUE_SECONDS[-1]), np.arange(len(DUE_SECONDS) + 1))
        for index, seconds in enumerate(DUE_SECONDS):
            shares[f"due_{seconds}"] = ~slow * np.maximum(1 - abs(place - index), 0)
        return {name: self._sum(heading, share * counts) / VEHICLES for name, share in shares.items()}

    def _around(self, traffic: Traffic, heading: Heading) -> Columns:
        """What lies beyond its line, and behind its queue."""
        movements, vehicles, lengths = self._movements, traffic.vehicles_with_exits, self._network.all_lengths
        load = np.minimum(vehicles * CAR_METERS / np.maximum(lengths, 50), 1)
        stalled = traffic.stalled_at_the_line if self._is_whole else traffic.stalled
        return {
            "exit_load": movements.targets.sum(load) / np.maximum(self._fan, 1),
            "exit_jam": movements.targets.max(np.minimum(traffic.halted_with_exits * CAR_METERS / lengths, 1)),
            "pressure": (self._fan * movements.of_lanes(traffic.vehicles) - movements.targets.sum(vehicles)) / 20,
            "stalled": movements.of_lanes(np.minimum(stalled, LONGEST_SECONDS)) / 60,
            "backlog": movements.of_lanes(np.minimum(traffic.backlog / self._road_lanes, MOST_BACKLOG)) / VEHICLES,
            "inside": movements.inner.sum(traffic.halted_inside) / VEHICLES,
            "beyond": np.minimum(movements.count([*heading.far.values(), *heading.entering.values()]) / 20, 3),
        }

    def _passing(self, heading: Heading, colours: Floats, near: Floats) -> Columns:
        """`near` is [L]."""
        movements, passed = self._movements, heading.passed
        is_green = movements.by_lane(colours > STOP) > 0
        gap = movements.by_lane(passed) / self._decision - self._discharge
        self._discharge += (self._was_busy & is_green) * gap * min(self._decision / DISCHARGE_SECONDS, 1)
        self._was_busy = is_green & (near >= STEADY_QUEUE)
        return {"passed": passed / VEHICLES, "discharge": movements.of_lanes(self._discharge / DISCHARGE - 1)}

    def _riders(self, sumo: Sumo, heading: Heading, riders: Floats) -> Columns:
        if not (self._is_whole and riders.any()):
            return {}
        stopping = np.zeros(len(riders), bool)
        for it in np.flatnonzero(riders):
            stopping[it] = self._stops_within(sumo, heading.names[it], heading.meters[it])
        slow, seconds = ~stopping & (heading.speed < QUEUE_SPEED), heading.meters / self._limits[heading.movement]
        near, far = ((~stopping & ~slow) * np.maximum(1 - seconds / it, 0) for it in RIDERS_SECONDS)
        shares = {"queued": slow, "front": slow & (heading.meters < FRONT_METERS), "near": near, "far": far}
        return {
            f"riders_{name}": self._sum(heading, it * riders) / 10
            for name, it in (shares | {"stopping": stopping}).items()
        }

    def _next_lights(self, heading: Heading, slow: np.ndarray, counts: Floats, colours: Floats) -> Columns:
        """From the stop line that each vehicle meets second."""
        junction, size, onward, gap = self._movements.junction, len(self._fan), heading.onward, heading.onward_meters
        goes_on, near = counts * (onward != NONE), heading.meters < NEAR_METERS
        stays = junction[onward] == junction[heading.movement]
        shares = {"behind": stays & near, "coming_queued": ~stays & slow}
        shares["coming"] = ~stays & ~slow & (heading.meters + gap < COMING_METERS)
        own = {name: np.bincount(onward.clip(0), it * goes_on, size) / VEHICLES for name, it in shares.items()}
        queue = self._movements.on_its_lane(self._sum(heading, slow * counts))[onward]
        jam = np.minimum(queue * CAR_METERS / np.maximum(gap, CAR_METERS), 1)
        own["onward_jam"] = self._sum(heading, near * goes_on * jam) / np.maximum(self._sum(heading, near), 1)
        red = (colours[onward] == STOP) * np.maximum(1 - gap / COMING_METERS, 0)
        own["onward_red"] = self._sum(heading, near * goes_on * red) / VEHICLES
        return own

    def _sum(self, heading: Heading, values: np.ndarray) -> Floats:
        """From [V] to [M]."""
        return np.bincount(heading.movement, values, len(self._fan)).astype(np.float64, copy=False)

    def _stops_within(self, sumo: Sumo, vehicle: str, meters: float) -> bool:
        """Whether it is at a stop, or its next one is that near. SUMO names no lane for a stop on a whole edge."""
        edge_of = self._network.all_roads.edge_of
        stops = (it for it in sumo.vehicle.getStops(vehicle, 1) if it.lane in edge_of)
        ahead = (sumo.vehicle.getDrivingDistance(vehicle, edge_of[it.lane], it.endPos) for it in stops)
        return sumo.vehicle.isStopped(vehicle) or any(0 <= it <= meters for it in ahead)
