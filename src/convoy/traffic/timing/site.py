"""The scenario that a plan is made for: its signals and their rules, the city's programs, and the audit."""

import hashlib
import json
from collections.abc import Sequence
from copy import deepcopy
from itertools import count
from pathlib import Path
from typing import cast
from xml.etree.ElementTree import Element

from omegaconf import OmegaConf

import convoy
from convoy.adapters.build import COMMON_KEYS
from convoy.launch.jobs import text_override
from convoy.traffic.timing.search import START_SEEDS
from convoy.traffic.timing.trials import Plan, digest
from convoy.traffic.timing.waves import busiest_routes
from convoy_envs.refusal import Refusal
from convoy_envs.sumo.control.baseline_programs import written_programs
from convoy_envs.sumo.episode import TrafficEpisode
from convoy_envs.sumo.scenario.files import elements
from convoy_envs.sumo.scenario.programs import Program
from convoy_envs.sumo.scenario.simulation import Simulation
from convoy_envs.sumo.settings import SumoSettings
from convoy_envs.sumo.sites import TrafficSite

XML_INPUTS = ("net-file", "route-files", "additional-files", "load-state")
# A fixed plan takes no decisions, so its greens can end at any second.
FIXED_TIME = {"decision_seconds": 1, "keep_order": True, "gating": False, "fallback_seconds": None}


def settings_of(sumocfg: Path, overrides: Sequence[str]) -> SumoSettings:
    """Those of `env=sumo`, with the user's keys."""
    for line in overrides:
        if not line.startswith("env.") or "=" not in line:
            raise Refusal(f"{line} is no key of env=sumo. Type it as in env.max_green_seconds=60.")
    config = convoy.compose("env=sumo", text_override("env.sumocfg", sumocfg), *overrides)
    keys = cast(dict[str, object], OmegaConf.to_container(config.env, resolve=True))
    own = {key: value for key, value in keys.items() if key not in (*COMMON_KEYS, "_target_")}
    settings = SumoSettings.checked(own | FIXED_TIME, "env.")
    if settings.many_networks or settings.own_clearance is False:
        raise Refusal("A plan is for one network and its own clearances. Leave out env.networks and env.own_clearance.")
    return settings


class PlanSite:
    def __init__(self, simulation: Simulation, settings: SumoSettings) -> None:
        self._simulation, self._site = simulation, TrafficSite(simulation, settings)
        self.signals, self.demands, self.notes = self._site.control.plans, self._site.demands, self._site.notes
        self._demand = self.demands.draw(START_SEEDS[0])
        self.window, self.net_file = self._demand.window, self._demand.options.files["net-file"][0]
        self.inputs = [file for it in self.demands.options for key in XML_INPUTS for file in it.files.get(key, ())]
        simulation.load(self._demand.options)
        simulation.start(START_SEEDS[0], values=simulation.diverted_outputs())
        self._active = {name: simulation.sumo.trafficlight.getProgram(name) for name in self._site.control.agents}
        self.routes = busiest_routes(simulation, self._site.control.network, self.window.evaluation)
        simulation.stop()

    def fingerprint(self) -> str:
        """It changes with whatever a simulation's result depends on, and not when the scenario's folder moves."""
        contents = hashlib.sha256()
        for node in elements(self.inputs):
            contents.update(repr((node.tag, node.attrib)).encode())
        settings = self._site.settings
        rules = settings.rules_file.expanduser().read_bytes() if settings.rules_file else None
        demands = [options.values for options in self.demands.options], settings.demand_scale, self.window
        return digest((contents.hexdigest(), demands, rules, settings.rules(), self._simulation.version))

    def free_program_id(self) -> str:
        """The scenario may already load an earlier plan."""
        taken = {name for own in self._site.programs.values() for name in own}
        return next(name for number in count(1) if (name := f"convoy-plan-{number}") not in taken)

    def city_programs(self) -> list[Element]:
        """As its files have them. A `tlLogic` without phases gives an earlier one a new offset."""
        files, found = self._demand.options.files, {}
        for logic in elements([*files["net-file"], *files.get("additional-files", ())], "tlLogic"):
            if self._active.get(signal := logic.attrib["id"]) == logic.get("programID", "<unknown>"):
                if logic.find("phase") is not None:
                    found[signal] = deepcopy(logic)
                elif "offset" in logic.attrib:
                    found[signal].set("offset", logic.attrib["offset"])
        return [found[signal] for signal in self._active]

    def webster(self) -> list[Program]:
        self._simulation.load(self._demand.options)
        return list(written_programs("webster", self._site.control, self._simulation, self._demand).values())

    def audit(self, plan: Plan, seed: int) -> list[str]:
        """The rules that are broken in an evaluation's episode under the plan."""
        folder = self._simulation.scratch / "audit"
        (file := self._simulation.scratch / "audited.add.xml").write_text(plan, encoding="utf-8")
        baseline = str(file) if plan else "fixed"
        episode = TrafficEpisode(self._simulation, self._site, seed, evaluating=True, programs=baseline, gui=False)
        while not episode.ended:
            episode.play([])
        episode.finish(folder, one_of_many=False)
        signals = json.loads((folder / f"traffic-{seed}.json").read_bytes())["signals"]
        return sorted({rule for signal in signals.values() for rule in signal["breaches"]})
