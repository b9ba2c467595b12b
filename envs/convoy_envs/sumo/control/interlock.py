"""Lets two opposite turns go one after the other where they could wedge each other, which no green can undo.

That happens to drivers who give way at two inner lights once the road between the lines is full: the traffic behind
each then stands in the other's path. It also happens to cyclists whose turns from their kerbs cross.
"""

from collections import Counter, defaultdict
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
SHORT_METERS = 45  # between two lines, which a few waiting drivers can fill
SPARE_PLACES = 2  # between the lines, below which a waiting turn needs a gap


class Turn(NamedTuple):
    """From one road of a junction."""

    lights: set[int]
    entries: dict[int, Gate]  # by light: the outer ones that lead to it, or its own
    lanes: list[str]  # inside the junction
    sources: list[int]  # the lanes from which it starts
    has_room: bool  # to wait on those in nobody's path
    is_cramped: bool  # it is for cars, and not even one fits there


class Side(NamedTuple):
    """Who wants to make a turn. The greater of two goes first."""

    is_inside: bool  # someone has passed the outer line
    is_open: bool  # someone may be about to
    red_for: int
    nearness: float  # minus the seconds until the first gets there
    gates: list[Gate]  # at which they arrive before these could be red again
    entries: list[Gate]  # all that the green opens towards the turn
    due: int  # the most vehicles that can pass one of those before its red
    room: float  # places left on the fullest of the turn's sources
    is_backing_up: bool  # behind someone who waits to turn


class Interlock:
    def __init__(self, movements: Movements) -> None:
        network = movements.network
        self._junction_of, self._places = movements.junction, network.lengths / CAR_METERS
        self.pairs = [(slot, pair) for slot in range(len(network.junctions)) for pair in _pairs_at(network, slot)]

    def gates(self, traffic: Traffic, signals: Signals, greens: Indices) -> Iterator[Gate]:
        """Those to hold, if the signals are to show these `greens`, [N]."""
        for slot, turns in self.pairs:
            state = signals.plans[slot].junction.greens[greens[slot]]
            if all(any(state[light] == "g" for light in turn.lights) for turn in turns):
                second, first = sorted(self._side(slot, turn, greens[slot], traffic, signals) for turn in turns)
                # Where a wedge is less likely, overruling the greens would cost more delay than it saves.
                may_overrule = all(turn.is_cramped for turn in turns)
                gates = _taking_turns(first, second, any(turn.has_room for turn in turns))
                yield from (gate._replace(may_overrule=may_overrule) for gate in gates)

    def _side(self, slot: int, turn: Turn, green: int, traffic: Traffic, signals: Signals) -> Side:
        sumo, heading, plan = traffic.sumo, traffic.heading, signals.plans[slot]
        entries = {light: gate for light, gate in turn.entries.items() if plan.junction.greens[green][light] in GREEN}
        promised = np.maximum(plan.holds[signals.phase[slot], green], plan.lights.least_green)
        to_red = promised + plan.rules.decision + plan.lights.yellow  # by light, seconds
        is_inside = any(map(sumo.lane.getLastStepVehicleNumber, turn.lanes))
        due = heading.meters / np.maximum(heading.speed, QUEUE_PACE)  # [V] seconds
        coming: dict[int, float] = {}  # by light, the least of those
        passing: Counter[int] = Counter()
        for it in np.flatnonzero((self._junction_of[heading.movement] == slot) & (due < to_red.max())):
            lines = sumo.vehicle.getNextTLS(heading.names[it])
            ahead = [light for signal, light, *_ in lines if signal == plan.junction.id]
            if (light := ahead[0]) in entries and due[it] < to_red[light]:
                passing[light] += 1
                if not turn.lights.isdisjoint(ahead[:2]):
                    coming[light] = min(due[it], coming.get(light, np.inf))
            is_inside |= light in turn.lights and light not in turn.entries
        shown = sumo.trafficlight.getRedYellowGreenState(plan.junction.id)
        reds = [signals.red_for(slot)[plan.place_of(light)] for light in coming]
        room = (self._places[turn.sources] - traffic.vehicles[turn.sources]).min()
        return Side(
            is_inside,
            is_open=0 in reds or any(shown[light] not in RED for light in coming),
            red_for=min(reds, default=0),
            nearness=-min(coming.values(), default=np.inf),
            gates=[entries[light] for light in coming],
            entries=list(entries.values()),
            due=max(passing.values(), default=0),
            room=room,
            is_backing_up=bool(is_inside and room < SPARE_PLACES and traffic.halted[turn.sources].any()),
        )


def _taking_turns(first: Side, second: Side, has_room: bool) -> Iterator[Gate]:
    if has_room:
        yield from _gap_for(first, second) + _gap_for(second, first)
        if first.due <= first.room or second.due <= second.room:
            return
    if second.is_inside:  # all depends on keeping the traffic behind them out
        yield from first.entries + second.entries
    elif second.gates:
        yield from second.entries if first.is_inside else second.gates  # so the first finds its gap at once
        if first.red_for < second.red_for:
            yield from (gate._replace(grace=TURN_SECONDS) for gate in first.gates)


def _gap_for(side: Side, oncoming: Side) -> list[Gate]:
    """Holds the oncoming traffic before a side is full, and at once if it brings a turn of its own."""
    grace = 0 if oncoming.is_inside or oncoming.gates else TURN_SECONDS
    return [gate._replace(grace=grace) for gate in oncoming.entries if side.is_backing_up]


def _pairs_at(network: Network, slot: int) -> Iterator[tuple[Turn, Turn]]:
    """Turns that give way, each across the traffic that is heading for the other."""
    junction, gates = network.junctions[slot], {gate.light: gate for gate in gates_of(network, slot)}
    foes, edge_of = junction.foes(), network.all_roads.edge_of
    outer = defaultdict(list)  # by inner light
    for first, second in sorted(junction.feeding):
        outer[second].append(first)

    def is_at_risk(link: Link) -> bool:
        lane = network.index[link.source]
        return bool(network.lengths[lane] < SHORT_METERS if link.light in outer else network.is_cycle_lane[lane])

    def blocks(link: Link, other: Link) -> bool:
        is_alike = (link.light in outer) == (other.light in outer)
        merges = edge_of[link.target] == edge_of[other.target]
        return is_alike and not merges and any(foes[link.light, outer.get(other.light, [other.light])])

    def turn(lights: set[int]) -> Turn:
        entries = {it: gates[it] for light in sorted(lights) for it in outer.get(light, [light]) if it in gates}
        inside = network.inner_of_lights[slot].members
        lanes = [network.inner_lanes[it] for light in lights for it in inside[light]]
        sources = [it for light in lights for it in network.lanes_of_lights[slot].members[light]]
        fits, for_cars = bool(network.lengths[sources].min() >= CAR_METERS), not network.is_cycle_lane[sources].any()
        return Turn(lights, entries, lanes, sources, has_room=for_cars and fits, is_cramped=for_cars and not fits)

    by_roads: dict[tuple[str, str], tuple[set[int], set[int]]] = defaultdict(lambda: (set(), set()))
    at_risk = sorted(filter(is_at_risk, junction.links), key=lambda link: edge_of[link.source])
    for one, other in combinations(at_risk if junction.meeting else (), 2):  # else it has no lanes inside
        roads = edge_of[one.source], edge_of[other.source]
        at_once = any(green[one.light] == green[other.light] == "g" for green in junction.greens)
        if at_once and roads[0] != roads[1] and blocks(one, other) and blocks(other, one):
            by_roads[roads][0].add(one.light)
            by_roads[roads][1].add(other.light)
    return ((turn(one), turn(other)) for one, other in by_roads.values())
