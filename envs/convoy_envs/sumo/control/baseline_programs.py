"""The baselines that are programs, which SUMO runs by itself."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import numpy as np

from convoy_envs.sumo.control.controller import Control
from convoy_envs.sumo.control.cycles import (
    LONGEST_CYCLE,
    cycle_of,
    keeps_reds_short,
    lost_seconds,
    shortest_cycle,
    stretched,
)
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.scenario.additional import logic_of
from convoy_envs.sumo.scenario.demands import Demand
from convoy_envs.sumo.scenario.files import read_xml
from convoy_envs.sumo.scenario.library import run_tool
from convoy_envs.sumo.scenario.programs import Phase, Program
from convoy_envs.sumo.scenario.simulation import Simulation

PROGRAMS = ("fixed", "actuated", "webster")
ACTUATED_MAX_GREEN = 50  # seconds; netconvert's default
JAM_SECONDS = 8  # for which a vehicle may stand on a detector before it stops extending the green


def written_programs(name: str | None, control: Control, simulation: Simulation, demand: Demand) -> dict[str, Program]:
    """By signal. There are none for `fixed` and the scenario's other programs, which run whatever limits they break."""
    if name == "webster":
        return _webster(control.plans, simulation.files, demand, simulation.scratch)
    if name == "actuated":
        return {plan.junction.id: _actuated(plan, control.can_lock_up) for plan in control.plans}
    return {}


def _actuated(plan: SignalPlan, can_lock_up: bool) -> Program:
    """SUMO's gap-based control: a green goes on, up to its longest, while vehicles keep coming.

    Its jam-threshold helps it where a network can lock up, and costs it a little elsewhere.
    """
    own, least = plan.junction.program, plan.least.tolist()
    longest = [
        max(low, limit if limit < np.inf else max(stage.green.longest, ACTUATED_MAX_GREEN))
        for stage, low, limit in zip(own.stages, least, plan.longest, strict=True)
    ]
    cap = max(longest)
    while True:  # the longest greens are cut until no red is too long
        bounds = zip(plan.junction.greens, least, longest, strict=True)
        cycle = cycle_of(plan, [Phase(state, low, max(low, min(high, cap))) for state, low, high in bounds])
        if cap <= min(least) or keeps_reds_short(plan, cycle):
            parameters = (("jam-threshold", str(JAM_SECONDS)),) * can_lock_up
            return replace(own, type="actuated", offset="0", phases=cycle, parameters=parameters)
        cap = min(cap, plan.longest_red) - 1


def _webster(
    plans: Sequence[SignalPlan], files: Mapping[str, Sequence[Path]], demand: Demand, folder: Path
) -> dict[str, Program]:
    """A coordinated fixed-time plan by SUMO's own tools: Webster's cycle and splits, then offsets.

    It is planned on a sample of the demand that no evaluation uses.
    """
    (net,), vehicles = files["net-file"], folder / "webster.rou.xml"
    window, scale = demand.window, float(demand.options.values.get("scale", 1))
    inputs = [
        f"--{key}={','.join(map(str, files[key]))}" for key in ("route-files", "additional-files") if files.get(key)
    ]
    stretch = [f"--begin={window.begin}", f"--end={window.begin + window.evaluation}", f"--scale={scale}"]
    quiet = ["--ignore-errors", "--xml-validation=never", "--alternatives-output=NUL", "--skip-new-routes"]
    _run("duarouter", f"--net-file={net}", *inputs, *stretch, *quiet, "-o", vehicles)

    greens = _webster_greens(plans, net, vehicles, window.begin, folder)
    programs = {plan.junction.id: program for plan, program in zip(plans, _one_cycle(plans, greens), strict=True)}
    planned, offsets = _net_with(programs, net, folder), folder / "offsets.add.xml"
    _run("tlsCoordinator.py", "-n", planned, "-r", vehicles, "-o", offsets)
    by_signal = {node.get("id"): str(round(float(node.attrib["offset"]))) for node in read_xml(offsets)}
    return {signal: replace(program, offset=by_signal.get(signal, "0")) for signal, program in programs.items()}


def _webster_greens(
    plans: Sequence[SignalPlan], net: Path, vehicles: Path, begin: int, folder: Path
) -> list[list[float]]:
    """The green times, N x [G].

    SUMO's tool treats every phase with a green as a stage, so it gets only the stages and their lost time.
    """
    programs = {}
    for plan in plans:
        # It counts only the flows that have priority, and a turn that never gets any has to be served too.
        states = [plan.junction.greens[green] for green in range(len(plan.serves))]
        never = [all(state[light] != "G" for state in states) for light in range(len(states[0]))]
        states = ["".join("G" if it == "g" and never[k] else it for k, it in enumerate(state)) for state in states]
        programs[plan.junction.id] = Program("static", "0", tuple(Phase(it, 30, 30) for it in states), frozenset())
    lost = round(fmean(lost_seconds(plan) / len(plan.serves) for plan in plans))
    options = ["-b", begin, "-l", lost, "-y", lost, "-g", plans[0].rules.min_green, "--max-cycle", LONGEST_CYCLE, "-u"]
    splits = folder / "splits.add.xml"
    _run("tlsCycleAdaptation.py", "-n", _net_with(programs, net, folder), "-r", vehicles, "-o", splits, *options)
    found = {node.get("id"): [float(phase.attrib["duration"]) for phase in node] for node in read_xml(splits)}
    return [found.get(plan.junction.id) or plan.least.tolist() for plan in plans]


def _one_cycle(plans: Sequence[SignalPlan], greens: Sequence[Sequence[float]]) -> list[Program]:
    """The splits at the longest cycle that any signal needs, or a shorter one if the limits demand it."""
    cycle = math.ceil(
        max(np.maximum(it, plan.least).sum() + lost_seconds(plan) for plan, it in zip(plans, greens, strict=True))
    )
    shortest = max(map(shortest_cycle, plans))
    while True:
        programs = [stretched(plan, own, cycle) for plan, own in zip(plans, greens, strict=True)]
        kept = (keeps_reds_short(plan, it.phases) for plan, it in zip(plans, programs, strict=True))
        if cycle <= shortest or all(kept):
            return programs
        cycle -= 1


def _net_with(programs: Mapping[str, Program], net: Path, folder: Path) -> Path:
    """The tools read programs from the network's own file."""
    root, seen = read_xml(net), set()
    for logic in root.findall("tlLogic"):
        if (signal := logic.attrib["id"]) in seen:
            root.remove(logic)
        elif signal in programs:
            root[list(root).index(logic)] = logic_of(signal, programs[signal])
        seen.add(signal)
    _give_each_link_a_light(root)
    ElementTree.ElementTree(root).write(path := folder / "webster.net.xml", encoding="utf-8")
    return path


def _give_each_link_a_light(net: ElementTree.Element) -> None:
    """The tools take a signal's n-th link to have the n-th light. A city's links may share lights, or skip some."""
    by_signal = defaultdict(list)
    for link in net.iterfind("connection[@tl]"):
        if int(link.attrib["linkIndex"]) >= 0:
            by_signal[link.attrib["tl"]].append(link)
    for logic in net.iter("tlLogic"):
        links = by_signal[logic.attrib["id"]]
        links.sort(key=lambda it: (it.attrib["from"].startswith(":"), int(it.attrib["linkIndex"])))
        for phase in logic.iter("phase"):
            phase.set("state", "".join(phase.attrib["state"][int(it.attrib["linkIndex"])] for it in links))
        for light, link in enumerate(links):
            link.set("linkIndex", str(light))


def _run(name: str, *arguments: object) -> None:
    run_tool(name, *arguments, failure="SUMO's tools cannot plan this scenario, so take webster out of env.baselines")
