"""Compares each movement's green with what its junction's own program gives it. Axes are `movements.py`'s."""

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.quantities import USUAL_SECONDS
from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.scenario.movements import COLOURS, Movement, Movements
from convoy_envs.sumo.scenario.programs import Program


class GreenShares:
    """Shares are of the time. A movement's green is its best colour, even while gating holds it red."""

    def __init__(self, movements: Movements, decision: int) -> None:
        network, self._movements, self._junction = movements.network, movements, movements.junction
        self._fading = min(decision / USUAL_SECONDS, 1)
        self._greens = [(it.junction, it.lights[0], _best_letters(it)) for it in movements.all]  # [M]
        self.planned = np.array([_share(network.junctions[it[0]].program, *it[1:]) for it in self._greens])  # [M]
        self.by_green = np.zeros((len(movements.all), network.phase_counts.max()), bool)  # [M, the most greens]
        for row, movement in zip(self.by_green, movements.all, strict=True):
            row[: len(movement.colours)] = np.equal(movement.colours, max(movement.colours))
        can_wait = self.by_green.sum(1) < network.phase_counts[self._junction]
        for_cars = movements.of_lanes(~(network.is_cycle_lane | network.is_transit_lane)) > 0
        self.holds_cars = can_wait & for_cars & ~movements.is_inner  # [M] they can queue there before the junction
        self.begin()

    def begin(self) -> None:
        self.is_served = np.zeros(len(self.planned), bool)  # [M] by the green that shows, or that a change leads to
        self.owed = np.zeros(len(self.planned))  # [M] the planned share less a running mean of the one that it has had

    def goes_mostly_to(self, lanes: Flags) -> Flags:
        """[N] whether these lanes, [L], get most of the green that is planned for cars."""
        return (
            np.bincount(self._junction, self.holds_cars * self.planned * (self._movements.of_lanes(lanes) - 0.5)) > 1e-6
        )

    def follow(self, signals: Signals) -> None:
        """It must be called once at every decision."""
        self.is_served = self.by_green[np.arange(len(self.planned)), signals.phase[self._junction]]
        is_green = [signals.holds[slot].planned[light] in letters for slot, light, letters in self._greens]
        self.owed += (self.planned - is_green - self.owed) * self._fading


def _best_letters(movement: Movement) -> str:
    return "".join(letter for letter, colour in COLOURS.items() if colour >= max(movement.colours))


def _share(program: Program, light: int, letters: str) -> float:
    is_green = [phase.state[light] in letters for phase in program.phases]
    return float(np.average(is_green, weights=[max(phase.planned, 1e-3) for phase in program.phases]))
