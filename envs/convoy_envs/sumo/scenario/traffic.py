"""What the lanes hold at one moment. Axes are those of `network.py`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.movements import Heading, Movements
from convoy_envs.sumo.scenario.network import Floats, Indices
from convoy_envs.sumo.scenario.people import Weights

STANDING = 0.1  # m/s
QUEUE_SPEED = 2.0  # m/s; a slower vehicle creeps up in a queue
CAR_METERS = 7.5  # that one takes up in a queue
HARMLESS_SHARE = 0.15  # of a lane, which its vehicles can fill without hindering the junction behind it
STUCK_SECONDS = 3  # at a green light
START_METERS = 20  # of a lane
END_METERS = 15  # before the line, or before the tail of a long vehicle that has passed it
LEADERS = 3  # vehicles; about as many leave a queue between two decisions


class Traffic:
    """Valid until the simulation advances. Each value is read from SUMO on first use."""

    def __init__(self, sumo: Sumo, movements: Movements, weights: Weights, by_vehicle: bool) -> None:
        """`by_vehicle` makes `loss` ask about each vehicle, since some may be at a stop."""
        self.sumo, self._movements, self._network = sumo, movements, movements.network
        self._weights, self._by_vehicle = weights, by_vehicle or weights.priority is not None

    @cached_property
    def heading(self) -> Heading:
        return self._movements.heading(self.sumo)

    @cached_property
    def is_stopped(self) -> Flags:
        """[V] by `heading`: it is parked or at a stop, and so waits for no green."""
        stopped = self.heading.speed == 0
        stopped[stopped] = [self.sumo.vehicle.isStopped(self.heading.names[it]) for it in np.flatnonzero(stopped)]
        return stopped

    def weights(self, names: Sequence[str]) -> Floats:
        """[V] by `env.priority`."""
        return _read(self._weight.__getitem__, names)

    @cached_property
    def vehicles(self) -> Floats:
        """[L]"""
        return _read(self.sumo.lane.getLastStepVehicleNumber, self._network.lanes)

    @cached_property
    def halted(self) -> Floats:
        """[L] vehicles slower than 0.1 m/s."""
        return _read(self.sumo.lane.getLastStepHaltingNumber, self._network.lanes)

    @cached_property
    def near(self) -> Floats:
        """[L] vehicles on the detector before the stop line. A user's own simulation has none."""
        if self._network.detectors[0] not in self.sumo.lanearea.getIDList():
            return self.before_the_line
        return _read(self.sumo.lanearea.getLastStepVehicleNumber, self._network.detectors)

    @cached_property
    def before_the_line(self) -> Floats:
        """[L] vehicles whose front is within `detector_meters` of the stop line."""
        return self._per_approach([len(names) for names in self._near_ids])

    @cached_property
    def standing_before_the_line(self) -> Floats:
        """[L]"""
        speed = self.sumo.vehicle.getSpeed
        return self._per_approach([sum(speed(name) < STANDING for name in names) for names in self._near_ids])

    @cached_property
    def loss(self) -> Floats:
        """[L] as `approach_slowness`, but with the vehicles' priorities, and without those at a stop."""
        if not self._by_vehicle:
            return self.approach_slowness
        limits = (*self._network.speed_limits, *self._network.upstream_limits)
        return self._per_approach([self.loss_of(*pair) for pair in zip(self._approach_ids, limits, strict=True)])

    def holds_any(self, lanes: Sequence[int], classes: Sequence[str]) -> bool:
        """Whether a vehicle of these classes is on one of these approaches, and not at a stop."""
        first, vehicle = len(self._network.lanes), self.sumo.vehicle
        every = [*lanes, *(first + feeder for lane in lanes for feeder in self._network.feeders.members[lane])]
        names = (name for lane in every for name in self._approach_ids[lane])
        return any(vehicle.getVehicleClass(name) in classes and not vehicle.isStopped(name) for name in names)

    def is_queued_to_its_start(self, lane: str) -> bool:
        vehicle, last = self.sumo.vehicle, self.sumo.lane.getLastStepVehicleIDs(lane)[:1]
        return any(vehicle.getLanePosition(it) < START_METERS and vehicle.getSpeed(it) < QUEUE_SPEED for it in last)

    def loss_of(self, names: Sequence[str], limit: float) -> float:
        vehicle = self.sumo.vehicle
        slow = [(name, share) for name in names if (share := 1 - vehicle.getSpeed(name) / limit) > 0]
        return sum(share * self._weight[name] for name, share in slow if share < 1 or not vehicle.isStopped(name))

    @cached_property
    def extra_weight(self) -> Floats:
        """[L] what the priorities of an approach's vehicles add to their number."""
        if self._weights.priority is None:
            return np.zeros(len(self._network.lanes))
        return self._per_approach([self.weights(names).sum() - len(names) for names in self._approach_ids])

    @cached_property
    def stalled(self) -> Floats:
        """[L] seconds for which the first vehicle on the lane has stood."""
        return np.array([self.sumo.vehicle.getWaitingTime(names[-1]) if names else 0.0 for names in self.vehicle_ids])

    @cached_property
    def stalled_at_the_line(self) -> Floats:
        """[L] as `stalled`, but 0 if the road before it is free. No green helps one that waits for a full bus stop."""
        vehicle, seconds = self.sumo.vehicle, self.stalled.copy()
        for lane in np.flatnonzero(seconds).tolist():
            first = self.vehicle_ids[lane][-1]
            if self._network.lengths[lane] - vehicle.getLanePosition(first) > END_METERS:
                leader, gap = vehicle.getLeader(first, END_METERS) or ("", 0)
                seconds[lane] *= bool(leader) and gap <= END_METERS
        return seconds

    @cached_property
    def fullness(self) -> Floats:
        """[L + O] the share of each lane that its vehicles would fill in a queue."""
        return np.minimum(self.vehicles_with_exits * CAR_METERS / self._network.all_lengths, 1)

    @cached_property
    def room(self) -> Floats:
        """[L + O] for how many more vehicles. An empty lane has room for one, however short it is."""
        return (1 - self.fullness) * self._network.all_lengths / CAR_METERS + (self.vehicles_with_exits == 0)

    @cached_property
    def crowding(self) -> Floats:
        """[L + O] how far a lane is filled beyond the harmless share, if it can block one of our junctions.

        On a lane that leads to none of them, only the standing vehicles count.
        """
        network = self._network
        vehicles = np.concatenate([self.vehicles, self.halted_with_exits[len(network.lanes) :]])
        share = (vehicles * CAR_METERS / network.all_lengths).clip(HARMLESS_SHARE, 1)
        return network.is_exit * (share - HARMLESS_SHARE)

    @cached_property
    def outlook(self) -> tuple[Floats, Floats]:
        """How many of each lane's leaders could pass on green, and the crowding that this would take away. Each [L].

        Nobody passes a vehicle whose next lane is full. One that has to give way halves its own and the others' chance.
        """
        network, next_links = self._network, self.sumo.vehicle.getNextLinks
        ready, relief = np.zeros((2, len(network.lanes)))
        for lane, names in enumerate(self._near_ids[: len(network.lanes)]):
            if self.stalled[lane] >= STUCK_SECONDS and self._faces_green(lane):
                continue
            chance = 1.0
            targets: list[int] = []
            for name in names[: -LEADERS - 1 : -1]:
                links = next_links(name)
                target = network.index.get(links[0][0]) if links else None
                if target is None or self.room[target] - targets.count(target) < 0.8:
                    break
                targets.append(target)
                chance *= 0.5 if (lane, target) in network.giving_way else 1
                ready[lane] += chance
                relief[lane] += chance * (self.crowding[lane] - self.crowding[target])
        return ready, relief

    @cached_property
    def approach_vehicles(self) -> Floats:
        """[L] An approach is an incoming lane with its share of the lanes upstream."""
        return self._with_upstream(self.vehicles, self._upstream_vehicles)

    @cached_property
    def approach_halted(self) -> Floats:
        """[L]"""
        return self._with_upstream(self.halted, _read(self.sumo.lane.getLastStepHaltingNumber, self._network.upstream))

    @cached_property
    def is_approached(self) -> Flags:
        """[L] someone is on the lane, or upstream and heading for it."""
        return (self.vehicles > 0) | ((self.approach_vehicles > 0) & self._is_aimed_at(self.heading.movement))

    @cached_property
    def is_waited_for(self) -> Flags:
        """[L] one of them stands. A queue upstream may be another lane's, as where a cycle path leaves a road."""
        standing = self.heading.movement[self.heading.speed < STANDING]
        return (self.halted > 0) | ((self.approach_halted > 0) & self._is_aimed_at(standing))

    @cached_property
    def approach_slowness(self) -> Floats:
        """[L] seconds lost each second by all its vehicles: 1 for one that stands, 0 at the speed limit."""
        network = self._network
        return self._with_upstream(
            self.vehicles * self._lost_share(network.lanes, network.speed_limits),
            self._upstream_vehicles * self._lost_share(network.upstream, network.upstream_limits),
        )

    @cached_property
    def pedestrians(self) -> Floats:
        """[C] people at either kerb who are about to cross."""
        return np.array(list(map(len, self._at_the_kerbs)), np.float64)

    @cached_property
    def kerb_waits(self) -> Floats:
        """[C] the longest that one of them has stood."""
        return np.array([max(map(self.sumo.person.getWaitingTime, it), default=0.0) for it in self._at_the_kerbs])

    @cached_property
    def halted_inside(self) -> Floats:
        """By the network's `inner_lanes`."""
        return _read(self.sumo.lane.getLastStepHaltingNumber, self._network.inner_lanes)

    @cached_property
    def backlog(self) -> Floats:
        """[L] vehicles that find no room to enter the network on the lane's road, or upstream of it."""
        pending = np.array([len(self.sumo.edge.getPendingVehicles(edge)) for edge in self._network.entrances])
        return self._network.entrances_of.sum(pending)

    @cached_property
    def vehicle_lengths(self) -> Floats:
        """[L] the mean, or 0 on an empty lane."""
        return _read(self.sumo.lane.getLastStepLength, self._network.lanes)

    @cached_property
    def vehicle_ids(self) -> list[Sequence[str]]:
        """[L]"""
        return list(map(self.sumo.lane.getLastStepVehicleIDs, self._network.lanes))

    @cached_property
    def vehicles_with_exits(self) -> Floats:
        """[L + O]"""
        return np.concatenate([self.vehicles, _read(self.sumo.lane.getLastStepVehicleNumber, self._network.exits)])

    @cached_property
    def halted_with_exits(self) -> Floats:
        """[L + O]"""
        return np.concatenate([self.halted, _read(self.sumo.lane.getLastStepHaltingNumber, self._network.exits)])

    @cached_property
    def _at_the_kerbs(self) -> list[list[str]]:
        """[C]"""
        at_kerb, next_edge = self.sumo.edge.getLastStepPersonIDs, self.sumo.person.getNextEdge
        return [
            [person for kerb in crossing.kerbs for person in at_kerb(kerb) if next_edge(person) == crossing.edge]
            for crossing in self._network.crossings
        ]

    @cached_property
    def _upstream_vehicles(self) -> Floats:
        """[U]"""
        return _read(self.sumo.lane.getLastStepVehicleNumber, self._network.upstream)

    @cached_property
    def _approach_ids(self) -> list[Sequence[str]]:
        """[L + U]"""
        return [*self.vehicle_ids, *map(self.sumo.lane.getLastStepVehicleIDs, self._network.upstream)]

    @cached_property
    def _near_ids(self) -> list[list[str]]:
        """[L + U]"""
        position, by_lane = (
            self.sumo.vehicle.getLanePosition,
            zip(self._approach_ids, self._network.near_from, strict=True),
        )
        return [[name for name in names if position(name) >= start] for names, start in by_lane]

    def _is_aimed_at(self, movements: Indices) -> Flags:
        """[L] by any of these."""
        return self._movements.by_lane(self._movements.count(movements)) > 0

    def _faces_green(self, lane: int) -> bool:
        links = self.sumo.vehicle.getNextLinks(self.vehicle_ids[lane][-1])
        return bool(links) and links[0][5] in "Gg"

    @cached_property
    def _weight(self) -> Mapping[str, float]:
        """By vehicle."""
        if self._weights.priority is None:
            return defaultdict(lambda: 1.0)
        names = self.sumo.vehicle.getIDList()
        return defaultdict(lambda: 1.0, zip(names, self._weights.of(self.sumo, names).tolist(), strict=True))

    def _per_approach(self, values: Sequence[float]) -> Floats:
        """From [L + U] to [L]."""
        return self._with_upstream(*np.split(np.array(values, np.float64), [len(self._network.lanes)]))

    def _with_upstream(self, own: Floats, upstream: Floats) -> Floats:
        """From [L] and [U] to [L]."""
        return own + self._network.feeders.sum(upstream * self._network.upstream_shares)

    def _lost_share(self, lanes: Sequence[str], limits: Floats) -> Floats:
        return np.maximum(1 - _read(self.sumo.lane.getLastStepMeanSpeed, lanes) / limits, 0)


def _read(getter: Callable[[str], float], lanes: Sequence[str]) -> Floats:
    return np.fromiter(map(getter, lanes), np.float64, len(lanes))
