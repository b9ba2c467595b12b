"""What a junction sees. Axes are those of `network.py`; F is the number of features of the whole network."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from gymnasium import spaces

from convoy_envs.sumo.control.signals import Calls, Signals
from convoy_envs.sumo.scenario.network import Floats, Indices, Network
from convoy_envs.sumo.scenario.traffic import CAR_METERS, LEADERS, Traffic

ObservationName: TypeAlias = Literal["auto", "approaches", "junction", "detectors", "sumo-rl"]
Meaning: TypeAlias = dict[str, Any]  # a `quantity`, and the phase or lane that it is about
SIGNAL_GLOSSARY = {
    "is_current": "1 if the phase shows or a change is leading to it, else 0",
    "may_switch": "1 if the current phase has had its least green, else 0",
}


class Observation(ABC):
    """Computes one vector for the whole network, from which each junction takes its own entries.

    A lane that is held looks empty, so that no policy wastes a green on it.
    """

    needs_detectors: ClassVar[bool] = False
    shows_waits = False
    low: ClassVar[float] = 0.0
    high: ClassVar[float]
    glossary: ClassVar[dict[str, str]]  # by quantity

    def __init__(self, network: Network, keep_order: bool) -> None:
        self.network = network
        self.notes: list[str] = []
        self._keep_order = keep_order
        self._junction_count = len(network.junctions)
        self._lane_count = len(network.lanes)
        self._phase_count = int(network.phase_counts.sum())

    def explained(self) -> dict[str, str]:
        """Its quantities, with their meanings."""
        return self.glossary

    @abstractmethod
    def features(self, traffic: Traffic, signals: Signals) -> Floats:
        """[F]"""

    @abstractmethod
    def entries(self, junction: int) -> Indices:
        """The junction's observation, as indices into [F]."""

    @abstractmethod
    def meanings(self, junction: int) -> list[Meaning]:
        """What each of those entries holds."""

    def begin(self, seed: int | None) -> None:  # noqa: B027
        """Called as an episode starts."""

    def calls(self, traffic: Traffic) -> Calls:
        return Calls(traffic.is_waited_for, traffic.is_approached, traffic.pedestrians > 0)

    def space(self, junction: int) -> spaces.Box:
        return spaces.Box(self.low, self.high, self.entries(junction).shape, np.float32)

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
        density, queue = (count / capacity * ~signals.held_lanes for count in (traffic.vehicles, traffic.halted))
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
    LANE_QUANTITIES: ClassVar[tuple[str, ...]] = ("near", "vehicles", "halted", "slowness")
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
        by_lane = {name: values * ~signals.held_lanes for name, values in self._by_lane(traffic).items()}  # each [L]
        own = self._by_phase(traffic, signals)  # each [P]
        by_phase = [own[name] if name in own else network.served.sum(by_lane[name]) for name in self._phase_quantities]
        if self._keep_order:
            # "Extend" and "advance" are relative to the current phase, so the traffic is listed from it on.
            order = np.concatenate([np.roll(network.phases_of(n), -phase) for n, phase in enumerate(signals.phase)])
            by_phase = [values[order] for values in by_phase]
        lanes = (by_lane[name] for name in self.LANE_QUANTITIES)
        return np.concatenate([signals.may_switch, clock, self._is_current(signals), *by_phase, *lanes, [0.0]])

    def _by_lane(self, traffic: Traffic) -> dict[str, Floats]:
        counts = {"vehicles": traffic.approach_vehicles, "halted": traffic.approach_halted}
        counts |= {"near": self._near(traffic), "slowness": traffic.approach_slowness}
        return {name: count / self.VEHICLES for name, count in counts.items()}

    def _near(self, traffic: Traffic) -> Floats:
        return traffic.near

    def _by_phase(self, traffic: Traffic, signals: Signals) -> dict[str, Floats]:
        """The quantities of each phase that are not sums over its lanes."""
        return {"pedestrians": self.network.walks.sum(traffic.pedestrians) / self.VEHICLES}

    def entries(self, junction: int) -> Indices:
        network, width = self.network, 1 + len(self._phase_quantities)
        phases_start = 2 * self._junction_count
        lanes_start = phases_start + width * self._phase_count
        clock = junction + self._junction_count * np.arange(2)
        phases = phases_start + network.phases_of(junction)[:, None] + self._phase_count * np.arange(width)
        missing_phases = np.full(width * (network.phase_counts.max() - len(phases)), -1)  # the last feature is 0
        quantities = self._lane_count * np.arange(len(self.LANE_QUANTITIES))
        lanes = lanes_start + np.array(network.incoming.members[junction])[:, None] + quantities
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


class JunctionObservation(ApproachesObservation):
    """Adds what a real network needs: whether exits have room, who is stuck, who has waited, who has priority."""

    needs_detectors = False
    shows_waits = True
    low = -np.inf
    LANE_QUANTITIES = (*ApproachesObservation.LANE_QUANTITIES, "exit", "stalled", "ready", "relief")
    glossary: ClassVar[dict[str, str]] = {
        **ApproachesObservation.glossary,
        "exit": f"of the fullest lane that it leads to, vehicles x {CAR_METERS} m / its length, at most 1",
        "stalled": "minutes for which the first vehicle on the lane has stood, at most 2",
        "ready": f"of the first {LEADERS} near vehicles, those with room on their next lane / {LEADERS}. One that must "
        "give way halves its own count and that of those behind it. 0 while the first one stands at a green light",
        "relief": "the same count, with each vehicle weighted by the crowding of its lane less that of its next one",
        "wait": "minutes for which someone has waited at one of the phase's lights",
        "priority": "what env.priority adds to the weight of the phase's vehicles / 10",
    }

    def _by_lane(self, traffic: Traffic) -> dict[str, Floats]:
        ready, relief = traffic.outlook
        own = {"ready": ready / LEADERS, "relief": relief / LEADERS}
        own |= {"exit": self.network.targets.max(traffic.fullness), "stalled": np.minimum(traffic.stalled / 60, 2)}
        return super()._by_lane(traffic) | own | {"priority": traffic.extra_weight.clip(min=0) / self.VEHICLES}

    def _near(self, traffic: Traffic) -> Floats:
        return traffic.before_the_line

    def _by_phase(self, traffic: Traffic, signals: Signals) -> dict[str, Floats]:
        return super()._by_phase(traffic, signals) | {"wait": signals.waits_by_phase() / 60}

    @property
    def _phase_quantities(self) -> tuple[str, ...]:
        return (*super()._phase_quantities, "wait", "priority")


OBSERVATIONS: dict[ObservationName, type[Observation]] = {
    "junction": JunctionObservation,
    "approaches": ApproachesObservation,
    "sumo-rl": SumoRlObservation,
}
