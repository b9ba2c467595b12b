"""What a junction sees. Axes are those of `network.py`; F is the number of features of the whole network."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from gymnasium import spaces

from convoy_envs.sumo.network import Floats, Indices, Network
from convoy_envs.sumo.signals import Signals
from convoy_envs.sumo.traffic import Traffic

ObservationName: TypeAlias = Literal["approaches", "sumo-rl"]


class Observation(ABC):
    """Computes one vector for the whole network, from which each junction takes its own entries."""

    needs_detectors: ClassVar[bool] = False
    high: ClassVar[float]

    def __init__(self, network: Network) -> None:
        self.network = network
        self._junction_count = len(network.junctions)
        self._lane_count = len(network.lanes)
        self._phase_count = int(network.phase_counts.sum())

    @abstractmethod
    def features(self, traffic: Traffic, signals: Signals) -> Floats:
        """[F]"""

    @abstractmethod
    def entries(self, junction: int) -> Indices:
        """The junction's observation, as indices into [F]."""

    def space(self, junction: int) -> spaces.Box:
        return spaces.Box(0.0, self.high, self.entries(junction).shape, np.float32)

    def _is_current(self, signals: Signals) -> Floats:
        """[P] 1 for the phase that each junction is in."""
        current = np.zeros(self._phase_count)
        current[self.network.first_phase + signals.phase] = 1
        return current


class SumoRlObservation(Observation):
    """sumo-rl's default: the phase one-hot, whether it may end, each lane's density, each lane's queue."""

    high = 1.0
    MIN_GAP = 2.5  # metres between standing vehicles

    def features(self, traffic: Traffic, signals: Signals) -> Floats:
        capacity = self.network.lengths / (self.MIN_GAP + traffic.vehicle_lengths)  # [L]
        density, queue = traffic.vehicles / capacity, traffic.halted / capacity
        return np.minimum(np.concatenate([self._is_current(signals), signals.may_switch, density, queue]), 1)

    def entries(self, junction: int) -> Indices:
        may_switch = self._phase_count + junction
        density = self._phase_count + self._junction_count + np.array(self.network.incoming.members[junction])
        return np.concatenate([self.network.phases_of(junction), [may_switch], density, density + self._lane_count])


class ApproachesObservation(Observation):
    """The signal's clock, then the traffic that each phase would serve, then the traffic on each lane.

    Junctions with fewer phases get zeros for the missing ones, and the lanes come last. An entry then
    means the same at every junction, also once a shared policy has padded the shorter observations.
    """

    needs_detectors = True
    high = np.inf
    VEHICLES = 10.0  # counts are given in this unit
    LONG_PHASE = 60.0  # seconds at which the clock stops

    def features(self, traffic: Traffic, signals: Signals) -> Floats:
        clock = np.minimum(signals.seconds_in_phase / self.LONG_PHASE, 1)  # [N]
        counts = (traffic.near, traffic.vehicles, traffic.halted, traffic.slowness)
        by_lane = [count / self.VEHICLES for count in counts]  # 4 x [L]
        by_phase = [self._is_current(signals), *map(self.network.served.sum, by_lane)]  # 5 x [P]
        return np.concatenate([signals.may_switch, clock, *by_phase, *by_lane, [0.0]])

    def entries(self, junction: int) -> Indices:
        network = self.network
        phases_start = 2 * self._junction_count
        lanes_start = phases_start + 5 * self._phase_count
        clock = junction + self._junction_count * np.arange(2)
        phases = phases_start + network.phases_of(junction)[:, None] + self._phase_count * np.arange(5)
        missing_phases = np.full(5 * (network.phase_counts.max() - len(phases)), -1)  # the last feature is 0
        lanes = lanes_start + np.array(network.incoming.members[junction])[:, None] + self._lane_count * np.arange(4)
        return np.concatenate([clock, phases.ravel(), missing_phases, lanes.ravel()])


OBSERVATIONS: dict[ObservationName, type[Observation]] = {
    "approaches": ApproachesObservation,
    "sumo-rl": SumoRlObservation,
}
