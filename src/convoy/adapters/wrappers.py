"""Applies `wrappers.stack` to an environment in PettingZoo's form, giving each wrapper the interface that it needs."""

import importlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, BaseWrapper, parallel_to_aec
from pettingzoo.utils.wrappers import OrderEnforcingWrapper

from convoy.adapters.adapt import adapt, batch_of, instances_of, is_pettingzoo, notes_of
from convoy.adapters.apis.aec import Rounds, move
from convoy.adapters.apis.pettingzoo import PettingZooSimulator, is_aec, is_parallelizable
from convoy.adapters.apis.simulator import (
    StepReport,
    as_reward,
    by_agent,
    defines_state,
    reset_result,
    reset_with_seed,
    step_result,
)
from convoy.adapters.batching.dict_batch import DictBatch
from convoy.adapters.batching.tensors import as_arrays
from convoy.adapters.checks.faults import describe, faults_of
from convoy.adapters.checks.signatures import check_keywords
from convoy.adapters.sources import Source
from convoy.config.components import locate
from convoy_envs.batch_env import AgentId, BatchEnv
from convoy_envs.pettingzoo_view import AECView, ParallelView
from convoy_envs.refusal import Refusal, suggest

LIBRARIES = ("supersuit", "pettingzoo.utils.wrappers")


def wrapped_batch(
    name: str, make: Callable[[], Source | BatchEnv], num_envs: int, stack: Sequence[Any], view: str | None, state: bool
) -> BatchEnv:
    """`num_envs` copies, each under the wrappers of `stack`. `make` calls the environment's `_target_` for one copy."""
    first = make()
    if isinstance(first, BatchEnv):
        return _through_view(name, [first, *(make() for _ in range(num_envs - 1))], stack, view, state)
    instances = instances_of(first, num_envs)
    if not stack:
        env = adapt(first, instances, state)
        env.notes.append("env.view has no effect here: it is for environments that are a BatchEnv.")
        return env
    if first.api == "legacy" or not is_pettingzoo(instances[0]):
        return _through_view(name, [adapt(first, [env], state) for env in instances], stack, view, state)
    taps = [AECTap(env) if is_aec(env) else ParallelTap(env) for env in instances]
    with faults_of(first.name):
        simulators = [WrappedSimulator(tap, tap, stack, first.parallelizable) for tap in taps]
    return batch_of(first, simulators, state)


def _through_view(name: str, singles: Sequence[Any], stack: Sequence[Any], view: str | None, state: bool) -> BatchEnv:
    """Show each `BatchEnv` of one copy as a PettingZoo environment, wrap that, and make a batch of them again."""
    spec = singles[0].spec
    view = view or ("aec" if spec.turn_based else "parallel")
    if view not in ("aec", "parallel") or (view == "parallel" and spec.turn_based):
        choices = "aec or null, since the game is turn-based" if spec.turn_based else "aec, parallel or null"
        raise Refusal(f"env.view={view} is not valid: it must be {choices}.")
    simulators = []
    for single in singles:
        tap = ParallelTap(ParallelView(single))
        shown = OrderEnforcingWrapper(AECView(tap)) if view == "aec" else tap
        with faults_of(name):
            simulators.append(WrappedSimulator(shown, tap, stack, None, single))
    env = DictBatch(name, simulators, state=state)
    env.spec = replace(env.spec, anonymous=spec.anonymous, neighbours=spec.neighbours)
    slower = f"{name} runs through its PettingZoo {view} view, one copy at a time, which is slower."
    env.notes[:0] = [*notes_of(singles[0]), slower]
    env.details = getattr(singles[0], "details", ())
    return env


@dataclass
class OwnResults:
    """The environment's own results since they were last read, before any wrapper could change or drop them."""

    rewards: dict[AgentId, float] = field(default_factory=lambda: defaultdict(float))
    terminated: set[AgentId] = field(default_factory=set)
    episode_metrics: Mapping[str, float] | None = None


class ParallelTap(BaseParallelWrapper):
    """The innermost wrapper, which fills the `OwnResults`. It also adds attributes that other wrappers expect."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.own_results = OwnResults()
        self._seen: dict[AgentId, Any] = {}

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        obs, infos = as_arrays(reset_result(reset_with_seed(self.env, seed, options)))
        self._seen = dict(by_agent(obs, "observations"))
        return obs, {agent: {} for agent in obs} | dict(by_agent(infos, "infos"))

    def step(self, actions: dict[AgentId, Any]) -> Any:
        names = ("observations", "rewards", "terminations", "truncations", "infos")
        result = as_arrays(step_result(self.env.step(actions)))
        obs, rewards, terminated, truncated, infos = (dict(by_agent(*pair)) for pair in zip(result, names, strict=True))
        for agent, reward in rewards.items():
            self.own_results.rewards[agent] += as_reward(reward, agent)
        for agent in (*actions, *obs):
            gone = agent not in self.env.agents
            if gone and obs.get(agent) is None and agent in self._seen:
                obs[agent] = self._seen[agent]
            rewards.setdefault(agent, 0.0)
            truncated.setdefault(agent, False)
            terminated.setdefault(agent, gone and not truncated[agent])
            if terminated[agent]:
                self.own_results.terminated.add(agent)
            if isinstance(info := infos.setdefault(agent, {}), dict) and "episode_metrics" in info:
                self.own_results.episode_metrics = info["episode_metrics"]
        self._seen = obs
        return obs, rewards, terminated, truncated, infos


class AECTap(BaseWrapper):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.own_results = OwnResults()

    def observe(self, agent: AgentId) -> Any:
        return as_arrays(self.env.observe(agent))

    def step(self, action: Any) -> None:
        move(self.env, action, self.own_results.rewards)
        self.own_results.terminated.update(agent for agent, flag in self.env.terminations.items() if flag)


class WrappedSimulator(PettingZooSimulator):
    """A PettingZoo environment under a stack of wrappers.

    `tap` is the innermost layer, and `env` is that or an AEC view of it. `batch_env` is given if the environment
    is a view of one.
    """

    def __init__(
        self,
        env: Any,
        tap: ParallelTap | AECTap,
        stack: Sequence[Any],
        parallelizable: bool | None,
        batch_env: BatchEnv | None = None,
    ) -> None:
        jointly = is_parallelizable(env, parallelizable)
        prefers_aec, notes = is_aec(env), []
        self._unpadded: dict[AgentId, Space[Any]] = {}
        for position, entry in enumerate(stack):
            wrapper = Wrapper.parse(entry, f"wrappers.stack[{position}]")
            inner, env = env, wrapper.apply(env, jointly, prefers_aec)
            if "padactionspace" in wrapper.name.lower().replace("_", ""):
                self._unpadded = {agent: inner.action_space(agent) for agent in inner.possible_agents} | self._unpadded
            if "blackdeath" in wrapper.name.lower().replace("_", ""):
                notes.append(f"{wrapper.name} is not needed: agents that are absent are masked out of learning.")
        super().__init__(Rounds(env, jointly) if is_aec(env) else env)
        self.notes, self.batch_env, self.respawns = notes, batch_env, batch_env is not None
        self._tap = tap
        self._has_state = self.env if hasattr(self.env, "state_space") else tap
        if any(self.unpadded_action_space(agent) != self.space("action", agent) for agent in self._unpadded):
            notes.append("The actions that padding added are masked.")

    def next_seed(self, stream: np.random.Generator) -> int | None:
        """A BatchEnv has begun its next episode already, and a seed would make it begin again."""
        return None if self.batch_env else super().next_seed(stream)

    def unpadded_action_space(self, agent: AgentId) -> Space[Any]:
        own, padded = self._unpadded.get(agent), self.space("action", agent)
        extended = (
            isinstance(own, spaces.Discrete) and isinstance(padded, spaces.Discrete) and own.start == padded.start
        )
        return own if own is not None and extended else padded

    def state_space(self) -> Space[Any] | None:
        return getattr(self._has_state, "state_space", None)

    def has_state(self) -> bool:
        return self.batch_env is None and defines_state(self._tap)  # a BatchEnv's spec says all there is

    def state(self) -> Any:
        return self._has_state.state()

    def reset(self, seed: int | None) -> StepReport:
        report = super().reset(seed)
        self._tap.own_results = OwnResults()
        return report

    def step(self, actions: dict[AgentId, Any]) -> StepReport:
        report = super().step(actions)
        own, self._tap.own_results = self._tap.own_results, OwnResults()
        report.own_rewards, report.episode_metrics = own.rewards, own.episode_metrics
        if report.over:  # black_death sets both flags, whatever the ending was
            report.terminated = {
                agent: agent in own.terminated if report.truncated.get(agent) and flag else flag
                for agent, flag in report.terminated.items()
            }
        return report


@dataclass(frozen=True)
class Wrapper:
    """One entry of the stack: a name, or `_target_` with arguments."""

    key: str
    name: str
    target: Callable[..., Any]
    arguments: Mapping[str, Any]

    @classmethod
    def parse(cls, entry: Any, key: str) -> "Wrapper":
        arguments = dict(entry) if isinstance(entry, Mapping) else {"_target_": entry}
        name = arguments.pop("_target_", None)
        if not isinstance(name, str):
            example = "{_target_: supersuit.frame_stack_v1, stack_size: 4}"
            raise Refusal(f"{key} must be a wrapper's name, or a dict such as {example}, not {describe(entry)}.")
        return cls(key, name, _find(name, key), arguments)

    def apply(self, env: Any, jointly: bool, prefers_aec: bool) -> Any:
        """Wrap `env`.

        Library wrappers get the parallel form if there is one, since on AEC some update only the next mover.
        """
        from_library = self.target.__module__.startswith(("supersuit", "pettingzoo"))
        target = self.target
        if from_library and isinstance(target, type):  # PettingZoo has SomethingV1 for AEC and SomethingParallelV1
            stem, v, version = target.__name__.replace("Parallel", "").rpartition("V")
            twins = vars(importlib.import_module("pettingzoo.utils.wrappers"))
            target = twins.get(f"{stem}{'Parallel' * jointly}{v}{version}", target)
        if isinstance(target, type) and issubclass(target, AECEnv | ParallelEnv):
            needs_aec = issubclass(target, AECEnv)
        else:
            needs_aec = not jointly or (prefers_aec and not from_library)
        if not (needs_aec or jointly):
            fix = "Use an AEC wrapper or, if its agents can move at once, set env.parallelizable=true."
            raise Refusal(f"{self.key}: {self.name} is for parallel environments, and this one is turn-based. {fix}")
        if needs_aec and not is_aec(env):
            env = env.env if isinstance(env, Rounds) else parallel_to_aec(env)
        elif is_aec(env) and not needs_aec:
            env = Rounds(env, jointly=True)

        check_keywords(target, self.arguments, self.key, env)
        try:
            wrapped = target(env, **self.arguments)
            if not isinstance(wrapped, AECEnv | ParallelEnv):
                raise Refusal(f"{self.key}: {self.name} must return a PettingZoo environment, not {describe(wrapped)}.")
            for agent in getattr(wrapped, "possible_agents", ()):  # some check their spaces only when asked
                wrapped.observation_space(agent)
        except (AssertionError, AttributeError, TypeError, ValueError) as error:
            if not from_library or isinstance(error, Refusal):
                raise
            fix = "Change its arguments, or take it out; Convoy casts, flattens and pads without wrappers."
            reason = str(error).rstrip(".") or type(error).__name__
            raise Refusal(f"{self.key}: {self.name} does not fit this environment: {reason}. {fix}") from None
        return wrapped


def _find(name: str, key: str) -> Any:
    """The wrappers of SuperSuit and PettingZoo may go without their module."""
    module, _, attribute = name.rpartition(".")
    if module and module not in LIBRARIES:
        target = locate(name, key)
        if not callable(target):
            raise Refusal(f"{key}={name} must be a class or a function, not {describe(target)}.")
        return target
    known: dict[str, Any] = {}
    for library in [module] if module else reversed(LIBRARIES):
        # Through `vars`, since SuperSuit answers an unknown name with an ImportError.
        known |= {entry: value for entry, value in vars(importlib.import_module(library)).items() if callable(value)}
        if attribute in known:
            return known[attribute]
    raise Refusal(f"{key}: there is no wrapper {name!r}. {suggest(attribute, [n for n in known if n[0] != '_'])}")
