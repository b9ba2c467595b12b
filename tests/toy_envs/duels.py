"""Rock, paper, scissors, and scripted players for it and for Kuhn poker."""

import numpy as np
from gymnasium import spaces

from convoy_envs.array_env import ArrayEnv
from convoy_envs.batch_env import EnvSpec, Sight

PAYOFF = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]], np.float32)  # rock's win pays double


class Hands(ArrayEnv):
    """Team red has `reds` agents, of whom the first plays the hand, and they share the payoff. Blue comes between."""

    def __init__(self, copies, reds=1):
        agents = ["red_0", "blue_0", *(f"red_{number}" for number in range(1, reds))]
        seen = [spaces.Box(0, 1, (1,))] * len(agents)
        super().__init__(copies, EnvSpec(agents, seen, [spaces.Discrete(3)] * len(agents)), time_limit=1)

    def begin(self, copy, generator):
        pass

    def advance(self, actions):
        paid, agents = PAYOFF[actions[0][:, 0], actions[0][:, 1]], len(self.spec.agents)
        reward = paid[:, None].repeat(agents, 1) / (agents - 1)
        reward[:, 1] = -paid
        return reward, self.alive

    def look(self):
        return Sight([np.ones((self.copies, len(self.spec.agents), 1), np.float32)])


HANDS = "env=custom", "env.factory=toy_envs.duels.Hands", "grouping=competitive"


def rock(agent, observation, action_mask):
    return 0


def always_bets(agent, observation, action_mask):
    return 1
