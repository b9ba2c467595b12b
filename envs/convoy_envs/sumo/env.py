"""A SUMO network as a `BatchEnv`: each signal is an agent that picks its next green phase."""

import inspect
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from convoy_envs.batch_env import Actions, BatchEnv, Controller, Flags, Sight, Step
from convoy_envs.refusal import Refusal, suggest
from convoy_envs.sumo.control.baseline_programs import PROGRAMS
from convoy_envs.sumo.control.baseline_rules import RULES, follow_rule
from convoy_envs.sumo.control.description import describe
from convoy_envs.sumo.control.plan_files import is_a_plan_file, read_plan_file
from convoy_envs.sumo.episode import TrafficEpisode
from convoy_envs.sumo.padding import actions_by_kind, actions_by_signal, by_slot, sight_of
from convoy_envs.sumo.scenario.gui import require_display
from convoy_envs.sumo.scenario.network import Network
from convoy_envs.sumo.scenario.simulation import SEED_LIMIT, Simulation
from convoy_envs.sumo.settings import SumoSettings
from convoy_envs.sumo.sites import TrafficSite, sites_for

if TYPE_CHECKING:
    from convoy_envs.sumo.rendering import Renderer

PRETRAINED_TIP = "A trained policy comes with Convoy. To start from it, add experiment=pretrained."
SEED_STRIDE = 8  # between the seeds of a run's evaluation episodes


class SumoEnv(BatchEnv):
    """Holds the process's one simulation from when it is built until it is closed. `SumoSettings` has its keys."""

    one_per_process = True
    always_ends = True
    plays_greedily = True  # a city must get the same answer to the same traffic
    opposing_sides = False
    convoy_plugin = "convoy.traffic.plugin.TrafficPlugin"
    runner = 0  # the number of the runner that holds it

    def __init__(self, copies: int, **keys: Any) -> None:
        settings = SumoSettings.checked(keys, "env.")
        if copies != 1:
            raise Refusal(
                f"env=sumo cannot run {copies} copies in one process, since libsumo holds one simulation. "
                "Set env.copies=null, and cluster.runners to the number of simulations."
            )
        if settings.gui:
            require_display()
        self.copies, self._many, self._gui = copies, settings.many_networks, settings.gui
        self._simulation = Simulation()
        try:
            self._sites = sites_for(self._simulation, settings)
        except BaseException:
            self._simulation.close()  # otherwise a stored traceback would keep the process's only simulation alive
            raise
        self.spec, self.notes, self.details = self._sites.spec, self._sites.notes, self._sites.details
        self.tips = [PRETRAINED_TIP] if settings.own_network and not (settings.movements or self._many) else []
        self._chosen: TrafficSite | None = None
        self._renderer: Renderer | None = None
        self._evaluating = False
        self._folder: Path | None = None
        self._seeds: np.random.Generator | None = None
        self._episode: TrafficEpisode | None = None
        self._next_programs: str | None = None  # the baseline whose programs are to run the next step

    @property
    def network(self) -> Network:
        return self._site.control.network

    def reset(self, seeds: Sequence[int]) -> Step:
        (seed,) = seeds
        self._seeds = np.random.default_rng(seed)
        self._seed = int(seed) % SEED_LIMIT
        # Each runner starts at another network of a list, and so does each of a run's evaluation seeds.
        self._turn = self._seed // SEED_STRIDE if self._evaluating else self.runner
        self._open_next_site()
        return Step.opening(deepcopy(self._opening), alive=self._present())

    def step(self, actions: Actions) -> Step:
        programs, self._next_programs = self._next_programs, None
        episode = self._current_episode()
        if programs != episode.programs:
            if not episode.untouched:
                name = programs or episode.programs
                raise Refusal(f"The baseline {name!r} must play a whole episode. Call reset() first.")
            episode = self._begin_episode(programs)
        reward = episode.play(actions_by_signal(self.spec, actions, len(self.network.junctions)))
        step = Step(
            self._look(episode),
            alive=self._present(),
            acting=self._present(),
            first=self._present(False),
            reward=by_slot(self.spec, reward.astype(np.float32)),
            terminated=self._present(False),
            truncated=self._present(episode.ended),
            episode_end=np.array([episode.ended]),
        )
        return self._into_the_next_episode(step, episode) if episode.ended else step

    def baseline(self, name: str) -> Controller:
        own = sorted({program for programs in self._site.programs.values() for program in programs})
        if is_a_plan_file(name):
            read_plan_file(name, self.network, self._site.all_signals)
        elif name not in (known := [*PROGRAMS, "random", *RULES, *own]):
            raise Refusal(
                f"env.baselines: SUMO has no {name!r}, nor has any signal such a program. {suggest(name, known)}"
            )
        self._gui = False  # the window is for the policy
        control: Any = partial(self._follow_rule if name in RULES else self._run_programs, name)
        control.is_ignored = name not in RULES
        return control

    def prepare_evaluation(self, folder: Path | None) -> None:
        self._evaluating, self._folder = True, folder

    def describe(self) -> dict[str, Any]:
        """What each observation entry and each action means, as data that JSON can hold."""
        whole = describe(self._site.control)
        return {"quantities": whole["quantities"]} if self._many else whole

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        self._current_episode()
        self._simulation.require_running()
        if self._renderer is None:
            from convoy_envs.sumo.rendering import Renderer  # Pillow loads only for those who render

            self._renderer = Renderer(self._simulation.sumo, self.network)
        return self._renderer.frame(self._simulation.sumo)

    def close(self) -> None:
        self._simulation.close()

    @property
    def _site(self) -> TrafficSite:
        """That of the current episode; before the first, any."""
        self._chosen = self._chosen or self._sites.choose(0, 0, evaluating=True)
        return self._chosen

    def _open_next_site(self) -> None:
        site = self._sites.choose(self._seed, self._turn, self._evaluating)
        if site is not self._chosen:
            self._chosen, self._renderer = site, None
        self._turn += 1
        self._opening = self._look(self._begin_episode())

    def _current_episode(self) -> TrafficEpisode:
        if self._seeds is None:
            raise RuntimeError("Call reset() first.")
        return self._episode or self._begin_episode()

    def _begin_episode(self, programs: str | None = None) -> TrafficEpisode:
        gui = self._gui and self._evaluating
        self._episode = TrafficEpisode(self._simulation, self._site, self._seed, self._evaluating, programs, gui)
        return self._episode

    def _into_the_next_episode(self, step: Step, episode: TrafficEpisode) -> Step:
        assert self._seeds is not None
        metrics = episode.finish(self._folder, one_of_many=self._many)
        self._episode, self._seed = None, int(self._seeds.integers(SEED_LIMIT))
        # The next episode starts only when it is stepped. On one network, all have the same first observation.
        if self._many:
            self._open_next_site()
            self._episode = None if self._folder else self._episode
        step.alive, step.acting, step.first = self._present(), self._present(), self._present()
        return replace(step, sight=deepcopy(self._opening), last=step.sight, metrics={0: metrics})

    def _follow_rule(self, name: str, step: Step) -> Actions:
        episode = self._current_episode()
        return actions_by_kind(self.spec, follow_rule(name, self._site.control, episode.traffic, episode.signals))

    def _run_programs(self, name: str, step: Step) -> Actions:
        """Tell the next `step` to leave the signals to SUMO, and return legal actions that it will ignore."""
        self._next_programs = name
        masks = step.sight.action_mask or [None] * len(self.spec.kinds)
        return [
            np.zeros((1, len(kind.slots)), np.intp) if mask is None else mask.argmax(-1)
            for kind, mask in zip(self.spec.kinds, masks, strict=True)
        ]

    def _look(self, episode: TrafficEpisode) -> Sight:
        return sight_of(self.spec, *self._site.control.look(episode.traffic, episode.signals))

    def _present(self, flag: bool = True) -> Flags:
        """[1, slots] `flag` for those that hold a signal of this episode's network."""
        return (np.arange(len(self.spec.agents)) < flag * len(self.network.junctions))[None]


# Convoy reads an environment's keys and their types from this signature, so it lists the settings in place of **keys.
_self, _copies, _ = inspect.signature(SumoEnv.__init__).parameters.values()
SumoEnv.__init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [_self, _copies, *inspect.signature(SumoSettings).parameters.values()]
)
