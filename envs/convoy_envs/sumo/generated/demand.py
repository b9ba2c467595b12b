"""An hour of random demand for a network, from light to over capacity, which shifts every ten minutes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from numpy.random import Generator

from convoy_envs.sumo.generated.other_modes import TYPES, other_flows
from convoy_envs.sumo.generated.roads import Modes
from convoy_envs.sumo.generated.routes import Edge, Route, Wanderer, size_for
from convoy_envs.sumo.scenario.window import HOUR

Link: TypeAlias = Any  # sumolib's connection from one lane to another
PERIODS = 6
ROUTES = 12  # from each origin
LANE_CAPACITY = 0.4  # vehicles a second: 1,800 an hour of green, less a fifth for the changes
TURNING, GIVING_WAY = 1.2, 2.5  # how many that go straight on such a vehicle counts for
LOADS = (0.2, 1.5)  # the busiest junction's demand over its capacity, as a mean over the hour
ACCELERATIONS = (2.6, 2.6, 2.6, 2.6, 2.6, 1.8, 1.0)  # m/s^2; the first is SUMO's own


def write_demand(
    net: Any, file: Path, random: Generator, modes: Modes, loads: tuple[float, float]
) -> dict[Link, float]:
    """Returns the cars a second on each link, as a mean over the hour. A sluggish car counts for more than one."""
    wanderer, rates = Wanderer("passenger", random), _origins(net.getEdges(), random)
    routes = {edge: [wanderer.route_from(edge) for _ in range(ROUTES)] for edge in rates}
    on_links, acceleration = _flows(rates, routes), random.choice(ACCELERATIONS)
    capacity = (acceleration / ACCELERATIONS[0]) ** 0.25  # a sluggish queue leaves more slowly
    busiest = max(needed_shares(it, on_links, _greens(it)).sum() for it in net.getTrafficLights())
    scale = random.uniform(*loads) * capacity / busiest

    root = Element("routes")
    length, gap = random.choice([(5, 2.5), (4.3, 1.5)])
    mix = SubElement(root, "vTypeDistribution", id="mix")
    SubElement(mix, "vType", id="car", length=str(length), minGap=str(gap), accel=str(acceleration))
    SubElement(mix, "vType", id="truck", vClass="truck", probability=str(random.choice([0, 0.02, 0.06])))
    for name, sizes in TYPES.items():
        SubElement(root, "vType", sizes, id=name, vClass=name)
    for edge, own in routes.items():
        choice = SubElement(root, "routeDistribution", id=edge.getID())
        for route, count in Counter(own).items():
            SubElement(choice, "route", edges=" ".join(it.getID() for it in route), probability=str(count))
    flows = [*_cars({edge: scale * it for edge, it in rates.items()}, random), *other_flows(net, modes, random)]
    root.extend(sorted(flows, key=lambda flow: int(flow.attrib["begin"])))
    ElementTree(root).write(file)
    return {link: flow * scale / capacity for link, flow in on_links.items()}


def _cars(rates: dict[Edge, float], random: Generator) -> Iterator[Element]:
    """All origins share a peak, and each drifts by itself."""
    peak = 1 + random.uniform(0, 0.35) * np.sin(np.linspace(0, 5, PERIODS) + random.uniform(0, 2 * np.pi))
    drift = np.exp(random.normal(0, random.uniform(0.05, 0.25), (PERIODS, len(rates))).cumsum(0))  # [periods, origins]
    start = {"type": "mix", "departLane": "best", "departSpeed": random.choice(["0", "max", "max"])}
    for period, factors in enumerate(peak[:, None] * drift / drift.mean(0)):
        window = {"begin": str(period * HOUR // PERIODS), "end": str((period + 1) * HOUR // PERIODS)}
        for (edge, rate), factor in zip(rates.items(), factors, strict=True):
            names = {"id": f"{edge.getID()}/{period}", "route": edge.getID()}
            yield Element("flow", names | window | start, period=f"exp({rate * factor:.6f})")


def _origins(edges: list[Edge], random: Generator) -> dict[Edge, float]:
    """Relative rates. Most traffic enters at the town's edge, and some starts on long roads behind a signal."""
    spread, rates = random.uniform(0.2, 0.8), {}
    for edge in edges:
        leaves_a_signal = edge.getFromNode().getType().startswith("traffic_light") and edge.getLength() > 40
        weight = 1.0 if not edge.getIncoming() else 0.12 * leaves_a_signal
        if weight and edge.getOutgoing():
            rates[edge] = weight * size_for("passenger", edge) * random.lognormal(0, spread)
    return rates


def _flows(rates: dict[Edge, float], routes: dict[Edge, list[Route]]) -> dict[Link, float]:
    flows: dict[Link, float] = defaultdict(float)
    for origin, own in routes.items():
        for edge, following in (pair for route in own for pair in pairwise(route)):
            for link in (links := edge.getAllowedOutgoing("passenger")[following]):
                flows[link] += rates[origin] / ROUTES / len(links)
    return flows


def _greens(signal: Any) -> list[str]:
    (program,) = signal.getPrograms().values()
    return [phase.state for phase in program.getPhases() if "y" not in phase.state]


def needed_shares(signal: Any, flows: dict[Link, float], greens: list[str]) -> np.ndarray:
    """[G] the shares of the time, least in their sum, with which these greens serve each lane's flow."""
    from scipy.optimize import linprog

    served, needed = [], []  # by lane: the share of its flow that each green lets pass, and that flow
    for lane in (lane for edge in sorted(signal.getEdges(), key=str) for lane in edge.getLanes()):
        links = [link for link in lane.getOutgoing() if flows.get(link)]
        colours = np.array([[green[link.getTLLinkIndex()] for green in greens] for link in links])  # [links, G]
        if links:
            turns = np.array([TURNING if link.getDirection() != "s" else 1 for link in links])
            flow = np.array([flows[link] for link in links])
            cost = np.select(
                [colours == "G", colours == "g"], [turns[:, None], GIVING_WAY], 50
            )  # a red blocks its lane
            served.append(flow.sum() / (flow @ cost))
            needed.append(flow.sum() / LANE_CAPACITY)
    return (
        linprog(np.ones(len(greens)), A_ub=-np.array(served), b_ub=-np.array(needed)).x
        if served
        else np.zeros(len(greens))
    )
