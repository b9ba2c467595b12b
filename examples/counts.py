"""Fills in a counts sheet as a survey would, from a simulated hour of random traffic on the network beside it.

    python examples/counts.py FOLDER [VEHICLES [SEED]]

FOLDER is what `convoy-signals import` writes without counts. The sheet gets a row for each quarter of an hour.
"""

import csv
import sys
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

from convoy_envs.sumo.scenario.library import run_tool

BEGIN, QUARTER = 7 * 3600, 900


def survey(net: Path, vehicles: int, seed: int) -> Counter[tuple[str, str, int]]:
    """By the two edges of a turn, and the quarter."""
    period = ("--begin", BEGIN, "--end", BEGIN + 4 * QUARTER, "--seed", seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trips = ("--insertion-rate", vehicles, "--fringe-factor=10", "--lanes", "--min-distance=300")
        run_tool("randomTrips.py", "-n", net, "-r", "true.xml", *trips, *period, failure="No traffic", folder=folder)
        output = ("--vehroute-output=seen.xml", "--vehroute-output.exit-times", "--vehroute-output.write-unfinished")
        run_tool("sumo", "-n", net, "-r", "true.xml", *output, *period, failure="No simulation", folder=folder)
        routes = list(ElementTree.parse(folder / "seen.xml").iter("route"))
    return Counter(
        (*turn, int(float(second) - BEGIN) // QUARTER)
        for route in routes
        for turn, second in zip(pairwise(route.get("edges").split()), route.get("exitTimes").split(), strict=False)
    )


def fill(folder: Path, vehicles: int = 2000, seed: int = 1) -> None:
    seen = survey(folder.absolute() / "town.net.xml", vehicles, seed)
    with (sheet := folder / "counts.csv").open(encoding="utf-8-sig") as stream:
        rows = {(row["from edge"].lstrip("'"), row["to edge"].lstrip("'")): row for row in csv.DictReader(stream)}
    with sheet.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, list(next(iter(rows.values()))))
        writer.writeheader()
        for turn, row in rows.items():
            for quarter, (begin, end) in enumerate(pairwise(["07:00", "07:15", "07:30", "07:45", "08:00"])):
                writer.writerow(row | {"begin": begin, "end": end, "count": seen[*turn, quarter]})


if __name__ == "__main__":
    fill(Path(*sys.argv[1:2] or sys.exit(__doc__)), *map(int, sys.argv[2:]))
