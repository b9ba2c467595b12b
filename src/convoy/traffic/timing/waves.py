"""The time-space diagrams: the busiest routes through several signals, and the greens along them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convoy.traffic.drawings import coloured
from convoy.traffic.timing.cycle import Cycle
from convoy_envs.sumo.measures.survey import SAMPLE_SECONDS
from convoy_envs.sumo.scenario.network import Network
from convoy_envs.sumo.scenario.simulation import Simulation

SAMPLED_VEHICLES, MOST_DIAGRAMS, CYCLES_SHOWN = 1000, 2, 3


class StopLine(NamedTuple):
    signal: str
    light: int
    meters: float  # from the route's first
    seconds: float  # likewise, at the speed limit


class Wave(NamedTuple):
    seconds: float  # that the diagram covers
    lines: Sequence[StopLine]
    spans: list[list[tuple[float, float, str]]]  # by stop line, as in a timing diagram
    bands: list[list[int]]  # from when to when a vehicle can pass the first line, and then meet only greens
    bandwidth: float  # seconds of those in a cycle
    starts: list[int]  # of the first line's greens


def busiest_routes(simulation: Simulation, network: Network, seconds: int) -> list[list[StopLine]]:
    """Of the first vehicles of a simulation that has just started. No two of the routes share an approach."""
    sumo, end = simulation.sumo, simulation.time + seconds
    lanes = {(it.id, link.light): network.index[link.source] for it in network.junctions for link in it.links}
    ahead: dict[str, dict[tuple[str, int], float]] = {}  # by vehicle, the metres to each signal's light
    while simulation.time < end and len(ahead) < SAMPLED_VEHICLES:
        simulation.advance_to(simulation.time + SAMPLE_SECONDS)
        for vehicle in sorted(set(sumo.vehicle.getIDList()) - ahead.keys()):
            ahead[vehicle] = {it[:2]: it[2] for it in sumo.vehicle.getNextTLS(vehicle) if it[:2] in lanes}
    trips = defaultdict(list)  # by the signals that they pass
    for trip in ahead.values():
        trips[tuple(dict.fromkeys(signal for signal, _ in trip))].append(trip)
    routes: list[list[StopLine]] = []
    taken: set[str] = set()
    for signals in sorted(trips, key=lambda it: -len(trips[it]) * (len(it) - 1) ** 2):
        usual = Counter(map(tuple, trips[signals])).most_common(1)[0][0]
        roads = {network.roads[lanes[line]] for line in usual}
        if len(signals) > 1 and len(routes) < MOST_DIAGRAMS and not roads & taken:
            taken |= roads
            meters = next(list(trip.values()) for trip in trips[signals] if tuple(trip) == usual)
            gaps = np.diff(meters, prepend=meters[0])
            times = gaps / network.speed_limits[[lanes[line] for line in usual]]
            along = np.cumsum([gaps, times], axis=1).T.tolist()
            routes.append([StopLine(*line, *place) for line, place in zip(usual, along, strict=True)])
    return routes


def wave_along(route: Sequence[StopLine], cycles: Mapping[str, Cycle]) -> Wave:
    cycle = max(cycles[line.signal].seconds for line in route)
    seconds = cycle * max(CYCLES_SHOWN, int(route[-1].seconds / cycle) + 2)
    clock = np.arange(-int(route[-1].seconds) - 1, int(seconds) + 1)
    greens = np.array([cycles[line.signal].is_green(line.light, clock + line.seconds) for line in route])  # [lines, T]
    passes = np.logical_and.reduce(greens)
    edges = clock[0] + np.flatnonzero(np.diff(passes, prepend=False, append=False))
    starts = [int(second) for second, (was, now) in zip(clock[1:], pairwise(greens[0]), strict=True) if now and not was]
    spans = [coloured(cycles[line.signal].log_until(seconds), line.light, 0, seconds) for line in route]
    bandwidth = passes[(clock >= 0) & (clock < seconds)].mean() * cycle
    return Wave(seconds, route, spans, edges.reshape(-1, 2).tolist(), bandwidth, starts)
