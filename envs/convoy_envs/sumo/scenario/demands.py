"""The demands that a run's episodes are drawn from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario.scenarios import with_demand
from convoy_envs.sumo.scenario.simulation import Simulation
from convoy_envs.sumo.scenario.sumocfg import Options
from convoy_envs.sumo.scenario.window import (
    Window,
    read_window,
    require_no_program_switch,
    require_traffic,
    require_trip_records,
    seconds_in,
)

Scale: TypeAlias = Annotated[float, Field(gt=0)]


class Demand(NamedTuple):
    options: Options
    window: Window


class Demands:
    # SUMO reads routes as it goes. Reading two hours at once shows their faults in the check.
    READ_AHEAD: ClassVar[dict[str, str]] = {"route-steps": "7200"}

    def __init__(
        self, scenario: Options, files: Sequence[Path] | None, scale: float | Sequence[float] | None, begin: int | None
    ) -> None:
        self._unused = scenario.unused
        self.options = [with_demand(scenario, file) for file in files] if files else [scenario]
        self._scales = None if scale is None else np.resize(np.array(scale, float), 2)
        if self._scales is not None and self._scales[0] > self._scales[1]:
            raise Refusal(f"env.demand_scale={list(self._scales.tolist())} must be a range, from low to high.")
        for options in self.options if begin is not None else ():
            options.values["begin"] = str(begin)
        self._windows: list[Window] = []

    def check(
        self, simulation: Simulation, signals: Sequence[str], training: int | None, evaluation: int | None, warmup: int
    ) -> list[str]:
        """Refuse a demand that cannot be used, and return SUMO's warnings. The first demand must already be running."""
        warnings = []
        for index, options in enumerate(self.options):
            if index:
                simulation.load(options)
                simulation.start(seed=0, values=simulation.diverted_outputs() | self.READ_AHEAD)
            self._windows.append(window := read_window(simulation, training, evaluation, warmup))
            require_no_program_switch(
                options.files.get("additional-files", []),
                signals,
                window.begin,
                max(window.training, window.evaluation),
            )
            require_traffic(simulation, window)
            require_trip_records(simulation)
            simulation.stop()
            warnings += simulation.read_warnings()
        return list(dict.fromkeys(warnings))

    def draw(self, seed: int) -> Demand:
        generator = np.random.default_rng([seed, len(self.options)])
        options = self.options[index := generator.integers(len(self.options))]
        scale = {} if self._scales is None else {"scale": str(generator.uniform(*self._scales))}
        return Demand(replace(options, values=options.values | scale), self._windows[index])

    def notes(self, evaluation: int | None) -> list[str]:
        notes = []
        if self._unused:
            notes.append(f"These options of the sumocfg are not used: {', '.join(self._unused)}.")
        if evaluation is None and any(window.open_ended for window in self._windows):
            notes.append("The scenario names no end, so evaluation covers one hour. env.eval_seconds changes that.")
        if any(seconds_in(options.values["time-to-teleport"]) > 0 for options in self.options):
            notes.append("The sumocfg lets vehicles teleport out of queues, which hides delay. Each is charged for.")
        return notes
