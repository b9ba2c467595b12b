"""Checks a timing plan under plain `sumo`, beside the city's plan and Webster's, on seeds that its search never saw.

    python benchmarks/plans.py SUMOCFG PLAN [SEEDS]

SUMO runs as the sumocfg says, with its teleports, and until all have arrived if the file names no end.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

from convoy.traffic.timing.site import PlanSite, settings_of
from convoy_envs.sumo.scenario.additional import logic_of, write_programs
from convoy_envs.sumo.scenario.files import elements
from convoy_envs.sumo.scenario.library import run_tool
from convoy_envs.sumo.scenario.people import USUAL_OCCUPANCY
from convoy_envs.sumo.scenario.simulation import Simulation
from convoy_envs.sumo.scenario.sumocfg import read_sumocfg


def delays(sumocfg: Path, plan: Path | None, seed: int, folder: Path) -> tuple[float, float]:
    """Of a vehicle and of a person. Passengers are those that `personNumber` names, or else the usual ones."""
    files = read_sumocfg(sumocfg).files
    own = files.get("additional-files", [])
    loaded = [f"--additional-files={','.join(map(str, [*own, plan]))}"] if plan else []
    output = ("--tripinfo-output=trips.xml", "--tripinfo-output.write-unfinished", "--tripinfo-output.write-undeparted")
    run_tool("sumo", "-c", sumocfg, *loaded, *output, "--seed", seed, failure="SUMO failed", folder=folder)
    given = list(elements([*files["route-files"], *own], "vType", "flow", "vehicle", "trip"))
    usual = {it.get("id"): USUAL_OCCUPANCY.get(it.get("vClass"), 1) for it in given if it.tag == "vType"}
    named = {it.get("id"): 1 + int(it.get("personNumber")) for it in given if it.get("personNumber")}
    trips, lost, people = ElementTree.parse(folder / "trips.xml").getroot(), [], []
    for trip in trips.iter("tripinfo"):
        lost.append(float(trip.get("timeLoss")) + float(trip.get("departDelay")))
        name = trip.get("id")
        people.append(named.get(name) or named.get(name.rpartition(".")[0]) or usual.get(trip.get("vType"), 1))
    walks = [max(float(it.get("timeLoss")), float(it.get("waitingTime"))) for it in trips.iter("walk")]
    return fmean(lost), fmean([*lost, *walks], [*people, *[1] * len(walks)])


def main(sumocfg: Path, plan: Path, seeds: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        with closing(Simulation()) as simulation:
            site = PlanSite(simulation, settings_of(sumocfg, []))
            logics = map(logic_of, (it.junction.id for it in site.signals), site.webster())
            webster = write_programs(logics, Path(name, "webster.add.xml"))
        print("| Plan | A vehicle, s | A person, s |\n|---|--:|--:|")
        for label, file in (("the city's", None), ("Webster's", webster), ("the new one", plan)):
            runs = [delays(sumocfg, file, seed, Path(name)) for seed in range(1, seeds + 1)]
            print(f"| {label} | {' | '.join(f'{fmean(column):.1f}' for column in zip(*runs, strict=True))} |")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), int(*sys.argv[3:] or [5]))
