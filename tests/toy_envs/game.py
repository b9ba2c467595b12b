"""One small game, whose agents' lives and spaces can be anything.

Each agent is shown a random bit, written into every number of its observation. It earns the share of its action's
numbers that lie in the half that the bit names. So a decision is worth 1 at best and 0.5 at random.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces

from convoy_envs.trees import leaf_at, leaf_spaces, map_space

BIT = spaces.Box(-1.0, 1.0, (2,), np.float32)
CHOICE = spaces.Discrete(2)


@dataclass(frozen=True)
class Life:
    """An agent is there at the times `arrives` to `leaves - 1`. It may have several lives, with gaps between."""

    agent: Hashable
    arrives: int
    leaves: int
    ending: Literal["terminated", "truncated", "unflagged"] = "terminated"
    last_observation: bool = True
    pension: float = 0.0  # paid a step after it left, if the episode is still going


@dataclass
class Moment:
    obs: dict = field(default_factory=dict)
    rewards: dict = field(default_factory=dict)
    terminated: dict = field(default_factory=dict)
    truncated: dict = field(default_factory=dict)
    infos: dict = field(default_factory=dict)


def everyone(agents: Sequence[Hashable] = ("left", "right"), steps: int = 4) -> list[Life]:
    return [Life(agent, 0, steps) for agent in agents]


def ends(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(leaf, spaces.Box):
        return leaf.low, leaf.high
    if isinstance(leaf, spaces.MultiBinary):
        return np.zeros(leaf.shape, leaf.dtype), np.ones(leaf.shape, leaf.dtype)
    options = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    return leaf.start, leaf.start + options - 1


def write_bit(space: Space, bit: int) -> Any:
    return map_space(lambda leaf: ends(leaf)[bit].copy(), space)


def share_high(space: Space, value: Any) -> float:
    """The mean over leaves of the share of their numbers that lie above the middle."""
    middles = [(path, np.mean(ends(leaf), axis=0, dtype=float)) for path, leaf in leaf_spaces(space)]
    return float(np.mean([np.mean(leaf_at(value, path) > middle) for path, middle in middles]))


class Game:
    """The rules, for any of the shells in `interfaces`. It raises if an action is missing, surplus or illegal."""

    def __init__(
        self,
        lives: Sequence[Life] = tuple(everyone()),
        observations: Space | dict = BIT,
        actions: Space | dict = CHOICE,
        masks: Literal["observation", "info"] | None = None,
        turns: bool = False,
    ) -> None:
        """With `masks`, actions are Discrete(4), and one of each half is legal. With `turns`, one agent acts a step."""
        self.lives, self.masks, self.turns = lives, masks, turns
        self.agents = list(dict.fromkeys(life.agent for life in lives))
        self.length = max(life.leaves for life in lives)
        self.bit_spaces = observations if isinstance(observations, dict) else dict.fromkeys(self.agents, observations)
        actions = spaces.Discrete(4) if masks else actions
        self.action_spaces = actions if isinstance(actions, dict) else dict.fromkeys(self.agents, actions)
        self.observation_spaces = {
            agent: spaces.Dict(bit=space, action_mask=spaces.MultiBinary(4)) if masks == "observation" else space
            for agent, space in self.bit_spaces.items()
        }
        self.generator = np.random.default_rng()
        self.paid: list[dict] = []  # by step, over all episodes

    @property
    def over(self) -> bool:
        return self.time >= self.length

    @property
    def present(self) -> list:
        return [life.agent for life in self.lives if life.arrives <= self.time < life.leaves]

    @property
    def acting(self) -> list:
        present = self.present
        return [present[self.time % len(present)]] if self.turns and present else present

    def reset(self, seed: int | None) -> Moment:
        if seed is not None:
            self.generator = np.random.default_rng(seed)
        self.time, self.bits, self.legal = 0, {}, {}
        moment = Moment()
        self._deal(moment, self.acting)
        return moment

    def step(self, actions: dict) -> Moment:
        if set(actions) != set(self.acting) or self.over:
            raise RuntimeError(f"At time {self.time}, {self.acting} act, but {list(actions)} got actions.")
        moment = Moment(rewards={agent: self._score(agent, action) for agent, action in actions.items()})
        self.time += 1
        self._deal(moment, self.acting)
        for life in self.lives:
            if life.leaves == self.time:
                self._deal(moment, [life.agent] if life.last_observation else [])
                if life.ending != "unflagged":
                    moment.terminated[life.agent] = life.ending == "terminated"
                    moment.truncated[life.agent] = life.ending == "truncated"
            if life.pension and life.leaves + 1 == self.time:
                moment.rewards[life.agent] = moment.rewards.get(life.agent, 0.0) + life.pension
        self.paid.append(dict(moment.rewards))
        return moment

    def _score(self, agent: Hashable, action: Any) -> float:
        space = self.action_spaces[agent]
        if action not in space or (self.masks and not self.legal[agent][action]):
            raise RuntimeError(f"{agent} may not take the action {action!r}.")
        return share_high(space, action) if self.bits[agent] else 1 - share_high(space, action)

    def _deal(self, moment: Moment, agents: Sequence[Hashable]) -> None:
        for agent in agents:
            self.bits[agent] = bit = int(self.generator.integers(2))
            obs, info = write_bit(self.bit_spaces[agent], bit), {"time": self.time}
            if self.masks:
                self.legal[agent] = mask = np.eye(2, dtype=np.int8)[self.generator.integers(2, size=2)].ravel()
                if self.masks == "observation":
                    obs = {"bit": obs, "action_mask": mask}
                else:
                    info["action_mask"] = mask
            moment.obs[agent], moment.infos[agent] = obs, info
            moment.terminated[agent] = moment.truncated[agent] = False
