"""The game as real RLlib environments. Importing this imports Ray."""

from ray.rllib.env.multi_agent_env import MultiAgentEnv

from toy_envs.game import BIT, CHOICE, Game, everyone
from toy_envs.interfaces import Dicts


class Configured(Dicts, MultiAgentEnv):
    """Takes RLlib's config dict."""

    def __init__(self, config):
        MultiAgentEnv.__init__(self)
        Dicts.__init__(self, Game(everyone(steps=config["steps"]), turns=config.get("turns", False)))


class Lists(MultiAgentEnv):
    """Has no ids, and returns a list wherever RLlib expects a dict by agent."""

    def __init__(self, settings):
        super().__init__()
        self.game = Game(everyone([0, 1], settings["steps"]))
        self.observation_space, self.action_space = BIT, CHOICE

    def reset(self, *, seed=None, options=None):
        return list(self.game.reset(seed).obs.values()), {}

    def step(self, actions):
        return [list(table.values()) for table in vars(self.game.step(actions)).values()]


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
