"""A NEMA ring-barrier controller as a cycle of stages."""

from itertools import zip_longest
from xml.etree import ElementTree

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario.files import elements, input_files
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.programs import GREEN, Phase, Program

NEMA = 4  # TraCI's number for the type


def read_nema(sumo: Sumo, signal: str, crossings: frozenset[int]) -> Program | None:
    """The rings' phases side by side, as in 1+5, 2+6, 3+7, 4+8. None if the signal is of another type.

    It reads the files, since TraCI does not tell a phase's yellow and red times.
    """
    active = sumo.trafficlight.getProgram(signal)
    if not any(it.programID == active and it.type == NEMA for it in sumo.trafficlight.getAllProgramLogics(signal)):
        return None
    wanted = {"id": signal, "programID": active, "type": "NEMA"}
    files = [*input_files(sumo, "net-file"), *input_files(sumo, "additional-files")]
    logic = next(node for node in elements(files, "tlLogic") if wanted.items() <= node.attrib.items())
    stages = _side_by_side(logic, signal)
    phases = []
    for now, then in zip(stages, [*stages[1:], stages[0]], strict=True):
        ending = [phase for phase in now if phase not in then] or now
        least = max(_seconds(phase, "minDur") for phase in now)
        state, coming = _together(now), _together(then)
        split = max(least, min(_seconds(phase, "maxDur") for phase in ending))
        phases.append(Phase(state, least, split, duration=split))
        stops = [
            old in GREEN and (new not in GREEN or old + new == "Gg") for old, new in zip(state, coming, strict=True)
        ]
        for key, colour in (("yellow", "y"), ("red", "r")):
            shown = (("r" if k in crossings else colour) if stops[k] else old for k, old in enumerate(state))
            if seconds := max(float(phase.get(key, 0)) for phase in ending):
                phases.append(Phase("".join(shown), seconds, seconds))
    return Program("actuated", "0", tuple(phases), crossings, whole_stages=True)


def _side_by_side(logic: ElementTree.Element, signal: str) -> list[list[ElementTree.Element]]:
    """A ring with fewer phases on one side of the barrier stays in its last."""
    by_name = {phase.get("name"): phase for phase in logic.iter("phase")}
    lists = {node.get("key"): node.get("value", "").replace(" ", "").split(",") for node in logic.iter("param")}
    barriers = {name for key in ("barrierPhases", "barrier2Phases", "coordinatePhases") for name in lists.get(key, ())}
    rings = []
    for key in ("ring1", "ring2"):
        sides: list[list[ElementTree.Element]] = [[]]
        for name in (name for name in lists.get(key, ()) if name in by_name):
            sides[-1].append(by_name[name])
            sides += [[]] * (name in barriers)
        sides[0][:0] = sides.pop() if len(sides) > 1 else []  # a ring may be listed from any phase on
        rings.append(sides)
    if len(rings[0]) != len(rings[1]) or not all(rings[0] + rings[1]):
        raise Refusal(f"The rings of NEMA signal {signal!r} do not meet at its barriers. Leave it out of env.signals.")
    return [
        [first if first is not None else one[-1], second if second is not None else other[-1]]
        for one, other in zip(*rings, strict=True)
        for first, second in zip_longest(one, other)
    ]


def _together(phases: list[ElementTree.Element]) -> str:
    columns = zip(*(phase.attrib["state"] for phase in phases), strict=True)
    return "".join(max(colours, key="sgG".find) for colours in columns)


def _seconds(phase: ElementTree.Element, key: str) -> float:
    return float(phase.get(key) or phase.attrib["duration"])
