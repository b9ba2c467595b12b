"""One run of the simulation: its start, its decisions, and the metrics and files that it leaves."""

import json
import shutil
from pathlib import Path
from xml.etree.ElementTree import Element

from convoy_envs.sumo.control.baseline_programs import written_programs
from convoy_envs.sumo.control.description import in_words
from convoy_envs.sumo.control.plan_files import is_a_plan_file, read_plan_file
from convoy_envs.sumo.measures.metrics import Meter
from convoy_envs.sumo.measures.rewards import REWARDS
from convoy_envs.sumo.measures.survey import SIGNAL_LOG, Survey
from convoy_envs.sumo.scenario.additional import logic_of, write_detectors, write_programs, write_signal_logging
from convoy_envs.sumo.scenario.demands import Demand
from convoy_envs.sumo.scenario.network import Floats
from convoy_envs.sumo.scenario.programs import Program, read_program
from convoy_envs.sumo.scenario.simulation import Simulation
from convoy_envs.sumo.scenario.window import seconds_in
from convoy_envs.sumo.sites import TrafficSite


class TrafficEpisode:
    """Building it starts the simulation. `programs` names a baseline under which SUMO runs the signals by itself."""

    def __init__(
        self, simulation: Simulation, site: TrafficSite, seed: int, evaluating: bool, programs: str | None, gui: bool
    ) -> None:
        self._simulation, self._site, self._seed, self.programs = simulation, site, seed, programs
        self._control = control = site.control
        demand = site.demands.draw(seed)
        self._start(demand, evaluating, gui)
        self._reward = REWARDS[site.settings.reward](control.movements)
        self._lockup = None if evaluating else site.settings.lockup_seconds
        self._begin, window = simulation.time, demand.window
        self._end = simulation.time + (window.evaluation if evaluating else window.training)
        self.signals = control.begin(simulation, seed)
        self.traffic = control.traffic(simulation.sumo)
        survey = Survey(simulation, control.network, control.plans, self._begin + window.warmup) if evaluating else None
        if programs:
            control.supervise(self.signals, gating=False, fallback=False)
            if survey:
                survey.on_own_programs = self._on_own_programs()
        self._meter = Meter(simulation, control.network, self._begin, window.warmup, survey)
        # A teleported vehicle is charged as if it had waited for the teleport time once more.
        seconds = max(seconds_in(simulation.sumo.simulation.getOption("time-to-teleport")), 0)
        self._teleport_charge, self._teleports = seconds / control.rules.decision / len(control.agents), 0

    @property
    def untouched(self) -> bool:
        return self._simulation.time == self._begin

    @property
    def ended(self) -> bool:
        return self._simulation.time >= self._end

    def play(self, actions: list[int]) -> Floats:
        """Simulate one decision, and return the rewards, [N]. Under `programs` the actions are ignored."""
        simulation = self._simulation
        simulation.require_running()
        until = min(simulation.time + self._control.rules.decision, self._end)
        if not self.programs:
            self._control.act(self.traffic, self.signals, actions)
            self.signals.show_until(until)
        simulation.advance_to(until)
        self.traffic = self._control.traffic(simulation.sumo)
        self._meter.sample(self.traffic, self.signals)
        if self._lockup and self.traffic.stalled.max() >= self._lockup:
            self._end = until
        reward = self._reward(self.traffic)
        if self._teleport_charge and self._reward.counts_time:
            before, self._teleports = self._teleports, self._meter.teleports()
            reward = reward - self._teleport_charge * (self._teleports - before)
        return reward

    def finish(self, folder: Path | None, one_of_many: bool) -> dict[str, float]:
        """Stop the simulation, keep its files in `folder`, and return the metrics."""
        metrics = self._meter.finish()
        if folder:
            self._keep_files(folder, with_findings=not one_of_many)
        if one_of_many:  # an id means another place in each network
            metrics = {name: it for name, it in metrics.items() if not name.startswith(("queue/", "delay/approach/"))}
        if self._site.name and "delay" in metrics:
            metrics[f"delay/network/{self._site.name}"] = metrics["delay"]
        return metrics

    def _start(self, demand: Demand, evaluating: bool, gui: bool) -> None:
        simulation, scratch, network, files = self._simulation, self._simulation.scratch, self._control.network, []
        simulation.require_open()
        simulation.load(demand.options)
        if self._control.observation.needs_detectors:
            files.append(write_detectors(network, network.detector_meters, scratch / "detectors.add.xml"))
        if written := self._written_programs(demand):
            files.append(write_programs(written, scratch / "programs.add.xml"))
        values = simulation.diverted_outputs()
        if evaluating:
            files.append(write_signal_logging(network, scratch / SIGNAL_LOG, scratch / "logging.add.xml"))
            values["device.emissions.probability"] = "1"  # they slow the simulation down, so training goes without
        simulation.start(self._seed, files, values, window=gui)
        for signal, own in self._site.programs.items():
            if self.programs in own and not written and self.programs != "fixed":
                simulation.sumo.trafficlight.setProgram(signal, self.programs)

    def _written_programs(self, demand: Demand) -> list[Element]:
        if self.programs and is_a_plan_file(self.programs):
            return read_plan_file(self.programs, self._control.network, self._site.all_signals)
        programs = written_programs(self.programs, self._control, self._simulation, demand)
        return [logic_of(*pair) for pair in programs.items()]

    def _on_own_programs(self) -> set[str]:
        """The signals that run one of the scenario's programs. A plan's file may repeat some of them, or leave them."""
        junctions = () if self.programs in ("actuated", "webster") else self._control.network.junctions
        if is_a_plan_file(self.programs):
            running = ((it, read_program(self._simulation.sumo, it.id, it.program.crossings)) for it in junctions)
            return {it.id for it, program in running if not program or _timing(program) == _timing(it.program)}
        return {it.id for it in junctions}

    def _keep_files(self, folder: Path, with_findings: bool) -> None:
        """Copied once complete, so an abandoned episode leaves no file, and SUMO never parses the folder's name."""
        simulation, seed = self._simulation, self._seed
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(simulation.trip_file, folder / f"tripinfo-{seed}.xml")
        shutil.copyfile(simulation.scratch / SIGNAL_LOG, folder / f"signals-{seed}.xml")
        for file in simulation.own_outputs():
            shutil.copyfile(file, folder / f"outputs-{seed}-{file.name}")
        if with_findings:
            setting = {"format": 1, "seed": seed, "sumo": simulation.version, **in_words(self._control)}
            (folder / f"traffic-{seed}.json").write_text(json.dumps(setting | self._meter.findings))


def _timing(program: Program) -> list[tuple[str, float, float]]:
    return [(phase.state, phase.shortest, phase.longest) for phase in program.phases]
