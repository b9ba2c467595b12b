"""A network's movements, and the vehicles that are heading for each.

A movement is a crossing, or those links from one lane that show the same colour in every green phase.
Axes: M movements of all junctions, V vehicles, and those of `network.py`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.scenario.junctions import Junction
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.network import FARTHEST_METERS, Floats, Groups, Indices, Network
from convoy_envs.sumo.scenario.roads import distinct

STOP, GIVE_WAY, GO = 1, 2, 3  # 0 is left for padding
COLOURS = {"G": GO, "g": GIVE_WAY, "s": GIVE_WAY, "o": GIVE_WAY, "O": GO}  # by SUMO's letter
NONE = -1  # in place of a movement
BLOCKING_METERS = 25  # a queue that comes this close to the previous signal is about to block it


class Movement(NamedTuple):
    junction: int
    source: int  # into [L + C]: a lane, or a crossing
    targets: list[int]  # into [L + O]
    lights: list[int]
    colours: tuple[int, ...]  # by green phase


class Heading(NamedTuple):
    """The vehicles whose next signal is one of ours, and near. Arrays are [V], unless noted."""

    names: list[str]
    movement: Indices
    meters: Floats  # to the stop line
    speed: Floats
    at_the_entry: Flags  # of its link, where it must not stand
    onward: Indices  # its movement at the stop line after that, or NONE
    onward_meters: Floats  # between the two lines
    far: dict[str, int]  # the movements of those that are not near
    entering: dict[str, int]  # and of those that find no room to enter the network, or NONE
    passed: Floats  # [M] how many have crossed each line since the last look


class Movements:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.all = [it for slot in range(len(network.junctions)) for it in self._of_junction(slot)]  # [M]
        self.junction = np.array([it.junction for it in self.all])  # [M] into [N]
        self.source = np.array([it.source for it in self.all])  # [M]
        self.targets = Groups([it.targets for it in self.all])  # [L + O] -> [M]
        inner = [{light for _, light in junction.feeding} for junction in network.junctions]
        self.is_inner = np.array([not inner[it.junction].isdisjoint(it.lights) for it in self.all])  # [M] a second line
        by_light = [groups.members for groups in network.inner_of_lights]
        self.inner = Groups([[lane for light in it.lights for lane in by_light[it.junction][light]] for it in self.all])
        self._at_light: dict[tuple[str, int], list[int]] = defaultdict(list)
        for number, movement in enumerate(self.all):
            for light in movement.lights if movement.targets else ():
                self._at_light[network.junctions[movement.junction].id, light].append(number)
        edges = [network.all_roads.edge_of[lane] for lane in network.index]  # [L + O]
        # By pair of edges, the movement at a signal. One for cars comes last, and so counts.
        self._between = dict.fromkeys(network.all_roads.signalled_turns, NONE)
        for number in np.argsort(-self.of_lanes(network.is_cycle_lane | network.is_transit_lane), kind="stable"):
            movement = self.all[number]
            self._between |= {(edges[movement.source], edges[target]): int(number) for target in movement.targets}
        self._roads = [edges[it.source] if it.targets else "" for it in self.all]  # [M]
        self.begin()

    def begin(self) -> None:
        self._entering: dict[str, int] = {}
        self._before: dict[str, int] = {}  # each near vehicle's movement at the last look

    def of(self, junction: int) -> Indices:
        """Its indices into [M]."""
        return np.flatnonzero(self.junction == junction)

    def of_lanes(self, values: Floats | Flags) -> Floats:
        """From [L] to [M], with 0 for a crossing."""
        return np.concatenate([values, np.zeros(len(self.network.crossings))])[self.source]

    def by_lane(self, values: Floats | Flags) -> Floats:
        """From [M] to the sums [L]."""
        return np.bincount(self.source, values)[: len(self.network.lanes)].astype(float)

    def on_its_lane(self, values: Floats) -> Floats:
        """[M] each movement gets the sum over its whole lane."""
        return self.of_lanes(self.by_lane(values))

    def count(self, movements: Iterable[int]) -> Floats:
        """[M] how often each occurs."""
        numbers = np.fromiter(movements, np.intp)
        return np.bincount(numbers[numbers != NONE], minlength=len(self.all)).astype(float)

    def heading(self, sumo: Sumo) -> Heading:
        names, rows, far = [], [], {}
        next_signals, at_light = sumo.vehicle.getNextTLS, self._at_light.get
        for name in sumo.vehicle.getIDList():
            if not (ahead := next_signals(name)) or not (found := at_light(ahead[0][:2])):
                continue
            if (meters := ahead[0][2]) >= FARTHEST_METERS:
                far[name] = found[0]
                continue
            own = found[0] if len(found) == 1 else self._from_its_lane(sumo, name, found)
            onward = len(ahead) > 1 and ahead[1][2] - meters < FARTHEST_METERS and at_light(ahead[1][:2])
            names.append(name)
            rows.append((own, meters, onward[0], ahead[1][2] - meters) if onward else (own, meters, NONE, 0))
        columns = np.array(rows, np.float64).reshape(-1, 4).T
        (movement, then), (away, between) = columns[::2].astype(np.intp), columns[1::2]
        at_the_entry = away > self.network.link_meters[self.source[movement]] - BLOCKING_METERS
        known, pending = self._entering, sumo.simulation.getPendingVehicles()
        self._entering = {it: known[it] if it in known else self._first_on(sumo.vehicle.getRoute(it)) for it in pending}
        speed = np.fromiter(map(sumo.vehicle.getSpeed, names), np.float64, len(names))
        passed = self._passed(dict(zip(names, movement.tolist(), strict=True)))
        return Heading(names, movement, away, speed, at_the_entry, then, between, far, self._entering, passed)

    def _passed(self, now: dict[str, int]) -> Floats:
        """A vehicle has passed once it heads for a line on another road, or for none."""
        changed, self._before, roads = self._before.items() - now.items(), now, self._roads
        return self.count(old for name, old in changed if name not in now or roads[now[name]] != roads[old])

    def _first_on(self, route: Sequence[str]) -> int:
        return next((self._between[pair] for pair in pairwise(route) if pair in self._between), NONE)

    def _from_its_lane(self, sumo: Sumo, vehicle: str, movements: list[int]) -> int:
        """One light may govern several lanes. A vehicle that is on none of them yet counts for the first."""
        lane = self.network.index.get(sumo.vehicle.getLaneID(vehicle))
        return next((it for it in movements if self.all[it].source == lane), movements[0])

    def _of_junction(self, slot: int) -> list[Movement]:
        network, junction = self.network, self.network.junctions[slot]
        alike = defaultdict(list)
        for link in junction.links:
            alike[network.index[link.source], _colours(junction, link.light)].append(link)
        movements = [
            Movement(
                slot,
                source,
                distinct(network.index[link.target] for link in links),
                distinct(link.light for link in links),
                colours,
            )
            for (source, colours), links in alike.items()
        ]
        crossings = zip(network.crossings_at.members[slot], junction.crossings, strict=True)
        return movements + [
            Movement(slot, len(network.lanes) + number, [], [it.light], _colours(junction, it.light))
            for number, it in crossings
        ]


def _colours(junction: Junction, light: int) -> tuple[int, ...]:
    return tuple(COLOURS.get(green[light], STOP) for green in junction.greens)
