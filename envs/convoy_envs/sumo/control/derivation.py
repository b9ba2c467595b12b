"""Derives the lights' rules from a signal's program, and from the junction's conflicts and geometry.

Axes: K lights, P phases of the program. Times are in seconds.
"""

from itertools import accumulate

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.intergreens import from_geometry
from convoy_envs.sumo.control.lights import GO, PRIORITY, USUAL_YELLOW, LightRules, ranks
from convoy_envs.sumo.scenario.junctions import Junction
from convoy_envs.sumo.scenario.network import Floats
from convoy_envs.sumo.scenario.programs import (
    GREEN,
    LONGEST_HEAD_START,
    LONGEST_PARTIAL_RED,
    RED,
    RED_YELLOW,
    YELLOW,
    Phase,
    Program,
)

USUAL_WALK = 7  # the least walk time of a program that names none (MUTCD 2009, 4E.06)
SHORTEST_STAGE = 5  # a shorter green between two conflicting ones does not prove that they are far enough apart
LONGEST_WITH_A_STAGE = 15  # unless their gap is longer than this
LONGEST_LAG = 15  # in which the inside of a junction empties; an inner light that stays green longer has a stage


def derive(junction: Junction, least_green: int, yellow: int | None, for_its_program: bool = False) -> LightRules:
    """`yellow`, if given, replaces the program's, and the intergreens move with it.

    The rules `for_its_program` take its own gaps as they come, and let a light that no car obeys do without a yellow,
    as a tram's signal does.
    """
    program = junction.program.with_whole_stages()
    count = len(program.phases[0].state)
    rules = LightRules.plain(count, 0, 0)
    walks = np.isin(np.arange(count), list(program.crossings))  # [K]
    for light in range(count):
        _read_light(program, light, rules, USUAL_WALK if junction.program.whole_stages else 0)
    rules.mark("least_green", rules.least_green < least_green, "env.min_green_seconds")
    rules.least_green = rules.least_green.clip(min=least_green)
    lacks_yellow = (rules.yellow == 0) & ~walks & ~(for_its_program & _has_no_yellow_of_its_own(junction, program))
    rules.mark("yellow", lacks_yellow, "usual")
    rules.yellow[lacks_yellow] = rules.yellow.max() or USUAL_YELLOW
    rules.yellow[walks] = 0
    all_reds = (
        it.shortest for it in program.phases if set(it.state) <= set(RED) and it.shortest <= LONGEST_PARTIAL_RED
    )
    rules.all_red = max(all_reds, default=0)
    _find_conflicts(program, junction.foes(), rules)
    if not for_its_program:
        rules.needed = from_geometry(junction.ways, rules.ending_rank > 0)
        _measure_gaps(program, junction.foes(), walks, rules)
        _measure_lags(program, junction.feeding, rules)
    if yellow is not None:
        rules.intergreen[~walks] += (yellow - rules.yellow[~walks])[:, None]
        rules.yellow[~walks] = yellow
        rules.mark("yellow", ~walks, "env.yellow_seconds")
    rules.intergreen = np.maximum(rules.intergreen, rules.yellow[:, None] * (rules.ending_rank == GO))
    rules.intergreen[rules.ending_rank == 0] = 0
    return rules


def _has_no_yellow_of_its_own(junction: Junction, program: Program) -> Flags:
    """[K] the lights that no car obeys, and those that are never green but only dark."""
    driven = {way.light for way in junction.ways if way.mode == "car"} if junction.ways else None
    driven = {link.light for link in junction.links} if driven is None else driven
    columns = zip(*(phase.state for phase in program.phases), strict=True)
    return np.array([light not in driven or not set(shown) & set(GREEN) for light, shown in enumerate(columns)])


def _read_light(program: Program, light: int, rules: LightRules, usual_walk: int) -> None:
    """Read one light's limits. `minDur` and `maxDur` limit a green, but a fixed duration does not."""
    for colours, seconds in ((YELLOW, rules.yellow), (RED_YELLOW, rules.red_yellow)):
        seconds[light] = min((_shortest(run) for run in _runs(program, light, colours)), default=0)
    greens = [[phase.limited for phase in run] for run in _runs(program, light, GREEN)]
    stages = [stage.green.limited for stage in program.stages if stage.green.state[light] in GREEN]
    if light in program.crossings:
        least = min((_shortest(run) if _varies(run) else min(_shortest(run), usual_walk) for run in greens), default=0)
        if least == usual_walk and not any(map(_varies, greens)):
            rules.sources["least_green"][light,] = "usual"
    else:
        least = min((green.shortest * green.varies for green in stages), default=0)
        least = min([least, *map(_shortest, greens)])
    rules.least_green[light] = least
    if len(stages) == 1 and greens and all(map(_varies, greens)):
        rules.longest_green[light] = max(sum(phase.longest for phase in run) for run in greens)


def _find_conflicts(program: Program, foes: Flags, rules: LightRules) -> None:
    """Two foes conflict at the lowest ranks that the program never shows together.

    A light that begins during its foe's yellow, and yields to it, counts as shown together with that one.
    """
    shown = np.array([ranks(phase.state) for phase in program.phases])  # [P, K]
    yellow = np.array([[colour in YELLOW for colour in phase.state] for phase in program.phases])
    yields_to_yellow = yellow.T @ (shown == GO)  # [K, K]
    for ending, starting in ((GO, GO), (GO, PRIORITY), (PRIORITY, GO), (PRIORITY, PRIORITY)):
        first, second = shown >= ending, shown >= starting
        together = (first.T @ second) | (yields_to_yellow & (starting == GO))
        apart = foes & np.outer(first.any(0), second.any(0)) & ~together & (rules.ending_rank == 0)
        rules.ending_rank[apart], rules.starting_rank[apart] = ending, starting


def _measure_gaps(program: Program, foes: Flags, walks: Flags, rules: LightRules) -> None:
    """Find the shortest intergreens and head starts in the program.

    If it always puts a whole stage between two lights, or several short ones, it does not show their intergreen.
    """
    shape, phases = rules.intergreen.shape, program.phases * 3
    stages = {stage.index: stage.green.longest >= SHORTEST_STAGE for stage in program.stages}
    direct, least, lead = np.full((3, *shape), np.inf)
    ended_at, began_at = np.full(shape, -np.inf), np.full(len(walks), -np.inf)
    any_stage, whole_stage = np.zeros((2, *shape), bool)  # one has passed since that end
    for index, time in enumerate(accumulate(phase.shortest for phase in phases[:-1])):
        before, after = ranks(phases[index].state), ranks(phases[index + 1].state)
        any_stage |= index % len(program.phases) in stages
        whole_stage |= stages.get(index % len(program.phases), False)
        ends = rules.ending(before) & ~rules.ending(after)
        ended_at[ends], any_stage[ends], whole_stage[ends] = time, False, False
        gaps = np.where(rules.starting(after) & ~rules.starting(before), time - ended_at, np.inf)
        staged = whole_stage | (any_stage & (gaps > LONGEST_WITH_A_STAGE))
        least, direct = np.minimum(least, gaps), np.minimum(direct, np.where(staged, np.inf, gaps))
        begins = (before == 0) & (after > 0)
        began_at[begins] = time
        lead[:, begins] = np.minimum(lead[:, begins], np.where(after > 0, time - began_at, 0)[:, None])
    is_shown, is_measured = np.isfinite(direct), np.isfinite(rules.needed)
    guess = np.where(is_measured, _measured(program, rules, direct, walks), _longest_known(program, direct, walks))
    rules.intergreen = np.where(is_shown, direct, np.minimum(least, guess))
    rules.mark("intergreen", ~is_shown & ~is_measured, "usual")
    rules.mark("intergreen", ~is_shown & (rules.intergreen == rules.needed), "geometry")
    rules.head_start = np.where(foes & np.outer(walks, ~walks) & (lead <= LONGEST_HEAD_START), lead, 0)


def _measured(program: Program, rules: LightRules, shown: Floats, walks: Flags) -> Floats:
    """[K, K] the geometry's intergreens, but at least the yellow and the program's all-red.

    A crossing is equally long whoever comes next, so it gets the longest that the program gives it, if it gives any.
    """
    own = shown.max(1, where=np.isfinite(shown) & (rules.ending_rank == GO), initial=0, keepdims=True) * walks[:, None]
    early = _closes_early(program, walks)  # the traffic beside it then has its yellow
    least = np.where(early > 0, early + rules.yellow.max(), rules.yellow) + rules.all_red
    return np.where(own > 0, own, rules.needed).clip(min=least[:, None])


def _longest_known(program: Program, shown: Floats, walks: Flags) -> Floats:
    """[K, K] for a network with no lanes inside its junctions: the longest that either light has with any other."""
    known = np.where(np.isfinite(shown), shown, 0)
    into = np.where(walks[:, None], known[walks].max(0, initial=0), known[~walks].max(0, initial=0))
    usual = np.maximum(known.max(1, keepdims=True), into)
    # A crossing closes some time before the traffic beside it stops, whose intergreen then follows.
    return np.maximum(usual, _closes_early(program, walks)[:, None] + known[~walks].max(0, initial=0))


def _measure_lags(program: Program, feeding: frozenset[tuple[int, int]], rules: LightRules) -> None:
    """The least time for which an inner light outlasts one that feeds it."""
    phases = program.phases * 3
    goes = np.array([ranks(phase.state) > 0 for phase in phases])  # [3 P, K]
    begins = np.array([0, *accumulate(phase.limited.shortest for phase in phases)])
    for outer, inner in feeding:
        both = goes[:, outer] & goes[:, inner]
        ends = (index for index in range(1, len(program.phases) + 1) if both[index - 1] and not both[index])
        lags = [begins[end + goes[end:, inner].argmin()] - begins[end] for end in ends]
        rules.feeds[outer, inner], rules.lag[outer, inner] = True, min(*lags, LONGEST_LAG) if lags else 0


def _closes_early(program: Program, walks: Flags) -> Floats:
    """[K] for how long after a crossing's green all the vehicles of its stage keep theirs; 0 for the other lights."""
    early = np.zeros(len(walks))
    for stage in program.stages:
        green, closed = ranks(stage.green.state) > 0, np.zeros(len(walks))
        for phase in stage.clearance if (green & ~walks).any() else ():
            if not (now := ranks(phase.state))[green & ~walks].all():
                break
            closed += phase.shortest * (now == 0)
        early = np.maximum(early, closed * (green & walks))
    return early


def _runs(program: Program, light: int, colours: str) -> list[list[Phase]]:
    """The stretches of the cycle in which a light shows one of `colours`; none if it always does."""
    phases = program.phases
    start = next((index for index, phase in enumerate(phases) if phase.state[light] not in colours), None)
    runs: list[list[Phase]] = []
    for phase in () if start is None else (*phases[start:], *phases[:start]):
        if phase.state[light] in colours:
            runs[-1].append(phase)
        else:
            runs.append([])
    return list(filter(None, runs))


def _shortest(run: list[Phase]) -> float:
    return sum(phase.shortest for phase in run)


def _varies(run: list[Phase]) -> bool:
    return any(phase.varies for phase in run)
