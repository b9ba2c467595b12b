"""The networks that an environment's episodes take place on: one, a list, or a new one each time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from convoy_envs.batch_env import EnvSpec
from convoy_envs.refusal import Refusal, naming, suggest
from convoy_envs.sumo.control.controller import Control
from convoy_envs.sumo.control.description import printed_rules
from convoy_envs.sumo.control.movement_table import table_spaces
from convoy_envs.sumo.generated import generate, signal_range
from convoy_envs.sumo.scenario.scenarios import MAPS
from convoy_envs.sumo.scenario.simulation import SEED_LIMIT, Simulation
from convoy_envs.sumo.settings import SumoSettings

MOST_NETWORKS = 256
MOST_MOVEMENTS, MOST_GREENS = 40, 8  # of a generated junction
VARIABLE = (  # the keys that `env.generated_rules` may draw
    "observation",
    "detector_meters",
    "detector_faults",
    "decision_seconds",
    "own_clearance",
    "yellow_seconds",
    "min_green_seconds",
    "max_green_seconds",
    "max_red_seconds",
    "max_wait_seconds",
    "keep_order",
)


class TrafficSite:
    """One network, with its demands and the control of its signals. Building it uses the simulation."""

    def __init__(self, simulation: Simulation, settings: SumoSettings, name: str = "") -> None:
        self.settings, self.name = settings, name
        self.demands = demands = settings.read_demands()
        simulation.load(demands.options[0])
        simulation.start(seed=0, values=simulation.diverted_outputs() | demands.READ_AHEAD)
        self.control = control = Control(simulation.sumo, settings)
        self.spec = control.spec()
        logics = simulation.sumo.trafficlight.getAllProgramLogics
        self.all_signals = simulation.sumo.trafficlight.getIDList()
        self.programs = {signal: [logic.programID for logic in logics(signal)] for signal in control.agents}
        lengths = settings.episode_seconds, settings.eval_seconds, settings.warmup_seconds
        warnings = demands.check(simulation, control.agents, *lengths)
        self.notes = control.notes
        if settings.own_network:
            self.notes += demands.notes(settings.eval_seconds) + [f"SUMO warns: {line}" for line in warnings[:5]]


class Sites(ABC):
    spec: EnvSpec
    notes: Sequence[str] = ()
    details: Sequence[str] = ()

    @abstractmethod
    def choose(self, seed: int, turn: int, evaluating: bool) -> TrafficSite:
        """The site of an episode. `turn` rises by one with each episode."""


class OneSite(Sites):
    """The agents are its signals, by their ids."""

    def __init__(self, site: TrafficSite) -> None:
        self._site = site
        self.spec, self.notes, self.details = site.spec, site.notes, printed_rules(site.control)

    def choose(self, seed: int, turn: int, evaluating: bool) -> TrafficSite:
        return self._site


class ListedSites(Sites):
    """Takes `env.networks` in turn."""

    def __init__(self, simulation: Simulation, settings: SumoSettings, networks: Sequence[Path]) -> None:
        _require_no_keys_of_one_network("env.networks", settings)
        if not 1 <= len(networks) <= MOST_NETWORKS:
            raise Refusal(f"env.networks lists {len(networks)} networks. List 1 to {MOST_NETWORKS}, or set it to null.")
        self._sites, stems = [], [entry.stem for entry in networks]
        for number, entry in enumerate(networks):
            own = replace(settings, map=str(entry)) if str(entry) in MAPS else replace(settings, sumocfg=entry)
            name = entry.stem if stems.count(entry.stem) == 1 else f"{entry.stem}-{number}"
            with naming(f"env.networks, at {entry}", instead_of="env.sumocfg: "):
                self._sites.append(TrafficSite(simulation, own, name))
        self.spec = _slots(settings, *_largest(self._sites))
        self.notes = [f"{site.name}: {note}" for site in self._sites for note in site.notes]
        self.details = [line for it in self._sites for line in (f"# {it.name}", *printed_rules(it.control))]

    def choose(self, seed: int, turn: int, evaluating: bool) -> TrafficSite:
        return self._sites[turn % len(self._sites)]


class GeneratedSites(Sites):
    """A new town for each episode. In training it also draws a value for each key of `env.generated_rules`."""

    def __init__(self, simulation: Simulation, settings: SumoSettings) -> None:
        _require_no_keys_of_one_network("env.map=generated", settings)
        self._simulation, self._settings, self._signals = simulation, settings, settings.generated_signals
        self._rules = {key: _checked_values(settings, key, it) for key, it in (settings.generated_rules or {}).items()}
        self.spec = _slots(settings, signal_range(self._signals)[1], MOST_MOVEMENTS, MOST_GREENS)

    def choose(self, seed: int, turn: int, evaluating: bool) -> TrafficSite:
        self._simulation.stop()  # it may still be reading the last town's files
        random = np.random.default_rng(seed)
        drawn = {key: values[random.integers(len(values))] for key, values in self._rules.items() if not evaluating}
        settings, folder = replace(self._settings, **drawn), self._simulation.scratch / "town"
        is_limited = (
            settings.max_green_seconds or settings.max_red_seconds or isinstance(settings.max_wait_seconds, int)
        )
        town = generate(folder, seed, self._signals, for_training=not evaluating, least_greens=not is_limited)
        site = TrafficSite(self._simulation, replace(settings, sumocfg=town))
        fits = np.less_equal(_largest([site])[1:], (MOST_MOVEMENTS, MOST_GREENS)).all()
        return site if fits else self.choose(seed + SEED_LIMIT, turn, evaluating)  # netconvert promises no bound


def sites_for(simulation: Simulation, settings: SumoSettings) -> Sites:
    if not settings.many_networks:
        return OneSite(TrafficSite(simulation, settings))
    settings = replace(settings, movements=True)  # no other observation means the same on every network
    if settings.networks is None:
        return GeneratedSites(simulation, settings)
    return ListedSites(simulation, settings, settings.networks)


def _largest(sites: Sequence[TrafficSite]) -> tuple[int, int, int]:
    """The most signals of a site, and the most movements and actions of a signal."""
    movements, columns = np.max([space.shape or () for it in sites for space in it.spec.observation_spaces], 0).tolist()
    return max(len(site.spec.agents) for site in sites), movements, columns - sites[0].settings.movement_quantities


def _slots(settings: SumoSettings, signals: int, movements: int, actions: int) -> EnvSpec:
    """Room for the largest network. A smaller one leaves slots, rows and columns empty."""
    observed, acted = table_spaces(movements, settings.movement_quantities, actions)
    agents = [f"signal_{slot}" for slot in range(signals)]
    return EnvSpec(agents, [observed] * signals, [acted] * signals, many_tasks=True)


def _checked_values(settings: SumoSettings, key: str, values: Sequence[Any]) -> list[Any]:
    if key not in VARIABLE:
        raise Refusal(f"env.generated_rules cannot draw {key!r}. {suggest(key, VARIABLE)}")
    if not values:
        raise Refusal(f"env.generated_rules.{key} is empty. List the values to draw from.")
    return [getattr(settings.with_keys({key: value}, "env.generated_rules."), key) for value in values]


def _require_no_keys_of_one_network(choice: str, settings: SumoSettings) -> None:
    for key in ("sumocfg", "net", "routes", "demands", "signals", "rules_file"):
        if getattr(settings, key):
            raise Refusal(f"env.{key} is about one network, and {choice} has several. Set one of them to null.")
