"""Each agent need only repeat the cue that its small image shows. A mask bars one wrong answer."""

import numpy as np
from gymnasium import spaces

from convoy_envs.array_env import ArrayEnv
from convoy_envs.batch_env import EnvSpec, Sight

OPTIONS, STEPS = 5, 25


class Cues(ArrayEnv):
    """The return is the share of right answers."""

    opposing_sides = False

    def __init__(self, copies, *, agents: int = 4):
        image = spaces.Box(0, 255, (10, 10, 3), np.uint8)
        super().__init__(copies, EnvSpec(range(agents), [image] * agents, [spaces.Discrete(OPTIONS)] * agents), STEPS)
        self.draws = np.zeros((copies, STEPS + 1, agents, 3), int)  # the cue, its row, and the barred answer

    def begin(self, copy, generator):
        self.draws[copy] = generator.integers(0, (OPTIONS, 10, OPTIONS - 1), self.draws.shape[1:])

    def advance(self, actions):
        right = actions[0] == self.draws[np.arange(self.copies), self.time - 1, :, 0]
        return np.float32(right / (STEPS * right.shape[1])), np.zeros_like(right)

    def look(self):
        cue, row, barred = np.moveaxis(self.draws[np.arange(self.copies), self.time], -1, 0)  # each [E, N]
        lit = (np.arange(10) == row[..., None])[..., None] & (np.arange(10) // 2 == cue[..., None])[..., None, :]
        mask = np.arange(OPTIONS) != ((cue + 1 + barred) % OPTIONS)[..., None]
        return Sight([np.uint8(255 * lit)[..., None].repeat(3, -1)], [mask])
