"""Reads counts from SUMO's edge data."""

import math
from pathlib import Path
from xml.etree.ElementTree import ParseError

from convoy.traffic.importing.counts import SHORTEST_INTERVAL, Count
from convoy.traffic.importing.places import Places
from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario.files import read_xml
from convoy_envs.sumo.scenario.window import seconds_in


def from_edge_data(file: Path, places: Places) -> tuple[list[Count], list[str]]:
    """SUMO does not count a vehicle that starts on an edge as having entered it, so the two are added."""
    try:
        intervals = list(read_xml(file.absolute()).iter("interval"))
    except (ParseError, EOFError) as error:
        raise Refusal(f"{file} is not valid XML: {error}.") from None
    counts: list[Count] = []
    left_out = set()
    for interval in intervals:
        for node in interval:
            names = [node.get("id", "")] if node.tag == "edge" else [node.get("from", ""), node.get("to", "")]
            keys = ("entered", "departed") if "entered" in node.attrib else ("count",)
            source = f"{file}, {node.tag} {' to '.join(names)} from second {interval.get('begin')}"
            try:
                begin, end = (round(seconds_in(interval.attrib[key])) for key in ("begin", "end"))
                given = [float(node.attrib[key]) for key in keys if key in node.attrib]
                if not math.isfinite(sum(given)):
                    raise ValueError
            except (KeyError, TypeError, ValueError):
                raise Refusal(f"{source}: its begin, its end or its count is missing, or is no number.") from None
            if interval is intervals[-1] and counts and 0 <= end - begin < SHORTEST_INTERVAL:
                continue  # the rest of a run, after its last whole interval
            if given and places.has(place := tuple(names)):
                counts.append(Count(place, begin, end, sum(given), source))
            elif any(given) and not names[0].startswith(":"):
                left_out.add(" to ".join(names))
    if not counts:
        raise Refusal(
            f"{file} has no count on this network's roads. It needs intervals with <edge id entered> or "
            "<edgeRelation from to count>, whose ids are those of MAP."
        )
    note = f"{len(left_out)} counted places are left out, since cars cannot use them in this network, such as"
    return counts, [f"{note} {', '.join(sorted(left_out)[:3])}."] * bool(left_out)
