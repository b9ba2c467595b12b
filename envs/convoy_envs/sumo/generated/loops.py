"""Induction loops for a random town, as a city lays them: on most approaches, at the stop line or well before it."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement

from numpy.random import Generator


def write_loops(net: Any, file: Path, random: Generator) -> Path:
    root, share, farthest = Element("additional"), random.uniform(0.25, 1.1), random.choice([3, 40, 100, 200])
    for edge in (it for it in net.getEdges() if it.getTLS()):
        before = random.uniform(0.3, 1) * farthest
        for lane in edge.getLanes() if random.random() < share else ():
            if not lane.allows("pedestrian"):
                place = {"lane": lane.getID(), "pos": f"{max(lane.getLength() - before, 0):.1f}"}
                SubElement(root, "inductionLoop", place, id=lane.getID(), period="300", file="NUL")
    ElementTree(root).write(file)
    return file
