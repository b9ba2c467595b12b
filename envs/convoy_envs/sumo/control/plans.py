"""What one signal may do: the changes between its greens, and the limits on them.

Axes: G green phases of the signal, K lights that are green in at least one of them. Times are in seconds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.changes import green_at_the_start, green_seconds, safe_changes
from convoy_envs.sumo.control.clearance import Change, OwnClearance, duration, plain_change
from convoy_envs.sumo.control.derivation import derive
from convoy_envs.sumo.control.lights import GO, LightRules, ranks
from convoy_envs.sumo.control.rule_files import Entry, override
from convoy_envs.sumo.scenario.junctions import Junction
from convoy_envs.sumo.scenario.network import Floats, Indices

USUAL_MAX_WAIT = 120
START_UP = 2  # seconds from a green until the first in the queue has moved


@dataclass(frozen=True)
class SignalRules:
    """The same for every signal, and for every controller."""

    decision: int
    own_clearance: bool
    yellow: int | None  # None is each junction's own
    min_green: int
    max_green: int | None
    max_red: int | None
    keep_order: bool
    max_wait: int | None = None
    wait_may_rise: bool = False  # `max_wait` is only the default, so it is raised for a signal that cannot keep it

    def __post_init__(self) -> None:
        if self.max_green is not None and self.max_green < self.min_green:
            raise Refusal(f"env.max_green_seconds={self.max_green} is below env.min_green_seconds={self.min_green}.")

    @property
    def plain(self) -> bool:
        """sumo-rl's rules, under which the only limit is the least green."""
        return not (self.own_clearance or self.max_green or self.max_red or self.max_wait or self.keep_order)


class ShortClearance(NamedTuple):
    ending: int
    starting: int
    given: float
    needed: float

    def __str__(self) -> str:
        return (
            f"{self.given:g} s from light {self.ending} to light {self.starting}, where RiLSA gives {self.needed:g} s"
        )


class SignalPlan:
    """Keeps the limits by allowing only those choices after which all of them can still be kept.

    The proof is the quickest round: the greens in the program's order, each ended at the first decision after its
    minimum. So the next green is always allowed once a green may end.
    """

    def __init__(self, junction: Junction, rules: SignalRules, overrides: Sequence[Entry] = ()) -> None:
        self.junction, self.rules = junction, rules
        self.notes: list[str] = []
        greens = junction.greens
        rank = np.array([ranks(state) for state in greens])
        self.served_lights = np.flatnonzero(rank.any(0))  # [K] their places in a state
        self.serves: Flags = rank[:, self.served_lights] > 0  # [G, K]
        # A turn that must yield may find no gap, so its wait ends only with the best green that it can get.
        self.relieves: Flags = (rank == rank.max(0))[:, self.served_lights]  # [G, K]
        self.lights, self.changes = self._lights_and_changes(overrides)  # the changes: [G][G], from and to
        self._differs = np.array([[old != new for new in greens] for old in greens])  # [G, G]
        self._change_seconds = np.array([[duration(change) for change in row] for row in self.changes])  # [G, G]
        self.least = self._least_greens()  # [G]
        # sumo-rl holds the first green as if a yellow had led to it.
        self.first_green = int(self.least[0]) + (0 if rules.own_clearance else rules.yellow or 0)
        self._first_hold = self.at_decision(self.first_green)
        self.holds = self.at_decision(self._change_seconds + self.least)  # [G, G] until it can be left again
        self.longest = self._longest_greens(overrides)  # [G] infinite if there is no limit
        self._overrides = overrides
        self._reds, self._waits = self.quickest_waits(self.serves), self.quickest_waits(self.relieves)
        self.rounds = _in_order(self._waits)  # [G, K] from the end of a green until each light is next relieved
        self._require(rules.max_red, self._quickest_round(self._reds, self.serves), "max_red", "a light without green")
        self.max_wait = self._max_wait()

    @property
    def longest_red(self) -> float:
        """The longest red for a fixed or actuated program, which cannot tell whether anyone waits."""
        return min(self.rules.max_red or np.inf, (self.max_wait or np.inf) - START_UP)

    @cached_property
    def lights_of_its_program(self) -> LightRules:
        """What the signal's own program is held to: its own rules and the user's, but none of Convoy's assumptions."""
        if not self.rules.own_clearance:
            return self.lights
        lights = derive(self.junction, 0, self.rules.yellow, for_its_program=True)
        override(lights, self._overrides, self.junction)
        return replace(lights, longest_green=self.lights.longest_green)

    @property
    def short_clearances(self) -> list[ShortClearance]:
        """For each light that has any, the intergreen that falls shortest of what the geometry needs."""
        given, needed = self.lights.intergreen, np.nan_to_num(self.lights.needed) * (self.lights.ending_rank == GO)
        worst = enumerate((needed - given).argmax(1).tolist())
        return [ShortClearance(*pair, given[pair], needed[pair]) for pair in worst if given[pair] < needed[pair]]

    def after(self, green: int) -> int:
        return (green + 1) % len(self.serves)

    def place_of(self, light: int) -> int:
        """Its index into [K]."""
        return int(np.searchsorted(self.served_lights, light))

    def allowed(self, green: int, age: int, may_end: bool, red_for: Indices, waited: Indices | int = 0) -> Flags:
        """[G] the greens that may be chosen once `green` has shown for `age` seconds.

        `red_for` [K] is how long each light has been red, and `waited` [K] how long someone has waited at it.
        """
        rules, following = self.rules, self.after(green)
        allowed = np.zeros(len(self.serves), bool)
        if not may_end:
            allowed[green] = True
            return allowed
        if not rules.keep_order:
            allowed |= self._differs[green]
        allowed[green] = age + rules.decision <= self.longest[green]
        for limit, so_far, quickest, served in (
            (rules.max_red, red_for, self._reds, self.serves),
            (self.max_wait, waited + START_UP, self._waits, self.relieves),
        ):
            if limit is not None:
                to_come = quickest[green].copy()  # [G, K]
                to_come[green] = np.where(served[green], 0, rules.decision + to_come[following])
                allowed &= (so_far + to_come <= limit).all(1)
        allowed[following] = True
        return allowed

    def taking_over(self, state: str) -> tuple[Change, int]:
        """The rest of the program's own change from a state that it shows, and the green that this leads to."""
        program = self.junction.program
        if (index := next((it for it, phase in enumerate(program.phases) if phase.state == state), None)) is None:
            raise Refusal(
                f"Signal {self.junction.id!r} shows {state}, which its program never does. "
                "Save the state under that program."
            )
        green = program.stage_from(index)
        rest = (program.phases * 2)[index:][: (program.stages[green].index - index) % len(program.phases)]
        return [(phase.state, math.ceil(phase.shortest)) for phase in rest], green

    def late_green(self, light: int) -> int:
        """The time that a light needs if it starts after its phase has."""
        return math.ceil(self.lights.red_yellow[light]) + math.ceil(self.lights.least_green[light])

    @cached_property
    def release_seconds(self) -> Floats:
        """[K] the longest from holding a light to its green, if it misses its phase and needs a round."""
        late = self.at_decision(
            np.array([self.late_green(it) + self.lights.head_start[:, it].max() for it in self.served_lights.tolist()])
        )
        return self.rules.decision + np.maximum(late + self.rules.decision, self.holds.max()) + self.rounds.max(0)

    def _lights_and_changes(self, overrides: Sequence[Entry]) -> tuple[LightRules, list[list[Change]]]:
        junction, rules, greens = self.junction, self.rules, self.junction.greens
        if rules.yellow is not None and not rules.own_clearance:
            if overrides:
                raise Refusal("env.rules_file is for the junctions' own clearances. Add env.own_clearance=true.")
            changes = [[plain_change(old, new, rules.yellow) for new in greens] for old in greens]
            return LightRules.plain(len(greens[0]), rules.min_green, rules.yellow), changes
        lights = derive(junction, rules.min_green, rules.yellow)
        derived = lights.yellow.copy(), lights.intergreen.copy()
        lights.longest_green[np.array([ranks(state) > 0 for state in greens]).sum(0) > 1] = np.inf
        override(lights, overrides, junction)
        # The program's own changes would keep the times that the file has shortened.
        relaxed = (lights.yellow < derived[0]).any() or (lights.intergreen < derived[1]).any()
        pairs = [(old, (old + 1) % len(greens)) for old in range(len(greens))]
        # Older runs were trained with the program's longest clearances when a phase is skipped.
        if not junction.program.whole_stages:
            pairs = list(permutations(range(len(greens)), 2))
        own = OwnClearance(junction.program, rules.yellow)
        preferred = {} if relaxed else {pair: own.change(*pair) for pair in pairs}
        return lights, safe_changes(greens, lights, rules.min_green, preferred)

    def _least_greens(self) -> Indices:
        """Each green's minimum. Time that a light stays green during a change, as in a pedestrian clearance, counts."""
        greens, least = self.junction.greens, []
        for old, stage in enumerate(self.junction.program.stages):
            tails = [green_at_the_start(self.changes[old][new], greens[old], it) for new, it in enumerate(greens)]
            own = stage.green.limited.shortest * (stage.green.limited.varies and self.rules.own_clearance)
            left = np.maximum(self.lights.least_green, self._lags_left(old)) - np.min(tails, 0)  # [K]
            least.append(math.ceil(max(self.rules.min_green, own, left.max())))
        return np.array(least)

    def _lags_left(self, green: int) -> Floats:
        """[K] for how long an inner light must stay green once `green` has come on."""
        greens, left = self.junction.greens, np.zeros(len(self.lights.lag))
        for old, state in enumerate(greens) if self.lights.lag.any() else ():
            change = self.changes[old][green]
            ended_ago = duration(change) - green_at_the_start(change, state, greens[green])  # [K] or minus infinity
            lags = self.lights.lag * np.outer(np.isfinite(ended_ago), ranks(state) > 0)
            left = np.maximum(left, (lags - ended_ago.clip(min=0)[:, None]).max(0))
        return left

    def _longest_greens(self, overrides: Sequence[Entry]) -> list[float]:
        """Each green's maximum. This also sets each light's, except for a light that is green in several stages."""
        rules, lights, longest = self.rules, self.lights, []
        typed = {light for entry in overrides if entry.longest_green is not None for light in entry.lights}
        needs = list(map(self._needs, range(len(self.serves))))
        most = max(needed + int(beyond.max(initial=0)) for needed, _, beyond in needs)
        self._require(rules.max_green, most, "max_green", "a green on")
        for green, (stage, (needed, own, beyond)) in enumerate(zip(self.junction.program.stages, needs, strict=True)):
            planned = stage.green.limited.longest if stage.green.limited.varies and rules.own_clearance else np.inf
            too_short = own[lights.longest_green[own] < needed + beyond].tolist()
            problem = f"With a decision every {rules.decision} s, green {green} of signal {self.junction.id!r} needs"
            if typed.intersection(too_short):
                raise Refusal(f"{problem} {needed + beyond.max():g} s. Raise its longest_green in env.rules_file.")
            if too_short or planned < needed:
                self.notes.append(f"{problem} up to {needed} s, which is beyond its maxDur.")
            if rules.max_green:
                lights.mark(
                    "longest_green",
                    np.isin(np.arange(len(lights.lag)), own) & (lights.longest_green > rules.max_green),
                    "env.max_green_seconds",
                )
            lights.longest_green[own] = lights.longest_green[own].clip(needed + beyond, rules.max_green or np.inf)
            planned = np.inf if typed.intersection(own.tolist()) else max(planned, needed)
            longest.append(min(planned, rules.max_green or np.inf, *(lights.longest_green[own] - beyond)))
        return longest

    def _needs(self, green: int) -> tuple[int, Indices, Indices]:
        """How long `green` may have to show before a decision can end it, and the lights that only it serves.

        The third result is how long each of those lights can be green in the changes before and after it.
        """
        others = range(len(self.serves))
        before = [old for old in others if self.can_change(old, green)]
        after = [new for new in others if self.can_change(green, new)]
        needed = max(*(self.holds - self._change_seconds)[before, green], self._first_hold * (green == 0))
        own = self.served_lights[self.serves[green] & (self.serves.sum(0) == 1)]
        into = np.max([green_seconds(self.changes[old][green], own) for old in before], 0)
        return int(needed), own, into + np.max([green_seconds(self.changes[green][new], own) for new in after], 0)

    def can_change(self, old: int, new: int) -> bool:
        return new == self.after(old) or (self._differs[old, new] and not self.rules.keep_order)

    def at_decision(self, seconds: Any) -> Any:
        """Rounded up to whole decisions."""
        return -(-seconds // self.rules.decision) * self.rules.decision

    def quickest_waits(self, served: Flags) -> Indices:
        """[G, G, K] from the start of a change until each light is `served`, if the quickest round follows."""
        waits = np.zeros((len(served), *served.shape), np.intp)
        for _ in served:  # each pass looks one green further ahead
            onward = _in_order(waits)
            waits = np.where(served, self._change_seconds[..., None], self.holds[..., None] + onward)
        return waits

    def _quickest_round(self, waits: Indices, served: Flags) -> int:
        """The longest time for which the quickest round leaves any light unserved."""
        onward = _in_order(waits)
        return int(max(onward[served].max(), self._first_hold + onward[0][~served[0]].max(initial=-self._first_hold)))

    def _max_wait(self) -> int | None:
        limit, needed = self.rules.max_wait, self._quickest_round(self._waits, self.relieves) + START_UP
        if limit is not None and limit < needed and self.rules.wait_may_rise:
            self.notes.append(
                f"At signal {self.junction.id!r}, the limit on waiting is {needed} s: no round is quicker."
            )
            return needed
        self._require(limit, needed, "max_wait", "someone waiting")
        return limit

    def _require(self, limit: int | None, needed: int, key: str, what: str) -> None:
        if limit is not None and limit < needed:
            raise Refusal(
                f"Signal {self.junction.id!r} cannot keep env.{key}_seconds={limit}: with a decision every "
                f"{self.rules.decision} s, even the quickest round of its {len(self.serves)} greens can leave {what} "
                f"for {needed} s. Raise it to {needed}, or lower env.min_green_seconds or env.decision_seconds."
            )


def _in_order(waits: Indices) -> Indices:
    """From [G, G, K] to [G, K]: those of the change from each green to the program's next."""
    greens = np.arange(len(waits))
    return waits[greens, np.roll(greens, -1)]
