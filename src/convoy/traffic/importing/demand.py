"""Makes vehicles that match the counts: routeSampler draws them from a pool of likely routes."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from itertools import compress, groupby, pairwise
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np

from convoy.traffic.importing.counts import SHORTEST_INTERVAL, Count
from convoy.traffic.importing.network import strip_header
from convoy.traffic.importing.places import Place
from convoy.traffic.streets import Streets
from convoy_envs.sumo.scenario.files import read_xml
from convoy_envs.sumo.scenario.library import run_tool

TRIPS_AN_EDGE, LEAST_TRIPS, MOST_TRIPS = 10, 2000, 10_000  # in the pool
RUN_UP_METERS = 150  # before and after a counted place, on the route that it has for itself
# Most traffic passes through, on the larger roads, and not all of it takes the quickest way.
TRIPS = ("--fringe-factor=20", "--lanes", "--speed-exponent=2", "--random-routing-factor=1.5", "--min-success-rate=0")
FAILURE = "SUMO's tools could not make traffic for these counts"
VEHICLES = 'departLane="best" departSpeed="max"'


def write_demand(counts: Sequence[Count], streets: Streets, net: Path, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "net.xml").write_bytes(net.read_bytes())
        _write_routes(
            [*_likely_routes(streets, folder), *_own_routes({it.place for it in counts}, streets)], folder / "pool.xml"
        )
        times = sorted({time for count in counts for time in (count.begin, count.end)})
        step = max(math.gcd(*(time - times[0] for time in times)), SHORTEST_INTERVAL)
        _write_counts(counts, [*range(times[0], times[-1], step), times[-1]], folder / "counts.xml")
        inputs = ("-r", "pool.xml", "--turn-files=counts.xml", "--edgedata-files=counts.xml", f"--interval={step}")
        options = ("--optimize=50", "--attributes", VEHICLES, "-o", "routes.xml")
        run_tool("routeSampler.py", *inputs, *options, failure=FAILURE, folder=folder)
        destination.write_bytes((folder / "routes.xml").read_bytes())
    strip_header(destination)


def _likely_routes(streets: Streets, folder: Path) -> Iterator[list[str]]:
    """None has a U-turn. Few drivers make one, and in SUMO two of them can block a short road for good."""
    trips = min(max(TRIPS_AN_EDGE * len(streets.car_edges), LEAST_TRIPS), MOST_TRIPS)
    files = ("-n", "net.xml", "-o", "trips.xml", "-r", "random.xml", "--no-validate", "--end", trips)
    run_tool("randomTrips.py", *files, *TRIPS, failure=FAILURE, folder=folder)
    u_turns = {edges for edges, it in streets.turns.items() if it.turn == "u-turn"}
    for route in read_xml(folder / "random.xml").iter("route"):
        if len(edges := route.attrib["edges"].split()) > 1 and u_turns.isdisjoint(pairwise(edges)):
            yield edges


def _own_routes(places: set[Place], streets: Streets) -> Iterator[list[str]]:
    """One for each place, past no other. They take up what neighbouring counts disagree on, as a car park does."""
    turns = [it for it in streets.movements if it.for_cars and it.turn != "u-turn"]
    free = [(it.source.edge, it.target.edge) for it in sorted(turns, key=lambda it: it.turn == "through")]
    after = {source: target for source, target in free if not {(source, target), (target,)} & places}
    before = {target: source for source, target in free if not {(source, target), (source,)} & places}

    def onward(edge: str, following: dict[str, str], avoided: Sequence[str]) -> list[str]:
        edges: list[str] = []
        meters = streets.net.getEdge(edge).getLength()
        while meters < RUN_UP_METERS and (edge := following.get(edge, "")) and edge not in (*avoided, *edges):
            edges.append(edge)
            meters += streets.net.getEdge(edge).getLength()
        return edges

    for place in sorted(places):
        route = [*onward(place[0], before, place)[::-1], *place]
        yield route + onward(place[-1], after, route)


def _write_routes(routes: Sequence[Sequence[str]], file: Path) -> None:
    root = Element("routes")
    for number, edges in enumerate(routes):
        SubElement(root, "route", id=str(number), edges=" ".join(edges))
    ElementTree(root).write(file, encoding="utf-8")


def _write_counts(counts: Sequence[Count], times: Sequence[int], file: Path) -> None:
    """In the intervals between `times`. routeSampler would split a longer count itself, but round each part down."""
    root = Element("data")
    intervals = [SubElement(root, "interval", begin=str(begin), end=str(end)) for begin, end in pairwise(times)]
    for place, own in groupby(counts, key=lambda count: count.place):
        shares = [(it.vehicles, np.interp(times, (it.begin, it.end), (0, 1))) for it in own]  # each [times], so far
        is_counted = np.diff(sum(share for _, share in shares)) > 0
        parts = np.diff(np.round(sum(vehicles * share for vehicles, share in shares)))
        for interval, vehicles in compress(zip(intervals, parts, strict=True), is_counted):
            if len(place) > 1:
                SubElement(interval, "edgeRelation", {"from": place[0], "to": place[1], "count": f"{vehicles:.0f}"})
            else:
                SubElement(interval, "edge", id=place[0], entered=f"{vehicles:.0f}")
    ElementTree(root).write(file, encoding="utf-8")
