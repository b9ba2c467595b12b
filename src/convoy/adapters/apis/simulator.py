"""One copy of somebody's environment, behind the one small interface that `DictBatch` steps."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import Space

from convoy.adapters.checks.faults import Fault, describe
from convoy.adapters.checks.signatures import parameters_of
from convoy.adapters.checks.supported_spaces import from_gym, is_from_gym, supported
from convoy.adapters.layers import attribute_within
from convoy_envs.batch_env import AgentId
from convoy_envs.refusal import Refusal

ByAgent = Mapping[AgentId, Any]
LEGACY_FIX = "If it has the old interface, set env.api=legacy."
_BASE_CLASSES = ("ParallelEnv.", "AECEnv.", "MultiAgentEnv.")


@dataclass(slots=True)
class StepReport:
    """What a reset or a step said, by agent id. An agent that is observed and has not ended acts next."""

    obs: ByAgent
    infos: ByAgent  # keys that are not agents are allowed
    rewards: ByAgent = field(default_factory=dict)
    terminated: ByAgent = field(default_factory=dict)
    truncated: ByAgent = field(default_factory=dict)
    listed: Collection[AgentId] | None = None  # the agents that are there, if the interface keeps such a list
    over: bool = False  # the episode has ended
    cut: bool = False  # ... by a time limit, so agents without a flag of their own are truncated
    own_rewards: ByAgent | None = None  # before wrappers
    episode_metrics: Mapping[str, float] | None = None


class Simulator(ABC):
    """Each interface that Convoy takes is a subclass."""

    respawns = False  # an agent that ends and is still listed has been replaced by a newcomer
    splits_rewards = False  # it has shared one reward out among the agents

    def __init__(self, env: Any, legacy: bool = False) -> None:
        self.env = env
        self.legacy = legacy
        self.notes: list[str] = []

    @abstractmethod
    def reset(self, seed: int | None) -> StepReport: ...

    @abstractmethod
    def step(self, actions: dict[AgentId, Any]) -> StepReport: ...

    @abstractmethod
    def agents(self) -> Sequence[AgentId]:
        """Every id that is known beforehand."""

    def turn_based(self) -> bool:
        return False

    def neighbours(self) -> list[list[int]] | None:
        """By slot, if the environment has a dict `neighbours` from agents to lists of agents."""
        given, slots = attribute_within(self.env, "neighbours"), {it: slot for slot, it in enumerate(self.agents())}
        try:
            listed = {slots[agent]: [slots[other] for other in others] for agent, others in given.items()}
        except (AttributeError, LookupError, TypeError):  # there is none, or the name means something else to it
            return None
        return [listed.get(slot, []) for slot in slots.values()]

    def next_seed(self, stream: np.random.Generator) -> int | None:
        """Every episode is seeded, since many environments draw a new generator from `seed=None`."""
        return int(stream.integers(2**31))

    def space(self, role: str, agent: AgentId) -> Space[Any]:
        """An agent's "observation" or "action" space."""
        return supported(from_gym(self.declared_space(role, agent)), role, agent)

    def declared_space(self, role: str, agent: AgentId) -> Any:
        """Finds a space in any of the places where PettingZoo and RLlib have ever kept one."""
        attribute = getattr(self.env, f"{role}_space", None)
        for getter in (getattr(self.env, f"get_{role}_space", None), attribute):
            if callable(getter) and not getattr(getter, "__qualname__", "").startswith(_BASE_CLASSES):
                return getter(agent)
        for table in (getattr(self.env, f"{role}_spaces", None), attribute):
            entries = getattr(table, "spaces", table)
            if isinstance(entries, Mapping) and agent in entries:
                return entries[agent]
        if isinstance(attribute, Space) or is_from_gym(attribute):
            return attribute
        fix = f"Define {role}_space(agent), or a dict {role}_spaces, or one {role}_space for all agents."
        raise Fault(f"an {role} space", "none", fix, agent)

    def unpadded_action_space(self, agent: AgentId) -> Space[Any]:
        """The action space that the agent had before a wrapper added options that do nothing."""
        return self.space("action", agent)

    def state_space(self) -> Space[Any] | None:
        space = from_gym(getattr(self.env, "state_space", None))
        return space if isinstance(space, Space) else None

    def has_state(self) -> bool:
        """Whether there is a `state()` to call, declared or not."""
        return defines_state(self.env)

    def state(self) -> Any:
        try:
            return self.env.state()
        except NotImplementedError:
            fix = "Define state(), or remove state_space."
            raise Fault("state() to give what state_space declares", "NotImplementedError", fix) from None

    def render(self) -> Any:
        return render_rgb(self.env)

    def close(self) -> None:
        if callable(close := getattr(self.env, "close", None)):
            close()

    def call_reset(self, seed: int | None) -> tuple[Any, Any]:
        """The environment's own `reset`, as (observations, infos)."""
        if not self.legacy:
            return reset_result(reset_with_seed(self.env, seed))
        if callable(set_seed := getattr(self.env, "seed", None)):
            set_seed(seed)
        elif "seed" in _reset_keywords(self.env):
            return self.env.reset(seed=seed), {}
        return self.env.reset(), {}

    def call_step(self, actions: Any) -> Sequence[Any]:
        """The environment's own `step`, as (observations, rewards, terminated, truncated, infos)."""
        result = self.env.step(actions)
        if not self.legacy:
            return step_result(result)
        if not isinstance(result, tuple | list) or len(result) != 4:
            fix = "If it has the current interface, remove env.api=legacy."
            raise Fault("step to return 4 values (observations, rewards, done, info)", describe(result), fix)
        obs, rewards, done, infos = result
        return obs, rewards, *_split_done(done, infos), infos


def defines_state(env: Any) -> bool:
    """PettingZoo's base classes and wrappers all have the method."""
    method = getattr(getattr(env, "unwrapped", env), "state", None)
    return callable(method) and not getattr(method, "__qualname__", "").startswith(_BASE_CLASSES)


def reset_with_seed(env: Any, seed: int | None, options: dict[str, Any] | None = None) -> Any:
    keywords = _reset_keywords(env)
    if "seed" not in keywords:
        raise Fault("reset(seed=None, options=None)", "a reset that takes no seed", f"Add them. {LEGACY_FIX}")
    return env.reset(seed=seed, options=options) if "options" in keywords else env.reset(seed=seed)


def _reset_keywords(env: Any) -> Collection[str]:
    return _keywords_taken(getattr(env.reset, "__func__", env.reset))


@lru_cache(maxsize=64)  # episodes may be one step long, and inspecting a signature takes longer than a step
def _keywords_taken(function: Any) -> Collection[str]:
    parameters = parameters_of(function)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {"seed", "options"} if takes_any else set(parameters)


def reset_result(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise Fault("reset to return (observations, infos)", describe(result), f"Return both. {LEGACY_FIX}")
    return result[0], result[1]


def step_result(result: Any) -> Sequence[Any]:
    if not isinstance(result, tuple | list) or len(result) != 5:
        expected = "step to return 5 values (observations, rewards, terminated, truncated, infos)"
        raise Fault(expected, describe(result), f"Return all five. {LEGACY_FIX}")
    return result


def _split_done(done: Any, info: Any) -> tuple[Any, Any]:
    """The old `done` as (terminated, truncated). The old way to mark a time limit was a key in the info."""
    if isinstance(done, Mapping):
        infos = info if isinstance(info, Mapping) else {}
        pairs = {agent: _split_done(flag, infos.get(agent, infos)) for agent, flag in done.items()}
        return {agent: pair[0] for agent, pair in pairs.items()}, {agent: pair[1] for agent, pair in pairs.items()}
    never = [False] * len(done) if np.ndim(done) else False
    return (never, done) if isinstance(info, Mapping) and info.get("TimeLimit.truncated") else (done, never)


def by_agent(table: Any, what: str) -> ByAgent:
    if not isinstance(table, dict | Mapping):
        raise Fault(f"the {what} in a dict by agent", describe(table), "Return {agent: value}, which may be empty.")
    return table


def as_reward(value: Any, agent: AgentId | None) -> float:
    if isinstance(value, float | int | np.floating | np.integer | np.bool_):
        return float(value)
    if getattr(value, "shape", None) in ((), (1,)) and isinstance(number := value.item(), float | int):
        return float(number)
    raise Fault("a reward that is a number", describe(value), "Return a float.", agent)


def as_flag(value: Any, what: str, agent: AgentId | None) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if getattr(value, "shape", None) in ((), (1,)) and isinstance(flag := value.item(), bool):
        return flag
    raise Fault(f"`{what}` to be a boolean", describe(value), "Return True or False.", agent)


def render_rgb(env: Any) -> Any:
    """The environment's picture, or None. One that was built with no `render_mode` is switched to RGB."""
    core = getattr(env, "unwrapped", env)
    metadata = getattr(core, "metadata", None) or {}
    if "rgb_array" in metadata.get("render_modes", ()) and getattr(core, "render_mode", None) is None:
        core.render_mode = "rgb_array"
    try:
        return env.render() if hasattr(env, "render") else None
    except NotImplementedError:
        return None
    except Exception as error:
        if isinstance(error, ImportError) or type(error).__module__.startswith("pyglet"):
            raise Refusal(f"The environment cannot render here, for want of a library or a display: {error}") from None
        raise
