"""PettingZoo's parallel interface, and through `Rounds` its AEC interface."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import AssertOutOfBoundsWrapper, ClipOutOfBoundsWrapper, OrderEnforcingWrapper

from convoy.adapters.apis.aec import Rounds
from convoy.adapters.apis.simulator import Simulator, StepReport, as_flag, by_agent
from convoy_envs.batch_env import AgentId

# They guard against calls out of order and actions out of bounds, which Convoy never makes.
_GUARDS = (OrderEnforcingWrapper, AssertOutOfBoundsWrapper, ClipOutOfBoundsWrapper)


def is_aec(env: Any) -> bool:
    return hasattr(type(env), "observe") and hasattr(type(env), "agent_iter")


def is_parallelizable(env: Any, declared: bool | None) -> bool:
    """Whether all agents can move in one step. `declared` is env.parallelizable, which overrules the metadata."""
    if not is_aec(env):
        return True
    return bool(getattr(env, "metadata", {}).get("is_parallelizable")) if declared is None else declared


def streamlined(env: Any) -> Any:
    """`env` without the work that PettingZoo's own layers repeat or throw away. A subclass is never touched."""
    while type(env) in _GUARDS:
        env = env.env
    if type(env) is aec_to_parallel_wrapper:
        env.aec_env = turns = streamlined(env.aec_env)
        if type(turns).last is AECEnv.last:  # the conversion observes each agent before its move, and drops that
            turns.last = partial(turns.last, observe=False)
    return env


class PettingZooSimulator(Simulator):
    def agents(self) -> Sequence[AgentId]:
        if possible := list(getattr(self.env, "possible_agents", ())):
            return possible
        report = self.reset(0)
        return list(report.listed or report.obs)

    def turn_based(self) -> bool:
        return isinstance(self.env, Rounds) and not self.env.jointly

    def reset(self, seed: int | None) -> StepReport:
        obs, infos = self.call_reset(seed)
        return StepReport(
            by_agent(obs, "observations"), by_agent(infos, "infos"), listed=getattr(self.env, "agents", None)
        )

    def step(self, actions: dict[AgentId, Any]) -> StepReport:
        obs, rewards, terminated, truncated, infos = self.call_step(actions)
        report = StepReport(
            by_agent(obs, "observations"),
            by_agent(infos, "infos"),
            by_agent(rewards, "rewards"),
            by_agent(terminated, "terminations"),
            by_agent(truncated, "truncations"),
            listed=getattr(self.env, "agents", None),
        )
        if self.respawns:
            report.over = not report.listed
        else:  # many environments never empty their list
            report.over = all(
                as_flag(terminated.get(agent, False), "terminated", agent)
                or as_flag(truncated.get(agent, False), "truncated", agent)
                for agent in (obs if report.listed is None else report.listed)
            )
        return report
