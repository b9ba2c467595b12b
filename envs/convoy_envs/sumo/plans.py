"""What one signal may do: the changes between its greens, and the limits on them.

Axes: G green phases of the signal, K lights that are green in at least one of them. Times are in seconds.
"""

import math
from dataclasses import dataclass

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.refusal import Refusal
from convoy_envs.sumo.clearance import Change, OwnClearance, duration, plain_change
from convoy_envs.sumo.junctions import Junction
from convoy_envs.sumo.network import Indices
from convoy_envs.sumo.programs import GREEN


@dataclass(frozen=True)
class Rules:
    """The same for every signal, and for every controller."""

    decision: int
    own_clearance: bool
    yellow: int | None  # None is each junction's own
    min_green: int
    max_green: int | None
    max_red: int | None
    keep_order: bool

    def __post_init__(self) -> None:
        if self.max_green is not None and self.max_green < self.min_green:
            raise Refusal(f"env.max_green_seconds={self.max_green} is below env.min_green_seconds={self.min_green}.")

    @property
    def plain(self) -> bool:
        """sumo-rl's rules, under which the only limit is the least green."""
        return not (self.own_clearance or self.max_green or self.max_red or self.keep_order)


class Plan:
    """Limits are kept by allowing only those choices after which all of them can still be kept.

    The way out that proves this is the quickest round: the greens in the program's order, each left at
    the first decision after its least green. So the next green is always allowed once a green may end.
    """

    def __init__(self, junction: Junction, rules: Rules) -> None:
        self.junction, self.rules = junction, rules
        greens = junction.greens
        self.changes = self._changes()  # [G][G], from and to
        # sumo-rl holds the first green as if a yellow had led to it.
        self.first_green = rules.min_green + (0 if rules.own_clearance else rules.yellow or 0)
        self._differs = np.array([[old != new for new in greens] for old in greens])  # [G, G]
        serves = np.array([[colour in GREEN for colour in state] for state in greens])
        self.serves: Flags = serves[:, serves.any(0)]  # [G, K]
        self._change_seconds = np.array([[duration(change) for change in row] for row in self.changes])  # [G, G]
        self._holds = self._at_decision(self._change_seconds + rules.min_green)  # [G, G] until it can be left again
        self._waits = self._quickest_waits()
        self._check_limits()

    def after(self, green: int) -> int:
        return (green + 1) % len(self.serves)

    def allowed(self, green: int, age: int, may_end: bool, red_for: Indices) -> Flags:
        """[G] the greens that may be chosen, when `green` has shown for `age` and the lights are `red_for`, [K]."""
        rules, following = self.rules, self.after(green)
        allowed = np.zeros(len(self.serves), bool)
        if not may_end:
            allowed[green] = True
            return allowed
        if not rules.keep_order:
            allowed |= self._differs[green]
        allowed[green] = rules.max_green is None or age + rules.decision <= rules.max_green
        if rules.max_red is not None:
            waits = self._waits[green].copy()  # [G, K]
            waits[green] = np.where(self.serves[green], 0, rules.decision + waits[following])
            allowed &= (red_for + waits <= rules.max_red).all(1)
        allowed[following] = True
        return allowed

    def _changes(self) -> list[list[Change]]:
        greens, yellow = self.junction.greens, self.rules.yellow
        if yellow is not None and not self.rules.own_clearance:
            return [[plain_change(old, new, yellow) for new in greens] for old in greens]
        clearance = OwnClearance(self.junction.program, yellow)
        return [[clearance.change(old, new) for new in range(len(greens))] for old in range(len(greens))]

    def _at_decision(self, seconds: Indices) -> Indices:
        return -(-seconds // self.rules.decision) * self.rules.decision

    def _quickest_waits(self) -> Indices:
        """[G, G, K] from the start of a change until each light is green, if the quickest round follows."""
        greens = np.arange(len(self.serves))
        waits = np.zeros((len(greens), *self.serves.shape), np.intp)
        for _ in greens:  # each pass looks one green further ahead
            onward = waits[greens, np.roll(greens, -1)]  # [G, K]
            waits = np.where(self.serves, self._change_seconds[..., None], self._holds[..., None] + onward)
        return waits

    def _check_limits(self) -> None:
        rules, name = self.rules, self.junction.id
        greens = np.arange(len(self.serves))
        in_order = np.roll(greens, -1)
        first_hold = math.ceil(self.first_green / rules.decision) * rules.decision
        shown = self._holds - self._change_seconds  # [G, G]
        shortest = max(first_hold, (shown[greens, in_order] if rules.keep_order else shown[self._differs]).max())
        if rules.max_green is not None and shortest > rules.max_green:
            raise Refusal(
                f"Signal {name!r} cannot keep env.max_green_seconds={rules.max_green}: with a least green of "
                f"{rules.min_green} s and a decision every {rules.decision} s, a green can need {shortest} s. "
                f"Raise it to {shortest}, or lower env.decision_seconds."
            )
        onward = self._waits[greens, in_order]  # [G, K]
        red = max(onward[self.serves].max(), first_hold + onward[0][~self.serves[0]].max(initial=-first_hold))
        if rules.max_red is not None and red > rules.max_red:
            raise Refusal(
                f"Signal {name!r} cannot keep env.max_red_seconds={rules.max_red}: even the quickest round of its "
                f"{len(greens)} greens leaves a light without green for {red} s. Raise it to {red}, or lower "
                "env.min_green_seconds or env.decision_seconds."
            )
