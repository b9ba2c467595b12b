"""A signal's own program, told apart into green phases and the clearances between them.

A state has one character for each light, as in SUMO.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from convoy_envs.sumo.library import Sumo

GREEN = "Gg"  # with and without priority
YELLOW = "yY"
RED = "rs"  # stop, and stop before turning
RED_YELLOW = "u"
# By TraCI's number. Other types, such as rail signals and NEMA controllers, are no sequence of states.
TYPES = {0: "static", 3: "actuated", 5: "delay_based"}
LONGEST_PARTIAL_RED = 5  # seconds; a longer phase in which some lights stay green is a green of its own


@dataclass(frozen=True)
class Phase:
    state: str
    shortest: float  # seconds; the two differ only in a program that responds to traffic
    longest: float


@dataclass(frozen=True)
class Stage:
    """A green phase, and the phases that lead from it to the program's next one."""

    green: Phase
    clearance: tuple[Phase, ...]


@dataclass(frozen=True)
class Program:
    type: str
    offset: str
    phases: tuple[Phase, ...]
    crossings: frozenset[int]  # the lights that pedestrians obey

    @cached_property
    def stages(self) -> list[Stage]:
        """In the program's order. A green that comes twice in a row counts once."""
        count = len(self.phases)
        starts = [index for index in range(count) if self._is_green(index)]
        if not starts:
            return []
        return [
            Stage(self.phases[start], tuple(self.phases[index % count] for index in range(start + 1, end)))
            for start, end in zip(starts, [*starts[1:], starts[0] + count], strict=True)
            if self.phases[start].state != self.phases[end % count].state
        ]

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
    static = TYPES[logic.type] == "static"
    phases = [
        Phase(phase.state, *((phase.duration, phase.duration) if static else (phase.minDur, phase.maxDur)))
        for phase in logic.phases
    ]
    return Program(TYPES[logic.type], sumo.trafficlight.getParameter(signal, "offset"), _joined(phases), crossings)


def lights(state: str, colours: str) -> set[int]:
    return {light for light, colour in enumerate(state) if colour in colours}


def shows(state: str, colours: str) -> bool:
    return any(colour in state for colour in colours)


def _joined(phases: Sequence[Phase]) -> tuple[Phase, ...]:
    """Neighbours with equal states as one phase, also across the end of the cycle."""

    def both(one: Phase, other: Phase) -> Phase:
        return replace(one, shortest=one.shortest + other.shortest, longest=one.longest + other.longest)

    joined = [phases[0]]
    for phase in phases[1:]:
        joined.append(both(joined.pop(), phase) if phase.state == joined[-1].state else phase)
    if len(joined) > 1 and joined[0].state == joined[-1].state:
        joined[0] = both(joined[0], joined.pop())
    return tuple(joined)
