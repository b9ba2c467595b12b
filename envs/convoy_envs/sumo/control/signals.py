"""Switches the lights during an episode, as each signal's `SignalPlan` allows."""

import heapq
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.clearance import Change, duration
from convoy_envs.sumo.control.holds import Holds
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.network import Floats, Indices, Network

# Turning traffic can keep people at the kerb for some seconds of their green: usually, and at most.
STEPPING_OFF, LONGEST_STEPPING_OFF = 10, 20


class Clock(Protocol):
    """A running simulation."""

    sumo: Sumo
    time: int

    def advance_to(self, time: int) -> None: ...


class Calls(NamedTuple):
    """Who waits for a green. A vehicle that creeps up in its queue is still waiting."""

    standing: Flags  # [L] someone stands on the lane
    occupied: Flags  # [L]
    crossings: Flags  # [C]


class Signals:
    """The N controlled signals. They run the network's own programs until the first `switch_to`.

    The public attributes from `on_program` to `must_end` may be set before a decision.
    """

    def __init__(self, simulation: Clock, plans: Sequence[SignalPlan], network: Network) -> None:
        self._simulation, self.plans, self._network = simulation, plans, network
        self._rules = plans[0].rules
        now, sumo = simulation.time, simulation.sumo
        self.phase = np.zeros(len(plans), np.intp)  # [N] the green that shows, or that a change is leading to
        self.on_program = np.zeros(len(plans), bool)  # [N] it follows its own program, whatever is wanted
        self.program_stays = np.zeros(len(plans), bool)  # [N] that program would keep the current green
        self.first_served: dict[int, int] = {}  # by slot, a light that gets its best green as soon as it may
        self.recalled: dict[int, list[Flags]] = {}  # by slot, [G] greens to choose from; each yields to those before
        self.haste = 0.0  # the share of the limit on waiting by which pedestrians are served early, if they can be
        self.urgent_lanes = np.zeros(len(network.lanes), bool)  # [L] those that are served as early as pedestrians
        self.held_lanes = np.zeros(len(network.lanes), bool)  # [L] one of its lights is to be held or hidden
        self.kept_until = np.full(len(plans), now)  # [N] its green stays for the sake of a held light
        self.must_end = np.zeros(len(plans), bool)  # [N] its green ends now for the sake of one
        self._switched_at = np.full(len(plans), now)  # [N]
        self._green_at = np.full(len(plans), now)  # [N]
        self._least_until = now + np.array([plan.first_green for plan in plans])  # [N]
        self._last_green = [np.full(plan.serves.shape[1], now) for plan in plans]  # N x [K]
        self._called = [np.zeros(plan.serves.shape[1], bool) for plan in plans]  # N x [K]
        self._called_at = [times.copy() for times in self._last_green]  # N x [K] the last decision without a call
        self._walkers = [flags.copy() for flags in self._called]  # N x [K] someone is at the kerb
        self._overdue_walkers = [flags.copy() for flags in self._called]  # N x [K] still there after a long wait
        self.holds = [Holds(plan.lights, plan.junction.greens[0]) for plan in plans]
        # A heap of (second, slot, planned state, or "" if only a held light changes). A change can outlast a decision.
        self._coming: list[tuple[int, int, str]] = []
        is_in_use = sumo.vehicle.getIDCount() or sumo.person.getIDCount()  # as in a saved state
        for slot, plan in enumerate(plans):
            if is_in_use:
                self._start(slot, *plan.taking_over(sumo.trafficlight.getRedYellowGreenState(plan.junction.id)))
            else:
                heapq.heappush(self._coming, (now, slot, plan.junction.greens[0]))

    @property
    def time(self) -> int:
        return self._simulation.time

    @property
    def seconds_in_phase(self) -> Indices:
        """[N], counted from the start of the change that led to it."""
        return self.time - self._switched_at

    @property
    def green_for(self) -> Indices:
        """[N] seconds since the current green began to show; negative during the change to it."""
        return self.time - self._green_at

    @property
    def may_switch(self) -> Flags:
        return self.bound_for == 0

    @property
    def bound_for(self) -> Indices:
        """[N] seconds until it may switch."""
        return (np.maximum(self._least_until, self.kept_until) - self.time).clip(min=0)

    @property
    def next_change(self) -> float:
        return self._coming[0][0] if self._coming else math.inf

    def note_calls(self, calls: Calls) -> None:
        """Record who waits. Call it at each decision, before reading `allowed`."""
        for slot, (plan, green) in enumerate(zip(self.plans, self.phase.tolist(), strict=True)):
            lanes, crossings = self._network.lanes_of_lights[slot], self._network.crossings_of_lights[slot]
            self._walkers[slot] = walkers = crossings.sum(calls.crossings)[plan.served_lights] > 0
            new = walkers | (lanes.sum(calls.standing)[plan.served_lights] > 0)
            is_long = self.time - self._called_at[slot] > (plan.max_wait or np.inf) / 2
            self._overdue_walkers[slot] = walkers & (self._overdue_walkers[slot] | is_long)
            is_shown = ~self.held(slot)
            queued = self._called[slot] & (lanes.sum(calls.occupied)[plan.served_lights] > 0)
            called = (new | (queued & ~(plan.serves[green] & is_shown))) & ~(plan.relieves[green] & is_shown)
            self._called[slot] = called
            self._called_at[slot][~called] = self.time

    def waited(self, slot: int, light: int) -> int:
        """For how long someone has waited for a light's green."""
        return int(self.time - self._called_at[slot][self.plans[slot].place_of(light)])

    def red_for(self, slot: int) -> Indices:
        """[K] for how long each light has gone without green."""
        is_green = self.plans[slot].serves[self.phase[slot]] & ~self.held(slot)
        return np.where(is_green, 0, self.time - self._last_green[slot])

    def waits_by_light(self) -> Floats:
        """For how long someone has waited at each of the K served lights, of one signal after another."""
        return self.time - np.concatenate(self._called_at).astype(float)

    def waits_by_phase(self) -> Floats:
        """[P] the longest that someone has waited for each green."""
        waits = ((self.time - at) * ~self.held(slot) for slot, at in enumerate(self._called_at))
        return np.concatenate([(plan.relieves * own).max(1) for plan, own in zip(self.plans, waits, strict=True)])

    @cached_property
    def allowed(self) -> list[Flags]:
        """N x [G] the greens that each signal may choose now."""
        now, allowed = self.time, []
        may_switch = self.may_switch
        for slot, (plan, green) in enumerate(zip(self.plans, self.phase.tolist(), strict=True)):
            age, walkers = now - self._green_at[slot], self._overdue_walkers[slot]
            waited = self.waits(slot, green)
            if early := int(self.haste * (plan.max_wait or 0)):
                waited += early * (self._is_urgent(slot) & ~plan.relieves[green])
            allowed.append(own := plan.allowed(green, age, may_switch[slot], self.red_for(slot), waited))
            own[green] &= not (may_switch[slot] and self.must_end[slot])
            if own[green] and age < LONGEST_STEPPING_OFF and (walkers & plan.relieves[green]).any():
                own &= np.arange(len(own)) == green
            elif self.on_program[slot] and may_switch[slot]:
                own &= np.arange(len(own)) == (green if own[green] and self.program_stays[slot] else plan.after(green))
            elif slot in self.first_served:
                best = own & plan.relieves[:, plan.place_of(self.first_served[slot])]
                own &= best if best.any() else True
            else:
                for greens in self.recalled.get(slot, ()):
                    own &= greens if (own & greens).any() else True
        return allowed

    def in_order(self, slot: int) -> Flags:
        """[G] the current green, and those after it up to the first that someone waits for and the next won't serve."""
        plan, green = self.plans[slot], self.phase[slot]
        waiting = self._called[slot] & ~self.held(slot) & ~plan.relieves[green]  # [K]
        is_needed = (waiting & plan.relieves & ~np.roll(plan.relieves, -1, 0)).any(1)  # [G]
        ahead = (np.arange(len(is_needed)) - green) % len(is_needed)  # [G]
        return ahead <= ahead[is_needed].min(initial=len(ahead))

    def nearest_allowed(self, wanted: Indices) -> Indices:
        """[N] In place of a `wanted` green that is not allowed, a signal keeps its green, or else takes the next."""
        wanted = np.where(self.may_switch, wanted, self.phase)
        if self._rules.plain and not (self.on_program.any() or self.first_served or self.recalled):
            return wanted
        return np.array([self._nearest_allowed(slot, green) for slot, green in enumerate(wanted)])

    def switch_to(self, greens: Indices) -> None:
        """Start the changes to these greens, [N], which `nearest_allowed` has returned."""
        self.__dict__.pop("allowed", None)  # it holds for one decision
        for slot in np.flatnonzero(greens != self.phase).tolist():
            plan, old, new = self.plans[slot], self.phase[slot], greens[slot]
            self._last_green[slot][plan.serves[old] & ~self.held(slot)] = self.time
            self._start(slot, plan.changes[old][new], new)
        self.show_until(self.time)

    def show_until(self, until: int) -> None:
        simulation = self._simulation
        while self.next_change <= until:
            second, slot, state = heapq.heappop(self._coming)
            simulation.advance_to(second)
            shown = self.holds[slot].shown(state, second)
            simulation.sumo.trafficlight.setRedYellowGreenState(self.plans[slot].junction.id, shown)

    def show_at(self, slot: int, *seconds: int) -> None:
        """Show the signal's state anew at these seconds, since a held light changes then."""
        for second in set(seconds):
            heapq.heappush(self._coming, (second, slot, ""))

    def coming_colours(self, slot: int, light: int) -> set[str]:
        """Those that are planned for a light, from now to the end of the change that is under way."""
        coming = (state[light] for _, own, state in self._coming if own == slot and state)
        return {self.holds[slot].planned[light], *coming}

    def note_end_of_green(self, slot: int, light: int) -> None:
        self._last_green[slot][self.plans[slot].place_of(light)] = self.time

    def start_of(self, slot: int, green: int) -> int:
        """When it began to show, or will if it is chosen now."""
        old = self.phase[slot]
        return self._green_at[slot] if green == old else self.time + duration(self.plans[slot].changes[old][green])

    def waits(self, slot: int, green: int) -> Indices:
        """[K] so far, with the time that people who must wait for another green will need to step off."""
        is_to_come = self._overdue_walkers[slot] & ~self.plans[slot].relieves[green]
        return self.time - self._called_at[slot] + STEPPING_OFF * is_to_come

    def held(self, slot: int) -> Flags:
        """[K]"""
        return self.holds[slot].held[self.plans[slot].served_lights]

    def _is_urgent(self, slot: int) -> Flags:
        """[K]"""
        on_such_lanes = self._network.lanes_of_lights[slot].sum(self.urgent_lanes)[self.plans[slot].served_lights] > 0
        return self._walkers[slot] | (on_such_lanes & self._called[slot])

    def _nearest_allowed(self, slot: int, wanted: int) -> int:
        green = self.phase[slot]
        if self._rules.plain and not (self.on_program[slot] or slot in self.first_served or slot in self.recalled):
            return wanted
        choices = wanted, green, self.plans[slot].after(green), int(self.allowed[slot].argmax())
        return next(choice for choice in choices if self.allowed[slot][choice])

    def _start(self, slot: int, change: Change, new: int) -> None:
        plan, second = self.plans[slot], self.time
        self.phase[slot] = new
        self._switched_at[slot] = second
        for state, seconds in change:
            heapq.heappush(self._coming, (second, slot, state))
            second += seconds
        heapq.heappush(self._coming, (second, slot, plan.junction.greens[new]))
        self._green_at[slot] = second
        self._least_until[slot] = second + plan.least[new]
