"""Writes the additional files that Convoy loads beside the scenario's own."""

import math
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from xml.etree import ElementTree

from convoy_envs.sumo.scenario.network import Network
from convoy_envs.sumo.scenario.programs import Program

PROGRAM_ID = "convoy"


def write_detectors(network: Network, meters: float, path: Path) -> Path:
    """A detector on each incoming lane, which counts the vehicles near its stop line with no Python call for each."""
    root = ElementTree.Element("additional")
    for lane, name, length in zip(network.lanes, network.detectors, network.lengths.tolist(), strict=True):
        # Given an end and a length, SUMO continues the detector upstream of a lane that is too short.
        place = {"lane": lane, "endPos": str(length), "length": str(meters), "friendlyPos": "true"}
        ElementTree.SubElement(root, "laneAreaDetector", place, id=name, file="NUL")
    return _write(root, path)


def write_programs(logics: Iterable[ElementTree.Element], path: Path) -> Path:
    """SUMO runs the program that it loads last."""
    path.write_text(programs_as_xml(logics), encoding="utf-8")
    return path


def programs_as_xml(logics: Iterable[ElementTree.Element], name: str = PROGRAM_ID) -> str:
    """SUMO refuses a `name` that one of the signals has already."""
    root = ElementTree.Element("additional")
    root.extend(map(deepcopy, logics))
    for logic in root:
        logic.set("programID", name)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def logic_of(signal: str, program: Program) -> ElementTree.Element:
    logic = ElementTree.Element("tlLogic", id=signal, type=program.type, programID=PROGRAM_ID, offset=program.offset)
    for phase in program.phases:
        limited = phase.limited
        times = {"minDur": limited.shortest, "maxDur": limited.longest} if limited.varies else {}
        bounds = {key: f"{seconds:.10g}" for key, seconds in times.items() if seconds < math.inf}
        ElementTree.SubElement(logic, "phase", {"duration": f"{phase.planned:g}", "state": phase.state} | bounds)
    for key, value in program.parameters:
        ElementTree.SubElement(logic, "param", key=key, value=value)
    return logic


def write_signal_logging(network: Network, log: Path, path: Path) -> Path:
    """Makes SUMO write every change of state to `log`."""
    root = ElementTree.Element("additional")
    for junction in network.junctions:
        ElementTree.SubElement(root, "timedEvent", type="SaveTLSSwitchStates", source=junction.id, dest=str(log))
    return _write(root, path)


def _write(root: ElementTree.Element, path: Path) -> Path:
    ElementTree.ElementTree(root).write(path, encoding="utf-8")
    return path
