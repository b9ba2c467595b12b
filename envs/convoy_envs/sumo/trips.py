"""An episode's metrics, from SUMO's own trip output."""

from pathlib import Path
from statistics import fmean
from xml.parsers import expat


def trip_metrics(trip_file: Path) -> dict[str, float]:
    """`delay`: the mean seconds lost on the road and before entering it. Absent if no vehicle was due.

    Unfinished and never-departed vehicles count, so that blocking the entrances does not pay.
    """
    delays: list[float] = []

    def visit(tag: str, attributes: dict[str, str]) -> None:
        if tag == "tripinfo":
            delays.append(float(attributes["timeLoss"]) + float(attributes["departDelay"]))

    parser = expat.ParserCreate()  # builds no tree, since this runs after every training episode
    parser.StartElementHandler = visit
    parser.Parse(trip_file.read_bytes(), True)
    return {"delay": fmean(delays)} if delays else {}
