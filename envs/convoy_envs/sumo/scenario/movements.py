"""A network's movements, and the vehicles that are heading for each.

A movement is a crossing, or those links from one lane that show the same colour in every green phase.
Axes: M movements of all junctions, V vehicles, and those of `network.py`.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.scenario.junctions import Junction
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.network import FARTHEST_METERS, Floats, Groups, Indices, Network
from convoy_envs.sumo.scenario.roads import distinct

STOP, GIVE_WAY, GO = 1, 2, 3  # 0 is left for padding
COLOURS = {"G": GO, "g": GIVE_WAY, "s": GIVE_WAY, "o": GIVE_WAY, "O": GO}  # by SUMO's letter
BLOCKING_METERS = 25  # a queue that comes this close to the previous signal is about to block it


class Movement(NamedTuple):
    junction: int
    source: int  # into [L + C]: a lane, or a crossing
    targets: list[int]  # into [L + O]
    lights: list[int]
    colours: tuple[int, ...]  # by green phase


class Heading(NamedTuple):
    """The vehicles whose next signal is one of ours. Each field is [V]."""

    names: list[str]
    movement: Indices
    meters: Floats  # to the stop line
    at_the_entry: Flags  # of its link, where it must not stand


class Movements:
    def __init__(self, network: Network) -> None:
        self._network = network
        self.all = [it for slot in range(len(network.junctions)) for it in self._of_junction(slot)]  # [M]
        self.junction = np.array([it.junction for it in self.all])  # [M] into [N]
        self.source = np.array([it.source for it in self.all])  # [M]
        self.targets = Groups([it.targets for it in self.all])  # [L + O] -> [M]
        by_light = [groups.members for groups in network.inner_of_lights]
        self.inner = Groups([[lane for light in it.lights for lane in by_light[it.junction][light]] for it in self.all])
        self._at_light: dict[tuple[str, int], list[int]] = defaultdict(list)
        for number, movement in enumerate(self.all):
            for light in movement.lights if movement.targets else ():
                self._at_light[network.junctions[movement.junction].id, light].append(number)

    def of(self, junction: int) -> Indices:
        """Its indices into [M]."""
        return np.flatnonzero(self.junction == junction)

    def heading(self, sumo: Sumo) -> Heading:
        names, movements, distances = [], [], []
        next_signals = sumo.vehicle.getNextTLS
        for name in sumo.vehicle.getIDList():
            if not (ahead := next_signals(name)):
                continue
            signal, light, meters, _ = ahead[0]
            if meters < FARTHEST_METERS and (found := self._at_light.get((signal, light))):
                names.append(name)
                movements.append(found[0] if len(found) == 1 else self._from_its_lane(sumo, name, found))
                distances.append(meters)
        movement, away = np.array(movements, np.intp), np.array(distances, np.float64)
        link = self._network.link_meters[self.source[movement]]
        return Heading(names, movement, away, away > link - BLOCKING_METERS)

    def _from_its_lane(self, sumo: Sumo, vehicle: str, movements: list[int]) -> int:
        """One light may govern several lanes. A vehicle that is on none of them yet counts for the first."""
        lane = self._network.index.get(sumo.vehicle.getLaneID(vehicle))
        return next((it for it in movements if self.all[it].source == lane), movements[0])

    def _of_junction(self, slot: int) -> list[Movement]:
        network, junction = self._network, self._network.junctions[slot]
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
