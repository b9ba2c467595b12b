"""The rules that each light of a signal must keep. Arrays go by its K lights, and times are in seconds."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.scenario.network import Floats, Indices
from convoy_envs.sumo.scenario.programs import (
    MAY_GO,
    PRIORITY_COLOURS,
)

GO, PRIORITY = 1, 2  # a light's rank: green, and green with priority. Any other colour has 0.
USUAL_YELLOW = 3  # for a program that has none


@dataclass
class LightRules:
    """A conflict of light c with light s is between c at `ending_rank` or more and s at `starting_rank` or more.

    So a turn that yields to the oncoming traffic conflicts with it only while the turn has priority.
    """

    least_green: Floats  # [K]
    longest_green: Floats  # [K] infinite if there is none
    yellow: Floats  # [K] 0 for a crossing
    red_yellow: Floats  # [K]
    ending_rank: Indices  # [K, K] by c and s; 0 where they do not conflict
    starting_rank: Indices  # [K, K]
    intergreen: Floats  # [K, K] from the end of c's green to the start of s's
    head_start: Floats  # [K, K] of crossing c before the traffic s that turns across it
    lag: Floats  # [K, K] for which light s, inside the junction, stays green after the light c that feeds it
    needed: Floats  # [K, K] the intergreens that the geometry asks for; NaN where it cannot tell
    feeds: Flags  # [K, K] c leads to s, inside the junction
    all_red: float = 0  # the program's longest
    # By rule, and by light or pair of lights: where it comes from, unless that is the program.
    sources: dict[str, dict[tuple[int, ...], str]] = field(default_factory=lambda: defaultdict(dict))

    @classmethod
    def plain(cls, lights: int, least_green: int, yellow: int) -> "LightRules":
        """sumo-rl's: a yellow, and no intergreen beyond it."""
        least, longest, yellows, red_yellows = np.outer([least_green, np.inf, yellow, 0], np.ones(lights))
        (ending, starting), (intergreen, head_start, lag, needed) = (
            np.zeros((2, lights, lights), np.intp),
            np.zeros((4, lights, lights)),
        )
        by_pair = ending, starting, intergreen, head_start, lag, needed, np.zeros_like(lag, bool)
        return cls(least, longest, yellows, red_yellows, *by_pair)

    def mark(self, rule: str, where: Flags, source: str) -> None:
        self.sources[rule] |= dict.fromkeys(map(tuple, np.argwhere(where).tolist()), source)

    def ending(self, rank: Indices) -> Flags:
        """[K, K] the conflicts whose light c counts as green, when the lights have `rank`, [K]."""
        return (self.ending_rank > 0) & (rank[:, None] >= self.ending_rank)

    def starting(self, rank: Indices) -> Flags:
        """[K, K] those whose light s does."""
        return (self.starting_rank > 0) & (rank >= self.starting_rank)


def ranks(state: str) -> Indices:
    return np.array([(colour in MAY_GO) + (colour in PRIORITY_COLOURS) for colour in state])
