"""A signal's own program, told apart into green phases and the clearances between them.

A state has one character for each light, as in SUMO.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, takewhile

from convoy_envs.sumo.scenario.library import Sumo

GREEN = "Gg"  # with and without priority
MAY_GO, PRIORITY_COLOURS = GREEN + "Oo", "GO"  # a dark or blinking light lets traffic pass too
YELLOW = "yY"
RED = "rs"  # stop, and stop before turning
RED_YELLOW = "u"
# By TraCI's number. Other types, such as rail signals and NEMA controllers, are no sequence of states.
TYPES = {0: "static", 3: "actuated", 5: "delay_based"}
LONGEST_PARTIAL_RED = 5  # seconds; a longer phase in which some lights stay green is a green of its own
LONGEST_HEAD_START = 10  # seconds; likewise for a phase to which the next only adds lights
_SETTLED = str.maketrans(YELLOW + RED_YELLOW, "rrr")


@dataclass(frozen=True)
class Phase:
    state: str
    shortest: float  # seconds; the two differ only in a program that responds to traffic
    longest: float
    duration: float | None = None  # as planned; None is `shortest`
    limits: tuple[float, float] | None = None  # minDur and maxDur of a fixed-time program, which SUMO itself ignores

    @property
    def varies(self) -> bool:
        return self.shortest < self.longest

    @property
    def planned(self) -> float:
        return self.shortest if self.duration is None else self.duration

    @property
    def limited(self) -> "Phase":
        """With the times that a controller has to keep."""
        return Phase(self.state, *self.limits, self.duration) if self.limits else self


@dataclass(frozen=True)
class Stage:
    """A green phase, and the phases that lead from it to the program's next one."""

    green: Phase
    clearance: tuple[Phase, ...]
    index: int = 0  # of the green among the program's phases


@dataclass(frozen=True)
class Program:
    type: str
    offset: str
    phases: tuple[Phase, ...]
    crossings: frozenset[int]  # the lights that pedestrians obey
    whole_stages: bool = False  # a head start or a pedestrian clearance is never a green of its own
    parameters: tuple[tuple[str, str], ...] = ()  # to write with it

    def with_whole_stages(self) -> "Program":
        return replace(self, whole_stages=True)

    def with_least_greens(self, states: Collection[str]) -> "Program":
        """A stage of fixed length with one of these states may not be shortened."""
        phases = list(self.phases)
        for stage in self.stages:
            if (green := phases[stage.index]).state in states and not green.limited.varies:
                phases[stage.index] = replace(green, limits=(green.shortest, math.inf))
        return replace(self, phases=tuple(phases))

    @cached_property
    def stages(self) -> list[Stage]:
        """In the program's order. A green that comes twice in a row counts once."""
        count = len(self.phases)
        starts = [index for index in range(count) if self._is_green(index)]
        starts = self._whole(starts) if self.whole_stages else starts
        if not starts:
            return []
        greens = [replace(phase, state=phase.state.translate(_SETTLED)) for phase in self.phases]
        return [
            Stage(greens[start], tuple(self.phases[index % count] for index in range(start + 1, end)), start)
            for start, end in zip(starts, [*starts[1:], starts[0] + count], strict=True)
            if greens[start].state != greens[end % count].state
        ]

    def stage_at(self, second: float) -> int:
        """The stage that it shows, or is changing to, by its own clock."""
        ends = list(accumulate(phase.planned for phase in self.phases))
        phase = bisect_right(ends, (second - float(self.offset or 0)) % ends[-1])
        return self.stage_from(phase)

    def stage_from(self, phase: int) -> int:
        """The first stage whose green is this phase, or comes after it."""
        return bisect_left([stage.index for stage in self.stages], phase) % len(self.stages)

    def _whole(self, starts: list[int]) -> list[int]:
        """The stages without head starts and clearances, plus a stage for any light that they would leave unserved."""
        greens = [lights(phase.state, GREEN) for phase in self.phases]
        starts = [index for index in starts if not self._is_part_of_a_neighbour(index)]
        while unserved := set().union(*greens).difference(*(greens[index] for index in starts)):
            starts.append(max(range(len(greens)), key=lambda index: len(greens[index] & unserved)))
        if len({self.phases[index].state for index in starts}) == 1:  # a ramp meter also has its red to choose
            reds = [index for index, phase in enumerate(self.phases) if set(phase.state) <= set(RED)]
            starts += sorted(reds, key=lambda index: self.phases[index].longest)[-1:]
        return sorted(starts)

    def _is_part_of_a_neighbour(self, index: int) -> bool:
        before, phase, after = (self.phases[(index + step) % len(self.phases)] for step in (-1, 0, 1))
        earlier, now, later = (lights(one.state, GREEN) for one in (before, phase, after))
        is_head_start = now < later and phase.longest <= LONGEST_HEAD_START and not phase.varies
        is_walkers_clearance = now < earlier and earlier - now <= self.crossings and not shows(before.state, YELLOW)
        return is_head_start or is_walkers_clearance

    def _is_green(self, index: int) -> bool:
        before, phase = self.phases[index - 1], self.phases[index]
        if shows(phase.state, YELLOW + RED_YELLOW):
            return False
        # A free turn is green even during the all-red.
        if all(all(other.state[light] in GREEN for other in self.phases) for light in lights(phase.state, GREEN)):
            return False
        if any(lights(phase.state, kind) - lights(before.state, kind) for kind in (GREEN, "G")):
            return True
        # Nothing starts here, so this may be a pedestrian clearance, or an all-red for some of the lights.
        if shows(before.state, YELLOW):
            return phase.longest > LONGEST_PARTIAL_RED
        ended = lights(before.state, GREEN) - lights(phase.state, GREEN)
        return not (ended and ended <= self.crossings)


def read_program(sumo: Sumo, signal: str, crossings: frozenset[int]) -> Program | None:
    """The active program, unless it is of a type that has no phases to choose from."""
    active = sumo.trafficlight.getProgram(signal)
    logic = next(logic for logic in sumo.trafficlight.getAllProgramLogics(signal) if logic.programID == active)
    if logic.type not in TYPES:
        return None
    phases = [
        Phase(
            it.state, it.duration, it.duration, it.duration, (min(it.minDur, it.duration), max(it.maxDur, it.duration))
        )
        if TYPES[logic.type] == "static"
        else Phase(it.state, it.minDur, it.maxDur, it.duration)
        for it in logic.phases
    ]
    # Phases at the cycle's end that are joined to its first one make that begin earlier.
    early = sum(it.planned for it in takewhile(lambda it: it.state == phases[0].state, phases[:0:-1]))
    offset = float(sumo.trafficlight.getParameter(signal, "offset") or 0) - early
    return Program(TYPES[logic.type], f"{offset:.10g}", _joined(phases), crossings)


def lights(state: str, colours: str) -> set[int]:
    return {light for light, colour in enumerate(state) if colour in colours}


def shows(state: str, colours: str) -> bool:
    return any(colour in state for colour in colours)


def _joined(phases: Sequence[Phase]) -> tuple[Phase, ...]:
    """Neighbours with equal states as one phase, also across the end of the cycle."""

    def both(one: Phase, other: Phase) -> Phase:
        least, most = one.limited.shortest + other.limited.shortest, one.limited.longest + other.limited.longest
        times = one.shortest + other.shortest, one.longest + other.longest, one.planned + other.planned
        return Phase(one.state, *times, (least, most))

    joined = [phases[0]]
    for phase in phases[1:]:
        joined.append(both(joined.pop(), phase) if phase.state == joined[-1].state else phase)
    if len(joined) > 1 and joined[0].state == joined[-1].state:
        joined[0] = both(joined[0], joined.pop())
    return tuple(joined)
