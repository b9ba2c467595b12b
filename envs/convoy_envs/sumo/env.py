"""A SUMO network as a `BatchEnv`: each signal is an agent that picks its next green phase."""

import shutil
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from convoy_envs.batch_env import Actions, BatchEnv, Controller, EnvSpec, Sight, Step
from convoy_envs.refusal import Refusal, suggest
from convoy_envs.sumo.actions import ExtendOrAdvance, PickGreen
from convoy_envs.sumo.additional import write_detectors, write_programs, write_signal_logging
from convoy_envs.sumo.baselines import PROGRAMS, RULES, fixed
from convoy_envs.sumo.description import describe_signal
from convoy_envs.sumo.episode import Episode
from convoy_envs.sumo.gui import require_display
from convoy_envs.sumo.junctions import choose_junctions
from convoy_envs.sumo.network import Indices, Network
from convoy_envs.sumo.observations import OBSERVATIONS, ObservationName
from convoy_envs.sumo.plans import Plan, Rules
from convoy_envs.sumo.rewards import REWARDS, RewardName
from convoy_envs.sumo.scenarios import Scenario, choose_scenario
from convoy_envs.sumo.simulation import SEED_LIMIT, Simulation
from convoy_envs.sumo.window import read_window, require_no_program_switch, require_traffic

if TYPE_CHECKING:
    from convoy_envs.sumo.rendering import Renderer

Seconds: TypeAlias = Annotated[int, Field(ge=1)]


class SumoEnv(BatchEnv):
    """Holds the process's one simulation from when it is built until it is closed. conf/env/sumo.yaml has the keys."""

    one_per_process = True

    def __init__(
        self,
        copies: int,
        *,
        map: str,
        sumocfg: Path | None,
        net: Path | None,
        routes: Path | list[Path] | None,
        demand_scale: Annotated[float, Field(gt=0)] | None,
        signals: list[str] | None,
        observation: ObservationName,
        reward: RewardName,
        detector_meters: Annotated[float, Field(ge=1)],
        approach_meters: Annotated[float, Field(ge=0)],
        begin_seconds: Annotated[int, Field(ge=0)] | None,
        episode_seconds: Seconds | None,
        eval_seconds: Seconds | None,
        warmup_seconds: Annotated[int, Field(ge=0)],
        decision_seconds: Seconds | None,
        own_clearance: bool | None,
        yellow_seconds: Seconds | None,
        min_green_seconds: Seconds,
        max_green_seconds: Seconds | None,
        max_red_seconds: Seconds | None,
        keep_order: bool,
        gui: bool,
    ) -> None:
        if copies != 1:
            raise Refusal(
                f"env=sumo cannot run {copies} copies in one process, since libsumo holds one simulation. "
                "Set env.copies=null, and cluster.runners to the number of simulations."
            )
        if gui:
            require_display()
        self.copies = copies
        scenario = choose_scenario(map, sumocfg, net, [routes] if isinstance(routes, str | Path) else routes or [])
        overrides = {"begin": begin_seconds, "scale": demand_scale}
        scenario.options.values.update({name: str(value) for name, value in overrides.items() if value is not None})
        own_clearance = scenario.own_clearance if own_clearance is None else own_clearance
        self._rules = Rules(
            decision=decision_seconds or scenario.decision_seconds,
            own_clearance=own_clearance,
            yellow=yellow_seconds or (None if own_clearance else scenario.yellow_seconds),
            min_green=min_green_seconds,
            max_green=max_green_seconds,
            max_red=max_red_seconds,
            keep_order=keep_order,
        )

        self._simulation = simulation = Simulation(scenario.options)
        try:
            simulation.start(seed=0)
            junctions, self.notes = choose_junctions(simulation.sumo, signals)
            agents = [junction.id for junction in junctions]
            self.network = Network(simulation.sumo, junctions, approach_meters)
            self._plans = [Plan(junction, self._rules) for junction in junctions]
            self._window = read_window(simulation, episode_seconds, eval_seconds, warmup_seconds)
            require_no_program_switch(scenario.options.files.get("additional-files", []), agents, self._window)
            require_traffic(simulation, self._window)
            simulation.stop()
        except BaseException:
            simulation.close()  # a traceback that is kept would keep the process's simulation too
            raise
        self.notes += self._scenario_notes(scenario, own_window=bool(sumocfg or net) and eval_seconds is None)

        self._reward_class = REWARDS[reward]
        self._observation = OBSERVATIONS[observation](self.network, keep_order)
        self._choices = [(ExtendOrAdvance if keep_order else PickGreen)(plan) for plan in self._plans]
        self._detector_meters = detector_meters
        self.spec = EnvSpec(
            agents,
            observation_spaces=[self._observation.space(slot) for slot in range(len(agents))],
            action_spaces=[choice.space for choice in self._choices],
        )
        self._action_counts = np.array([choice.space.n for choice in self._choices])  # [N]
        # By kind, [1, n, width]: where its observations lie in the network's features.
        self._entries = [np.array([[self._observation.entries(s) for s in kind.slots]]) for kind in self.spec.kinds]

        self._gui = gui
        self._evaluating = False
        self._folder: Path | None = None
        self._seeds: np.random.Generator | None = None
        self._episode: Episode | None = None
        self._programs: str | None = None  # the baseline whose programs run this episode
        self._next_programs: str | None = None

    def reset(self, seeds: Sequence[int]) -> Step:
        (seed,) = seeds
        self._seeds = np.random.default_rng(seed)
        self._seed = int(seed) % SEED_LIMIT
        self._opening = self._look(self._begin_episode())
        return Step.opening(deepcopy(self._opening), alive=self._everyone(True))

    def step(self, actions: Actions) -> Step:
        programs, self._next_programs = self._next_programs, None
        episode = self._current_episode()
        if programs != self._programs:
            if not episode.untouched:
                name = programs or self._programs
                raise Refusal(f"The baseline {name!r} must play a whole episode. Call reset() first.")
            episode = self._begin_episode(programs)
        reward = episode.play(None if programs else self._wanted(actions, episode.signals.phase))
        step = Step(
            self._look(episode),
            alive=self._everyone(True),
            acting=self._everyone(True),
            first=self._everyone(episode.ended),
            reward=reward.astype(np.float32)[None],
            terminated=self._everyone(False),
            truncated=self._everyone(episode.ended),
            episode_end=np.array([episode.ended]),
        )
        if not episode.ended:
            return step
        # Every episode opens alike, so the next starts only when it is stepped. Starting it would empty the
        # output files that the scenario's own detectors have just written.
        return replace(step, sight=deepcopy(self._opening), last=step.sight, metrics={0: self._end(episode)})

    def baseline(self, name: str) -> Controller:
        if name not in RULES and name not in PROGRAMS:
            raise Refusal(f"env.baselines: SUMO has no {name!r}. {suggest(name, [*PROGRAMS, 'random', *RULES])}")
        self._gui = False  # the window is for the policy
        return partial(self._follow_rule if name in RULES else self._run_programs, name)

    def prepare_evaluation(self, folder: Path | None) -> None:
        self._evaluating, self._folder = True, folder

    def describe(self) -> dict[str, Any]:
        """What each observation entry and each action means, as data that JSON can hold."""
        return {
            "rules": asdict(self._rules),
            "detector_meters": self._detector_meters,
            "quantities": self._observation.glossary,
            "signals": {
                agent: describe_signal(slot, self._observation, self._choices[slot])
                for slot, agent in enumerate(self.spec.agents)
            },
        }

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        self._current_episode()
        self._simulation.require_running()
        return self._renderer.frame(self._simulation.sumo)

    def close(self) -> None:
        self._simulation.close()

    def _scenario_notes(self, scenario: Scenario, own_window: bool) -> list[str]:
        notes = []
        if scenario.options.unused:
            notes.append(f"These options of the sumocfg are not used: {', '.join(scenario.options.unused)}.")
        if own_window and self._window.open_ended:
            notes.append("The scenario names no end, so evaluation covers one hour. env.eval_seconds changes that.")
        if refitted := [plan.junction.id for plan in self._plans if fixed(plan)]:
            notes.append(
                f"The own programs of {', '.join(refitted)} break the limits on green and red, "
                "so the baseline `fixed` runs them with greens brought within those limits."
            )
        return notes

    def _current_episode(self) -> Episode:
        if self._seeds is None:
            raise RuntimeError("Call reset() first.")
        return self._episode or self._begin_episode()

    def _begin_episode(self, programs: str | None = None) -> Episode:
        simulation, scratch, files = self._simulation, self._simulation.scratch, []
        simulation.require_open()
        if self._observation.needs_detectors:
            files.append(write_detectors(self.network, self._detector_meters, scratch / "detectors.add.xml"))
        if programs:
            by_signal = {plan.junction.id: program for plan in self._plans if (program := PROGRAMS[programs](plan))}
            files.append(write_programs(by_signal, scratch / "programs.add.xml"))
        if self._folder:
            files.append(write_signal_logging(self.network, scratch / "signals.xml", scratch / "logging.add.xml"))
        # Emissions slow the simulation down, so training goes without.
        values = {"device.emissions.probability": "1"} if self._evaluating else {}
        simulation.start(self._seed, files, values, window=self._gui and self._evaluating)
        seconds = self._window.evaluation if self._evaluating else self._window.training
        self._programs = programs
        self._episode = Episode(simulation, self._plans, self._reward_class(self.network), seconds, self._window.warmup)
        return self._episode

    def _end(self, episode: Episode) -> dict[str, float]:
        assert self._seeds is not None
        metrics = episode.meter.finish()
        # Copied once complete, so an abandoned episode leaves no file, and SUMO never parses the folder's name.
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._simulation.trip_file, self._folder / f"tripinfo-{self._seed}.xml")
            shutil.copyfile(self._simulation.scratch / "signals.xml", self._folder / f"signals-{self._seed}.xml")
        self._episode, self._seed = None, int(self._seeds.integers(SEED_LIMIT))
        return metrics

    def _follow_rule(self, name: str, step: Step) -> Actions:
        episode = self._current_episode()
        signals = episode.signals
        scores = np.split(RULES[name](self.network, episode.traffic, signals.phase), self.network.first_phase[1:])
        by_signal = zip(self._choices, scores, signals.allowed, signals.phase.tolist(), strict=True)
        actions = np.array([choice.best(score, allowed, green) for choice, score, allowed, green in by_signal])
        return [actions[kind.slots][None] for kind in self.spec.kinds]

    def _run_programs(self, name: str, step: Step) -> Actions:
        """No action means "leave it to SUMO", so this tells the next `step` to ignore the legal ones it gets."""
        self._next_programs = name
        masks = step.sight.action_mask or [None] * len(self.spec.kinds)
        return [
            np.zeros((1, len(kind.slots)), np.intp) if mask is None else mask.argmax(-1)
            for kind, mask in zip(self.spec.kinds, masks, strict=True)
        ]

    def _look(self, episode: Episode) -> Sight:
        signals = episode.signals
        features = self._observation.features(episode.traffic, signals).astype(np.float32)
        obs = [features[entries] for entries in self._entries]
        if self._rules.plain:  # as in sumo-rl, a switch that comes too early is ignored rather than masked
            return Sight(obs)
        by_signal = zip(self._choices, signals.allowed, signals.phase.tolist(), strict=True)
        masks = [choice.mask(allowed, green) for choice, allowed, green in by_signal]
        return Sight(obs, [np.array([[masks[slot] for slot in kind.slots]]) for kind in self.spec.kinds])

    def _wanted(self, actions: Actions, current: Indices) -> Indices:
        """From actions by kind, [1, n], to green phases, [N]."""
        chosen = np.empty(len(self.spec.agents), np.intp)
        for kind, of_kind in zip(self.spec.kinds, actions, strict=True):
            chosen[kind.slots] = of_kind[0]
        unknown = (chosen < 0) | (chosen >= self._action_counts)
        if unknown.any():
            slot = int(unknown.argmax())
            raise ValueError(
                f"Signal {self.spec.agents[slot]!r}: expected an action from 0 to "
                f"{self._action_counts[slot] - 1}, got {chosen[slot]}."
            )
        by_signal = zip(self._choices, chosen.tolist(), current.tolist(), strict=True)
        return np.array([choice.wanted(action, green) for choice, action, green in by_signal])

    def _everyone(self, flag: bool) -> NDArray[np.bool_]:
        return np.full((1, len(self.spec.agents)), flag)

    @cached_property
    def _renderer(self) -> "Renderer":
        from convoy_envs.sumo.rendering import Renderer  # Pillow loads only for those who render

        return Renderer(self._simulation.sumo, self.network)
