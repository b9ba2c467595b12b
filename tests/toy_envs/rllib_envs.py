"""The game as real RLlib environments. Importing this imports Ray."""

from ray.rllib.env.multi_agent_env import MultiAgentEnv

from toy_envs.game import BIT, CHOICE, Game, everyone
from toy_envs.interfaces import Dicts


class Configured(Dicts, MultiAgentEnv):
    """Takes RLlib's config dict."""

    def __init__(self, config):
        MultiAgentEnv.__init__(self)
        Dicts.__init__(self, Game(everyone(steps=config["steps"]), turns=config.get("turns", False)))


class OneSpace(Dicts, MultiAgentEnv):
    """Declares one space for all agents and no ids, and gives observations as lists."""

    def __init__(self, config=None):
        MultiAgentEnv.__init__(self)
        self.game = Game()
        self.observation_space, self.action_space = BIT, CHOICE

    def reset(self, *, seed=None, options=None):
        obs, infos = super().reset(seed=seed)
        return {agent: values.tolist() for agent, values in obs.items()}, infos

    def step(self, actions):
        obs, *rest = super().step(actions)
        return {agent: values.tolist() for agent, values in obs.items()}, *rest
