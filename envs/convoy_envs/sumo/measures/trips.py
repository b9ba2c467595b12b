"""Reads SUMO's trip output."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

import numpy as np

from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.people import USUAL_OCCUPANCY, occupancy


class Occupancy(dict[str, int]):
    """The most people that each vehicle has held, if more than its driver."""

    def sample(self, sumo: Sumo) -> None:
        for vehicle in sumo.vehicle.getIDList():
            if (people := occupancy(sumo, vehicle)) > self.get(vehicle, 1):
                self[vehicle] = people


class Trip(NamedTuple):
    """Each time includes the wait to enter the network, so that blocking the entrances does not pay."""

    lost: float
    halted: float
    travelled: float
    stops: float
    people: float


class Trips:
    """The trips that were due from second `start` on, in a file that was closed at second `end`.

    Unfinished and never-departed vehicles count. `classes` has the class of each type of vehicle.
    """

    def __init__(self, file: Path, end: int, start: float, classes: Mapping[str, str], occupancy: Occupancy) -> None:
        self._end, self._start, self._classes, self._occupancy = end, start, classes, occupancy
        self._counted = False  # whether the trip or person that is being read was due in time
        self._trips: dict[str, list[Trip]] = defaultdict(list)  # by class
        self._emitted: dict[str, float] = defaultdict(float)  # kg
        self._walk_waits: list[float] = []
        self._walkers_lost: dict[str, float] = defaultdict(float)  # seconds, by person
        self._person = ""
        self._totals = dict.fromkeys(["unserved", "unfinished", "vehicle_km"], 0.0)
        self.arrivals = self.departures = 0
        parser = expat.ParserCreate()  # builds no tree, since this runs after every training episode
        parser.StartElementHandler = self._visit
        parser.Parse(file.read_bytes(), True)

    def means(self) -> dict[str, float]:
        """The means over trips. A metric is left out if there was nothing to measure it on."""
        means = dict(self._emitted)
        if every := [trip for trips in self._trips.values() for trip in trips]:
            lost, halted, travelled, stops, _ = np.array(every).T
            means |= {"delay": lost.mean(), "delay_p95": np.percentile(lost, 95), "stops": stops.mean()}
            means |= {"waiting_time": halted.mean(), "travel_time": travelled.mean()}
            walkers, people = self._walkers_lost.values(), self._people()
            means["person_delay"] = (lost @ people + sum(walkers)) / (people.sum() + len(walkers))
        if self._walk_waits:
            means["pedestrian_wait"] = np.mean(self._walk_waits)  # type: ignore[assignment]
        means |= self._totals
        return means | {f"delay/{name}": sums["lost"] / sums["vehicles"] for name, sums in self.by_class().items()}

    def by_class(self) -> dict[str, dict[str, float]]:
        return {
            name: {"vehicles": len(trips), "lost": sum(it.lost for it in trips), "stops": sum(it.stops for it in trips)}
            for name, trips in sorted(self._trips.items())
        }

    def _people(self) -> np.ndarray:
        """[trips] A class in which no vehicle has had a passenger gets the usual number."""
        by_class = {name: np.array([trip.people for trip in trips]) for name, trips in self._trips.items()}
        return np.concatenate(
            [it if it.max() > 1 else it * USUAL_OCCUPANCY.get(name, 1) for name, it in by_class.items()]
        )

    def _visit(self, tag: str, given: Mapping[str, str]) -> None:
        if tag == "tripinfo":
            depart, late = float(given["depart"]), float(given["departDelay"])
            self._counted = (depart if depart >= 0 else self._end) - late >= self._start
            self.departures += depart >= 0
            self.arrivals += float(given["arrival"]) >= max(self._start, 0) and not given.get("vaporized")
            if self._counted:
                times = (float(given[key]) + late for key in ("timeLoss", "waitingTime", "duration"))
                trip = Trip(*times, float(given["waitingCount"]), self._occupancy.get(given["id"], 1))  # type: ignore[call-arg]
                # A vehicle whose type has been changed for it alone is of TYPE@VEHICLE.
                self._trips[self._classes.get(given["vType"].partition("@")[0], "passenger")].append(trip)
                self._totals["unserved"] += depart < 0
                self._totals["unfinished"] += depart >= 0 > float(given["arrival"])
                self._totals["vehicle_km"] += max(float(given["routeLength"]), 0) / 1000
        elif tag == "emissions" and self._counted:
            for name, key in (("co2", "CO2_abs"), ("fuel", "fuel_abs"), ("nox", "NOx_abs")):
                self._emitted[name] += float(given[key]) / 1e6  # from mg
        elif tag == "personinfo":
            self._counted, self._person = float(given["depart"]) >= max(self._start, 0), given["id"]
        elif tag == "walk" and self._counted and float(given["depart"]) >= 0:
            self._walk_waits.append(float(given["waitingTime"]))
            self._walkers_lost[self._person] += max(float(given["timeLoss"]), float(given["waitingTime"]))
