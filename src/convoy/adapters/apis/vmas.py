"""A VMAS scenario, whose copies are already one batch of tensors."""

import contextlib
import io
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from convoy.adapters.apis.vmas_resets import goals_for_all, resets_for
from convoy.adapters.batching.array_view import ArrayView
from convoy.adapters.batching.info_metrics import InfoMetrics
from convoy.adapters.batching.tensors import as_arrays
from convoy.adapters.checks.supported_spaces import from_gym
from convoy.adapters.sources import Kwargs, Metrics, require
from convoy.config.components import locate
from convoy.seeds import seed_globals
from convoy_envs.batch_env import Actions, EnvSpec, Sight, Step
from convoy_envs.refusal import Refusal, suggest
from convoy_envs.tensor_env import TensorEnv, opening
from convoy_envs.trees import map_tree

Steps = Annotated[int, Field(ge=1, lt=2**63)]  # VMAS counts them in a tensor


class VmasBatch(ArrayView):
    """`env=vmas`. `scenario` names a class of your own, and then `id` is ignored."""

    def __init__(
        self,
        copies: int,
        *,
        id: str,
        kwargs: Kwargs,
        max_steps: Steps | None,
        metrics: Metrics,
        scenario: str | None = None,
    ) -> None:
        with contextlib.redirect_stderr(io.StringIO()):  # VMAS imports the old gym, which prints a notice
            vmas = require("vmas", "env=vmas")
        folders = {"": vmas.scenarios, "mpe.": vmas.mpe_scenarios, "debug.": vmas.debug_scenarios}
        known = {name: f"vmas.scenarios.{folder}{name}" for folder, names in folders.items() for name in names}
        if scenario:
            chosen = locate(scenario, "env.scenario")
            if not (isinstance(chosen, type) and issubclass(chosen, vmas.simulator.scenario.BaseScenario)):
                raise Refusal(f"env.scenario={scenario} must be a subclass of VMAS's BaseScenario.")
        elif id in known:
            chosen = require(known[id], f"env.id={id}").Scenario
        else:
            raise Refusal(f"env.id={id} is not a VMAS scenario. {suggest(id, known)}")
        settings = {"max_steps": max_steps, "clamp_actions": True, "seed": 0} | (kwargs or {})
        super().__init__(VmasEnv(copies, chosen, settings, metrics))
        self._own = (chosen, settings) if scenario else None

    @cached_property
    def notes(self) -> list[str]:
        """For a scenario of the user's, which may have copied the way in which VMAS's own hold their goals."""
        if not self._own:
            return []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            names = goals_for_all(VmasEnv(1, *self._own, None).scenario)
        fix = "Keep it as a tensor with a row for each copy, and draw that row in reset_world_at(env_index)."
        return [f"The scenario's agent.{name} is one object for all copies, so they share it. {fix}" for name in names]


class VmasEnv(TensorEnv):
    """VMAS asserts on its tensors' values, so its step is never compiled.

    Each episode starts from its copy's own seed. Noise within a step comes from VMAS's one shared stream.
    """

    def __init__(self, copies: int, scenario: type, settings: dict[str, Any], metrics: Metrics) -> None:
        self.copies, self._scenario, self._settings = copies, scenario, settings
        self._make()
        self.device = self._env.device
        self.spec = EnvSpec(
            [agent.name for agent in self._env.agents],
            list(from_gym(self._env.observation_space).spaces),
            list(from_gym(self._env.action_space).spaces),
        )
        self._metrics = [InfoMetrics(metrics or {}) for _ in range(copies)]
        self._everyone = torch.ones(copies, len(self.spec.agents), dtype=torch.bool, device=self.device)
        self._seeds: list[np.random.Generator] = []

    @property
    def scenario(self) -> Any:
        return self._env.scenario

    def _make(self) -> None:
        import vmas

        self._env = vmas.make_env(self._scenario(), num_envs=self.copies, terminated_truncated=True, **self._settings)
        self._resets = resets_for(self._env.scenario)

    def to(self, device: torch.device) -> Self:
        if device != self.device:  # built anew, since a scenario may keep tensors where VMAS's own `to` misses them
            self._settings["device"] = device
            self._make()
        return super().to(device)

    @torch.no_grad()
    def reset(self, seeds: Sequence[int]) -> Step:
        self._seeds = [np.random.default_rng(seed) for seed in seeds]
        return opening(self._restart(range(self.copies)), self._everyone)

    @torch.no_grad()
    def step(self, actions: Actions) -> Step:
        by_slot = {
            slot: values[:, row].to(torch.float32, copy=True)
            for kind, values in zip(self.spec.kinds, actions, strict=True)
            for row, slot in enumerate(kind.slots)
        }
        obs, rewards, terminated, truncated, infos = self._env.step([by_slot[slot] for slot in sorted(by_slot)])
        everyone, over, sight = self._everyone, terminated | truncated, self._sight(obs)
        first, terminated = (everyone & flags[:, None] for flags in (over, terminated))  # [E, N]
        flags: Any = (
            everyone,
            everyone,
            first,
            _stack(*rewards).view(first.shape),
            terminated,
            first & ~terminated,
            over,
        )
        step = Step(sight, *flags)
        step.last = sight
        if keys := self._metrics[0].reductions:
            wanted = [{key: as_arrays(info[key]) for key in keys if key in info} for info in infos]
            for copy, tally in enumerate(self._metrics):
                rows = ({key: values[copy] for key, values in info.items()} for info in wanted)
                tally.add(dict(zip(self.spec.agents, rows, strict=True)))
        if ended := over.nonzero()[:, 0].tolist():
            step.metrics = {copy: metrics for copy in ended if (metrics := self._metrics[copy].summary())}
            step.sight = self._restart(ended)
        return step

    @torch.no_grad()
    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        try:
            return np.asarray(self._env.render(mode="rgb_array", env_index=copy), np.uint8)
        except Exception as error:  # pyglet has many ways to say that there is no display
            raise Refusal(f"VMAS renders only with OpenGL and a display, such as xvfb-run's: {error}") from None

    def _restart(self, env_ids: Sequence[int]) -> Sight:
        """Seeds and resets each copy, without the overhead of VMAS's own calls, which would be most of the time.

        On a GPU even that is too slow. If all copies end together there, they start from the first one's seed.
        """
        from vmas.simulator.environment.environment import local_seed

        env, together, on_cpu = self._env, len(env_ids) == self.copies, self.device.type == "cpu"
        seed_torch = torch.default_generator.manual_seed if on_cpu else torch.manual_seed
        for index in [None] if together else env_ids:
            env.world.reset(index)
        with local_seed(env.vmas_random_state):
            for index in [None] if together and not on_cpu else env_ids:
                seed = int(self._seeds[index or 0].integers(2**31))
                seed_torch(seed)
                seed_globals([seed])
                if index is None:
                    self._resets.start_all()
                else:
                    self._resets.start(index)
        self._resets.finish(env_ids)
        for copy in env_ids:
            self._metrics[copy].clear()
        env.steps[list(env_ids)] = 0
        (obs,) = self._env.get_from_scenario(get_observations=True, get_rewards=False, get_infos=False, get_dones=False)
        return self._sight(obs)

    def _sight(self, obs: Sequence[Any]) -> Sight:
        return Sight([map_tree(_stack, *(obs[slot] for slot in kind.slots)) for kind in self.spec.kinds])


def _stack(*tensors: Tensor) -> Tensor:
    """Agents' tensors [E, ...] as one, [E, n, ...]."""
    return torch.stack(tensors, dim=1)
