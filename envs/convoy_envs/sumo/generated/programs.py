"""Gives netconvert's signal programs what those of real towns have."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
from numpy.random import Generator

from convoy_envs.sumo.generated.demand import Link, needed_shares
from convoy_envs.sumo.scenario.files import read_xml
from convoy_envs.sumo.scenario.programs import LONGEST_HEAD_START

SHORTEST_STAGE = 6  # seconds; netconvert's shorter phases are clearances
CYCLES = (50, 120)  # seconds


def vary_programs(file: Path, random: Generator, has_crossings: bool, least_greens: bool) -> None:
    net = read_xml(file)
    if not has_crossings and random.random() < 0.2:
        _add_greens_for_single_arms(net)
    if random.random() < 0.25:
        for phase, seconds in _least_greens(net, random):  # drawn in any case, so that the traffic stays the same
            phase.attrib |= {"minDur": f"{seconds:.0f}"} if least_greens else {}
    ElementTree(net).write(file)


def _add_greens_for_single_arms(net: Element) -> None:
    """Makes the eight phases of a dual ring from a program of four, where netconvert offers only one or the other."""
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


def _least_greens(net: Element, random: Generator) -> Iterator[tuple[Element, float]]:
    """A city may hold its main stages for most of their planned time, so that each change is a long commitment."""
    for phase in net.iter("phase"):
        if (seconds := _seconds(phase)) >= 15:
            yield phase, random.uniform(0.3, 1) * seconds


def time_programs(file: Path, net: Any, flows: dict[Link, float], random: Generator, error: float) -> None:
    """Webster's cycle and splits, from counts that are out of date by about the share `error`."""
    root = read_xml(file)
    for program in root.iter("tlLogic"):
        stages = [it for it in program if "y" not in it.attrib["state"] and _seconds(it) >= SHORTEST_STAGE]
        shares = needed_shares(net.getTLS(program.attrib["id"]), flows, [it.attrib["state"] for it in stages])
        shares = (shares + 0.01) * random.lognormal(0, error, len(stages))
        lost = sum(map(_seconds, program)) - sum(map(_seconds, stages))
        cycle = np.clip((1.5 * lost + 5) / max(1 - shares.sum(), 0.01), *CYCLES)
        for stage, seconds in zip(stages, (cycle - lost) * shares / shares.sum(), strict=True):
            least = max(float(stage.get("minDur", 0)), min(_seconds(stage), LONGEST_HEAD_START + 1))
            stage.set("duration", f"{max(seconds, least):.0f}")
    ElementTree(root).write(file)


def _seconds(phase: Element) -> float:
    return float(phase.attrib["duration"])
