"""Simulates plans side by side, and records every result, so that a search that was stopped replays in seconds."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from convoy.runs.console import say
from convoy.runs.files import to_json, write_text
from convoy.traffic.outputs import set_aside
from convoy_envs.sumo.measures.survey import SAMPLE_SECONDS
from convoy_envs.sumo.measures.trips import Occupancy, Trips
from convoy_envs.sumo.scenario.demands import Demand, Demands
from convoy_envs.sumo.scenario.simulation import Simulation
from convoy_envs.sumo.scenario.window import seconds_in

Plan: TypeAlias = str  # an additional file's text; an empty one leaves the city's programs running
Metrics: TypeAlias = dict[str, float]
Result = TypeVar("Result")
CITY: Plan = ""


class Record:
    """`search.json`: what has been worked out for one scenario, and how long each part took."""

    def __init__(self, file: Path, scenario: str) -> None:
        self._file, self._scenario = file, scenario
        self._parts: dict[str, Any] = {}
        self.seconds = 0.0  # of all that was asked for so far, whether it was replayed or not
        self.replaying = False
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            self._parts = json.loads(file.read_bytes())[scenario]
        if self._parts:
            say(f"Going on with the search in {file}.")
        elif file.exists():
            say("The folder has a search for other files or settings, so this one starts anew.")
            set_aside([file])

    def once(self, question: object, work: Callable[[], Result]) -> Result:
        key = digest(question)
        self.replaying = key in self._parts
        if not self.replaying:
            began = time.monotonic()
            self._parts[key] = work(), time.monotonic() - began
            write_text(self._file, to_json({self._scenario: self._parts}))
        result, seconds = self._parts[key]
        self.seconds += seconds
        return result


class Trials:
    def __init__(self, demands: Demands, pool: Executor, record: Record) -> None:
        self._demands, self._pool, self.record = demands, pool, record

    def run(self, plans: Sequence[Plan], seeds: Sequence[int]) -> list[list[Metrics]]:
        """[plans][seeds]"""
        jobs = [(plan, seed) for plan in dict.fromkeys(plans) for seed in seeds]

        def work() -> list[Metrics]:
            futures = [self._pool.submit(simulate, self._demands.draw(seed), plan, seed) for plan, seed in jobs]
            return [future.result() for future in futures]

        found = dict(zip(jobs, self.record.once(jobs, work), strict=True))
        return [[found[plan, seed] for seed in seeds] for plan in plans]

    def costs(self, plans: Sequence[Plan], seeds: Sequence[int]) -> list[float]:
        return [float(np.mean([it["cost"] for it in runs])) for runs in self.run(plans, seeds)]


def simulate(demand: Demand, plan: Plan, seed: int) -> Metrics:
    """An evaluation's trip metrics, without the survey that slows it down. `cost` is what the search minimises."""
    with closing(Simulation()) as simulation:
        simulation.load(demand.options)
        (file := simulation.scratch / "plan.add.xml").write_text(plan, encoding="utf-8")
        simulation.start(seed, [file] if plan else [], simulation.diverted_outputs())
        begin, occupancy, window = simulation.time, Occupancy(), demand.window
        while simulation.time < (end := begin + window.evaluation):
            simulation.advance_to(min(simulation.time + SAMPLE_SECONDS, end))
            occupancy.sample(simulation.sumo)
        classes, teleports = simulation.vehicle_classes(), simulation.statistic("teleports.total")
        collisions = simulation.statistic("safety.collisions")
        simulation.stop()
        simulation.read_warnings()
        start = begin + window.warmup if window.warmup else -np.inf
        trips = Trips(simulation.trip_file, end, start, classes, occupancy)
    metrics = {"delay": 0.0, "person_delay": 0.0} | trips.means() | {"teleports": teleports, "collisions": collisions}
    # A teleport hides delay, so it is charged as another wait until one.
    hidden = teleports * max(seconds_in(demand.options.values["time-to-teleport"]), 0) / max(trips.departures, 1)
    return {name: float(value) for name, value in (metrics | {"cost": metrics["person_delay"] + hidden}).items()}


def digest(anything: object) -> str:
    return hashlib.sha256(repr(anything).encode()).hexdigest()[:20]
