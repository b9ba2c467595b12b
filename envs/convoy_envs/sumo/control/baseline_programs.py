"""The baselines that are programs, which SUMO runs by itself."""

import math
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import numpy as np

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.audit import longest_reds
from convoy_envs.sumo.control.clearance import duration
from convoy_envs.sumo.control.controller import Control
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.scenario.additional import add_program
from convoy_envs.sumo.scenario.demands import Demand
from convoy_envs.sumo.scenario.files import read_xml
from convoy_envs.sumo.scenario.library import executable, tool
from convoy_envs.sumo.scenario.programs import Phase, Program
from convoy_envs.sumo.scenario.simulation import Simulation

PROGRAMS = ("fixed", "actuated", "webster")
ACTUATED_MAX_GREEN = 50  # seconds; netconvert's default
JAM_SECONDS = 8  # for which a vehicle may stand on a detector before it stops extending the green
LONGEST_CYCLE = 120  # seconds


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
        cycle = _cycle_of(plan, [Phase(state, low, max(low, min(high, cap))) for state, low, high in bounds])
        if cap <= min(least) or _longest_red(cycle) <= plan.longest_red:
            parameters = (("jam-threshold", str(JAM_SECONDS)),) * can_lock_up
            return replace(own, type="actuated", offset="0", phases=cycle, parameters=parameters)
        cap = min(cap, plan.longest_red) - 1


def _cycle_of(plan: SignalPlan, greens: Sequence[Phase]) -> tuple[Phase, ...]:
    """With the agent's changes between them."""
    cycle = []
    for index, green in enumerate(greens):
        cycle += [green, *(Phase(state, seconds, seconds) for state, seconds in plan.changes[index][plan.after(index)])]
    return tuple(cycle)


def _longest_red(cycle: Sequence[Phase]) -> float:
    """The longest that a light can go without green, among those that ever have it."""
    phases = [*cycle, *cycle]
    *times, end = accumulate((phase.longest for phase in phases), initial=0.0)
    reds = longest_reds(list(zip(times, (phase.state for phase in phases), strict=True)), end)
    return float(reds[reds < end].max())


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
    _run([executable("duarouter"), f"--net-file={net}", *inputs, *stretch, *quiet, "-o", vehicles])

    greens = _webster_greens(plans, net, vehicles, window.begin, folder)
    programs = {plan.junction.id: program for plan, program in zip(plans, _one_cycle(plans, greens), strict=True)}
    planned, offsets = _net_with(programs, net, folder), folder / "offsets.add.xml"
    _run([sys.executable, tool("tlsCoordinator.py"), "-n", planned, "-r", vehicles, "-o", offsets])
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
    lost = round(fmean(_lost_seconds(plan) / len(plan.serves) for plan in plans))
    options = ["-b", begin, "-l", lost, "-y", lost, "-g", plans[0].rules.min_green, "--max-cycle", LONGEST_CYCLE, "-u"]
    script, splits = tool("tlsCycleAdaptation.py"), folder / "splits.add.xml"
    _run([sys.executable, script, "-n", _net_with(programs, net, folder), "-r", vehicles, "-o", splits, *options])
    found = {node.get("id"): [float(phase.attrib["duration"]) for phase in node] for node in read_xml(splits)}
    return [found.get(plan.junction.id) or plan.least.tolist() for plan in plans]


def _one_cycle(plans: Sequence[SignalPlan], greens: Sequence[Sequence[float]]) -> list[Program]:
    """The splits at the longest cycle that any signal needs, or a shorter one if the limits demand it."""
    cycle = math.ceil(
        max(np.maximum(it, plan.least).sum() + _lost_seconds(plan) for plan, it in zip(plans, greens, strict=True))
    )
    shortest = max(plan.least.sum() + _lost_seconds(plan) for plan in plans)
    while True:
        programs = [_stretched(plan, own, cycle) for plan, own in zip(plans, greens, strict=True)]
        kept = (_longest_red(it.phases) <= plan.longest_red for plan, it in zip(plans, programs, strict=True))
        if cycle <= shortest or all(kept):
            return programs
        cycle -= 1


def _stretched(plan: SignalPlan, shares: Sequence[float], cycle: int) -> Program:
    """Each spare second goes to the green that is furthest below its share."""
    seconds = plan.least.copy()
    for _ in range(cycle - _lost_seconds(plan) - seconds.sum()):
        if (room := seconds + 1 <= plan.longest).any():
            seconds[np.where(room, seconds / np.maximum(shares, 1), np.inf).argmin()] += 1
    greens = [Phase(state, own, own) for state, own in zip(plan.junction.greens, seconds.tolist(), strict=True)]
    return Program("static", "0", _cycle_of(plan, greens), frozenset())


def _lost_seconds(plan: SignalPlan) -> int:
    return sum(duration(plan.changes[green][plan.after(green)]) for green in range(len(plan.serves)))


def _net_with(programs: Mapping[str, Program], net: Path, folder: Path) -> Path:
    """The tools read programs from the network's own file."""
    root, seen = read_xml(net), set()
    for logic in root.findall("tlLogic"):
        if (signal := logic.attrib["id"]) in seen:
            root.remove(logic)
        elif signal in programs:
            logic.clear()
            add_program(logic, signal, programs[signal])
        seen.add(signal)
    ElementTree.ElementTree(root).write(path := folder / "webster.net.xml", encoding="utf-8")
    return path


def _run(command: Sequence[object]) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = "\n".join(done.stderr.strip().splitlines()[-3:])
        raise Refusal(f"SUMO's tools cannot plan this scenario, so take webster out of env.baselines:\n{cause}")
