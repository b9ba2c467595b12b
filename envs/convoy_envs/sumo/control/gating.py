"""Feedback gating: traffic waits outside a crowded area, where its queue blocks nobody (Keyvan-Ekbatani et al. 2012).

The regulator is on or off. Axes: W approaches, and those of `scenario/areas.py`.
"""

from typing import NamedTuple

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.scenario.areas import Areas, Gate
from convoy_envs.sumo.scenario.network import Floats, Groups, Network
from convoy_envs.sumo.scenario.programs import GREEN, lights
from convoy_envs.sumo.scenario.traffic import Traffic


class AreaKind(NamedTuple):
    """Shares are of the vehicles that fit into the area."""

    rings_only: bool
    reach_meters: float  # a road that far from the gate counts for 1 / e
    spare_room: float  # vehicles that are added, since one platoon fills a small area
    jammed: float  # the share in standing vehicles that shows that it is over capacity
    full: float  # the share above which its gates then close


# A ring of full roads never moves again, so the rings behind a gate are kept far emptier than the road right behind it.
RINGS, NEXT_ROAD = AreaKind(True, 600, 10, 0.08, 0.15), AreaKind(False, 100, 2, 0.5, 0.5)
CRITICAL = 0.3  # a share of the rings above which a gate closes even though its own queue blocks others
WORTHWHILE_GREEN = 15  # seconds that a gate may stay green for below that share; short greens pass few vehicles
MEAN_SECONDS = 30  # over which a jam is judged
ALERT_SECONDS = 600  # for which an area's gates work once it has been jammed or full
SPILLING = 0.6  # the share of the time for which a queue must have blocked others
FULL_LANE = 0.8  # a share at which detectors take a queue to do so
TRANSIT = ("bus", "tram", "rail_urban", "emergency")


class Regulator:
    """For one kind of area, of which each gate has its own."""

    def __init__(self, kind: AreaKind, areas: Areas, room: Floats, decision: int) -> None:
        self._kind, self._decision = kind, decision
        weights = np.exp(-areas.meters / kind.reach_meters) * (areas.on_a_ring | (not kind.rings_only))  # [A, R]
        self._shares = weights / (weights @ room + kind.spare_room)[:, None]
        self.begin()

    def begin(self) -> None:
        self.fullness, self._jam, self._alert = np.zeros((3, len(self._shares)))  # each [A]

    def closes(self, vehicles: Floats, standing: Floats) -> Flags:
        """[A], from counts by road."""
        self.fullness = self._shares @ vehicles
        self._jam += (self._shares @ standing - self._jam) * min(self._decision / MEAN_SECONDS, 1)
        is_full = self.fullness > self._kind.full
        is_over_capacity = (self._jam > self._kind.jammed) | (is_full & (self._alert > 0))
        self._alert = np.where(is_over_capacity, ALERT_SECONDS, self._alert - self._decision)
        return is_full & (self._alert > 0)


class Gating:
    def __init__(self, areas: Areas, network: Network, detectors: DetectorsObservation | None, decision: int) -> None:
        self._areas, self._detectors, self._decision = areas, detectors, decision
        incoming = {lane: number for number, lane in enumerate(network.lanes)}
        self._by_road = Groups(
            [[incoming[it] for it in lanes if it in incoming] for lanes in areas.lanes]
        )  # [L] -> [R]
        roads = np.array(network.roads)
        self._by_approach = Groups([np.flatnonzero(roads == it).tolist() for it in areas.tails])  # [L] -> [W]
        self._can_block = np.array([bool(lanes) for lanes in areas.tails.values()], bool)  # [W]
        room = self._by_road.sum(detectors.room) if detectors else areas.room
        self._rings, self._next_road = (Regulator(kind, areas, room, decision) for kind in (RINGS, NEXT_ROAD))

        number = {road: it for it, road in enumerate(areas.tails)}
        self._own = Groups([[number[network.roads[lane]] for lane in gate.lanes] for gate in areas.gates])  # [W] -> [A]
        # Two approaches that can both block others would only hold each other in turn, and waste their greens.
        # A short queue at any red can reach a side street, so that is no reason to starve a road.
        competing = (_competing(network, gate) & areas.blocks_a_signal for gate in areas.gates)
        by_gate = zip(competing, self._own.sum(self._can_block), strict=True)
        self._competing = Groups([[] if can_block else [number[it] for it in roads] for roads, can_block in by_gate])
        self.begin()

    def begin(self) -> None:
        self._rings.begin()
        self._next_road.begin()
        self._spilling = np.zeros(len(self._areas.tails))  # [W] a running mean

    def closed(self, traffic: Traffic) -> list[Gate]:
        """The gates to hold red. It must be called at every decision."""
        if not self._areas.gates:
            return []
        counts = self._counts(traffic)
        for_rings, for_the_road = self._rings.closes(*counts), self._next_road.closes(*counts)
        self._spilling += (self._spills(traffic) - self._spilling) * min(self._decision / MEAN_SECONDS, 1)
        for_a_queue, blocks_others = (it.sum(self._spilling > SPILLING) > 0 for it in (self._competing, self._own))
        closed = (for_rings | for_the_road | for_a_queue) & ~blocks_others
        at_once = for_rings & (self._rings.fullness > CRITICAL)
        grace = np.where(for_rings & ~(at_once | for_the_road | for_a_queue), WORTHWHILE_GREEN, 0).tolist()
        only_hides = (~(for_rings | for_the_road)).tolist()  # a red in another road's green would not help that queue
        numbers = np.flatnonzero(closed | at_once)
        gates = (self._areas.gates[it]._replace(grace=grace[it], only_hides=only_hides[it]) for it in numbers)
        return [gate for gate in gates if self._detectors or not traffic.holds_any(gate.lanes, TRANSIT)]

    def _counts(self, traffic: Traffic) -> list[Floats]:
        """The vehicles on each inner road, and those of them that stand. Each is [R]."""
        if self._detectors:
            return list(map(self._by_road.sum, self._detectors.estimates))
        getters = traffic.sumo.lane.getLastStepVehicleNumber, traffic.sumo.lane.getLastStepHaltingNumber
        return [np.array([sum(map(getter, lanes)) for lanes in self._areas.lanes], float) for getter in getters]

    def _spills(self, traffic: Traffic) -> Flags:
        """[W] whether its queue reaches back to where it blocks traffic that is going elsewhere."""
        if detectors := self._detectors:
            return self._can_block & (self._by_approach.sum(detectors.estimates[1] > FULL_LANE * detectors.room) > 0)
        return np.array([any(map(traffic.is_queued_to_its_start, lanes)) for lanes in self._areas.tails.values()])


def _competing(network: Network, gate: Gate) -> set[str]:
    """The approaches of its junction that are never green together with it."""
    junction = network.junctions[gate.junction]
    beside = set().union(*(lights(green, GREEN) for green in junction.greens if green[gate.light] in GREEN))
    roads = [(network.roads[network.index[link.source]], link.light in beside) for link in junction.links]
    return {road for road, _ in roads} - {road for road, is_beside in roads if is_beside}
