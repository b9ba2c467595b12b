"""One signal's fixed cycle, as its `tlLogic` has it. Times are in seconds."""

import math
from dataclasses import replace
from itertools import accumulate
from xml.etree.ElementTree import Element

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.audit import Log, breaches
from convoy_envs.sumo.control.lights import LightRules
from convoy_envs.sumo.scenario.network import Floats
from convoy_envs.sumo.scenario.programs import MAY_GO
from convoy_envs.sumo.scenario.window import seconds_in


class Cycle:
    def __init__(self, logic: Element) -> None:
        self.offset = seconds_in(logic.get("offset", "0"))
        self.durations = [seconds_in(phase.attrib["duration"]) for phase in logic.iter("phase")]
        *starts, self.seconds = accumulate(self.durations, initial=0.0)
        self.log: Log = list(zip(starts, (phase.attrib["state"] for phase in logic.iter("phase")), strict=True))

    def log_until(self, end: float) -> Log:
        """By the clock of the day, from before its second 0."""
        first = self.offset % self.seconds - self.seconds
        begins = (first + turn * self.seconds for turn in range(math.ceil((end - first) / self.seconds)))
        return [(begin + time, state) for begin in begins for time, state in self.log]

    def is_green(self, light: int, clock: np.ndarray) -> Flags:
        starts = [time for time, _ in self.log]
        phases = np.searchsorted(starts, (clock - self.offset) % self.seconds, side="right") - 1
        return np.array([state[light] in MAY_GO for _, state in self.log])[phases]

    def greens(self, light: int) -> list[tuple[float, float]]:
        """From when to when in the cycle. A green across the cycle's end has the larger number first."""
        shows = [state[light] in MAY_GO for _, state in self.log]
        if all(shows):
            return [(0, self.seconds)]
        starts = [time for index, (time, _) in enumerate(self.log) if shows[index] and not shows[index - 1]]
        ends = [time for index, (time, _) in enumerate(self.log) if shows[index - 1] and not shows[index]]
        return [(start, min(ends, key=lambda end: (end - start) % self.seconds) or self.seconds) for start in starts]

    def seconds_of(self, light: int, colours: str) -> float:
        return sum(own for own, (_, state) in zip(self.durations, self.log, strict=True) if state[light] in colours)

    def intergreens(self, rules: LightRules) -> Floats:
        """[K, K] the least from the end of a green to the start of one in conflict with it; else infinite."""
        given = np.full(rules.intergreen.shape, np.inf)
        # Against a rule that nothing can keep, the audit lists every intergreen.
        for it in breaches(replace(rules, intergreen=given.copy()), self.log_until(2 * self.seconds), 3 * self.seconds):
            if it.rule == "intergreen":
                given[*it.lights] = min(given[*it.lights], it.seconds)
        return given
