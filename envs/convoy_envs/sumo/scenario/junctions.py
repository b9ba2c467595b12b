"""Reads the signals of a loaded network, and picks those that become agents."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.refusal import Refusal, suggest
from convoy_envs.sumo.scenario.files import states_with_a_minimum
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.nema import read_nema
from convoy_envs.sumo.scenario.programs import GREEN, Program, lights, read_program
from convoy_envs.sumo.scenario.roads import Roads, distinct
from convoy_envs.sumo.scenario.ways import Way, path_inside, way_along

CROSSING_LANE = re.compile(r":.*_c\d+_0")  # as netconvert names them
INNER_METERS = 100  # an approach that begins this soon after a light of the same signal lies inside its junction


@dataclass(frozen=True)
class Link:
    """A vehicle's way through a junction, governed by character `light` of the signal's state."""

    light: int
    source: str
    target: str


@dataclass(frozen=True)
class Crossing:
    """A pedestrian's way over a road. All three names are those of edges."""

    light: int
    edge: str
    kerbs: tuple[str, ...]  # the walking areas at its ends


@dataclass(frozen=True)
class Junction:
    """One agent."""

    id: str
    program: Program
    links: tuple[Link, ...]
    crossings: tuple[Crossing, ...]
    meeting: frozenset[tuple[int, int]] | None = None  # the lights whose ways meet; None if the network does not say
    ways: tuple[Way, ...] = ()
    feeding: frozenset[tuple[int, int]] = frozenset()  # each light with those inside the junction that it leads to

    def foes(self) -> Flags:
        """[K, K] which lights' paths cross. If the network does not say, all pairs count."""
        count = len(self.program.phases[0].state)
        foes = np.full((count, count), self.meeting is None)
        for pair in self.meeting or ():
            foes[pair] = foes[pair[::-1]] = True
        return foes & ~np.eye(count, dtype=bool)

    @property
    def is_meter(self) -> bool:
        return any(not lights(green, GREEN) for green in self.greens)

    @cached_property
    def greens(self) -> list[str]:
        """SUMO's state string of each green phase."""
        return [stage.green.state for stage in self.program.stages]

    @cached_property
    def incoming(self) -> list[str]:
        return distinct(link.source for link in self.links)

    @property
    def outgoing(self) -> list[str]:
        return distinct(link.target for link in self.links)

    def moves(self, green: str) -> list[tuple[str, str]]:
        """The (source, target) lanes that a phase lets traffic pass between."""
        return distinct((link.source, link.target) for link in self.links if green[link.light] in GREEN)

    def walks(self, green: str) -> list[Crossing]:
        return [crossing for crossing in self.crossings if green[crossing.light] in GREEN]


def choose_junctions(
    sumo: Sumo, roads: Roads, wanted: Sequence[str] | None, whole_stages: bool
) -> tuple[list[Junction], list[str]]:
    """The `wanted` signals, or all, that have a choice to make; and notes on those that have none."""
    names = sumo.trafficlight.getIDList()
    if not names:
        raise Refusal(
            "The network has no traffic signals, so there is nothing to control. Add some in netedit, or with "
            "netconvert's --tls.guess or --tls.set."
        )
    if wanted is not None and not wanted:
        raise Refusal("env.signals is empty. List the signals to control, or set it to null for all of them.")
    for name in wanted or ():
        if name not in names:
            raise Refusal(f"env.signals: the network has no signal {name!r}. {suggest(name, names)}")
    junctions, kept = [], defaultdict(list)
    with_a_minimum = states_with_a_minimum(sumo) if whole_stages else defaultdict(set)
    for name in distinct(wanted or names):
        junction = _read_junction(
            sumo, roads, name, whole_stages, with_a_minimum[name, sumo.trafficlight.getProgram(name)]
        )
        if junction and junction.links and len(junction.greens) > 1:
            junctions.append(junction)
        else:
            no_program = "off or a rail signal" if whole_stages else "off, a rail signal or of type NEMA"
            kept["fewer than two green phases" if junction else no_program].append(repr(name))
    notes = [
        f"Signal {ids[0]} has nothing to choose and keeps its own program ({why})."
        if len(ids) == 1
        else f"Signals {', '.join(ids)} have nothing to choose and keep their own programs ({why})."
        for why, ids in kept.items()
    ]
    if not junctions:
        raise Refusal("\n".join(["No signal is left to control. Give one a second green, or see env.signals.", *notes]))
    return junctions, notes


def _read_junction(
    sumo: Sumo, roads: Roads, name: str, whole_stages: bool, with_a_minimum: set[str]
) -> Junction | None:
    links, crossings, walk_lights = [], [], set()
    by_light = sumo.trafficlight.getControlledLinks(name)
    for light, governed in enumerate(by_light):
        for source, target, _ in governed:
            if CROSSING_LANE.fullmatch(target):
                kerbs = (source, *(link[0] for link in sumo.lane.getLinks(target)))
                crossings.append(Crossing(light, sumo.lane.getEdgeID(target), tuple(map(sumo.lane.getEdgeID, kerbs))))
            if CROSSING_LANE.fullmatch(target) or CROSSING_LANE.fullmatch(source):  # the way back may have its own
                walk_lights.add(light)
            elif not source.startswith(":"):  # a second stop line inside the junction has no approach
                links.append(Link(light, source, target))
    # A light that vehicles obey too needs a yellow.
    walks = frozenset(walk_lights - {link.light for link in links})
    program = read_program(sumo, name, walks)
    if whole_stages:
        program = (
            program.with_whole_stages().with_least_greens(with_a_minimum) if program else read_nema(sumo, name, walks)
        )
    if not program:
        return None
    inside = list(_lanes_inside(sumo, by_light))
    layout = _meeting(sumo, inside), tuple(way_along(sumo, *it) for it in inside), frozenset(_feeding(roads, links))
    return Junction(name, program, tuple(links), tuple(crossings), *layout)


def _lanes_inside(sumo: Sumo, by_light: Sequence[Sequence[tuple[str, str, str]]]) -> Iterator[tuple[int, list[str]]]:
    """Each link's light and lanes. A turn in two stages, as a cyclist's, ends where its second light takes over."""
    second_stages = {inside for governed in by_light for source, _, inside in governed if source.startswith(":")}
    for light, governed in enumerate(by_light):
        for source, target, inside in governed:
            path = list(path_inside(sumo, inside))
            path = path[:1] + list(takewhile(lambda lane: lane not in second_stages, path[1:]))
            if lanes := [*filter(CROSSING_LANE.fullmatch, (source, target)), *path]:
                yield light, lanes


def _meeting(sumo: Sumo, inside: Sequence[tuple[int, list[str]]]) -> frozenset[tuple[int, int]] | None:
    """The pairs of lights whose paths cross, or None if the network has no lanes inside its junctions."""
    lights_on, met = defaultdict(set), []
    for light, lanes in inside:
        for lane in lanes:
            lights_on[lane].add(light)
            if not CROSSING_LANE.fullmatch(lane):
                met += [(light, foe) for foe in sumo.lane.getInternalFoes(lane)]
    return frozenset((light, other) for light, lane in met for other in lights_on[lane]) if lights_on else None


def _feeding(roads: Roads, links: Sequence[Link]) -> Iterator[tuple[int, int]]:
    """Each light, with those at the next stop line of the same signal if that lies inside the junction."""
    at_the_end = defaultdict(list)  # by edge, its links
    for link in links:
        at_the_end[roads.edge_of[link.source]].append(link)

    def onward(lane: str) -> list[str]:
        return [] if roads.edge_of[lane] in at_the_end else [it for it in roads.lanes.after[lane] if it[0] != ":"]

    for first in links:
        for _, path in roads.lanes.paths([first.target], onward, INNER_METERS):
            for second in at_the_end.get(roads.edge_of[path[-1]], ()):
                if second.light != first.light and all(roads.suits(lane, second.source) for lane in path):
                    yield first.light, second.light
