"""For evaluation and export: an environment with known scores and pictures, odd spaces, and a user's network."""

from pathlib import Path

import numpy as np
from gymnasium import spaces
from torch import nn

from convoy_envs.batch_env import BatchEnv, EnvSpec, Sight, Step
from toy_envs.factories import SPACES
from toy_envs.game import Game
from toy_envs.interfaces import Parallel


class Showcase(BatchEnv):
    """Whatever its one agent does, an episode on seed s pays `pay * (s // 8 % 4)`, at its last step.

    Convoy's seeds go up in eights, so four episodes in a row pay 0, 1, 2 and 3 times `pay`. The picture's grey is
    ten times the step. `log` gets a line for each episode that would open a window.
    """

    def __init__(
        self,
        copies: int,
        pay: float = 1,
        steps: int = 10,
        gui: bool = False,
        log: Path | None = None,
        fails: bool = False,
    ):
        self.copies, self.pay, self.steps, self.gui, self.log, self.fails = copies, pay, steps, gui, log, fails
        self.spec = EnvSpec(["solo"], [spaces.Box(0, 1, (1,))], [spaces.Discrete(2)])
        self.evaluating = False

    def prepare_evaluation(self, folder):
        self.evaluating = True

    def reset(self, seeds):
        if self.evaluating and self.fails:
            raise RuntimeError("The simulator has crashed.")
        if self.evaluating and self.gui:
            with self.log.open("a") as file:
                file.writelines(f"{seed}\n" for seed in seeds)
        self.time, self.prizes = 0, self.pay * (np.array(seeds)[:, None] // 8 % 4)
        return Step.opening(self._sight(), np.ones((self.copies, 1), bool))

    def step(self, actions):
        self.time = (self.time + 1) % self.steps
        everyone = np.ones((self.copies, 1), bool)
        ended = everyone & (self.time == 0)
        reward = (self.prizes * ended).astype(np.float32)
        return Step(self._sight(), everyone, everyone, ended, reward, ended, ~everyone, ended[:, 0], self._sight())

    def render(self, copy=0):
        return np.full((15, 21, 3), 10 * self.time, np.uint8)

    def _sight(self):
        return Sight([np.zeros((self.copies, 1, 1), np.float32)])


def nested():
    observations = spaces.Dict(camera=spaces.Box(0, 255, (9, 9, 3), np.uint8), rest=SPACES["nested"])
    return Parallel(Game(observations=observations, actions=spaces.Tuple([SPACES["nested"], SPACES["multi_discrete"]])))


class OwnEncoder(nn.Linear):
    def __init__(self, space, width, model):
        super().__init__(space.shape[0], width)
