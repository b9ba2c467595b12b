"""Fixed cycles through a signal's greens, in the program's order and with the changes that keep its rules."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from convoy_envs.sumo.control.audit import longest_reds
from convoy_envs.sumo.control.clearance import duration
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.scenario.programs import Phase, Program

LONGEST_CYCLE = 120  # seconds


def cycle_of(plan: SignalPlan, greens: Sequence[Phase]) -> tuple[Phase, ...]:
    """With the agent's changes between them."""
    cycle = []
    for index, green in enumerate(greens):
        cycle += [green, *(Phase(state, seconds, seconds) for state, seconds in plan.changes[index][plan.after(index)])]
    return tuple(cycle)


def places_of_greens(plan: SignalPlan) -> list[int]:
    """Their indices among the phases of such a cycle."""
    changes = (plan.changes[green][green + 1] for green in range(len(plan.serves) - 1))
    return list(accumulate((1 + len(change) for change in changes), initial=0))


def lost_seconds(plan: SignalPlan) -> int:
    return sum(duration(plan.changes[green][plan.after(green)]) for green in range(len(plan.serves)))


def shortest_cycle(plan: SignalPlan) -> int:
    return int(plan.least.sum()) + lost_seconds(plan)


def keeps_reds_short(plan: SignalPlan, cycle: Sequence[Phase]) -> bool:
    """Whether each light that ever has green gets it within the limit."""
    phases = [*cycle, *cycle]
    *times, end = accumulate((phase.longest for phase in phases), initial=0.0)
    reds = longest_reds(list(zip(times, (phase.state for phase in phases), strict=True)), end)
    return bool(reds[reds < end].max() <= plan.longest_red)


def stretched(plan: SignalPlan, shares: Sequence[float], cycle: int) -> Program:
    """Each spare second goes to the green that is furthest below its share. A green keeps its minDur and maxDur."""
    seconds = plan.least.copy()
    for _ in range(cycle - shortest_cycle(plan)):
        if (room := seconds + 1 <= plan.longest).any():
            seconds[np.where(room, seconds / np.maximum(shares, 1), np.inf).argmin()] += 1
    greens = []
    for stage, own in zip(plan.junction.program.stages, seconds.tolist(), strict=True):
        given = stage.green.limited
        limits = (min(given.shortest, own), max(given.longest, own)) if given.varies else None
        greens.append(Phase(stage.green.state, own, own, limits=limits))
    return Program("static", "0", cycle_of(plan, greens), frozenset())
