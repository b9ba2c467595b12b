"""Times a program's greens by detectors that cover only some of its lanes. Axes are `scenario/movements.py`'s."""

import numpy as np

from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.control.green_shares import GreenShares
from convoy_envs.sumo.control.quantities import DISCHARGE
from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.scenario.movements import Movements
from convoy_envs.sumo.scenario.traffic import CAR_METERS

GAP_SECONDS = 3  # between vehicles, which ends a green
LONGEST = 2.0  # x the planned green, while vehicles keep coming
MOST_STRETCH = 1.3  # x the planned green, for lanes without a detector


class SemiActuation:
    """For one junction. A green that ends for an unseen lane cannot tell when to end, so it takes its planned time.

    That time grows with those of the greens that detectors do time: the unseen lanes are probably as busy as theirs.
    """

    def __init__(self, slot: int, movements: Movements, shares: GreenShares, detectors: DetectorsObservation) -> None:
        self._slot, self._detectors = slot, detectors
        stages = movements.network.junctions[slot].program.stages
        self._planned = np.array([stage.green.planned for stage in stages])  # [G]
        own = (movements.junction == slot) & shares.holds_cars
        served = shares.by_green[own, : len(stages)]  # [the junction's movements, G]
        self._ending = [movements.source[own][it] for it in (served & ~np.roll(served, -1, 1)).T]  # G x lanes into [L]
        self.has_detectors = not all(detectors.misses_cars[lanes].all() for lanes in self._ending)
        self.begin()

    def begin(self) -> None:
        self._lasted: dict[int, int] = {}  # seconds, of each green that its detectors timed when it last showed

    def goes_on(self, signals: Signals, decision: int) -> bool:
        """Whether its green should. It must be called at every decision."""
        detectors, green, shown = self._detectors, signals.phase[self._slot], signals.green_for[self._slot]
        lanes, planned = self._ending[green], self._planned[green]
        seen = lanes[~detectors.misses_cars[lanes] & detectors.is_believed[lanes]]
        if 0 < len(seen) == len(lanes):
            self._lasted[green] = shown
            least = min(detectors.loop_meters[seen].max() / CAR_METERS / DISCHARGE, planned)  # for those past the loop
        else:
            self._lasted.pop(green, None)
            stretch = sum(self._lasted.values()) / max(self._planned[list(self._lasted)].sum(), 1)
            least = planned * np.clip(stretch, 1, MOST_STRETCH)
        is_busy = detectors.saw_someone_within(GAP_SECONDS)[seen].any()
        return bool(shown + decision / 2 < (LONGEST * planned if is_busy else least))
