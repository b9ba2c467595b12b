"""The timing sheet, as a page and as CSV. It is made from the plan's own XML, so that the two agree."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from convoy.reports.pages import render
from convoy.traffic import drawings
from convoy.traffic.outputs import write_csv
from convoy.traffic.streets import Streets
from convoy.traffic.timing.comparison import Comparison
from convoy.traffic.timing.cycle import Cycle
from convoy.traffic.timing.site import PlanSite
from convoy.traffic.timing.trials import Plan
from convoy.traffic.timing.waves import wave_along
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.scenario.programs import MAY_GO, YELLOW

FIGURES = {
    "person_delay": "delay a person, s",
    "delay": "delay a vehicle, s",
    "delay/bus": "of a bus, s",
    "delay/tram": "of a tram, s",
    "pedestrian_wait": "pedestrians' wait, s",
    "stops": "stops a vehicle",
    "unserved": "never got in",
    "teleports": "teleports",
}
HEADINGS = {
    "timing": ["signal", "streets", "cycle", "offset", "phase", "stage", "start", "duration", "state"],
    "greens": ["signal", "group", "lights", "serves", "green from", "green until", "green", "yellow"],
    "intergreens": ["signal", "ending group", "starting group", "intergreen", "rule"],
}


class Group(NamedTuple):
    """Lights that switch together."""

    lights: list[int]
    serves: str
    greens: list[tuple[float, float]]
    green: float
    yellow: float


class SignalSheet:
    """Stages and groups are numbered from 1, and phases from 0, as in SUMO."""

    def __init__(self, plan: SignalPlan, cycle: Cycle, streets: Streets) -> None:
        junction, movements = plan.junction, streets.turns
        self.id, self.cycle = junction.id, cycle
        moves = [(it.light, movements[_edge(it.source), _edge(it.target)]) for it in junction.links]
        names = sorted({streets.names.get(move.node, "") for _, move in moves} - {"", self.id})  # as in the import
        self.streets = " / ".join([*names, *sorted({move.source.street for _, move in moves} - {""})])
        serves = [(light, f"from {move.source}, {move.turn}") for light, move in moves]
        serves += [(it.light, f"on foot across {streets.crossed_by(it.edge)}") for it in junction.crossings]
        stages = list(dict.fromkeys(junction.greens))
        self.stages = [stages.index(state) + 1 if state in stages else None for _, state in cycle.log]  # by phase
        self.groups = [
            Group(
                lights,
                "; ".join(dict.fromkeys(text for light, text in serves if light in lights)),
                cycle.greens(lights[0]),
                cycle.seconds_of(lights[0], MAY_GO),
                cycle.seconds_of(lights[0], YELLOW),
            )
            for lights in drawings.groups_of(cycle.log)
        ]
        self.bands = [
            drawings.Band(f"group {number}", it.serves, drawings.coloured(cycle.log, it.lights[0], 0, cycle.seconds))
            for number, it in enumerate(self.groups, 1)
        ]
        given, self.intergreens = cycle.intergreens(plan.lights), {}  # by pair of groups: as given, and the rule
        for first, ending in enumerate(self.groups, 1):
            for second, starting in enumerate(self.groups, 1):
                if np.isfinite(least := given[pairs := np.ix_(ending.lights, starting.lights)].min()):
                    self.intergreens[first, second] = float(least), float(plan.lights.intergreen[pairs].max())

    def green_groups(self, state: str) -> list[int]:
        return [number for number, group in enumerate(self.groups, 1) if state[group.lights[0]] in MAY_GO]

    def rows(self) -> dict[str, list[tuple[Any, ...]]]:
        """Under `HEADINGS`, after the signal's id."""
        cycle = self.cycle
        return {
            "timing": [
                (
                    self.streets,
                    cycle.seconds,
                    cycle.offset,
                    phase,
                    self.stages[phase],
                    start,
                    cycle.durations[phase],
                    state,
                )
                for phase, (start, state) in enumerate(cycle.log)
            ],
            "greens": [
                (number, " ".join(map(str, it.lights)), it.serves, *green, it.green, it.yellow)
                for number, it in enumerate(self.groups, 1)
                for green in it.greens
            ],
            "intergreens": [(*pair, *seconds) for pair, seconds in self.intergreens.items()],
        }


def write_sheet(
    folder: Path, plan: Plan, site: PlanSite, comparison: Comparison, statements: Sequence[str], facts: dict[str, str]
) -> None:
    streets = Streets(site.net_file)
    logics = {logic.attrib["id"]: logic for logic in ElementTree.fromstring(plan)}
    cycles = {name: Cycle(logic) for name, logic in logics.items() if logic.get("type", "static") == "static"}
    signals = [SignalSheet(it, cycles[it.junction.id], streets) for it in site.signals if it.junction.id in cycles]
    for name, headings in HEADINGS.items():
        rows = ([it.id, *map(_whole, row)] for it in signals for row in it.rows()[name])
        write_csv(folder / f"{name}.csv", headings, rows)
    means = {name: comparison.means(name) for name in comparison.runs}
    page = render(
        Path(__file__).with_name("sheet.html.jinja"),
        facts=facts,
        statements=statements,
        notes=site.notes,
        means=means,
        figures={key: heading for key, heading in FIGURES.items() if any(it.get(key) for it in means.values())},
        signals=signals,
        numbers={signal.id: number for number, signal in enumerate(signals, 1)},
        responsive=[name for name in logics if name not in cycles],
        waves=[wave_along(route, cycles) for route in site.routes if all(it.signal in cycles for it in route)],
    )
    (folder / "timing.html").write_text(page, encoding="utf-8")


def _edge(lane: str) -> str:
    return lane.rpartition("_")[0]


def _whole(cell: object) -> object:
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
