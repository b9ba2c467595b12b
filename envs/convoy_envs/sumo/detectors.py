"""Lane-area detectors, which count the vehicles near a stop line with no Python call for each vehicle."""

from pathlib import Path
from xml.etree import ElementTree

from convoy_envs.sumo.network import Network


def write_detectors(network: Network, meters: float, path: Path) -> Path:
    """Write an additional file with one detector for each incoming lane, named after that lane."""
    root = ElementTree.Element("additional")
    for lane, length in zip(network.lanes, network.lengths.tolist(), strict=True):
        # Given an end and a length, SUMO continues the detector upstream of a lane that is too short.
        place = {"lane": lane, "endPos": str(length), "length": str(meters), "friendlyPos": "true"}
        ElementTree.SubElement(root, "laneAreaDetector", place, id=lane, file="NUL")
    ElementTree.ElementTree(root).write(path, encoding="utf-8")
    return path
