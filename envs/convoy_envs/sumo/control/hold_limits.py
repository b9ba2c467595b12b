"""Whether a light can be held red, or released, without breaking a limit. Axes are those of `plans.py`."""

import math
from typing import TYPE_CHECKING

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.plans import START_UP, USUAL_MAX_WAIT
from convoy_envs.sumo.scenario.network import Floats

if TYPE_CHECKING:
    from convoy_envs.sumo.control.signals import Signals


class HoldLimits:
    """For one signal during one episode."""

    def __init__(self, signals: "Signals", slot: int) -> None:
        self._signals, self._slot, self._plan = signals, slot, signals.plans[slot]
        self._awaits_a_round = np.zeros(len(self._plan.served_lights), bool)  # [K] so its green must end in time

    def must_end(self) -> bool:
        """Whether the current green must. It must be called at every decision."""
        if not self._awaits_a_round.any():
            return False
        self._awaits_a_round &= self._signals.held(self._slot)
        return self._is_too_late(self._awaits_a_round, self._signals.phase[self._slot], 1)

    def may_hold(self, light: int) -> bool:
        """Whether it can be held for another decision and still be served in time, whatever the signal chooses."""
        place = self._plan.place_of(light)
        return bool(self._plan.release_seconds[place] <= self._time_to_spare()[place])

    def make_time_for(self, light: int, green: int) -> bool:
        """Whether a light of the `green` that is chosen now can be held, if that green is ended or kept for its sake.

        It waits for a round if it can. Else it is to join this green late.
        """
        signals, plan, lights = self._signals, self._plan, self._plan.lights
        if not plan.relieves[green, place := plan.place_of(light)]:
            return False
        start = signals.start_of(self._slot, green) - signals.time
        bound = max(signals.bound_for[self._slot], start + plan.least[green], 1)
        if not self._is_too_late(plan.served_lights == light, green, bound):
            self._awaits_a_round[place] = True
            return True
        joins_in = int(plan.at_decision(max(start + lights.head_start[:, light].max(), lights.yellow[light] + 1)))
        is_in_time = joins_in + math.ceil(lights.red_yellow[light]) <= self._time_to_spare()[place]
        return bool(is_in_time) and self._keep(green, light, joins_in)

    def prolong_for(self, light: int) -> bool:
        """Keep the current green for as long as a light needs that joins it now. False if the rules forbid that."""
        is_too_early = 0 < self._plan.lights.head_start[:, light].max() > self._signals.green_for[self._slot]
        return not is_too_early and self._keep(self._signals.phase[self._slot], light)

    def _keep(self, green: int, light: int, joins_in: int = 0) -> bool:
        """Bind the signal to `green` until that light has had its least green, if every limit can still be kept."""
        signals, slot, plan = self._signals, self._slot, self._plan
        needed, others = joins_in + plan.late_green(light), self._awaits_a_round & (plan.served_lights != light)
        is_bound = needed <= signals.bound_for[slot]
        if not is_bound and (not self._may_stay(green, needed) or self._is_too_late(others, green, needed)):
            return False
        signals.kept_until[slot], self._awaits_a_round = max(signals.kept_until[slot], signals.time + needed), others
        return True

    def _may_stay(self, green: int, seconds: int) -> bool:
        """Whether the signal's limits allow `green` for so many seconds from now."""
        signals, slot, plan = self._signals, self._slot, self._plan
        extra = plan.at_decision(seconds) - plan.rules.decision  # until the last decision at which it must stay
        clocks = (it + extra * ~plan.relieves[green] for it in (signals.red_for(slot), signals.waits(slot, green)))
        return bool(plan.allowed(green, signals.time + extra - signals.start_of(slot, green), True, *clocks)[green])

    def _is_too_late(self, lights: Flags, green: int, seconds: int) -> bool:
        """Whether a round could not serve these lights of `green`, [K], if that ended so many seconds from now."""
        plan = self._plan
        is_late = plan.at_decision(seconds) + plan.rounds[green] > self._time_to_spare()
        return bool((lights & plan.relieves[green] & is_late).any())

    def _time_to_spare(self) -> Floats:
        """[K] until each light must be green."""
        signals, slot, plan = self._signals, self._slot, self._plan
        for_a_wait = (plan.max_wait or USUAL_MAX_WAIT) - START_UP - signals.waits(slot, signals.phase[slot])
        return np.minimum(for_a_wait, (plan.rules.max_red or np.inf) - signals.red_for(slot))
