"""Random towns: a network of signals, and an hour of demand for it."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.generated.demand import LOADS, write_demand
from convoy_envs.sumo.generated.loops import write_loops
from convoy_envs.sumo.generated.programs import time_programs, vary_programs
from convoy_envs.sumo.generated.roads import draw_modes, write_network
from convoy_envs.sumo.scenario.window import HOUR

USUAL_SIGNALS = (1, 9)
MOST_SIGNALS = 1024
WITH_LOOPS = 0.5  # the share of towns whose only detectors they are
TIMED = 0.75  # the share of towns whose programs were planned for their demand


def generate(
    folder: Path | str,
    seed: int,
    signals: int | tuple[int, int] = USUAL_SIGNALS,
    *,
    for_training: bool = False,
    loads: tuple[float, float] = LOADS,
    least_greens: bool = True,
) -> Path:
    """Write the town of an evaluation episode with this seed into `folder`, and return its sumocfg.

    `signals` is their number, or a range. Towns `for_training` come from a random stream of their own.
    The busiest junction's demand over its capacity is drawn from the range `loads`.
    Without `least_greens` no program states any, so that they cannot clash with a limit.
    """
    from sumolib.net import readNet

    least, most = signal_range(signals)
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(for_training),)))
    modes = draw_modes(random)
    files = {"net-file": write_network(folder, random, int(random.integers(least, most + 1)), modes)}
    vary_programs(files["net-file"], random, modes.pedestrians, least_greens)
    net = readNet(str(files["net-file"]), withPrograms=True, withFoes=False)
    files["route-files"] = folder / "town.rou.xml"
    flows = write_demand(net, files["route-files"], random, modes, loads)
    if random.random() < WITH_LOOPS:
        files["additional-files"] = write_loops(net, folder / "town.add.xml", random)
    if random.random() < TIMED:
        time_programs(files["net-file"], net, flows, random, error=random.uniform(0.05, 0.35))
    root = ElementTree.Element("configuration")
    for option, value in ({option: it.name for option, it in files.items()} | {"end": str(HOUR)}).items():
        ElementTree.SubElement(root, option, value=value)
    ElementTree.ElementTree(root).write(file := folder / "town.sumocfg")
    return file


def signal_range(signals: int | tuple[int, int]) -> tuple[int, int]:
    least, most = np.resize(signals, 2).tolist()
    if not 1 <= least <= most <= MOST_SIGNALS:
        raise Refusal(f"env.generated_signals={signals} must be from 1 to {MOST_SIGNALS}, or a rising range of such.")
    return least, most
