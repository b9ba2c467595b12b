"""Keeps a green on until a lane that may be starving has had the share of the time that the program gives it.

One lane passes fewer vehicles than three, so a policy is tempted to cut its green. Its queue then blocks others, but
too late and too far away for the reward to tell. Axes are those of `scenario/movements.py`.
"""

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.control.green_shares import GreenShares
from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.scenario.areas import Areas
from convoy_envs.sumo.scenario.movements import Movements
from convoy_envs.sumo.scenario.network import Floats
from convoy_envs.sumo.scenario.traffic import QUEUE_SPEED, Traffic

QUEUE = 4  # vehicles for a lane, with those that wait to enter the network
LASTING_SECONDS = 90  # about a cycle, in which a queue below capacity clears
BLOCKED_SECONDS = 5  # for which a lane's first vehicle has stood, so that more green would be wasted
MARGIN = 0.2  # x share x (1 - share); when a green ends, a running mean is that much above its mean over the cycle
BLOCKING_MARGIN = 0.6  # in its place for a queue that can block others, while that keeps the green busy
UNSEEN_MARGIN = 0.4  # in its place for a lane without a detector, whose program may give it only just enough
BUSY, BUSY_METERS = 2, 45  # vehicles, within that distance of the line
HASTE = 0.25  # of the limit on waiting; the reward alone would leave a pedestrian or a single lane until that limit


class Recall:
    def __init__(
        self,
        movements: Movements,
        areas: Areas,
        shares: GreenShares,
        detectors: DetectorsObservation | None,
        decision: int,
    ) -> None:
        self._movements, self._shares, self._detectors, self._decision = movements, shares, detectors, decision
        self._meters = np.array([it.is_meter for it in movements.network.junctions])  # [N] their queues are meant
        self._swing = shares.planned * (1 - shares.planned)  # [M]
        can_block = movements.of_lanes(np.array([bool(areas.tails.get(it)) for it in movements.network.roads])) > 0
        # The extra green must come from a road whose queue is harmless.
        has_harmless = np.bincount(movements.junction, shares.holds_cars & ~can_block) > 0  # [N]
        self._is_favoured = can_block & has_harmless[movements.junction]  # [M]
        self._favoured_lanes = movements.by_lane(self._is_favoured) > 0  # [L]
        self.begin()

    def begin(self) -> None:
        self._queued_for = np.zeros(len(self._movements.network.lanes))  # [L] seconds

    def steer(self, traffic: Traffic, signals: Signals) -> None:
        """It must be called at every decision."""
        signals.recalled = self._greens(traffic, signals)
        signals.urgent_lanes = self._favoured_lanes & (self._queued_for >= LASTING_SECONDS)

    def _greens(self, traffic: Traffic, signals: Signals) -> dict[int, Flags]:
        """By slot, [G] those that go on serving such lanes."""
        movements, shares = self._movements, self._shares
        may_starve = movements.of_lanes(self._may_starve(traffic) & ~signals.held_lanes) > 0
        is_free = (signals.may_switch & ~signals.on_program & ~self._meters)[movements.junction]
        is_short = shares.owed > -self._margins(traffic) * self._swing
        owed = may_starve & is_free & shares.holds_cars & shares.is_served & is_short  # [M]
        counts = movements.network.phase_counts
        return {
            slot: np.logical_and.reduce(shares.by_green[owed & (movements.junction == slot), : counts[slot]])
            for slot in set(movements.junction[owed].tolist())
        }

    def _margins(self, traffic: Traffic) -> Floats:
        """[M]"""
        if self._detectors:
            return np.where(self._movements.of_lanes(self._detectors.misses_cars) > 0, UNSEEN_MARGIN, MARGIN)
        heading, movements = traffic.heading, self._movements
        near = movements.on_its_lane(movements.count(heading.movement[heading.meters < BUSY_METERS]))
        return np.where(self._is_favoured & (near >= BUSY), BLOCKING_MARGIN, MARGIN)

    def _may_starve(self, traffic: Traffic) -> Flags:
        """[L]"""
        if detectors := self._detectors:
            queue, stalled, unseen = detectors.detected, detectors.stalled, detectors.may_hide_a_queue
        else:
            heading, movements = traffic.heading, self._movements
            slow = movements.count(heading.movement[(heading.speed < QUEUE_SPEED) & ~traffic.is_stopped])
            # Those that wait to enter the network may do so far away, for another reason.
            entering = movements.count(heading.entering.values()) * (movements.of_lanes(traffic.vehicles) > 0)
            queue = movements.by_lane(slow + entering)
            stalled, unseen = traffic.stalled, np.zeros(len(queue), bool)
        self._queued_for = (self._queued_for + self._decision) * (queue >= QUEUE)
        return ((self._queued_for >= LASTING_SECONDS) | unseen) & (stalled < BLOCKED_SECONDS)
