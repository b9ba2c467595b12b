"""A random network: its streets get lanes for each kind of traffic, and netconvert builds the junctions and signals."""

import subprocess
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from numpy.random import Generator

from convoy_envs.sumo.generated.layout import ROW, SIDE, Layout, add_side_streets, grid, join_junctions, vary_arms
from convoy_envs.sumo.scenario.library import executable

SPEEDS = (8.33, 11.11, 13.89, 13.89, 13.89, 16.67, 19.44)  # m/s
LANE_CHANCES = ((0.6, 0.4, 0, 0), (0.35, 0.45, 0.2, 0), (0.15, 0.35, 0.35, 0.15))  # of 1 to 4, by kind of town
LANE_METERS = 3.2
MOTORS = "passenger truck bus"


class Modes(NamedTuple):
    """Who uses a town besides cars and trucks."""

    buses: bool
    trams: bool
    bicycles: bool
    pedestrians: bool


CHANCES = {"buses": 0.6, "trams": 0.15, "bicycles": 0.25, "pedestrians": 0.3}


class Street(NamedTuple):
    car_lanes: int  # each way
    speed: float
    lanes: list[str]  # from the kerb, the classes that each allows


def draw_modes(random: Generator) -> Modes:
    return Modes(**{name: random.random() < chance for name, chance in CHANCES.items()})


def write_network(folder: Path, random: Generator, signals: int, modes: Modes) -> Path:
    lane_chances = LANE_CHANCES[random.integers(len(LANE_CHANCES))]
    widest = LANE_METERS * (np.flatnonzero(lane_chances).max() + 2 + sum(modes) / 2)  # half of a street
    is_one_way, drives_left = random.random(2) < (0.12, 0.15)
    layout = grid(random, signals, widest, is_one_way)
    if not is_one_way:
        vary_arms(layout, random)
    names = sorted(set(layout.roads.values()))
    streets = {it: _street(random, lane_chances, modes, modes.trams and it == f"{ROW}0") for it in names}
    add_side_streets(layout, random, {name for name, street in streets.items() if street.car_lanes <= 2})
    streets |= {it: Street(1, SPEEDS[0], [f"{MOTORS} bicycle"]) for it in layout.roads.values() if it.startswith(SIDE)}
    join_junctions(layout, random, widest, drives_left)

    plain = {"node-files": _nodes(layout, random), "edge-files": _edges(layout, streets, random)}
    for name, root in plain.items():
        ElementTree(root).write(folder / f"{name}.xml")
    options: dict[str, Any] = {
        **{name: f"{name}.xml" for name in plain},
        "no-turnarounds": True,
        "lefthand": drives_left,
        "tls.green.time": random.integers(15, 40),
        "tls.left-green.time": random.choice([0, 6, 6, 10]),
        "tls.yellow.time": random.integers(3, 6),
        "tls.allred.time": random.choice([0, 0, 1, 2, 3]),
        "tls.minor-left.max-speed": random.choice([5, 15, 30, 30]),  # above it, no turn across oncoming traffic
        **dict.fromkeys(["sidewalks.guess", "crossings.guess", "walkingareas"], modes.pedestrians),
        "sidewalks.guess.max-speed": 30,
        "xml-validation": "never",
        "output-file": (file := folder / "town.net.xml").name,
    }
    command = [executable("netconvert"), *(f"--{name}={value}" for name, value in options.items())]
    if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
        raise RuntimeError(f"netconvert failed on a generated network: {done.stderr}")
    for name in plain:
        (folder / f"{name}.xml").unlink()
    return file


def _street(random: Generator, lane_chances: tuple[float, ...], modes: Modes, has_trams: bool) -> Street:
    count = int(random.choice(4, p=lane_chances)) + 1
    has_cycle_lane, has_bus_lane, has_own_track = random.random(3) < (0.7 * modes.bicycles, 0.2 * modes.buses, 0.5)
    lanes = [MOTORS if has_cycle_lane else f"{MOTORS} bicycle"] * count
    if has_trams:
        lanes[-1:] = [lanes[-1], "tram"] if has_own_track else [f"{lanes[-1]} tram"]
    beside = ["bicycle"] * bool(has_cycle_lane) + ["bus"] * bool(has_bus_lane and count < 4)
    return Street(count, random.choice(SPEEDS), beside + lanes)


def _nodes(layout: Layout, random: Generator) -> Element:
    root, linked = Element("nodes"), {node for road in layout.roads for node in road}
    kind = "traffic_light_right_on_red" if random.random() < 0.15 else "traffic_light"
    phasing = {it: "incoming" if random.random() < 0.15 else "opposites" for it in layout.signal_of.values()}
    for name in (it for it in layout.places if it in linked):
        (x, y), signal = layout.places[name], layout.signal_of.get(name)
        control = {"type": kind, "tl": signal, "tlLayout": phasing[signal]} if signal else {"type": "priority"}
        SubElement(root, "node", control, id=name, x=f"{x:.2f}", y=f"{y:.2f}")
    return root


def _edges(layout: Layout, streets: dict[str, Street], random: Generator) -> Element:
    """An approach may widen by a turn lane, or be cut just before its stop line, as imported maps often are."""
    root, widening, cutting = Element("edges"), random.choice([0, 0.4, 0.9]), random.choice([0, 0.1, 0.4])
    for (start, end), name in layout.roads.items():
        (count, speed, lanes), meters = streets[name], layout.meters(start, end)
        sizes = {"numLanes": str(len(lanes)), "speed": str(speed), "priority": str(count - name.startswith(SIDE))}
        edge = SubElement(root, "edge", {"id": f"{start}-{end}", "from": start, "to": end} | sizes)
        for index, allowed in enumerate(lanes):
            width = 1.5 if allowed == "bicycle" else LANE_METERS
            SubElement(edge, "lane", index=str(index), allow=allowed, width=str(width))
        widens = count < 4 and "tram" not in lanes[-1] and random.random() < widening
        if end in layout.signal_of and meters > 90 and (widens or random.random() < cutting):
            before = random.uniform(32, min(110, meters - 40)) if widens else random.uniform(18, 40)
            SubElement(edge, "split", pos=f"{-before:.0f}", lanes=" ".join(map(str, range(len(lanes) + widens))))
    return root
