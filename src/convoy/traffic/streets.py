"""A network's junctions, arms and movements, by the names that people use for them."""

import html
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convoy.traffic.drawings import Frame, Map, Road, line_beside
from convoy_envs.sumo.scenario.files import read_xml

COMPASS = ("north", "northeast", "east", "southeast", "south", "southwest", "west", "northwest")
TURNS = {"s": "through", "l": "left", "L": "left", "r": "right", "R": "right", "t": "u-turn", "T": "u-turn"}
LONGEST_ID = 8  # characters; a junction with a longer id gets a name
ARM_METERS = 30  # along an arm, from where its bearing is taken
GREY = "#c4c9cf"


class Arm(NamedTuple):
    """A road into a junction, or out of it."""

    edge: str
    street: str
    bearing: float  # from the junction, in degrees clockwise from north

    @property
    def side(self) -> str:
        return COMPASS[round(self.bearing / 45) % 8]

    def __str__(self) -> str:
        return f"{self.street} ({self.side})" if self.street else self.side


class Movement(NamedTuple):
    node: str
    source: Arm
    target: Arm
    turn: str
    for_cars: bool


class Streets:
    def __init__(self, file: Path) -> None:
        import sumolib

        edges = read_xml(file).iter("edge")
        self._crossed = {it.get("id"): it.attrib["crossingEdges"].split() for it in edges if it.get("crossingEdges")}
        self.net = net = sumolib.net.readNet(str(file))
        self.car_edges = {edge.getID() for edge in net.getEdges() if edge.allows("passenger")}
        self.movements = [movement for node in net.getNodes() for movement in _movements(node)]
        self.turns = {(it.source.edge, it.target.edge): it for it in self.movements}
        nodes = [net.getNode(name) for name in dict.fromkeys(it.node for it in self.movements if it.for_cars)]
        signalled = [node for node in nodes if node.getType().startswith("traffic_light")]
        listed = sorted(signalled or [it for it in nodes if len(it.getNeighboringNodes()) > 2], key=_from_west_to_east)
        short = {node.getID(): _short_name(node.getID()) for node in listed}
        uses = Counter(short.values())
        # By node, for those with signals, or else for all junctions
        self.names = {node: name if uses[name] == 1 else node for node, name in short.items()}

    def at(self, node: str) -> list[str]:
        """The names of the streets that meet there."""
        junction = self.net.getNode(node)
        return sorted({street_of(edge) for edge in (*junction.getIncoming(), *junction.getOutgoing())} - {""})

    def crossed_by(self, crossing: str) -> str:
        """The arm that a crossing's edge leads over."""
        node, edges = crossing[1:].rpartition("_")[0], self._crossed.get(crossing, ())
        arms = (arm for it in self.movements if it.node == node for arm in (it.source, it.target))
        return next((str(arm) for arm in arms if arm.edge in edges), crossing)

    def map(self, marked: Sequence[tuple[str, str, str]] = ()) -> Map:
        """With the junctions' names. `marked` has edges, each with its colour and caption."""
        edges = {name: self.net.getEdge(name) for name in sorted(self.car_edges)}
        frame = Frame(np.concatenate([edge.getShape() for edge in edges.values()]))
        shapes = {name: frame.pixels(edge.getShape(includeJunctions=True)) for name, edge in edges.items()}
        roads = [Road(line_beside(shapes[it], 0), GREY, f"{street_of(edges[it])} {it}".strip(), 2) for it in edges]
        roads += [Road(line_beside(shapes[edge]), colour, text, 4) for edge, colour, text in marked]
        junctions = [
            (name, " / ".join(self.at(node)) or node, *frame.pixels(self.net.getNode(node).getCoord()).round().tolist())
            for node, name in self.names.items()
        ]
        streets = {street for node in self.names for street in self.at(node)}
        named = [(street_of(edge), shapes[name]) for name, edge in edges.items() if street_of(edge) in streets]
        return frame.map(roads, junctions, named)


def street_of(edge: Any) -> str:
    """netconvert escapes a name from OpenStreetMap twice, as in St Mary&apos;s Road."""
    return html.unescape(edge.getName())


def _short_name(node: str) -> str:
    """From the end of OpenStreetMap's id, so that it means the same junction in every part of a map."""
    number = re.search(r"\d{5,}", node)
    return f"J{int(number[0][-4:])}" if number and len(node) > LONGEST_ID else node


def _from_west_to_east(node: Any) -> tuple[float, float]:
    x, y = node.getCoord()
    return x, -y


def _movements(node: Any) -> Iterator[Movement]:
    """Clockwise by approach, from the north."""
    sources = {edge: _arm(edge, edge.getShape()[::-1]) for edge in node.getIncoming()}
    for edge in sorted(sources, key=lambda it: sources[it].bearing):
        driven = edge.getAllowedOutgoing("passenger")
        for target, links in edge.getOutgoing().items():
            turn = TURNS.get(links[0].getDirection(), "through")
            yield Movement(node.getID(), sources[edge], _arm(target, target.getShape()), turn, target in driven)


def _arm(edge: Any, outwards: Sequence[tuple[float, float]]) -> Arm:
    start = outwards[0]
    x, y = next((point for point in outwards if math.dist(point, start) >= ARM_METERS), outwards[-1])
    return Arm(edge.getID(), street_of(edge), math.degrees(math.atan2(x - start[0], y - start[1])) % 360)
