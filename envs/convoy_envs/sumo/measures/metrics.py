"""An episode's metrics. Most come from SUMO's own trip output."""

from typing import Any

import numpy as np

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.measures.survey import Survey
from convoy_envs.sumo.measures.trips import Occupancy, Trips
from convoy_envs.sumo.scenario.network import Network
from convoy_envs.sumo.scenario.simulation import Simulation
from convoy_envs.sumo.scenario.traffic import Traffic
from convoy_envs.sumo.scenario.window import HOUR, UNRECORDED

OVERRULING = ("gated", "recalled", "fallback")


class Meter:
    """Measures one episode, from the end of its warm-up."""

    def __init__(
        self, simulation: Simulation, network: Network, begin: int, warmup: int, survey: Survey | None = None
    ) -> None:
        self._simulation, self._network, self._survey = simulation, network, survey
        self.findings: dict[str, Any] = {}  # of the survey, once it has finished
        self._start = begin + warmup
        self._warmed_up = warmup > 0
        self._halted = np.zeros(len(network.lanes))  # [L] summed over the samples
        self._overruled = np.zeros((len(OVERRULING), len(network.junctions)))  # [3, N] likewise
        self._samples, self._occupancy = 0, Occupancy()
        self._early_teleports = self._early_collisions = 0

    def sample(self, traffic: Traffic, signals: Signals) -> None:
        """Called after each decision."""
        if self._simulation.time <= self._start:
            self._early_teleports, self._early_collisions = (
                self.teleports(),
                self._simulation.statistic("safety.collisions"),
            )
        else:
            self._halted += traffic.approach_halted
            recalled = [slot in signals.recalled for slot in range(len(signals.phase))]
            hidden = self._network.incoming.sum(signals.held_lanes) > 0
            gated = hidden | [holds.held.any() for holds in signals.holds]
            self._overruled += np.array([gated, recalled, signals.on_program])
            self._occupancy.sample(traffic.sumo)
            self._samples += 1

    def finish(self) -> dict[str, float]:
        """Stops the simulation, since only then does SUMO write the unfinished trips."""
        simulation, survey = self._simulation, self._survey
        teleports, inserted = self.teleports() - self._early_teleports, self._simulation.statistic("vehicles.inserted")
        collisions = self._simulation.statistic("safety.collisions") - self._early_collisions
        classes = simulation.vehicle_classes()
        if survey:
            survey.delays.finish()
        simulation.stop()
        warnings = simulation.read_warnings()
        if not self._samples:  # a training episode may end within the warm-up
            return {}
        start = self._start if self._warmed_up else -np.inf
        trips = Trips(simulation.trip_file, simulation.time, start, classes, self._occupancy)
        if trips.departures < inserted and not simulation.starts_from_a_state:
            raise Refusal(f"{inserted - trips.departures} of {inserted} vehicles {UNRECORDED}")
        queues = self._network.incoming.sum(self._halted) / self._samples  # [N]
        shares = self._overruled / self._samples
        metrics = {
            **trips.means(),
            "throughput": trips.arrivals * HOUR / (self._simulation.time - self._start),
            "teleports": teleports,
            "collisions": collisions,
            **dict(zip(OVERRULING, shares.mean(1), strict=True)),
            "queue": queues.mean(),
            **{f"queue/{junction.id}": queue for junction, queue in zip(self._network.junctions, queues, strict=True)},
        }
        if survey:
            surveyed, findings = survey.finish(trips)
            metrics, self.findings = (
                metrics | surveyed,
                findings | {"warnings": warnings, "begin": self._start, "end": simulation.time},
            )
            self.findings["shares"] = {
                junction.id: dict(zip(OVERRULING, own, strict=True))
                for junction, own in zip(self._network.junctions, shares.T.tolist(), strict=True)
            }
        return {name: float(value) for name, value in metrics.items()}

    def teleports(self) -> int:
        return self._simulation.statistic("teleports.total")
