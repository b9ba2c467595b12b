"""What a junction is paid after each decision. Those that have sumo-rl's names give sumo-rl's values."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from convoy_envs.sumo.scenario.movements import Heading, Movements
from convoy_envs.sumo.scenario.network import FARTHEST_METERS, Floats, Groups
from convoy_envs.sumo.scenario.traffic import CAR_METERS, QUEUE_SPEED, Traffic

RewardName: TypeAlias = Literal[
    "time-loss", "delay", "spillback", "root-delay", "queue", "pressure", "average-speed", "diff-waiting-time"
]


class Reward(ABC):
    """Built anew for each episode."""

    counts_time: ClassVar[bool] = False  # its unit is one vehicle that stands for one decision

    def __init__(self, movements: Movements) -> None:
        self.movements, self.network = movements, movements.network
        self._meters = np.array([junction.is_meter for junction in self.network.junctions])  # [N]

    @abstractmethod
    def __call__(self, traffic: Traffic) -> Floats:
        """[N]"""


class TimeLoss(Reward):
    """Minus the rate at which the approaches add to `delay`, crawling included, and the people waiting to cross.

    A ramp meter holds its own traffic back for the sake of all the rest, so it pays for every vehicle.
    """

    counts_time = True
    PEDESTRIAN_WEIGHT = 1.0

    def __call__(self, traffic: Traffic) -> Floats:
        lost = self.network.incoming.sum(traffic.loss)
        if self._meters.any():
            vehicle = traffic.sumo.vehicle
            lost[self._meters] = sum(traffic.loss_of([it], vehicle.getAllowedSpeed(it)) for it in vehicle.getIDList())
        return -lost - self.PEDESTRIAN_WEIGHT * self.network.crossings_at.sum(traffic.pedestrians)


class Delay(TimeLoss):
    """Also counts the vehicles that find no room to enter an approach, so that starving a short one does not pay."""

    MOST_BACKLOG = np.inf  # vehicles that count for one edge

    def __call__(self, traffic: Traffic) -> Floats:
        pending, most = traffic.sumo.edge.getPendingVehicles, self.MOST_BACKLOG
        backlog = [sum(min(len(pending(edge)), most) for edge in edges) for edges in self.network.approach_edges]  # [N]
        return super().__call__(traffic) - backlog


class Spillback(Delay):
    """Also pays for each vehicle that passes: more if it leaves a crowded lane, and less if it enters one.

    A crowded lane soon blocks the junction behind it. A charge for the queue itself would come long after the green
    that let it in, and would depend as much on the neighbour.
    """

    MOST_BACKLOG = 10  # over capacity the backlog grows without limit, and would hide the effect of a decision
    PEDESTRIAN_WEIGHT = 4.0  # with a weight of 1, the vehicles gain at the pedestrians' cost
    PASSING = 2.0
    CROWDING = 50.0

    def __init__(self, movements: Movements) -> None:
        super().__init__(movements)
        self._before: tuple[list[set[str]], Floats] | None = None  # each lane's vehicles and crowding, [L + O]

    def __call__(self, traffic: Traffic) -> Floats:
        network = self.network
        now = list(map(set, (*traffic.vehicle_ids, *map(traffic.sumo.lane.getLastStepVehicleIDs, network.exits))))
        before, crowding = self._before or (now, traffic.crowding)
        self._before = now, traffic.crowding
        left, entered = _gone(network.incoming, before, now), _gone(network.outgoing, now, before)  # [L + O]
        paid = network.incoming.sum(left * (self.PASSING + self.CROWDING * crowding))
        return super().__call__(traffic) + paid - self.CROWDING * network.outgoing.sum(entered * crowding)


def _gone(groups: Groups, first: list[set[str]], second: list[set[str]]) -> Floats:
    """[L + O] how many of a lane's vehicles in `first` are on no lane of its group in `second`."""
    counts = np.zeros(len(first))
    for lanes in groups.members:
        stayed = set().union(*(second[lane] for lane in lanes))
        counts[lanes] = [len(first[lane] - stayed) for lane in lanes]
    return counts


class RootDelay(Reward):
    """Minus the root of a cost, which is mostly the rate at which those who head for the junction lose time.

    Under the root, a jammed junction's returns stay near enough to a quiet one's for one critic to learn both.
    """

    # What leads to gridlock costs more, since its delay would come too late to be traced back. In standing vehicles:
    BLOCKING = 3.0  # one whose queue is about to block the previous signal
    INSIDE = 2.0  # one that stands inside the junction
    STALLED = 3.0  # each minute beyond the first for which a lane's first vehicle has stood
    AT_THE_KERB = 4.0  # each minute beyond the first half for which someone has waited at a crossing
    # These are multiplied by a queue's crowding: the share of the way from the previous signal that it takes up, less
    # the harmless share. Without them, a junction would be rid of a vehicle by pushing it into a jam, and would gain
    # nothing by serving a full road, which the previous signal fills again.
    IN_A_CROWD = 2.0  # a vehicle in the junction's own queue
    MOVED = 30.0  # one that it lets into another's queue; it earns as much for one that it takes out of its own
    HARMLESS = 0.25
    OPEN_ROAD_METERS, OPEN_ROAD_SHARE = 300, 0.6  # with no signal behind it, a queue counts as on this way, for less

    def __init__(self, movements: Movements) -> None:
        super().__init__(movements)
        network = self.network
        is_open = network.link_meters > FARTHEST_METERS
        meters = np.where(is_open, self.OPEN_ROAD_METERS, np.maximum(network.link_meters, 50))
        self._share = movements.of_lanes(CAR_METERS / meters)  # [M] of the way, for each queued vehicle
        self._counts = ~movements.is_inner * movements.of_lanes(np.where(is_open, self.OPEN_ROAD_SHARE, 1))  # [M]
        self._time: float | None = None
        self._lost: dict[str, float] = {}  # seconds so far, by vehicle
        self._junction_of: dict[str, int] = {}  # at the last decision

    def __call__(self, traffic: Traffic) -> Floats:
        movements, heading = self.movements, traffic.heading
        junctions = movements.junction[[*heading.movement.tolist(), *heading.far.values()]]
        junction_of = dict(zip((*heading.names, *heading.far), junctions.tolist(), strict=True))
        # One that has passed since the last decision is still charged to the junction that held it up.
        owners, self._junction_of = junction_of | self._junction_of, junction_of
        entering = np.bincount(movements.junction, movements.count(heading.entering.values()))
        waiting = entering + self.network.crossings_at.sum(traffic.pedestrians)
        cost = self._time_loss(traffic, owners) + waiting + self._hindrance(traffic) + self._crowding(heading, owners)
        return 1 - np.sqrt(1 + cost.clip(min=0))

    def _time_loss(self, traffic: Traffic, owners: dict[str, int]) -> Floats:
        """[N] seconds lost each second since the last decision, by SUMO's own count."""
        sumo, before, nobody = traffic.sumo, self._lost, len(self.network.junctions)
        names, time = sumo.vehicle.getIDList(), sumo.simulation.getTime()
        self._lost = lost = dict(zip(names, map(sumo.vehicle.getTimeLoss, names), strict=True))
        rate = np.array([lost[name] - before.get(name, 0) for name in names]) * traffic.weights(names)  # [V]
        rate = np.maximum(rate, 0) / (time - self._time) if self._time is not None else 0 * rate
        owner, self._time = np.array([owners.get(name, nobody) for name in names], np.intp), time
        return np.where(self._meters, rate.sum(), np.bincount(owner, rate, nobody + 1)[:nobody])

    def _hindrance(self, traffic: Traffic) -> Floats:
        """[N]"""
        movements, heading = self.movements, traffic.heading
        blocking = movements.count(heading.movement[heading.at_the_entry & (heading.speed < QUEUE_SPEED)])
        by_movement = self.BLOCKING * blocking + self.INSIDE * movements.inner.sum(traffic.halted_inside)
        stalled = self.network.incoming.sum((traffic.stalled / 60 - 1).clip(0, 4))
        at_the_kerb = self.network.crossings_at.sum((traffic.kerb_waits / 60 - 0.5).clip(0, 4))
        return np.bincount(movements.junction, by_movement) + self.STALLED * stalled + self.AT_THE_KERB * at_the_kerb

    def _crowding(self, heading: Heading, owners: dict[str, int]) -> Floats:
        """[N]"""
        movements, slow = self.movements, heading.speed < QUEUE_SPEED
        queue = movements.on_its_lane(movements.count(heading.movement[slow]))  # [M]
        crowding = self._counts * ((queue * self._share).clip(self.HARMLESS, 1) - self.HARMLESS)  # [M]
        owner = np.array([owners[name] for name in heading.names], np.intp)  # [V]
        weight = np.where(owner == movements.junction[heading.movement], self.IN_A_CROWD * slow, self.MOVED)
        charged = np.bincount(owner, weight * crowding[heading.movement], len(self.network.junctions))
        return charged - self.MOVED * np.bincount(movements.junction, heading.passed * crowding)


class Queue(Reward):
    """Minus the halted vehicles on the incoming lanes."""

    def __call__(self, traffic: Traffic) -> Floats:
        return -self.network.incoming.sum(traffic.halted)


class Pressure(Reward):
    """Vehicles on the outgoing lanes, less those on the incoming ones."""

    def __call__(self, traffic: Traffic) -> Floats:
        return self.network.outgoing.sum(traffic.vehicles_with_exits) - self.network.incoming.sum(traffic.vehicles)


class AverageSpeed(Reward):
    """The mean over incoming vehicles of speed / allowed speed; 1 if there are none. Asks about each vehicle."""

    def __call__(self, traffic: Traffic) -> Floats:
        speed, allowed = traffic.sumo.vehicle.getSpeed, traffic.sumo.vehicle.getAllowedSpeed
        by_lane = np.array([sum(speed(name) / allowed(name) for name in names) for names in traffic.vehicle_ids])
        total, count = self.network.incoming.sum(by_lane), self.network.incoming.sum(traffic.vehicles)  # [N]
        return np.divide(total, count, out=np.ones_like(total), where=count > 0)


class DiffWaitingTime(Reward):
    """The fall in the time that vehicles have waited on their incoming lane, in 100 s. Asks about each vehicle."""

    def __init__(self, movements: Movements) -> None:
        super().__init__(movements)
        self._previous: Floats = np.zeros(len(self.network.junctions))  # [N]
        # Only of vehicles that have waited: their seconds on each lane, and the sum of those when last seen.
        self._waits: dict[tuple[str, int], float] = {}
        self._waited: dict[str, float] = {}

    def __call__(self, traffic: Traffic) -> Floats:
        waited_in_all, waits, waited = traffic.sumo.vehicle.getAccumulatedWaitingTime, self._waits, self._waited
        by_lane = []
        for lane, names in enumerate(traffic.vehicle_ids):
            total = 0.0
            for name in names:
                if (now := waited_in_all(name)) or name in waited:
                    here = waits.get((name, lane), 0.0)
                    if added := now - waited.get(name, 0.0):
                        here = waits[name, lane] = here + added
                        waited[name] = now
                    total += here
            by_lane.append(total)
        previous, self._previous = self._previous, self.network.incoming.sum(np.array(by_lane)) / 100
        return previous - self._previous


REWARDS: dict[RewardName, type[Reward]] = {
    "time-loss": TimeLoss,
    "delay": Delay,
    "spillback": Spillback,
    "root-delay": RootDelay,
    "queue": Queue,
    "pressure": Pressure,
    "average-speed": AverageSpeed,
    "diff-waiting-time": DiffWaitingTime,
}
