"""Keeps single lights of a signal red while their phase is green. Part of a safe phase is safe."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from convoy_envs.sumo.control.hold_limits import HoldLimits
from convoy_envs.sumo.control.lights import LightRules
from convoy_envs.sumo.scenario.areas import Gate
from convoy_envs.sumo.scenario.network import Indices
from convoy_envs.sumo.scenario.programs import GREEN, RED

if TYPE_CHECKING:
    from convoy_envs.sumo.control.signals import Signals


class Holds:
    """Stands between the states that a signal's plan gives and those that it shows. Arrays go by its K lights."""

    def __init__(self, rules: LightRules, state: str) -> None:
        self._rules = rules
        self.planned = state
        self.held = np.zeros(len(state), bool)
        self._green_since: dict[int, int] = {}  # of the lights that show green
        self._passing: dict[int, tuple[str, int]] = {}  # a light's yellow or red-yellow, and when it ends

    def shown(self, planned: str, now: int) -> str:
        """The state to show from `now` on. If `planned` is empty, it is as before."""
        self.planned = planned or self.planned
        self._passing = {light: it for light, it in self._passing.items() if it[1] >= now}
        state = list(self.planned)
        for light in self.held.nonzero()[0].tolist():
            state[light] = "r"
        for light, (colour, end) in self._passing.items():
            state[light] = colour if now < end else state[light]
        self._green_since = {light: self._green_since.get(light, now) for light, it in enumerate(state) if it in GREEN}
        return "".join(state)

    def has_had_its_green(self, light: int, now: int, grace: int) -> bool:
        return bool(now - self._green_since.get(light, math.inf) >= max(self._rules.least_green[light], grace))

    def is_changing(self, light: int, now: int) -> bool:
        """Also in the second in which it turns red, so that it does show red."""
        return self._passing.get(light, ("", -math.inf))[1] >= now

    def hold(self, light: int, now: int) -> int:
        """Returns when it is red."""
        self.held[light] = True
        return self._through("y", self._rules.yellow, light, now) if light in self._green_since else now

    def release(self, light: int, now: int) -> int:
        """Returns when it follows the plan again."""
        self.held[light] = False
        return self._through("u", self._rules.red_yellow, light, now) if self.planned[light] in GREEN else now

    def _through(self, colour: str, seconds: np.ndarray, light: int, now: int) -> int:
        self._passing[light] = colour, (end := now + math.ceil(seconds[light]))
        return end


class Holding:
    """Begins and ends the holds of all signals during one episode, as far as their rules and limits allow."""

    def __init__(self, signals: "Signals") -> None:
        self._signals = signals
        self._limits = [HoldLimits(signals, slot) for slot in range(len(signals.plans))]
        self._asked: dict[int, dict[int, int]] = {}  # by slot and light, its grace

    def ask_for(self, gates: Iterable[Gate]) -> None:
        """Hold these lights red from now on, and release all others. Their lanes count as held."""
        self._asked = defaultdict(dict)
        self._signals.held_lanes[:] = False
        self._signals.must_end[:] = [limits.must_end() for limits in self._limits]
        for gate in self.add(gates):
            self._signals.held_lanes[gate.lanes] = True

    def add(self, gates: Iterable[Gate], greens: Indices | None = None) -> list[Gate]:
        """Hold these too, and return those at which nobody would then wait too long.

        `greens` [N] are those that the signals have chosen, if they have.
        """
        added = []
        for gate in gates:
            slot, light, _, grace, may_overrule, only_hides = gate
            can_wait = self._limits[slot].may_hold(light)
            if not can_wait and may_overrule and greens is not None:
                can_wait = self._limits[slot].make_time_for(light, greens[slot])
            if can_wait:
                added.append(gate)
                if not only_hides:
                    self._asked[slot][light] = min(grace, self._asked[slot].get(light, grace))
        return added

    def hold(self, now: int) -> None:
        """Called before a decision's changes start. A light whose green has been promised gets it first."""
        signals = self._signals
        for slot, lights in self._asked.items():
            for light, grace in lights.items():
                holds, colours = signals.holds[slot], signals.coming_colours(slot, light)
                is_green = colours <= set(GREEN) and holds.has_had_its_green(light, now, grace)
                if not holds.held[light] and (is_green or colours <= set(RED)):
                    if is_green:
                        signals.note_end_of_green(slot, light)
                    signals.show_at(slot, now, holds.hold(light, now))

    def release(self, now: int) -> None:
        """Called once they have started. A light joins its phase late only if that can go on for its least green."""
        signals = self._signals
        for slot, holds in enumerate(signals.holds):
            for light in holds.held.nonzero()[0].tolist():
                if light in self._asked.get(slot, ()) or holds.is_changing(light, now):
                    continue
                if holds.planned[light] in RED:
                    holds.release(light, now)
                elif signals.coming_colours(slot, light) <= set(GREEN) and self._limits[slot].prolong_for(light):
                    signals.show_at(slot, now, holds.release(light, now))
