"""Does not let a signal skip the stage in which opposite turns leave the junction.

Drivers who found no gap wait inside, where no detector sees them. If the cross traffic gets its green after only a
yellow, they can wedge each other. Axes are those of `scenario/movements.py`.
"""

from itertools import pairwise

from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.scenario.movements import GIVE_WAY, GO, Movements
from convoy_envs.sumo.scenario.network import Indices


class TurnRecall:
    def __init__(self, movements: Movements, detectors: DetectorsObservation) -> None:
        self._detectors, roads = detectors, movements.network.roads
        turning: dict[tuple[int, int], list[int]] = {}  # by slot and green, the lanes whose turns the next protects
        for it in movements.all:
            for green, colours in enumerate(pairwise((*it.colours, it.colours[0]))):
                if colours == (GIVE_WAY, GO) and it.targets:
                    turning.setdefault((it.junction, green), []).append(it.source)
        self._turning = {key: lanes for key, lanes in turning.items() if len({roads[it] for it in lanes}) > 1}

    def instead_of(self, wanted: Indices, signals: Signals) -> Indices:
        """[N] A signal that wants another green takes the next, if someone may be waiting for each of those turns."""
        calls, greens = (self._detectors.detected > 0) | ~self._detectors.is_believed, wanted.copy()  # [L], [N]
        for (slot, green), lanes in self._turning.items():
            if signals.phase[slot] == green != wanted[slot] and calls[lanes].all():
                greens[slot] = signals.plans[slot].after(green)
        return greens
