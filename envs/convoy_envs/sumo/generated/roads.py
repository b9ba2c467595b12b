"""A random network: netgenerate lays out a bent grid, its roads are varied, and netconvert builds the signals."""

import math
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from numpy.random import Generator

from convoy_envs.sumo.scenario.files import read_xml
from convoy_envs.sumo.scenario.library import executable

SPEEDS = (8.33, 11.11, 13.89, 13.89, 13.89, 16.67, 19.44)  # m/s
LANE_CHANCES = ((0.6, 0.4, 0, 0), (0.35, 0.45, 0.2, 0), (0.15, 0.35, 0.35, 0.15))  # of 1 to 4, by kind of town
SHORTEST_LINK = 45.0  # metres between two junctions' centres, beyond their widths


class Street(NamedTuple):
    lanes: int  # each way
    speed: float
    directions: tuple[int, ...]  # 1 runs the way that its junctions are listed, and -1 against it


def write_network(folder: Path, random: Generator, signals: int) -> Path:
    lane_chances = LANE_CHANCES[random.integers(len(LANE_CHANCES))]
    places, inner, links = _grid(folder, random, signals, widest=3.2 * np.flatnonzero(lane_chances).max() + 6.4)
    is_one_way = random.random() < 0.12
    if not is_one_way:
        _vary_arms(places, inner, links, random)

    def street(number: int) -> Street:
        lanes, speed = int(random.choice(4, p=lane_chances)) + 1, random.choice(SPEEDS)
        return Street(lanes, speed, ((-1) ** number,) if is_one_way else (1, -1))

    streets = {name: street(number) for number, name in enumerate(sorted(set(links.values())))}
    ElementTree(_nodes(places, inner, links, random)).write(folder / "town.nod.xml")
    ElementTree(_edges(places, inner, {link: streets[name] for link, name in links.items()}, random)).write(
        folder / "town.edg.xml"
    )
    with_crossings = random.random() < 0.2
    options = {
        "node-files": "town.nod.xml",
        "edge-files": "town.edg.xml",
        "no-turnarounds": True,
        "tls.green.time": random.integers(15, 40),
        "tls.left-green.time": random.choice([0, 6, 6, 10]),
        "tls.yellow.time": random.integers(3, 6),
        "tls.allred.time": random.choice([0, 0, 1, 2, 3]),
        "tls.minor-left.max-speed": random.choice([5, 15, 30, 30]),  # above it, no turn across oncoming traffic
        "sidewalks.guess": with_crossings,
        "sidewalks.guess.max-speed": 30,
        "crossings.guess": with_crossings,
        "walkingareas": with_crossings,
    }
    _run("netconvert", folder, options | {"output-file": "town.net.xml"})
    if not with_crossings and random.random() < 0.2:
        _add_greens_for_single_arms(folder / "town.net.xml")
    for plain in (*folder.glob("grid.*.xml"), folder / "town.nod.xml", folder / "town.edg.xml"):
        plain.unlink()
    return folder / "town.net.xml"


Places = dict[str, np.ndarray]  # by node, [2]
Links = dict[tuple[str, str], str]  # the street of each pair of nodes


def _grid(folder: Path, random: Generator, signals: int, widest: float) -> tuple[Places, list[str], Links]:
    """All nodes, those with signals, and the links. A prime number of signals makes a corridor."""
    divisors = [rows for rows in range(1, math.isqrt(signals) + 1) if signals % rows == 0]
    rows = int(random.choice(divisors + divisors[1:])) if signals < 25 else divisors[-1]
    across, along = np.exp(random.uniform(np.log(SHORTEST_LINK + 2 * widest), np.log(400), 2))
    bend = random.choice([0.0, 0.05, 0.08]) * min(across, along)
    options: dict[str, Any] = {"grid": True, "grid.x-number": signals // rows, "grid.y-number": rows}
    options |= {"grid.x-length": along, "grid.y-length": across, "grid.attach-length": random.uniform(110, 300)}
    options |= {"perturb-x": f"norm(0,{bend})", "perturb-y": f"norm(0,{bend})", "seed": random.integers(2**31)}
    _run("netgenerate", folder, options | {"plain-output-prefix": "grid"})
    nodes = read_xml(folder / "grid.nod.xml").iter("node")
    places = {it.attrib["id"]: np.array([it.get("x"), it.get("y")], float) for it in nodes}
    pairs = [(it.attrib["from"], it.attrib["to"]) for it in read_xml(folder / "grid.edg.xml").iter("edge")]
    inner = [node for node, arms in Counter(start for start, _ in pairs).items() if arms > 1]
    links = {}
    for start, end in pairs:
        step = places[end] - places[start]
        if step[axis := abs(step).argmax()] > 0:
            name = start if start in inner else end  # as B3, for the second column and the fourth row
            links[start, end] = name.strip("0123456789") if axis else name.strip("ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    return places, inner, links


def _vary_arms(places: Places, inner: list[str], links: Links, random: Generator) -> None:
    """Some junctions lose an arm, and some gain a fifth."""
    arms, tees = Counter(node for link in links for node in link), random.uniform(0, 0.35)
    for link, street in list(links.items()):
        # The rows and the first column stay whole, which keeps the town connected.
        is_spare = min(arms[node] for node in link) == 1 or (street.isalpha() and street.strip("A"))
        if is_spare and 3 not in (arms[node] for node in link) and random.random() < tees:
            del links[link]
            arms.subtract(link)
    for node in inner:
        if arms[node] == 4 and random.random() < 0.08:
            angle = np.pi / 4 + np.pi / 2 * random.integers(4)
            places[f"side{node}"] = places[node] + random.uniform(90, 150) * np.array([np.cos(angle), np.sin(angle)])
            links[f"side{node}", node] = f"side{node}"


def _nodes(places: Places, inner: list[str], links: Links, random: Generator) -> Element:
    root, linked = Element("nodes"), {node for link in links for node in link}
    kind = "traffic_light_right_on_red" if random.random() < 0.15 else "traffic_light"
    for name, (x, y) in places.items():
        layout = "incoming" if random.random() < 0.15 else "opposites"
        if name in linked:
            signal = {"type": kind, "tlLayout": layout} if name in inner else {}
            SubElement(root, "node", signal, id=name, x=f"{x:.2f}", y=f"{y:.2f}")
    return root


def _edges(places: Places, inner: list[str], links: dict[tuple[str, str], Street], random: Generator) -> Element:
    """An approach may widen by a turn lane, or be cut just before its stop line, as imported maps often are."""
    root, widening = Element("edges"), random.choice([0, 0.4, 0.9])
    for link, street in links.items():
        length = float(np.linalg.norm(places[link[0]] - places[link[1]]))
        for direction in street.directions:
            start, end = link[::direction]
            sizes = {"numLanes": str(street.lanes), "speed": str(street.speed), "priority": str(street.lanes)}
            edge = SubElement(root, "edge", {"id": f"{start}-{end}", "from": start, "to": end} | sizes)
            widens = street.lanes < 4 and random.random() < widening
            if end in inner and length > 90 and (widens or random.random() < 0.1):
                lanes = " ".join(map(str, range(street.lanes + widens)))
                SubElement(edge, "split", pos=f"{-random.uniform(32, min(110, length - 40)):.0f}", lanes=lanes)
    return root


def _add_greens_for_single_arms(file: Path) -> None:
    """Makes the eight phases of a dual ring from a program of four, where netconvert offers only one or the other."""
    net = read_xml(file)
    arms: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))  # by signal and edge, its lights
    for link in net.iterfind("connection[@tl]"):
        arms[link.attrib["tl"]][link.attrib["from"]].add(int(link.attrib["linkIndex"]))
    for program in net.iter("tlLogic"):
        states, by_arm = [phase.attrib["state"] for phase in program], arms[program.attrib["id"]].values()
        red = ["s" if "s" in colours else "r" for colours in zip(*states, strict=True)]
        for own in by_arm if len(by_arm) <= 4 else ():
            green, yellow = ("".join(on if light in own else off for light, off in enumerate(red)) for on in "Gy")
            if green not in states:
                SubElement(program, "phase", duration="10", state=green)
                SubElement(program, "phase", duration="3", state=yellow)
    ElementTree(net).write(file)


def _run(program: str, folder: Path, options: dict[str, Any]) -> None:
    arguments = [f"--{name}={value}" for name, value in (options | {"xml-validation": "never"}).items()]
    done = subprocess.run([executable(program), *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{program} failed on a generated network: {done.stderr}")
