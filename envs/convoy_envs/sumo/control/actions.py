"""What an action means: a green phase, or, when the order is kept, to extend or to advance."""

from typing import Any

import numpy as np
from gymnasium import spaces

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.scenario.network import Floats


class PickGreen:
    """The actions of one signal. `green` is its current phase, and arrays go by its G phases."""

    def __init__(self, plan: SignalPlan) -> None:
        self.plan = plan

    @property
    def space(self) -> spaces.Discrete:
        return spaces.Discrete(len(self.meanings()))

    def meanings(self) -> list[dict[str, Any]]:
        return [{"action": "show", "phase": phase} for phase in range(len(self.plan.junction.greens))]

    def wanted(self, action: int, green: int) -> int:
        return action

    def mask(self, allowed: Flags, green: int) -> Flags:
        return allowed

    def best(self, scores: Floats, allowed: Flags, green: int) -> int:
        """The allowed action that leads to the highest score. The first wins a tie."""
        return int(np.where(allowed, scores, -np.inf).argmax())


class ExtendOrAdvance(PickGreen):
    def meanings(self) -> list[dict[str, Any]]:
        return [{"action": "extend"}, {"action": "advance"}]

    def wanted(self, action: int, green: int) -> int:
        return self.plan.after(green) if action else green

    def mask(self, allowed: Flags, green: int) -> Flags:
        return allowed[[green, self.plan.after(green)]]

    def best(self, scores: Floats, allowed: Flags, green: int) -> int:
        # Any better phase is a reason to advance, or an empty one in between would block the way to it.
        may_extend, may_advance = self.mask(allowed, green)
        return int(may_advance and (not may_extend or scores.max() > scores[green]))
