"""An environment to copy: couriers on a ring road each drive to their own address.

    python src/main.py env=custom env.factory=example_env.make +env.metrics.delivered=sum

This is plain PettingZoo, and imports nothing from Convoy. docs/environments.md has the other interfaces.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


def make(couriers: int = 3, houses: int = 9, time_limit: int = 10) -> "Couriers":
    """Convoy calls this once for each copy. `+env.kwargs.couriers=5` sets an argument."""
    return Couriers(couriers, houses, time_limit)


class Couriers(ParallelEnv):
    """A courier pays 0.1 for each step on the road, and earns 1 and goes home when it delivers."""

    def __init__(self, couriers: int, houses: int, time_limit: int) -> None:
        self.metadata = {"name": "couriers"}
        self.possible_agents = [f"courier_{index}" for index in range(couriers)]  # all who may ever appear
        self.houses, self.time_limit = houses, time_limit
        self.generator = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return spaces.Discrete(self.houses)  # how many houses ahead the address is; it may differ by agent

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return spaces.Discrete(3, start=-1)  # back, wait or forward

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:  # take all chance from this generator, and runs repeat exactly
            self.generator = np.random.default_rng(seed)
        self.time = 0
        self.agents = list(self.possible_agents)  # those who are there now
        self.ahead = {agent: int(self.generator.integers(1, self.houses)) for agent in self.agents}
        return dict(self.ahead), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> Any:
        """`actions` has an entry for each of `self.agents`, and for nobody else."""
        self.time += 1
        self.ahead = {agent: (self.ahead[agent] - move) % self.houses for agent, move in actions.items()}
        # An agent terminates when its task is over. It is truncated when only the clock stops it.
        terminated = {agent: ahead == 0 for agent, ahead in self.ahead.items()}
        truncated = {agent: self.time >= self.time_limit and not done for agent, done in terminated.items()}
        rewards = {agent: 1.0 if done else -0.1 for agent, done in terminated.items()}
        infos = {agent: {"delivered": done} for agent, done in terminated.items()}  # for env.metrics
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        return dict(self.ahead), rewards, terminated, truncated, infos
