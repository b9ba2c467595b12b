"""What a junction sees. Axes are those of `network.py`; F is the number of features of the whole network."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from gymnasium import spaces

from convoy_envs.sumo.network import Floats, Indices, Network
from convoy_envs.sumo.signals import Signals
from convoy_envs.sumo.traffic import Traffic

ObservationName: TypeAlias = Literal["approaches", "sumo-rl"]
Meaning: TypeAlias = dict[str, Any]  # a `quantity`, and the phase or lane that it is about
SIGNAL_GLOSSARY = {
    "is_current": "1 if the phase shows or a change is leading to it, else 0",
    "may_switch": "1 if the current phase has had its least green, else 0",
}


class Observation(ABC):
    """Computes one vector for the whole network, from which each junction takes its own entries."""

    needs_detectors: ClassVar[bool] = False
    high: ClassVar[float]
    glossary: ClassVar[dict[str, str]]  # by quantity

    def __init__(self, network: Network, keep_order: bool) -> None:
        self.network = network
        self._keep_order = keep_order
        self._junction_count = len(network.junctions)
        self._lane_count = len(network.lanes)
        self._phase_count = int(network.phase_counts.sum())

    @abstractmethod
    def features(self, traffic: Traffic, signals: Signals) -> Floats:
        """[F]"""

    @abstractmethod
    def entries(self, junction: int) -> Indices:
        """The junction's observation, as indices into [F]."""

    @abstractmethod
    def meanings(self, junction: int) -> list[Meaning]:
        """What each of those entries holds."""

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
    glossary: ClassVar[dict[str, str]] = {
        **SIGNAL_GLOSSARY,
        "density": f"vehicles on the lane / (its length / ({MIN_GAP} m + their mean length)), at most 1",
        "queue": "the same for the vehicles slower than 0.1 m/s",
    }

    def features(self, traffic: Traffic, signals: Signals) -> Floats:
        capacity = self.network.lengths / (self.MIN_GAP + traffic.vehicle_lengths)  # [L]
        density, queue = traffic.vehicles / capacity, traffic.halted / capacity
        return np.minimum(np.concatenate([self._is_current(signals), signals.may_switch, density, queue]), 1)

    def entries(self, junction: int) -> Indices:
        may_switch = self._phase_count + junction
        density = self._phase_count + self._junction_count + np.array(self.network.incoming.members[junction])
        return np.concatenate([self.network.phases_of(junction), [may_switch], density, density + self._lane_count])

    def meanings(self, junction: int) -> list[Meaning]:
        own = self.network.junctions[junction]
        return [
            *({"quantity": "is_current", "phase": phase} for phase in range(len(own.greens))),
            {"quantity": "may_switch"},
            *({"quantity": quantity, "lane": lane} for quantity in ("density", "queue") for lane in own.incoming),
        ]


class ApproachesObservation(Observation):
    """The signal's clock, then the traffic that each phase would serve, then the traffic on each lane.

    Junctions with fewer phases get zeros for the missing ones, and the lanes come last. An entry then
    means the same at every junction, also once a shared policy has padded the shorter observations.
    """

    needs_detectors = True
    high = np.inf
    VEHICLES = 10.0  # counts are given in this unit
    LONG_PHASE = 60.0  # seconds at which the clock stops
    LANE_QUANTITIES = ("near", "vehicles", "halted", "slowness")
    glossary: ClassVar[dict[str, str]] = {
        **SIGNAL_GLOSSARY,
        "clock": f"seconds since the change to the current phase began / {LONG_PHASE:g}, at most 1",
        "near": f"vehicles within detector_meters of the stop line / {VEHICLES:g}",
        "vehicles": f"vehicles on the lane and on its shares of the upstream lanes / {VEHICLES:g}",
        "halted": f"those of them slower than 0.1 m/s / {VEHICLES:g}",
        "slowness": f"those vehicles x max(0, 1 - their lane's mean speed / its speed limit) / {VEHICLES:g}",
        "pedestrians": f"people at a kerb whose next edge is the crossing / {VEHICLES:g}",
        "padding": "0, for a phase that this junction does not have",
    }

    def features(self, traffic: Traffic, signals: Signals) -> Floats:
        network = self.network
        clock = np.minimum(signals.seconds_in_phase / self.LONG_PHASE, 1)  # [N]
        counts = (traffic.near, traffic.approach_vehicles, traffic.approach_halted, traffic.approach_slowness)
        by_lane = [count / self.VEHICLES for count in counts]  # 4 x [L]
        by_phase = list(map(network.served.sum, by_lane))  # 4 x [P]
        if network.crossings:
            by_phase.append(network.walks.sum(traffic.pedestrians) / self.VEHICLES)
        if self._keep_order:
            # "Extend" and "advance" are relative to the current phase, so the traffic is listed from it on.
            order = np.concatenate([np.roll(network.phases_of(n), -phase) for n, phase in enumerate(signals.phase)])
            by_phase = [values[order] for values in by_phase]
        return np.concatenate([signals.may_switch, clock, self._is_current(signals), *by_phase, *by_lane, [0.0]])

    def entries(self, junction: int) -> Indices:
        network, width = self.network, 1 + len(self._phase_quantities)
        phases_start = 2 * self._junction_count
        lanes_start = phases_start + width * self._phase_count
        clock = junction + self._junction_count * np.arange(2)
        phases = phases_start + network.phases_of(junction)[:, None] + self._phase_count * np.arange(width)
        missing_phases = np.full(width * (network.phase_counts.max() - len(phases)), -1)  # the last feature is 0
        lanes = lanes_start + np.array(network.incoming.members[junction])[:, None] + self._lane_count * np.arange(4)
        return np.concatenate([clock, phases.ravel(), missing_phases, lanes.ravel()])

    def meanings(self, junction: int) -> list[Meaning]:
        own, about = self.network.junctions[junction], "phases_ahead" if self._keep_order else "phase"
        meanings: list[Meaning] = [{"quantity": "may_switch"}, {"quantity": "clock"}]
        for phase in range(self.network.phase_counts.max()):
            entries: list[Meaning] = [{"quantity": "is_current", "phase": phase}]
            entries += [{"quantity": quantity, about: phase} for quantity in self._phase_quantities]
            meanings += entries if phase < len(own.greens) else [{"quantity": "padding"} for _ in entries]
        return meanings + [{"quantity": name, "lane": lane} for lane in own.incoming for name in self.LANE_QUANTITIES]

    @property
    def _phase_quantities(self) -> tuple[str, ...]:
        return (*self.LANE_QUANTITIES, "pedestrians") if self.network.crossings else self.LANE_QUANTITIES


OBSERVATIONS: dict[ObservationName, type[Observation]] = {
    "approaches": ApproachesObservation,
    "sumo-rl": SumoRlObservation,
}
