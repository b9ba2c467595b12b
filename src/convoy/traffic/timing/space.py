"""The fixed-time plans that keep every rule, and the optimiser's coordinates for them. N is the number of signals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convoy_envs.sumo.control.cycles import (
    LONGEST_CYCLE,
    keeps_reds_short,
    lost_seconds,
    places_of_greens,
    shortest_cycle,
    stretched,
)
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.scenario.network import Floats
from convoy_envs.sumo.scenario.programs import Program

# What one unit of a coordinate changes. A green moves by its root, since a second matters more to a short one.
CYCLE_SECONDS, OFFSET_SECONDS, ROOT_OF_GREEN = 4.0, 6.0, 0.25


class Draft(NamedTuple):
    """A plan as it is wished for, before the rules and whole seconds."""

    cycle: float
    greens: list[Floats]  # N x [G] only their proportions count
    middles: Floats  # [N] when each signal's main green is half over, so that new splits leave a green wave in place


class PlanSpace:
    def __init__(self, signals: Sequence[SignalPlan]) -> None:
        self.signals = signals
        self._main = [int(np.argmax([it.green.planned for it in plan.junction.program.stages])) for plan in signals]
        self._ranges = [(shortest_cycle(plan), sum(plan.longest) + lost_seconds(plan)) for plan in signals]
        shortest = max(low for low, _ in self._ranges)
        cycles = range(shortest, max(shortest, LONGEST_CYCLE) + 1)
        # The common cycles that leave the fewest signals out, which as a rule is none
        left_out = [sum(cycle % own > 0 for own in self._own_cycles(cycle)) for cycle in cycles]
        self.cycles = [cycle for cycle, count in zip(cycles, left_out, strict=True) if count == min(left_out)]
        self.size = 1 + sum(1 + len(plan.serves) for plan in signals)

    def of_the_city(self) -> Draft:
        programs = [plan.junction.program for plan in self.signals]
        return self._draft(programs, [[stage.index for stage in program.stages] for program in programs])

    def of(self, programs: Sequence[Program]) -> Draft:
        """Of programs that were built from the rules."""
        return self._draft(programs, list(map(places_of_greens, self.signals)))

    def moved(self, draft: Draft, step: Floats) -> Draft:
        """`step` is [size]: the cycle, each signal's offset, and each green."""
        ends = np.cumsum([1, len(self.signals), *map(len, draft.greens)])
        cycle, offsets, *greens = np.split(step, ends[:-1])
        roots = (np.sqrt(own) + ROOT_OF_GREEN * it for own, it in zip(draft.greens, greens, strict=True))
        wished = [root.clip(min=1) ** 2 for root in roots]
        return Draft(draft.cycle + CYCLE_SECONDS * cycle[0], wished, draft.middles + OFFSET_SECONDS * offsets)

    def bounds_of_cycle(self, draft: Draft) -> tuple[float, float]:
        """Of the first coordinate of a step."""
        return (self.cycles[0] - 1 - draft.cycle) / CYCLE_SECONDS, (self.cycles[-1] + 1 - draft.cycle) / CYCLE_SECONDS

    def nearest_cycle(self, seconds: float) -> int:
        return min(self.cycles, key=lambda cycle: abs(cycle - seconds))

    def programs(self, draft: Draft) -> list[Program]:
        """At the nearest common cycle, or a shorter one if the limit on a red demands it."""
        for cycle in self.cycles[self.cycles.index(self.nearest_cycle(draft.cycle)) :: -1]:
            programs = list(map(stretched, self.signals, map(list, draft.greens), self._own_cycles(cycle)))
            if all(map(keeps_reds_short, self.signals, (program.phases for program in programs))):
                break
        offsets = np.round(draft.middles - self.of(programs).middles)
        return [replace(it, offset=f"{offset % _cycle(it):.0f}") for it, offset in zip(programs, offsets, strict=True)]

    def _own_cycles(self, cycle: int) -> list[int]:
        """A signal whose longest greens cannot fill the cycle runs twice or three times in it, or else by itself."""
        parts = [cycle // times for times in (1, 2, 3) if cycle % times == 0]
        return [next((it for it in parts if low <= it <= high), int(min(high, cycle))) for low, high in self._ranges]

    def _draft(self, programs: Sequence[Program], places: Sequence[Sequence[int]]) -> Draft:
        greens, middles = [], []
        for program, own, main in zip(programs, places, self._main, strict=True):
            seconds = np.array([phase.planned for phase in program.phases], float)
            greens.append(seconds[own])
            middles.append(float(program.offset) + seconds[: own[main]].sum() + seconds[own[main]] / 2)
        return Draft(max(map(_cycle, programs)), greens, np.array(middles))


def _cycle(program: Program) -> float:
    return sum(phase.planned for phase in program.phases)
