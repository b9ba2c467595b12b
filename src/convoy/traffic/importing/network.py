"""Turns a map into a SUMO network, with netconvert."""

import gzip
import math
import re
import shutil
import zlib
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario.files import root_tag
from convoy_envs.sumo.scenario.library import run_tool, tool

USUAL_METERS, MOST_METERS = 500, 20_000  # from the point of --around
MOST_MAP_BYTES = 2**30
METERS_A_DEGREE = 111_320  # of latitude
FROM_OSM = """
    --geometry.remove --ramps.guess --junctions.join --junctions.join-dist=15 --osm.turn-lanes --osm.lane-access
    --tls.guess-signals --tls.discard-simple --tls.join --tls.default-type=static
    --tls.allred.time=2 --tls.crossing-min.time=7 --tls.crossing-clearance.time=7
    --sidewalks.guess --crossings.guess --no-turnarounds.tls --no-turnarounds.geometry
    --keep-edges.by-vclass=passenger --keep-edges.components=1 --remove-edges.isolated --output.street-names
"""


def kind_of(file: Path) -> str:
    """`osm` or `net`."""
    try:
        if file.stat().st_size > MOST_MAP_BYTES:
            raise Refusal(
                f"{file} is over {MOST_MAP_BYTES >> 30} GiB. Cut your town out of it, as osmium extract does."
            )
        kind = root_tag(file.absolute())
    except OSError as error:
        raise Refusal(f"Cannot read the map {file}: {error.strerror or error}.") from None
    except (ElementTree.ParseError, EOFError, zlib.error):
        kind = ""
    if kind not in ("osm", "net"):
        raise Refusal(
            f"{file} is neither OpenStreetMap's XML nor a SUMO network, plain or gzipped. "
            "Convert a .pbf or .bz2 file first, as in: osmium cat town.osm.pbf -o town.osm"
        )
    return kind


def write_network(source: Path, destination: Path, around: str | None, left_hand: bool) -> None:
    """A SUMO network is only copied, unless `around` cuts it."""
    from sumolib.miscutils import openz

    is_osm = kind_of(source) == "osm"
    if left_hand and not is_osm:
        raise Refusal("--left-hand is for OpenStreetMap. A SUMO network already says on which side traffic keeps.")
    try:  # netconvert would split the user's path at commas
        with openz(str(source.absolute()), "rb") as given, destination.open("wb") as copy:
            shutil.copyfileobj(given, copy)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Refusal(f"{source} is damaged: {error}. Fetch it again.") from None
    if not (is_osm or around):
        return
    options = [f"--{'osm-files' if is_osm else 'sumo-net-file'}={destination.name}", "--xml-validation=never"]
    if is_osm:
        types = shutil.copy(tool("../data/typemap/osmNetconvert.typ.xml"), destination.parent)
        urban = shutil.copy(tool("../data/typemap/osmNetconvertUrbanDe.typ.xml"), destination.parent)
        options += [*FROM_OSM.split(), f"--type-files={Path(types).name},{Path(urban).name}", f"--lefthand={left_hand}"]
    options += [_boundary(around, is_osm or _has_a_projection(destination))] if around else []
    fix = ". Check that --around names a point on it, with the latitude first" if around else ""
    failure = f"netconvert could not make a network of {source}{fix}"
    run_tool("netconvert", *options, "-o", "cut.xml", failure=failure, folder=destination.parent)
    (destination.parent / "cut.xml").replace(destination)
    for file in destination.parent.glob("*.typ.xml"):
        file.unlink()
    strip_header(destination)


def strip_header(file: Path) -> None:
    """SUMO's tools note the time and their paths there, so equal inputs would not give equal files."""
    file.write_bytes(re.sub(rb"<!-- generated on .*?-->\s*", b"", file.read_bytes(), count=1, flags=re.DOTALL))


def _boundary(around: str, is_geographic: bool) -> str:
    try:
        first, second, meters, *_ = numbers = [*map(float, around.split(",")), USUAL_METERS]
    except ValueError:
        numbers = []
    on_earth = numbers and (not is_geographic or (abs(first) < 90 and abs(second) <= 180))
    if not (on_earth and len(numbers) <= 4 and math.isfinite(first + second) and 0 < meters <= MOST_METERS):
        form = (
            "a latitude and a longitude, as in 50.868,9.707" if is_geographic else "this network's x and y, as in 900,0"
        )
        raise Refusal(
            f"--around {around} is no point. Give {form}, and if you like up to {MOST_METERS:,} metres after them."
        )
    if not is_geographic:
        return f"--keep-edges.in-boundary={first - meters},{second - meters},{first + meters},{second + meters}"
    north = meters / METERS_A_DEGREE
    east = north / math.cos(math.radians(first))
    return f"--keep-edges.in-geo-boundary={second - east},{first - north},{second + east},{first + north}"


def _has_a_projection(net: Path) -> bool:
    with net.open("rb") as stream:
        nodes = (node for _, node in ElementTree.iterparse(stream, ["start"]) if node.tag == "location")
        return any(node.get("projParameter", "!") != "!" for node in islice(nodes, 1))
