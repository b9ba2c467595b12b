"""Finds the roads on which queues can block other traffic, and the lights that let traffic onto them.

Axes: R inner roads, A gates, and those of `network.py`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.scenario.network import Floats, Network
from convoy_envs.sumo.scenario.programs import GREEN, MAY_GO
from convoy_envs.sumo.scenario.roads import distinct
from convoy_envs.sumo.scenario.traffic import CAR_METERS

LINK_METERS = 500  # a longer road has room for a queue
AREA_METERS = 1800  # from a gate


class Gate(NamedTuple):
    junction: int
    light: int
    lanes: list[int]  # into [L]
    grace: int = 0  # seconds of green that it gets before it is held, if that is more than its least
    may_overrule: bool = False  # it may end or prolong its phase, so that it can be held within its limits
    only_hides: bool = False  # its lanes look empty, but the light still shows any green that others get


class Areas:
    """An inner road leads from one signal to another. The gates are the lights on all other approaches."""

    def __init__(self, network: Network) -> None:
        roads = network.all_roads
        self._edges, self._car_lanes = roads.edges, roads.car_lanes
        self._signalled = set(network.roads)
        exits = distinct(roads.edge_of[lane] for junction in network.junctions for lane in junction.outgoing)
        self._inner = inner = {edge: it for it, edge in enumerate(distinct(self._between_signals(exits)))}  # into [R]
        self.lanes = [roads.car_lanes[edge] for edge in inner]  # R lists
        lane_meters = [roads.edges.meters[edge] * len(roads.car_lanes[edge]) for edge in inner]
        self.room = np.array(lane_meters) / CAR_METERS  # [R]
        self.on_a_ring = _on_rings([[inner[it] for it in self._inner_after(edge)] for edge in inner])  # [R]
        # By approach: the lanes at whose start its queue begins to block traffic that is going elsewhere.
        self.tails = {edge: self._tails(edge) for edge in distinct(network.roads) if edge in roads.car_lanes}
        after_a_signal = {lane for edge in exits for lane in roads.car_lanes.get(edge, ())}
        self.blocks_a_signal = {edge for edge, lanes in self.tails.items() if after_a_signal.intersection(lanes)}

        outer = {lane for edge in self.tails if edge not in inner for lane in roads.car_lanes[edge]}
        every = (gate for slot in range(len(network.junctions)) for gate in gates_of(network, slot))
        self.gates = [gate for gate in every if outer.issuperset(network.lanes[lane] for lane in gate.lanes)]  # [A]
        self.meters = np.full((len(self.gates), len(inner)), np.inf)  # [A, R] from the gate to where the road begins
        for row, gate in zip(self.meters, self.gates, strict=True):
            targets = (link.target for link in network.junctions[gate.junction].links if link.light == gate.light)
            self._measure(row, {roads.edge_of[lane] for lane in targets} & inner.keys())

    def _between_signals(self, exits: Iterable[str]) -> Iterator[str]:
        def unsignalled(edge: str) -> list[str]:
            return [] if edge in self._signalled else self._edges.after[edge]

        for start in exits:
            for _, path in self._edges.paths([start], unsignalled, LINK_METERS):
                yield from path if path[-1] in self._signalled else ()

    def _inner_after(self, edge: str) -> list[str]:
        return [it for it in self._edges.after[edge] if it in self._inner]

    def _measure(self, meters: Floats, entered: Iterable[str]) -> None:
        for distance, path in self._edges.paths(entered, self._inner_after, AREA_METERS):
            meters[self._inner[path[-1]]] = distance

    def _tails(self, approach: str) -> list[str]:
        roads = self._edges

        def leading_only_to(edge: str) -> list[str]:
            return [it for it in roads.before[edge] if len(roads.after[it]) == 1 and it not in self._signalled]

        edges = (path[-1] for _, path in roads.paths([approach], leading_only_to, LINK_METERS))
        return [lane for it in edges if roads.before[it] != leading_only_to(it) for lane in self._car_lanes[it]]


def gates_of(network: Network, slot: int) -> Iterator[Gate]:
    """A junction's lights that can be held: those that show green to vehicles, but for any inside the junction."""
    junction = network.junctions[slot]
    for light in distinct(link.light for link in junction.links):
        colours = {green[light] for green in junction.greens} & set(MAY_GO)
        if colours and colours <= set(GREEN) and all(light != inner for _, inner in junction.feeding):
            yield Gate(slot, light, distinct(network.lanes_of_lights[slot].members[light]))


def _on_rings(onward: Sequence[Sequence[int]]) -> Flags:
    """[R] whether traffic can come round to a road again, given the roads that each leads to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = np.array([(road, it) for road, targets in enumerate(onward) for it in targets], np.intp).reshape(-1, 2)
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(onward), len(onward)))
    component = connected_components(graph, connection="strong")[1]
    return np.bincount(component)[component] > 1
