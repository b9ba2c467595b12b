"""Any of Convoy's environments as an RLlib `MultiAgentEnv`, for RLlib's own algorithms."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ray.rllib.env.multi_agent_env import MultiAgentEnv

from convoy.adapters.build import EnvFactory
from convoy.config.compose import compose
from convoy.config.schema import resolved
from convoy_envs.batch_env import AgentId, BatchEnv
from convoy_envs.pettingzoo_view import ParallelView
from convoy_envs.refusal import Refusal

ByAgent = dict[AgentId, Any]


class RLlibView(MultiAgentEnv):
    """One copy of an environment: `config.environment(RLlibView, env_config={"overrides": ["env=drone"]})`.

    In place of `overrides`, a command line for Convoy, `env_config` may hold an `env_factory`.

    Only agents that are to act are observed. An info holds `action_mask` if the agent has one, and
    `episode_metrics` at the episode's last step.

    RLlib raises if it hears of an agent after its end, and ends the episode when all whom it knows have ended. So
    an agent that leaves early is only no longer observed, and its ending is told at the episode's last step.
    That way it can still be paid or come back, and others can arrive after it.
    """

    def __init__(self, source: EnvFactory | BatchEnv | Mapping[str, Any]) -> None:
        super().__init__()
        made = _recipe_in(source) if isinstance(source, Mapping) else source
        self._view = ParallelView(made.batch(1, state=False) if isinstance(made, EnvFactory) else made)
        self.batch_env = self._view.batch_env
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"]}, "rgb_array"
        self.possible_agents = list(self._view.possible_agents)
        self.agents = list(self.possible_agents)
        self.observation_spaces = self._view.observation_spaces
        self.action_spaces = self._view.action_spaces
        self._latest: dict[AgentId, tuple[Any, dict[str, Any]]] = {}  # observation and info
        self._has_acted: dict[AgentId, None] = {}  # a set that keeps its order
        self._terminated: set[AgentId] = set()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        super().reset(seed=seed)
        obs, infos = self._view.reset(seed, options)
        self._latest = {agent: (obs[agent], infos[agent]) for agent in obs}
        self._has_acted, self._terminated = {}, set()
        self.agents = list(obs)
        return self._shown(self._acting())

    def step(self, action_dict: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        self._has_acted.update(dict.fromkeys(action_dict))
        paid: ByAgent = defaultdict(float, dict.fromkeys(action_dict, 0.0))
        self._advance(action_dict, paid)
        while self._view.agents and not self._acting():
            self._advance({}, paid)

        over = not self._view.agents
        shown = list(self._has_acted) if over else self._acting()
        obs, infos = self._shown(shown)
        terminated: ByAgent = {agent: over and agent in self._terminated for agent in shown}
        truncated: ByAgent = {agent: over and agent not in self._terminated for agent in shown}
        any_truncated = any(truncated.values())
        if any_truncated and any(terminated.values()):
            # If each had a flag of its own, RLlib would terminate them all. `__all__` truncates the rest.
            truncated = {agent: False for agent in shown if terminated[agent]}
        terminated["__all__"], truncated["__all__"] = over and not any_truncated, any_truncated
        rewards = dict.fromkeys(shown, 0.0) | paid
        self.agents = list(dict.fromkeys([*self.agents, *rewards]))
        return obs, rewards, terminated, truncated, infos

    def render(self) -> Any:
        return self._view.render()

    def close(self) -> None:
        self._view.close()

    def _advance(self, actions: ByAgent, paid: ByAgent) -> None:
        obs, rewards, terminated, _, infos = self._view.step(actions)
        self._latest.update({agent: (obs[agent], infos[agent]) for agent in obs})
        self._terminated.update(agent for agent, flag in terminated.items() if flag)
        self._terminated.difference_update(self._view.agents)
        for agent, reward in rewards.items():
            paid[agent] += reward
        metrics = next((info["episode_metrics"] for info in infos.values() if "episode_metrics" in info), None)
        if metrics is not None:
            for _, info in self._latest.values():
                info["episode_metrics"] = metrics

    def _acting(self) -> list[AgentId]:
        return [agent for agent in self._view.agents if self._latest[agent][1].get("acting", True)]

    def _shown(self, agents: list[AgentId]) -> tuple[ByAgent, ByAgent]:
        return {agent: self._latest[agent][0] for agent in agents}, {agent: self._latest[agent][1] for agent in agents}


def _recipe_in(env_config: Mapping[str, Any]) -> EnvFactory:
    if "env_factory" in env_config:
        return env_config["env_factory"]
    if not isinstance(env_config.get("overrides"), list | tuple):
        raise Refusal('RLlibView needs a list of overrides, as in env_config={"overrides": ["env=drone"]}.')
    config = resolved(compose(*env_config["overrides"]))
    return EnvFactory(config["env"], config["wrappers"]["stack"])
