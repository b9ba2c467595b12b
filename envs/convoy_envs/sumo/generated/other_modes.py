"""The flows of a town's buses, trams, bicycles and pedestrians."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.random import Generator

from convoy_envs.sumo.generated.layout import SIDE
from convoy_envs.sumo.generated.roads import Modes
from convoy_envs.sumo.generated.routes import Edge, Route, Wanderer, lanes_for
from convoy_envs.sumo.scenario.window import HOUR

TYPES = {"bus": {}, "tram": {"length": "30"}, "bicycle": {}}
STOP_METERS = 50  # the shortest road that has a stop


def other_flows(net: Any, modes: Modes, random: Generator) -> Iterator[Element]:
    """Each has the type that is named after its class."""
    entries = [it for it in net.getEdges() if it.getOutgoing() and not it.getIncoming() and SIDE not in it.getID()]
    if modes.buses:
        favour = np.array([1 + 4 * (lanes_for("bus", it) > lanes_for("passenger", it)) for it in entries])
        starts = random.choice(len(entries), random.integers(1, len(entries) + 1), p=favour / favour.sum())
        yield from _lines("bus", [entries[it] for it in starts], random)
    if modes.trams:
        yield from _lines("tram", [it for it in entries if it.allows("tram")], random)
    if modes.bicycles:
        yield from _bicycles(entries, random)
    if modes.pedestrians:
        yield from _walkers(net, random)


def _lines(vehicle_class: str, starts: list[Edge], random: Generator) -> Iterator[Element]:
    wanderer, states_riders = Wanderer(vehicle_class, random, straight_on=6, ending=0), random.random() < 0.3
    for number, start in enumerate(starts):
        route, headway = wanderer.route_from(start), random.integers(180, 720)
        timing = {"begin": str(random.integers(headway)), "end": str(HOUR), "period": str(headway)}
        flow = _flow(f"{vehicle_class}/{number}", vehicle_class, route, timing)
        if states_riders:
            flow.set("personNumber", str(random.integers(3, 60)))
        for edge, following in pairwise(route):
            lane = next(it for it in edge.getLanes() if it.allows(vehicle_class))
            leads_on = any(link.getTo() is following for link in lane.getOutgoing())
            if leads_on and edge.getLength() > STOP_METERS and random.random() < 0.4:
                place = random.uniform(STOP_METERS - 10, edge.getLength() - 5)
                SubElement(
                    flow, "stop", lane=lane.getID(), endPos=f"{place:.0f}", duration=str(random.integers(10, 30))
                )
        yield flow


def _bicycles(entries: list[Edge], random: Generator) -> Iterator[Element]:
    """Most come where they have a lane of their own."""
    wanderer, rate = Wanderer("bicycle", random), random.uniform(20, 120) / HOUR
    for edge in entries:
        own = rate * (1 if lanes_for("bicycle", edge) == 1 < edge.getLaneNumber() else 0.2)
        for number in range(2):
            yield _flow(f"bicycle/{edge.getID()}/{number}", "bicycle", wanderer.route_from(edge), _at_random(own / 2))


def _walkers(net: Any, random: Generator) -> Iterator[Element]:
    """From each corner of a junction to another."""
    rate = np.exp(random.uniform(np.log(5), np.log(150))) / HOUR
    for node in (it for it in net.getNodes() if it.getType().startswith("traffic_light")):
        for edge in node.getIncoming():
            target = node.getOutgoing()[random.integers(len(node.getOutgoing()))]
            flow = Element("personFlow", _at_random(rate), id=f"walk/{edge.getID()}", departPos="-0.1")
            SubElement(flow, "walk", {"from": edge.getID(), "to": target.getID(), "arrivalPos": "0.1"})
            yield flow


def _flow(name: str, vehicle_class: str, route: Route, timing: dict[str, str]) -> Element:
    flow = Element("flow", timing, id=name, type=vehicle_class, departLane="best")
    SubElement(flow, "route", edges=" ".join(edge.getID() for edge in route))
    return flow


def _at_random(rate: float) -> dict[str, str]:
    return {"begin": "0", "end": str(HOUR), "period": f"exp({rate:.6f})"}
