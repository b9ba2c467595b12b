"""A wrapper such as a user would write."""

from pettingzoo.utils import BaseParallelWrapper


class Bonus(BaseParallelWrapper):
    def __init__(self, env, amount: float) -> None:
        super().__init__(env)
        self.amount = amount

    def step(self, actions):
        obs, rewards, *rest = self.env.step(actions)
        return obs, {agent: reward + self.amount for agent, reward in rewards.items()}, *rest
