"""Environments whose agents come and go at random, for property tests. `env.game.paid` logs every reward."""

from dataclasses import replace

import numpy as np

from toy_envs.game import Game, Life
from toy_envs.interfaces import AEC, Dicts, Parallel

INTERFACES = ("parallel", "anonymous", "rllib", "rllib_turns", "aec", "aec_turns")
MOST_AGENTS = 4


def random_lives(seed: int, interface: str) -> list[Life]:
    """Deaths, arrivals, returns, both endings, missing last observations and pensions, as far as `interface` allows."""
    generator = np.random.default_rng(seed)
    listed = interface in ("parallel", "anonymous")  # only a list of agents can show an ending that has no flag
    lives = []
    for agent in range(generator.integers(1, MOST_AGENTS + 1)):
        time = int(generator.integers(4)) if agent else 0
        for _ in range(generator.integers(1, 4)):
            leaves = time + int(generator.integers(1, 5))
            ending = str(generator.choice(["terminated", "truncated", "unflagged"][: 3 if listed else 2]))
            pension = 0.0 if interface.startswith("aec") else float(generator.choice([0, 0.25]))
            lives.append(Life(agent, time, leaves, ending, bool(generator.integers(2)), pension))
            time = leaves + int(generator.integers(1, 3))
    # To PettingZoo the episode is over when nobody is there. RLlib's interface can wait for those not yet seen.
    firsts = {life.agent: life.arrives for life in reversed(lives)}
    earliest = max(firsts.values()) if interface.startswith("rllib") else 0
    end = next(time for time in range(earliest, 99) if not any(life.arrives <= time < life.leaves for life in lives))
    return [replace(life, leaves=min(life.leaves, end)) for life in lives if life.arrives < end]


def make(seed: int, interface: str = "parallel"):
    """Every episode has the same lives, which follow from `seed`."""
    game = Game(random_lives(seed, interface), turns=interface.endswith("turns"))
    if interface.startswith("rllib"):
        return Dicts(game)
    if interface.startswith("aec"):
        return AEC(game, says_parallelizable=not game.turns)
    return Parallel(game, declare_agents=interface == "parallel")


def overrides(seed: int, interface: str) -> list[str]:
    """The command line for `make(seed, interface)`."""
    keys = ["env=custom", f"env.factory={__name__}.make", f"+env.kwargs.seed={seed}"]
    keys.append(f"+env.kwargs.interface={interface}")
    return keys + [f"env.max_agents={MOST_AGENTS}"] * (interface == "anonymous")
