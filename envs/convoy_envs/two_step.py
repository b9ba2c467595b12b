"""The two-step game of the QMIX paper (Rashid et al. 2018), whose best play a sum of values cannot represent."""

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from convoy_envs.array_env import ArrayEnv
from convoy_envs.batch_env import Actions, EnvSpec, Flags, Sight
from convoy_envs.drawing import BLUE, GREY, INK, ORANGE, Canvas

OPENING, SAFE, RISKY = range(3)
# By stage, the first agent's action and the second's.
PAYOFFS = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]], np.float32)


class TwoStep(ArrayEnv):
    """The first agent's first move picks a matrix; both agents' second moves pick its entry, which they split."""

    opposing_sides = False

    def __init__(self, copies: int) -> None:
        one_hot_stage = spaces.Box(0, 1, (3,), np.float32)
        spec = EnvSpec(["agent_0", "agent_1"], [one_hot_stage] * 2, [spaces.Discrete(2)] * 2, one_hot_stage)
        super().__init__(copies, spec, time_limit=2)
        self._stage = np.full(copies, OPENING)  # [E]

    def begin(self, copy: int, generator: np.random.Generator) -> None:
        self._stage[copy] = OPENING

    def advance(self, actions: Actions) -> tuple[NDArray[np.float32], Flags]:
        first, second = actions[0].T  # each [E]
        share = PAYOFFS[self._stage, first, second] / 2
        over = self._stage != OPENING
        self._stage = np.where(over, self._stage, np.where(first, RISKY, SAFE))
        return np.stack([share, share], axis=1), np.stack([over, over], axis=1)

    def look(self) -> Sight:
        state = np.eye(3, dtype=np.float32)[self._stage]  # [E, 3]
        return Sight([np.stack([state, state], axis=1)], state=state)

    def render(self, copy: int = 0) -> NDArray[np.uint8]:
        """The game's tree, with the present stage in orange and each payoff as a disc of that area."""
        canvas = Canvas(8, 6, scale=40)
        centres = np.array([[4, 1.5], [2, 4.5], [6, 4.5]])
        for centre in centres[1:]:
            canvas.line(centres[OPENING], centre, 0.06, INK)
        for stage, centre in enumerate(centres):
            canvas.box(centre - 1.1, 2.2, ORANGE if stage == self._stage[copy] else INK)
            for (row, column), payoff in np.ndenumerate(PAYOFFS[stage]):
                entry = centre + np.array([column, row]) - 0.5
                canvas.box(entry - 0.475, 0.95, GREY)
                canvas.disc(entry, 0.45 * np.sqrt(payoff / PAYOFFS.max()), BLUE)
        return canvas.pixels
