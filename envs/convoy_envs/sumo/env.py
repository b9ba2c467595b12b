"""A SUMO network as a `BatchEnv`: each signal is an agent that picks its next green phase."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field

from convoy_envs.batch_env import Actions, BatchEnv, Controller, EnvSpec, Sight, Step
from convoy_envs.refusal import Refusal, suggest
from convoy_envs.sumo.baselines import RULES
from convoy_envs.sumo.detectors import write_detectors
from convoy_envs.sumo.network import Indices, Network
from convoy_envs.sumo.observations import OBSERVATIONS, ObservationName
from convoy_envs.sumo.rewards import REWARDS, RewardName
from convoy_envs.sumo.scenarios import shipped_scenario
from convoy_envs.sumo.signals import Signals, Timing
from convoy_envs.sumo.simulation import SEED_LIMIT, Simulation
from convoy_envs.sumo.traffic import Traffic
from convoy_envs.sumo.trips import trip_metrics

if TYPE_CHECKING:
    from convoy_envs.sumo.rendering import Renderer

Seconds: TypeAlias = Annotated[int, Field(ge=1)]


class SumoEnv(BatchEnv):
    """Holds the process's one simulation from when it is built until it is closed."""

    one_per_process = True

    def __init__(
        self,
        copies: int,
        *,
        map: str,
        observation: ObservationName,
        reward: RewardName,
        episode_seconds: Seconds | None,
        eval_seconds: Seconds | None,
        decision_seconds: Seconds | None,
        yellow_seconds: Seconds | None,
        min_green_seconds: Annotated[int, Field(ge=0)],
        detector_meters: Annotated[float, Field(ge=1)],
    ) -> None:
        if copies != 1:
            raise Refusal(
                f"env=sumo cannot run {copies} copies in one process, since libsumo holds one simulation. "
                "Set env.copies=null, and cluster.runners to the number of simulations."
            )
        self.copies = copies
        scenario = shipped_scenario(map)
        self._timing = Timing(
            decision_seconds or scenario.decision_seconds, yellow_seconds or scenario.yellow_seconds, min_green_seconds
        )
        self._episode_seconds = episode_seconds or scenario.seconds
        self._eval_seconds = eval_seconds or scenario.seconds
        self._reward_class = REWARDS[reward]
        observation_class = OBSERVATIONS[observation]
        self._trip_folder: Path | None = None
        self._seeds: np.random.Generator | None = None
        self._keep_programs = False

        self._simulation = Simulation(scenario)
        self._simulation.start(seed=0)
        self.network = Network(self._simulation.sumo)
        self._observation = observation_class(self.network)
        self._additional_files = []
        if self._observation.needs_detectors:
            path = self._simulation.scratch / "detectors.add.xml"
            self._additional_files.append(write_detectors(self.network, detector_meters, path))

        junctions = self.network.junctions
        self.spec = EnvSpec(
            agents=[junction.id for junction in junctions],
            observation_spaces=[self._observation.space(slot) for slot in range(len(junctions))],
            action_spaces=[spaces.Discrete(len(junction.greens)) for junction in junctions],
        )
        # By kind, [1, n, width]: where its observations lie in the network's features.
        self._entries = [np.array([[self._observation.entries(s) for s in kind.slots]]) for kind in self.spec.kinds]

    def reset(self, seeds: Sequence[int]) -> Step:
        (seed,) = seeds
        self._seeds = np.random.default_rng(seed)
        self._begin_episode(int(seed) % SEED_LIMIT)
        return Step.opening(self._look(), alive=self._everyone(True))

    def step(self, actions: Actions) -> Step:
        simulation = self._simulation
        if self._seeds is None:
            raise RuntimeError("Call reset() before step().")
        simulation.require_running()
        until = min(simulation.time + self._timing.decision, self._end)
        if self._keep_programs:
            self._keep_programs = False
            self._signals.play_programs(until)
        else:
            self._signals.play(self._phases(actions), until)
        self._traffic = Traffic(simulation.sumo, self.network)

        ended = simulation.time >= self._end
        step = Step(
            self._look(),
            alive=self._everyone(True),
            acting=self._everyone(True),
            first=self._everyone(ended),
            reward=self._reward(self._traffic).astype(np.float32)[None],
            terminated=self._everyone(False),
            truncated=self._everyone(ended),
            episode_end=np.array([ended]),
        )
        if not ended:
            return step
        metrics = self._end_episode()
        self._begin_episode(int(self._seeds.integers(SEED_LIMIT)))
        return replace(step, sight=self._look(), last=step.sight, metrics={0: metrics})

    def baseline(self, name: str) -> Controller:
        if name == "fixed":
            return self._fixed
        if name not in RULES:
            raise Refusal(f"env.baselines: SUMO has no {name!r}. {suggest(name, ['fixed', 'random', *RULES])}")
        return lambda step: self._actions(RULES[name](self.network, self._traffic))

    def prepare_evaluation(self, folder: Path | None) -> None:
        self._episode_seconds = self._eval_seconds
        self._trip_folder = folder

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        self._simulation.require_running()
        return self._renderer.frame()

    def close(self) -> None:
        self._simulation.close()

    def _begin_episode(self, seed: int) -> None:
        simulation = self._simulation
        simulation.start(seed, self._additional_files)
        self._seed = seed
        self._end = simulation.time + self._episode_seconds
        self._keep_programs = False
        self._signals = Signals(simulation, self.network, self._timing)
        self._reward = self._reward_class(self.network)
        self._traffic = Traffic(simulation.sumo, self.network)

    def _end_episode(self) -> dict[str, float]:
        self._simulation.stop()
        trip_file = self._simulation.trip_file
        # Copied once complete, so an abandoned episode leaves no file, and SUMO never parses the folder's name.
        if self._trip_folder is not None:
            self._trip_folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trip_file, self._trip_folder / f"tripinfo-{self._seed}.xml")
        return trip_metrics(trip_file)

    def _fixed(self, step: Step) -> Actions:
        """No action means "run your own program", so this tells the next `step` to ignore the ones it gets."""
        self._keep_programs = True
        return self._actions(self._signals.phase)

    def _look(self) -> Sight:
        features = self._observation.features(self._traffic, self._signals).astype(np.float32)
        return Sight([features[entries] for entries in self._entries])

    def _phases(self, actions: Actions) -> Indices:
        """From arrays by kind, [1, n], to [N]."""
        phases = np.empty(len(self.spec.agents), np.intp)
        for kind, chosen in zip(self.spec.kinds, actions, strict=True):
            phases[kind.slots] = chosen[0]
        unknown = (phases < 0) | (phases >= self.network.phase_counts)
        if unknown.any():
            slot = int(unknown.argmax())
            raise ValueError(
                f"Signal {self.spec.agents[slot]!r}: expected an action from 0 to "
                f"{self.network.phase_counts[slot] - 1}, got {phases[slot]}."
            )
        return phases

    def _actions(self, phases: Indices) -> Actions:
        return [phases[kind.slots][None] for kind in self.spec.kinds]

    def _everyone(self, flag: bool) -> NDArray[np.bool_]:
        return np.full((1, len(self.spec.agents)), flag)

    @cached_property
    def _renderer(self) -> "Renderer":
        from convoy_envs.sumo.rendering import Renderer  # Pillow loads only for those who render

        return Renderer(self._simulation.sumo, self.network)
