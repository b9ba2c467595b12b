"""Switches the lights during an episode, as each signal's `Plan` allows."""

import heapq
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.network import Indices
from convoy_envs.sumo.plans import Plan
from convoy_envs.sumo.simulation import Simulation


class Signals:
    """The N controlled signals. They run the network's own programs until the first `play`."""

    def __init__(self, simulation: Simulation, plans: Sequence[Plan]) -> None:
        self._simulation = simulation
        self._plans = plans
        self._rules = plans[0].rules
        now = simulation.time
        self.phase = np.zeros(len(plans), np.intp)  # [N] the green that shows, or that a change is leading to
        self._switched_at = np.full(len(plans), now)  # [N]
        self._green_at = np.full(len(plans), now)  # [N]
        self._free_at = now + np.array([plan.first_green for plan in plans])  # [N]
        self._last_green = [np.full(plan.serves.shape[1], now) for plan in plans]  # N x [K]
        # A heap of (second, slot, state). A change can outlast a decision.
        self._coming = [(now, slot, plan.junction.greens[0]) for slot, plan in enumerate(plans)]

    @property
    def seconds_in_phase(self) -> Indices:
        """[N], counted from the start of the change that led to it."""
        return self._simulation.time - self._switched_at

    @property
    def may_switch(self) -> Flags:
        return self._simulation.time >= self._free_at

    @cached_property
    def allowed(self) -> list[Flags]:
        """N x [G] the greens that each signal may choose now."""
        now, allowed = self._simulation.time, []
        may_switch = self.may_switch
        for slot, (plan, green) in enumerate(zip(self._plans, self.phase.tolist(), strict=True)):
            red_for = np.where(plan.serves[green], 0, now - self._last_green[slot])
            allowed.append(plan.allowed(green, now - self._green_at[slot], may_switch[slot], red_for))
        return allowed

    def play(self, wanted: Indices, until: int) -> None:
        """Simulate up to second `until` with the `wanted` greens, [N].

        A signal that may not have its wish keeps its green, or, if it may not do that either, takes the next.
        """
        simulation = self._simulation
        if not self._rules.plain:
            wanted = np.array([self._nearest_allowed(slot, green) for slot, green in enumerate(wanted)])
        self.__dict__.pop("allowed", None)  # it holds for one decision
        for slot in np.flatnonzero((wanted != self.phase) & self.may_switch).tolist():
            self._switch(slot, wanted[slot])
        while self._coming and self._coming[0][0] <= until:
            second, slot, state = heapq.heappop(self._coming)
            simulation.advance_to(second)
            simulation.sumo.trafficlight.setRedYellowGreenState(self._plans[slot].junction.id, state)
        simulation.advance_to(until)

    def _nearest_allowed(self, slot: int, wanted: int) -> int:
        green = self.phase[slot]
        return next(choice for choice in (wanted, green, self._plans[slot].after(green)) if self.allowed[slot][choice])

    def _switch(self, slot: int, new: int) -> None:
        plan, old, second = self._plans[slot], self.phase[slot], self._simulation.time
        self.phase[slot] = new
        self._switched_at[slot] = second
        self._last_green[slot][plan.serves[old]] = second
        for state, seconds in plan.changes[old][new]:
            heapq.heappush(self._coming, (second, slot, state))
            second += seconds
        heapq.heappush(self._coming, (second, slot, plan.junction.greens[new]))
        self._green_at[slot] = second
        self._free_at[slot] = second + self._rules.min_green
