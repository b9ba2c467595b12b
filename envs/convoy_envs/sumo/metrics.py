"""An episode's metrics. Most come from SUMO's own trip output."""

from collections.abc import Mapping
from pathlib import Path
from xml.parsers import expat

import numpy as np

from convoy_envs.sumo.network import Network
from convoy_envs.sumo.simulation import Simulation
from convoy_envs.sumo.traffic import Traffic
from convoy_envs.sumo.window import HOUR


class Meter:
    """Measures one episode, from the end of its warm-up."""

    def __init__(self, simulation: Simulation, network: Network, begin: int, warmup: int) -> None:
        self._simulation, self._network = simulation, network
        self._start = begin + warmup
        self._warmed_up = warmup > 0
        self._halted = np.zeros(len(network.lanes))  # [L] summed over the samples
        self._samples = 0
        self._early_teleports = 0

    def sample(self, traffic: Traffic) -> None:
        """Called after each decision."""
        if self._simulation.time <= self._start:
            self._early_teleports = self._teleports()
        else:
            self._halted += traffic.approach_halted
            self._samples += 1

    def finish(self) -> dict[str, float]:
        """Stops the simulation, since only then does SUMO write the unfinished trips."""
        teleports = self._teleports() - self._early_teleports
        self._simulation.stop()
        if not self._samples:  # a training episode may end within the warm-up
            return {}
        trips = _Trips(self._simulation.trip_file, self._simulation.time, self._start if self._warmed_up else -np.inf)
        queues = self._network.incoming.sum(self._halted) / self._samples  # [N]
        metrics = {
            **trips.means(),
            "throughput": trips.arrivals * HOUR / (self._simulation.time - self._start),
            "teleports": teleports,
            "queue": queues.mean(),
            **{f"queue/{junction.id}": queue for junction, queue in zip(self._network.junctions, queues, strict=True)},
        }
        return {name: float(value) for name, value in metrics.items()}

    def _teleports(self) -> int:
        return int(self._simulation.sumo.simulation.getParameter("", "stats.teleports.total"))


class _Trips:
    """The trips that were due from second `start` on, in a file that was closed at second `end`.

    Unfinished and never-departed vehicles count, and every time includes the wait to enter the network,
    so that blocking the entrances does not pay.
    """

    def __init__(self, file: Path, end: int, start: float) -> None:
        self._end, self._start = end, start
        self._counted = False  # whether the trip or person that is being read was due in time
        self._seconds: list[tuple[float, float, float]] = []  # lost, halted and travelled, by vehicle
        self._co2: list[float] = []  # mg
        self._walk_waits: list[float] = []
        self.arrivals = 0
        parser = expat.ParserCreate()  # builds no tree, since this runs after every training episode
        parser.StartElementHandler = self._visit
        parser.Parse(file.read_bytes(), True)

    def means(self) -> dict[str, float]:
        """Each is absent if there was nothing to measure it on."""
        means = {}
        if self._seconds:
            lost, halted, travelled = np.array(self._seconds).T
            means["delay"], means["delay_p95"] = lost.mean(), np.percentile(lost, 95)
            means["waiting_time"], means["travel_time"] = halted.mean(), travelled.mean()
        if self._co2:
            means["co2"] = sum(self._co2) / 1e6
        if self._walk_waits:
            means["pedestrian_wait"] = np.mean(self._walk_waits)
        return means

    def _visit(self, tag: str, given: Mapping[str, str]) -> None:
        if tag == "tripinfo":
            depart, late = float(given["depart"]), float(given["departDelay"])
            self._counted = (depart if depart >= 0 else self._end) - late >= self._start
            self.arrivals += float(given["arrival"]) >= max(self._start, 0) and not given.get("vaporized")
            if self._counted:
                lost, halted, travelled = (float(given[key]) for key in ("timeLoss", "waitingTime", "duration"))
                self._seconds.append((lost + late, halted + late, travelled + late))
        elif tag == "emissions" and self._counted:
            self._co2.append(float(given["CO2_abs"]))
        elif tag == "personinfo":
            self._counted = float(given["depart"]) >= max(self._start, 0)
        elif tag == "walk" and self._counted and float(given["depart"]) >= 0:
            self._walk_waits.append(float(given["waitingTime"]))
