"""Environments that break their interface in one way each, at a step of the caller's choice."""

import numpy as np
from gymnasium import spaces

from toy_envs.game import Game, Life, everyone
from toy_envs.interfaces import AEC, Batch, Dicts, Parallel

OBS, REWARDS, TERMINATED, TRUNCATED, INFOS = range(5)

# What `right` gets, and in which of the five results.
BAD_ENTRIES = {
    "nan": (OBS, np.array([0, np.nan], np.float32)),
    "infinity": (OBS, np.array([np.inf, 0], np.float32)),
    "shape": (OBS, np.zeros(3, np.float32)),
    "structure": (OBS, {"position": np.zeros(2)}),
    "no_observation": (OBS, None),
    "float64": (OBS, np.array([0.5, 0.25])),
    "out_of_bounds": (OBS, np.array([1.01, 0], np.float32)),
    "text_reward": (REWARDS, "1.0"),
    "nan_reward": (REWARDS, float("nan")),
    "flag": (TERMINATED, 0),
    "info": (INFOS, ["note"]),
    "empty_mask": (INFOS, {"action_mask": np.zeros(2, np.int8)}),
    "long_mask": (INFOS, {"action_mask": np.ones(3, np.int8)}),
    "text_metric": (INFOS, {"time": "noon"}),
}


class Faulty(Parallel):
    """The fault comes at this object's step number `at`, counted over episodes."""

    def __init__(self, fault: str, at: int = 2) -> None:
        super().__init__(Game())
        self.fault, self.at = fault, at

    def reset(self, seed=None, options=None):
        obs, infos = super().reset(seed)
        return obs if self.fault == "bare_reset" else (obs, infos)

    def step(self, actions):
        result = list(super().step(actions))
        if len(self.game.paid) != self.at:
            return result
        match self.fault:
            case "exception":
                raise ZeroDivisionError("in the user's code")
            case "four_values":
                del result[TRUNCATED]
            case "rewards_in_a_list":
                result[REWARDS] = [0.0, 0.0]
            case "stranger":
                result[OBS]["stranger"] = result[OBS]["left"]
            case "missing":
                del result[OBS]["right"]
            case _:
                table, value = BAD_ENTRIES[self.fault]
                result[table]["right"] = value
        return result


class FaultyBatch(Batch):
    def __init__(self, copies: int, fault: str) -> None:
        super().__init__(copies)
        self.fault = fault

    def step(self, actions):
        step = super().step(actions)
        match self.fault:
            case "nan" if self.time == 6:
                step.sight.obs[0][-1, 1, 0] = np.nan
            case "reward_shape":
                step.reward = step.reward[:, 0]
            case "no_last":
                step.last = None
            case "no_flags":
                step.terminated = step.truncated
        return step


def declaring(space: str, value: object = None):
    """Its observation space is not what its observations fit, or is one that cannot be handled."""
    declared = {
        "text": spaces.Dict(name=spaces.Text(5)),
        "dict": spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2)),
        "discrete": spaces.Discrete(2),
        "bytes": spaces.Box(0, 255, (1,), np.uint8),
    }
    env = Parallel(Game())
    env.game.observation_spaces = dict.fromkeys(env.game.agents, declared[space])
    reset = env.reset
    env.reset = lambda seed=None, options=None: (dict.fromkeys(reset(seed)[0], value), {})
    return env


def second_turn():
    """Says that it is parallelisable, though one agent moves twice running."""
    env = AEC(Game(), says_parallelizable=True)
    env.step = lambda action: None
    return env


def keeps_the_dead():
    env = AEC(Game(), says_parallelizable=True)
    env._was_dead_step = lambda action: None
    return env


def old_spaces():
    import gym

    env = Parallel(Game())
    env.action_space = lambda agent: gym.spaces.Discrete(2)
    return env


def late_turns():
    return Dicts(Game(everyone(), turns=True))


def never_says_all(second: str = "truncated"):
    """As with `__all__ = all(terminated.values())` over agents that end in different ways."""
    env = Dicts(Game([Life("a", 0, 1, "terminated"), Life("b", 0, 2, second)]))
    env.game.length = 10**6
    return env


def nothing():
    return None


SHARED = Parallel(Game())


def shared():
    return SHARED
