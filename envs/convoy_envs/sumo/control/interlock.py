"""Lets two opposite turns go one after the other where they could wedge each other, which no green can undo.

That happens to drivers who give way at two inner lights with no room between the lines: the traffic behind each
then stands in the other's path. It also happens to cyclists whose turns from their kerbs cross.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.scenario.areas import Gate, gates_of
from convoy_envs.sumo.scenario.junctions import Link
from convoy_envs.sumo.scenario.movements import Movements
from convoy_envs.sumo.scenario.network import Indices, Network
from convoy_envs.sumo.scenario.programs import GREEN, RED
from convoy_envs.sumo.scenario.traffic import CAR_METERS, Traffic

QUEUE_PACE = 3.75  # m/s at which a place in a leaving queue moves up
TURN_SECONDS = 15  # of green that one side may have while the other waits


class Turn(NamedTuple):
    """From one road of a junction."""

    lights: set[int]
    entries: dict[int, Gate]  # by light: the outer ones that lead to it, or its own
    lanes: list[str]  # inside the junction


class Side(NamedTuple):
    """Who wants to make a turn. The greater of two goes first."""

    is_inside: bool  # someone has passed the outer line
    is_open: bool  # someone may be about to
    red_for: int
    nearness: float  # minus the seconds until the first gets there
    gates: list[Gate]  # at which they arrive before these could be red again
    entries: list[Gate]  # all that the green opens towards the turn


class Interlock:
    def __init__(self, movements: Movements) -> None:
        self._junction_of, network = movements.junction, movements.network
        self.pairs = [(slot, pair) for slot in range(len(network.junctions)) for pair in _pairs_at(network, slot)]

    def gates(self, traffic: Traffic, signals: Signals, greens: Indices) -> Iterator[Gate]:
        """Those to hold, if the signals are to show these `greens`, [N]."""
        for slot, turns in self.pairs:
            state = signals.plans[slot].junction.greens[greens[slot]]
            if not all(any(state[light] == "g" for light in turn.lights) for turn in turns):
                continue
            second, first = sorted(self._side(slot, turn, greens[slot], traffic, signals) for turn in turns)
            if second.is_inside:  # all depends on keeping the traffic behind them out
                yield from first.entries + second.entries
            elif second.gates:
                yield from second.entries if first.is_inside else second.gates  # so the first finds its gap at once
                if first.red_for < second.red_for:
                    yield from (gate._replace(grace=TURN_SECONDS) for gate in first.gates)

    def _side(self, slot: int, turn: Turn, green: int, traffic: Traffic, signals: Signals) -> Side:
        sumo, heading, plan = traffic.sumo, traffic.heading, signals.plans[slot]
        entries = {light: gate for light, gate in turn.entries.items() if plan.junction.greens[green][light] in GREEN}
        promised = np.maximum(plan.holds[signals.phase[slot], green], plan.lights.least_green)
        to_red = promised + plan.rules.decision + plan.lights.yellow  # by light, seconds
        is_inside = any(map(sumo.lane.getLastStepVehicleNumber, turn.lanes))
        due = heading.meters / np.maximum(heading.speed, QUEUE_PACE)  # [V] seconds
        coming: dict[int, float] = {}  # by light, the least of those
        for it in np.flatnonzero((self._junction_of[heading.movement] == slot) & (due < to_red.max())):
            lines = sumo.vehicle.getNextTLS(heading.names[it])
            ahead = [light for signal, light, *_ in lines if signal == plan.junction.id]
            if (light := ahead[0]) in entries and not turn.lights.isdisjoint(ahead[:2]) and due[it] < to_red[light]:
                coming[light] = min(due[it], coming.get(light, np.inf))
            is_inside |= light in turn.lights and light not in turn.entries
        shown = sumo.trafficlight.getRedYellowGreenState(plan.junction.id)
        reds = [signals.red_for(slot)[plan.place_of(light)] for light in coming]
        return Side(
            is_inside,
            is_open=0 in reds or any(shown[light] not in RED for light in coming),
            red_for=min(reds, default=0),
            nearness=-min(coming.values(), default=np.inf),
            gates=[entries[light] for light in coming],
            entries=list(entries.values()),
        )


def _pairs_at(network: Network, slot: int) -> Iterator[tuple[Turn, Turn]]:
    """Turns that give way, each across the traffic that is heading for the other."""
    junction, gates = network.junctions[slot], {gate.light: gate for gate in gates_of(network, slot)}
    foes, edge_of = junction.foes(), network.all_roads.edge_of
    outer = defaultdict(list)  # by inner light
    for first, second in sorted(junction.feeding):
        outer[second].append(first)

    def is_at_risk(link: Link) -> bool:
        lane = network.index[link.source]
        return bool(network.lengths[lane] < CAR_METERS if link.light in outer else network.is_cycle_lane[lane])

    def blocks(link: Link, other: Link) -> bool:
        is_alike = (link.light in outer) == (other.light in outer)
        merges = edge_of[link.target] == edge_of[other.target]
        return is_alike and not merges and any(foes[link.light, outer.get(other.light, [other.light])])

    def turn(lights: set[int]) -> Turn:
        entries = {it: gates[it] for light in sorted(lights) for it in outer.get(light, [light]) if it in gates}
        inside = network.inner_of_lights[slot].members
        return Turn(lights, entries, [network.inner_lanes[it] for light in lights for it in inside[light]])

    by_roads: dict[tuple[str, str], tuple[set[int], set[int]]] = defaultdict(lambda: (set(), set()))
    at_risk = sorted(filter(is_at_risk, junction.links), key=lambda link: edge_of[link.source])
    for one, other in combinations(at_risk if junction.meeting else (), 2):  # else it has no lanes inside
        roads = edge_of[one.source], edge_of[other.source]
        at_once = any(green[one.light] == green[other.light] == "g" for green in junction.greens)
        if at_once and roads[0] != roads[1] and blocks(one, other) and blocks(other, one):
            by_roads[roads][0].add(one.light)
            by_roads[roads][1].add(other.light)
    return ((turn(one), turn(other)) for one, other in by_roads.values())
