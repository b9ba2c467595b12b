"""Narrows the choice of greens at a junction where a queue lasts. Axes are those of `scenario/movements.py`.

One lane passes fewer vehicles than three, so a policy is tempted to cut its green. It also changes greens more often
than such a junction can afford. Both cost too late and too far away for the reward to tell.
"""

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.control.green_shares import GreenShares
from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.scenario.areas import Areas
from convoy_envs.sumo.scenario.movements import Movements
from convoy_envs.sumo.scenario.network import Floats
from convoy_envs.sumo.scenario.traffic import QUEUE_SPEED, STANDING, Traffic

QUEUE = 4  # vehicles for a lane, with those that wait to enter the network
LASTING_SECONDS = 90  # about a cycle, in which a queue below capacity clears
BLOCKED_SECONDS = 5  # for which a lane's first vehicle has stood, so that more green would be wasted
MARGIN = 0.2  # x share x (1 - share); when a green ends, a running mean is that much above its mean over the cycle
BLOCKING_MARGIN = 0.6  # in its place for a queue that can block others, while that keeps the green busy
UNSEEN_MARGIN = 0.4  # in its place for a lane without a detector, whose program may give it only just enough
BUSY, BUSY_METERS = 2, 45  # vehicles, within that distance of the line
GAP_METERS = 22  # from the line to the next moving vehicle, at which a busy green's queue has left
LONGEST_LEAVING = 40  # seconds of a green for which a leaving queue keeps it on
SATURATED_SECONDS = 180  # after a lasting queue, which may only have cleared because of recall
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
        self._saturated_until = np.full(len(self._meters), -np.inf)  # [N]

    def steer(self, traffic: Traffic, signals: Signals) -> None:
        """It must be called at every decision."""
        movements, shares = self._movements, self._shares
        may_starve = movements.of_lanes(self._may_starve(traffic) & ~signals.held_lanes) > 0  # [M]
        lasts = self._queued_for >= LASTING_SECONDS  # [L]
        signals.urgent_lanes, signals.recalled = self._favoured_lanes & lasts, {}
        is_free = signals.may_switch & ~signals.on_program & ~self._meters  # [N]
        is_short = shares.owed > -self._margins(traffic) * self._swing  # [M]
        self._keep_green(may_starve & is_short & is_free[movements.junction], signals)
        if not self._detectors:
            has_such_a_queue = np.bincount(movements.junction, movements.of_lanes(lasts) * shares.holds_cars) > 0
            self._saturated_until[has_such_a_queue] = signals.time + SATURATED_SECONDS
            self._spare_changes(is_free & (signals.time <= self._saturated_until), traffic, signals)

    def _spare_changes(self, is_saturated: Flags, traffic: Traffic, signals: Signals) -> None:
        """These junctions, [N], let each queue leave and keep their program's order."""
        movements, heading = self._movements, traffic.heading
        passing = movements.count(heading.movement[(heading.meters < GAP_METERS) & (heading.speed > STANDING)])  # [M]
        is_clear = movements.of_lanes((traffic.stalled < BLOCKED_SECONDS) & ~signals.held_lanes) > 0  # [M]
        is_leaving = (passing > 0) & is_clear & self._is_busy(traffic)
        may_go_on = is_saturated & (signals.green_for < LONGEST_LEAVING)  # [N]
        self._keep_green(is_leaving & may_go_on[movements.junction], signals)
        for slot in np.flatnonzero(is_saturated).tolist():
            if not (greens := signals.in_order(slot)).all():
                signals.recalled.setdefault(slot, []).append(greens)

    def _keep_green(self, kept: Flags, signals: Signals) -> None:
        """For those of these movements, [M], that have it."""
        shares, junction, counts = self._shares, self._movements.junction, self._movements.network.phase_counts
        kept = kept & shares.holds_cars & shares.is_served
        for slot in set(junction[kept].tolist()):
            greens = np.logical_and.reduce(shares.by_green[kept & (junction == slot), : counts[slot]])  # [G]
            signals.recalled.setdefault(slot, []).append(greens)

    def _margins(self, traffic: Traffic) -> Floats:
        """[M]"""
        if self._detectors:
            return np.where(self._movements.of_lanes(self._detectors.misses_cars) > 0, UNSEEN_MARGIN, MARGIN)
        return np.where(self._is_favoured & self._is_busy(traffic), BLOCKING_MARGIN, MARGIN)

    def _is_busy(self, traffic: Traffic) -> Flags:
        """[M]"""
        near = traffic.heading.movement[(traffic.heading.meters < BUSY_METERS) & ~traffic.is_stopped]
        return self._movements.on_its_lane(self._movements.count(near)) >= BUSY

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
