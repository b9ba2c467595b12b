"""Gymnasium's interface: one environment with a Tuple of agents, or one environment for each agent."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convoy.adapters.apis.simulator import LEGACY_FIX, ByAgent, Simulator, StepReport, as_flag, as_reward
from convoy.adapters.batching.masks import KEY as MASK_KEY
from convoy.adapters.batching.tensors import as_arrays
from convoy.adapters.checks.faults import Fault, describe
from convoy_envs.batch_env import AgentId

# Packages that report their time limit as termination, and how to tell that an ending was that limit.
HIDDEN_TIME_LIMITS: dict[str, Callable[[Any], bool]] = {
    "lbforaging": lambda env: bool(env.field.any()),  # food is left
    "rware": lambda env: bool(env.max_steps) and env._cur_steps >= env.max_steps,
}


def agent_names(count: int) -> list[AgentId]:
    return [f"agent_{index}" for index in range(count)]


def spaces_by_agent(env: Any, role: str) -> Sequence[Any] | None:
    """The parts of a Tuple space, or of the plain list that older environments declare."""
    space = getattr(env, f"{role}_space", None)
    parts = getattr(space, "spaces", space)
    return parts if isinstance(parts, tuple | list) else None


def single_info(info: Any, legacy: bool) -> dict[Any, Any]:
    if not isinstance(info, dict):
        fix = "Return a dict, which may be empty."
        raise Fault("an info that is a dict", describe(info), fix if legacy else f"{fix} {LEGACY_FIX}")
    return info


class TupleSimulator(Simulator):
    """Observations and actions are tuples with an entry for each agent, as in level-based foraging and RWARE."""

    def __init__(self, env: Any, legacy: bool) -> None:
        super().__init__(env, legacy)
        self._agents = agent_names(len(spaces_by_agent(env, "action") or ()))
        self._latest: dict[AgentId, Any] = {}
        self._core = getattr(env, "unwrapped", env)
        package = type(self._core).__module__.partition(".")[0]
        self._ran_out_of_time = HIDDEN_TIME_LIMITS.get(package)
        if self._ran_out_of_time:
            self.notes.append(f"{package} reports its time limit as termination. It is treated as truncation.")

    def agents(self) -> Sequence[AgentId]:
        return self._agents

    def declared_space(self, role: str, agent: AgentId) -> Any:
        return (spaces_by_agent(self.env, role) or ())[self._agents.index(agent)]

    def reset(self, seed: int | None) -> StepReport:
        obs, info = as_arrays(self.call_reset(seed))
        self._latest = {}
        return StepReport(self._each(obs, "observations"), self._infos(info))

    def step(self, actions: dict[AgentId, Any]) -> StepReport:
        self._latest.update(actions)  # the tuple has no gaps, so an agent that has ended repeats its last action
        joint = [self._latest[agent] for agent in self._agents]
        obs, reward, terminated, truncated, info = as_arrays(self.call_step(joint if self.legacy else tuple(joint)))
        if not _is_sequence(reward):  # one reward for the team, which must count once
            self.splits_rewards = True
            reward = [as_reward(reward, None) / len(self._agents)] * len(self._agents)
        terminated, truncated = self._flags(terminated, "terminated"), self._flags(truncated, "truncated")
        if self._ran_out_of_time and all(terminated.values()) and self._ran_out_of_time(self._core):
            terminated, truncated = {}, terminated
        staying = [agent for agent in actions if not (terminated.get(agent) or truncated[agent])]
        obs, reward = self._each(obs, "observations"), self._each(reward, "rewards")
        return StepReport(obs, self._infos(info), reward, terminated, truncated, listed=staying, over=not staying)

    def _each(self, values: Any, what: str) -> ByAgent:
        if not _is_sequence(values) or len(values) != len(self._agents):
            fix = "Return one for each entry of the Tuple spaces. If those belong to one agent, set env.n_agents."
            raise Fault(f"{len(self._agents)} {what}", describe(values), fix)
        return dict(zip(self._agents, values, strict=True))

    def _flags(self, flags: Any, what: str) -> ByAgent:
        each = self._each(flags, f"`{what}` flags") if _is_sequence(flags) else dict.fromkeys(self._agents, flags)
        return {agent: as_flag(flag, what, agent) for agent, flag in each.items()}

    def _infos(self, info: Any) -> ByAgent:
        if _is_sequence(info) and len(info) == len(self._agents) and all(isinstance(part, dict) for part in info):
            return self._each(info, "infos")
        info = single_info(info, self.legacy)
        if MASK_KEY not in info:
            return info
        return info | {agent: {MASK_KEY: mask} for agent, mask in self._each(info[MASK_KEY], "action masks").items()}


class SoloSimulator(Simulator):
    """A single-agent environment."""

    def __init__(self, env: Any, legacy: bool, agent: AgentId) -> None:
        super().__init__(env, legacy)
        self.agent = agent

    def agents(self) -> Sequence[AgentId]:
        return [self.agent]

    def reset(self, seed: int | None) -> StepReport:
        obs, info = self.call_reset(seed)
        return StepReport({self.agent: obs}, {self.agent: single_info(info, self.legacy)})

    def step(self, actions: dict[AgentId, Any]) -> StepReport:
        agent = self.agent
        obs, reward, terminated, truncated, info = self.call_step(actions[agent])
        over = as_flag(terminated, "terminated", agent) | as_flag(truncated, "truncated", agent)
        return StepReport(
            {agent: obs}, {agent: info}, {agent: reward}, {agent: terminated}, {agent: truncated}, over=over
        )


class RepeatedSimulator(Simulator):
    """Each agent has a single-agent environment of its own. The episode is over when all of them are."""

    def __init__(self, envs: Sequence[Any], legacy: bool) -> None:
        super().__init__(envs[0], legacy)
        self.envs, names = envs, agent_names(len(envs))
        self._parts = {agent: SoloSimulator(env, legacy, agent) for agent, env in zip(names, envs, strict=True)}

    def agents(self) -> Sequence[AgentId]:
        return list(self._parts)

    def state_space(self) -> None:
        return None

    def has_state(self) -> bool:
        return False

    def reset(self, seed: int | None) -> StepReport:
        seeds = np.random.default_rng(seed).integers(2**31, size=len(self._parts)).tolist()
        return _merge([part.reset(own) for part, own in zip(self._parts.values(), seeds, strict=True)])

    def step(self, actions: dict[AgentId, Any]) -> StepReport:
        return _merge([self._parts[agent].step(actions) for agent in actions])

    def render(self) -> Any:
        pictures = [part.render() for part in self._parts.values()]
        return np.concatenate(pictures, axis=1) if all(np.ndim(picture) == 3 for picture in pictures) else None

    def close(self) -> None:
        for part in self._parts.values():
            part.close()


def _merge(reports: Sequence[StepReport]) -> StepReport:
    tables: list[dict[AgentId, Any]] = [{}, {}, {}, {}, {}]
    for report in reports:
        parts = (report.obs, report.infos, report.rewards, report.terminated, report.truncated)
        for table, part in zip(tables, parts, strict=True):
            table.update(part)
    obs, infos, rewards, terminated, truncated = tables
    return StepReport(obs, infos, rewards, terminated, truncated, over=all(report.over for report in reports))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)
