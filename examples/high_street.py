"""Writes a made-up high street with three signals, in the format of OpenStreetMap.

python examples/high_street.py town.osm
"""

import sys
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

SIDE_STREETS = {0: "Mill Road", 260: "Bäckerstraße", 600: "Station Road"}  # by metres from the first
ARM = 250  # metres
LATITUDE, LONGITUDE, METERS_A_DEGREE = 50.0, 8.0, (111_320, 71_555)


def build(file: Path) -> None:
    root, ids, ways = Element("osm", version="0.6"), {}, []

    def tagged(kind: str, tags: dict[str, str], **attributes: str) -> Element:
        element = SubElement(root, kind, attributes)
        element.extend(Element("tag", k=key, v=value) for key, value in tags.items())
        return element

    def node(east: int, north: int) -> str:
        if (east, north) not in ids:
            ids[east, north] = str(len(ids) + 1_000_000_001)
            lat, lon = LATITUDE + north / METERS_A_DEGREE[0], LONGITUDE + east / METERS_A_DEGREE[1]
            tags = {"highway": "traffic_signals"} if east in SIDE_STREETS and not north else {}
            tagged("node", tags, id=ids[east, north], lat=f"{lat:.7f}", lon=f"{lon:.7f}")
        return ids[east, north]

    for east in SIDE_STREETS:  # their ids end in 1, 2 and 3
        node(east, 0)
    along = [node(east, 0) for east in (-ARM, *SIDE_STREETS, max(SIDE_STREETS) + ARM)]
    ways.append((along, {"name": "High Street", "highway": "primary", "lanes": "4", "maxspeed": "50"}))
    for east, name in SIDE_STREETS.items():
        across = [node(east, north) for north in (-ARM, 0, ARM)]
        ways.append((across, {"name": name, "highway": "tertiary", "maxspeed": "30"}))
    for number, (nodes, tags) in enumerate(ways, 1):
        tagged("way", tags, id=str(number)).extend(Element("nd", ref=it) for it in nodes)
    ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


if __name__ == "__main__":
    build(Path(*sys.argv[1:2] or sys.exit(__doc__)))
