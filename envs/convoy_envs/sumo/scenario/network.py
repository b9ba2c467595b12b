"""Index arrays for computing over all controlled junctions at once.

Axes: N junctions, L incoming lanes of all junctions, O lanes that only lead away, U lanes upstream of short
incoming ones, C pedestrian crossings, P green phases of all junctions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convoy_envs.sumo.scenario.junctions import Junction
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.roads import Roads, distinct
from convoy_envs.sumo.scenario.ways import path_inside

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
FARTHEST_METERS = 400  # from a stop line, at which a vehicle or another signal counts
NEIGHBOUR_METERS = 1000  # by then a platoon has spread out, and side streets would link every junction to all others


class Groups:
    """Lists of indices, for summing an array over each list in one call."""

    def __init__(self, members: Sequence[Sequence[int]]) -> None:
        self.members = members
        self.flat = np.array([index for group in members for index in group], np.intp)
        self._owner = np.repeat(np.arange(len(members)), [len(group) for group in members])

    def sum(self, values: NDArray[Any]) -> Floats:
        return self.by_list(values[self.flat])

    def by_list(self, values: NDArray[Any]) -> Floats:
        """The sums of values that are in the order of `flat`."""
        return np.bincount(self._owner, values, len(self.members)).astype(np.float64, copy=False)

    def covers(self, count: int) -> NDArray[np.bool_]:
        """[count] whether an index is in any list."""
        return np.isin(np.arange(count), self.flat)

    def max(self, values: Floats) -> Floats:
        """At least 0."""
        highest = np.zeros(len(self.members))
        np.maximum.at(highest, self._owner, values[self.flat])
        return highest


class Network:
    """Read once from a loaded simulation. An index into [L] is also one into [L + O]."""

    def __init__(
        self, sumo: Sumo, roads: Roads, junctions: Sequence[Junction], approach_meters: float, detector_meters: float
    ) -> None:
        self.all_roads, self.junctions, self.detector_meters = roads, junctions, detector_meters
        self.lanes = distinct(lane for junction in junctions for lane in junction.incoming)  # [L]
        every_lane = distinct([*self.lanes, *(lane for junction in junctions for lane in junction.outgoing)])
        self.exits = every_lane[len(self.lanes) :]  # [O]
        self.lengths = np.array([sumo.lane.getLength(lane) for lane in self.lanes])  # [L]
        self.detectors = [f"convoy:{lane}" for lane in self.lanes]  # [L] named apart from the scenario's own
        self.roads = [sumo.lane.getEdgeID(lane) for lane in self.lanes]  # [L]
        self.speed_limits = np.array([sumo.lane.getMaxSpeed(lane) for lane in self.lanes])  # [L]

        allowed = [set(sumo.lane.getAllowed(lane)) for lane in self.lanes]
        self.is_cycle_lane = np.array([lane in roads.cycle_lanes for lane in self.lanes])  # [L]
        self.is_transit_lane = np.array(["passenger" not in it and bool(it & {"bus", "tram"}) for it in allowed])  # [L]

        self.index = index = {lane: position for position, lane in enumerate(every_lane)}  # into [L + O]
        self.incoming = Groups([[index[lane] for lane in junction.incoming] for junction in junctions])  # [L] -> [N]
        self.outgoing = Groups([[index[lane] for lane in junction.outgoing] for junction in junctions])  # [L+O] -> [N]

        self.is_exit = self.outgoing.covers(len(every_lane))  # [L + O] one of our junctions feeds it

        feeders = [roads.feeders(lane, approach_meters) for lane in self.lanes]
        fed = Counter(lane for lanes in feeders for lane in lanes)
        self.upstream = list(fed)  # [U]
        self.upstream_limits = np.array([sumo.lane.getMaxSpeed(lane) for lane in fed])  # [U]
        self.upstream_shares = 1 / np.array(list(fed.values()))  # [U] a lane that feeds several is split evenly
        ends = {lane: min(found[lane] for found in feeders if lane in found) for lane in fed}
        self.meters_from_start = {it: sumo.lane.getLength(it) + ends.get(it, 0) for it in (*self.lanes, *fed)}
        # [L + U] the position on each lane from which a vehicle is within `detector_meters` of a stop line
        self.near_from = [self.meters_from_start[it] - detector_meters for it in (*self.lanes, *fed)]
        place = {lane: position for position, lane in enumerate(fed)}
        self.feeders = Groups([[place[lane] for lane in lanes] for lanes in feeders])  # [U] -> [L]

        lanes_of = [
            [*junction.incoming, *(lane for own in members for lane in feeders[own])]
            for junction, members in zip(junctions, self.incoming.members, strict=True)
        ]
        self.approach_edges = [distinct(map(sumo.lane.getEdgeID, lanes)) for lanes in lanes_of]  # by junction
        self.entrances = distinct(edge for edges in self.approach_edges for edge in edges)
        numbers = {edge: position for position, edge in enumerate(self.entrances)}
        by_lane = (map(sumo.lane.getEdgeID, (lane, *found)) for lane, found in zip(self.lanes, feeders, strict=True))
        self.entrances_of = Groups([distinct(numbers[edge] for edge in edges) for edges in by_lane])  # -> [L]

        self.link_meters = np.array([roads.meters_from_a_signal(lane, FARTHEST_METERS) for lane in self.lanes])  # [L]
        self.all_lengths = np.array([sumo.lane.getLength(lane) for lane in every_lane])  # [L + O]
        targets = defaultdict(list)
        for link in (link for junction in junctions for link in junction.links):
            targets[link.source].append(index[link.target])
        self.targets = Groups([distinct(targets[lane]) for lane in self.lanes])  # [L + O] -> [L]
        self.giving_way = {  # the pairs of lanes whose link never has priority on green
            (index[link.source], index[link.target])
            for junction in junctions
            for link in junction.links
            if not any(green[link.light] == "G" for green in junction.greens)
        }
        # N x ([L] -> its lights), and the same for crossings
        self.lanes_of_lights = [
            _by_light(it, [(link.light, index[link.source]) for link in it.links]) for it in junctions
        ]

        # Lanes inside the junctions, and N x (those lanes -> its lights)
        within = [list(_lanes_within(sumo, junction)) for junction in junctions]
        self.inner_lanes = [lane for pairs in within for _, lane in pairs]
        inner = {lane: position for position, lane in enumerate(self.inner_lanes)}
        self.inner_of_lights = [
            _by_light(it, [(light, inner[lane]) for light, lane in pairs])
            for it, pairs in zip(junctions, within, strict=True)
        ]

        self.phase_counts = np.array([len(junction.greens) for junction in junctions])  # [N]
        self.first_phase = np.cumsum(self.phase_counts) - self.phase_counts  # [N] indices into [P]
        self.planned_greens = np.array([it.green.planned for own in junctions for it in own.program.stages])  # [P] s
        moves = [junction.moves(green) for junction in junctions for green in junction.greens]
        # [L + O] -> [P]. A lane counts once for each move in the first two, and once in all in `served`.
        self.move_sources = Groups([[index[source] for source, _ in phase] for phase in moves])
        self.move_targets = Groups([[index[target] for _, target in phase] for phase in moves])
        self.served = Groups([distinct(sources) for sources in self.move_sources.members])

        self.crossings = [crossing for junction in junctions for crossing in junction.crossings]  # [C]
        number = {crossing: position for position, crossing in enumerate(self.crossings)}
        self.crossings_at = Groups([[number[c] for c in junction.crossings] for junction in junctions])  # [C] -> [N]
        self.crossings_of_lights = [_by_light(it, [(c.light, number[c]) for c in it.crossings]) for it in junctions]
        walks = [junction.walks(green) for junction in junctions for green in junction.greens]
        self.walks = Groups([[number[crossing] for crossing in phase] for phase in walks])  # [C] -> [P]

    def phases_of(self, junction: int) -> Indices:
        """Its indices into [P]."""
        return self.first_phase[junction] + np.arange(self.phase_counts[junction])

    def neighbours(self) -> list[list[int]]:
        """For each junction, those that a vehicle can drive to or come from without passing a third."""
        lanes = self.all_roads.lanes
        owners = {lane: number for number, junction in enumerate(self.junctions) for lane in junction.incoming}

        def onward(lane: str) -> list[str]:
            return [] if lane in owners else lanes.after[lane]

        linked: list[set[int]] = [set() for _ in self.junctions]
        for number, junction in enumerate(self.junctions):
            for _, path in lanes.paths(junction.outgoing, onward, NEIGHBOUR_METERS):
                if (other := owners.get(path[-1], number)) != number:
                    linked[number].add(other)
                    linked[other].add(number)
        return list(map(sorted, linked))


def _by_light(junction: Junction, pairs: Sequence[tuple[int, int]]) -> Groups:
    lights = range(len(junction.greens[0]))
    return Groups([[member for own, member in pairs if own == light] for light in lights])


def _lanes_within(sumo: Sumo, junction: Junction) -> Iterator[tuple[int, str]]:
    """Each with its light."""
    for light, governed in enumerate(sumo.trafficlight.getControlledLinks(junction.id)):
        yield from ((light, lane) for *_, first in governed for lane in path_inside(sumo, first))
