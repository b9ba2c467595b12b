"""With `eval.at_start`, a run that starts from a trained policy keeps it until another is clearly better."""

import gymnasium
import numpy as np
import pytest

import convoy
from runs.tools import rows, train

PLAYED, PLACES = set(), {}  # seeds; the order in which they came for the second time
KEYS = ["env=custom", f"env.factory={__name__}.Scripted", "eval.greedy=true"]
KEYS += ["eval.selection_episodes=3", "eval.every_env_steps=1"]


class Scripted(gymnasium.Env):
    """Episodes of one step. Those with a seed, as the selection episodes, pay `returns` whatever is done.

    The starting policy is the first to play each seed, and always gets 5.
    """

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    returns = (5, 5, 5)

    def reset(self, seed=None, options=None):
        self.paid = 5 if seed else None  # a seed of 0 is the probe's
        if seed and seed in PLAYED:
            self.paid = self.returns[PLACES.setdefault(seed, len(PLACES)) % len(self.returns)]
        PLAYED.add(seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(action if self.paid is None else self.paid), True, False, {}


def test_the_start_gives_way_only_to_a_policy_that_wins_further_episodes_too(tmp_path, monkeypatch):
    lucky, equal, better, best = (9, 9, 4), (5, 5, 5), (6, 6, 6), (9, 9, 4)
    lucky_at_first = (7, 7, 7, *(4, 6, 4) * 3)
    script = iter([lucky, lucky_at_first, equal, better, best, best])

    def advance(row):
        monkeypatch.setattr(Scripted, "returns", next(script))

    train(origin := tmp_path / "origin", *KEYS, "stop.iterations=1")
    PLAYED.clear()
    PLACES.clear()
    keys = [*KEYS, "eval.at_start=true", f"init_from={origin}", "stop.iterations=5", "checkpoint.keep=9"]
    train(tmp_path / "run", *keys, listeners=[advance])
    assert [row["selection/best"] for row in rows(tmp_path / "run")] == pytest.approx([5, 5, 5, 5, 6, 22 / 3])


def test_training_that_gains_nothing_returns_the_start_also_after_a_resume(tmp_path):
    train(origin := tmp_path / "origin", *KEYS, "stop.iterations=1")
    for iterations in (1, 2):
        train(tmp_path / "run", *KEYS, "eval.at_start=true", f"init_from={origin}", f"stop.iterations={iterations}")
    chosen = (origin, "best"), (tmp_path / "run", "best"), (tmp_path / "run", "latest")
    first, kept, last = (convoy.load(run, checkpoint=it).saved.actors.state_dict() for run, it in chosen)
    assert all(kept[name].equal(it) for name, it in first.items())
    assert not all(last[name].equal(it) for name, it in first.items())
