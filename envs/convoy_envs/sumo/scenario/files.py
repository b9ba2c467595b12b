"""Looks into a scenario's XML files, for what SUMO does not tell through TraCI."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario.library import Sumo


def input_files(sumo: Sumo, option: str) -> list[Path]:
    return [Path(name.strip()) for name in sumo.simulation.getOption(option).split(",") if name.strip()]


def elements(files: Iterable[Path], *tags: str) -> Iterator[ElementTree.Element]:
    """The elements with one of `tags`, or else all, including those in included files."""
    for file in files:
        for node in read_xml(file).iter():
            if node.tag == "include":
                yield from elements([file.parent / node.attrib["href"]], *tags)
            elif node.tag in tags or not tags:
                yield node


def states_with_a_minimum(sumo: Sumo) -> dict[tuple[str, str], set[str]]:
    """By signal and program, those whose phases name a `minDur`. TraCI gives the duration if a phase names none."""
    found: dict[tuple[str, str], set[str]] = defaultdict(set)
    for logic in elements([*input_files(sumo, "net-file"), *input_files(sumo, "additional-files")], "tlLogic"):
        states = {phase.attrib["state"] for phase in logic.iter("phase") if "minDur" in phase.attrib}
        found[logic.attrib["id"], logic.get("programID", "<unknown>")] |= states
    return found


def require_network(file: Path) -> None:
    """SUMO ends the whole process if it is given a map that is no network of its own."""
    with suppress(OSError, ElementTree.ParseError):  # SUMO names these faults itself
        if (tag := root_tag(file)) != "net":
            fix = f"Convert it: convoy-signals import {shlex.quote(str(file))} -o town"
            raise Refusal(
                f"{file} is no SUMO network: it begins with <{tag}>. {fix if tag == 'osm' else 'Name a .net.xml.'}"
            )


def root_tag(file: Path) -> str:
    """It reads only the file's beginning."""
    from sumolib.miscutils import openz

    with openz(str(file), "rb") as stream:
        return next(ElementTree.iterparse(stream, ["start"]))[1].tag


def read_xml(file: Path) -> ElementTree.Element:
    from sumolib.miscutils import openz

    with openz(str(file), "rb") as stream:
        return ElementTree.parse(stream).getroot()
