"""Simulates a scenario under plain `sumo`, and compares its flows with the counts by GEH."""

import math
import tempfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from convoy.traffic.importing.counts import Count
from convoy.traffic.importing.places import Place
from convoy_envs.sumo.scenario.files import read_xml
from convoy_envs.sumo.scenario.library import run_tool
from convoy_envs.sumo.scenario.window import HOUR

GOOD_GEH, POOR_GEH, GOOD_SHARE = 5, 10, 0.85  # the usual test of a traffic model (UK DfT, TAG unit M3.1)


class Flow(NamedTuple):
    """Vehicles an hour."""

    place: Place
    begin: int
    end: int
    counted: float
    simulated: float

    @property
    def geh(self) -> float:
        total = self.counted + self.simulated
        return math.sqrt(2 * (self.simulated - self.counted) ** 2 / total) if total else 0.0


class Fit(NamedTuple):
    flows: list[Flow]
    vehicles: int
    unserved: int  # that found no room to enter

    @property
    def good(self) -> int:
        return sum(flow.geh < GOOD_GEH for flow in self.flows)


def fit_of(sumocfg: Path, counts: Sequence[Count]) -> Fit:
    """`counts` are sorted by place and time. GEH is made for hourly flows, so shorter intervals are added up."""
    passings: dict[Place, list[float]] = defaultdict(list)
    places = {count.place for count in counts}
    with tempfile.TemporaryDirectory() as folder:
        routes, statistics = Path(folder, "routes.xml"), Path(folder, "statistics.xml")
        outputs = ("--vehroute-output", routes, "--statistic-output", statistics)
        options = ("--vehroute-output.exit-times", "--vehroute-output.write-unfinished", "--xml-validation=never")
        failure = "SUMO could not run the scenario"
        run_tool("sumo", "-c", sumocfg.name, *outputs, *options, failure=failure, folder=sumocfg.parent)
        for place, second in _passings(routes):
            if place in places:
                passings[place].append(second)
        vehicles = next(read_xml(statistics).iter("vehicles")).attrib
    flows, start = [], min(count.begin for count in counts)
    for (place, _), group in groupby(counts, key=lambda it: (it.place, (it.begin - start) // HOUR)):
        own, times = list(group), sorted(passings[place])
        hours = sum(it.end - it.begin for it in own) / HOUR
        simulated = sum(bisect_left(times, it.end) - bisect_left(times, it.begin) for it in own)
        flows.append(Flow(place, own[0].begin, own[-1].end, sum(it.vehicles for it in own) / hours, simulated / hours))
    return Fit(flows, int(vehicles["loaded"]), int(vehicles["waiting"]))


def _passings(routes: Path) -> Iterator[tuple[Place, float]]:
    """A vehicle passes a link, and the turn at its end, as it leaves that link."""
    for route in read_xml(routes).iter("route"):
        edges = route.attrib["edges"].split()
        for index, second in enumerate(map(float, route.get("exitTimes", "").split())):
            if second >= 0:
                yield from ((place, second) for place in {(edges[index],), tuple(edges[index : index + 2])})
