"""Each cause is named where it holds, and nowhere else. benchmarks/diagnosis.py checks that the overrides help."""

import json

import numpy as np
import pytest

import convoy
from convoy.diagnosis import diagnose, from_logs
from convoy.diagnosis.history import History
from convoy.diagnosis.trials import Played
from convoy.launch import modes
from harness import config_of


@pytest.fixture
def causes(tmp_path, monkeypatch):
    monkeypatch.setattr("convoy.diagnosis.trials.SECONDS_OF_A_TEST", 300)  # so that a busy machine finds the same
    monkeypatch.setattr(diagnose, "SECONDS_TO_BUILD", 300)
    monkeypatch.setattr(diagnose, "SLOWEST", 0)

    def train(name, *overrides):
        keys = "env=custom", f"env.factory=toy_envs.troubles.{name}", "wandb.mode=disabled", "stop.env_steps=4096"
        found = convoy.train(convoy.compose(*keys, *overrides, f"run_dir='{tmp_path}'"))["diagnosis"]
        assert json.loads((tmp_path / "summary.json").read_text())["diagnosis"] == found
        for finding in found:
            convoy.check(convoy.compose(*keys, *overrides, *finding["try"]))
        return [f"{finding['cause']}: {' '.join(finding['try'])}" for finding in found]

    return train


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("keys", "cause", "fix"),
    [
        ("Savings +env.kwargs.steps=30 algo.gamma=0.5", "later than the discount", "algo.gamma=0.999"),
        slow("Savings stop.env_steps=200000 seed=1", "later than the discount", "algo.gamma=0.999"),  # it falls back
        ("Lock", "no reward was ever seen", "shaping.RND"),
        ("Chairs model.agent_id=false", "different roles", "model.agent_id=true"),
        slow("Shifts model.agent_id=false", "different roles", "model.agent_id=true"),
        slow("Recall", "needs a memory", "model=gru"),
        slow("Recall algo=qmix", "needs a memory", "model=gru"),
        slow("Sledge stop.env_steps=100000", "needs a memory", "model=gru"),
        slow("Whisper", "a teammate sees", "model=agent_attention"),
        slow("Echo algo.lr=1e-9", "too small", "algo.lr=0.001"),  # a probe beats it, but needs nothing that it lacks
        slow("Recall model=gru algo.lr=1e-9", "too small", "algo.lr=0.001"),
        slow("Echo algo=iql algo.warmup=5000", "before the first update", "stop.env_steps=50000"),
    ],
)
def test_the_cause_comes_first(causes, keys, cause, fix):
    first, *_ = causes(*keys.split())
    assert cause in first
    assert fix in first


@pytest.mark.parametrize(
    "keys",
    [
        "Echo algo.batch_size=256",
        slow("Echo algo=iql"),  # its curve rises, but only as its exploration fades
        slow("Echo model.agent_id=false"),
        slow("Savings +env.kwargs.steps=5 algo.batch_size=256 algo.gamma=0.9"),
    ],
)
def test_no_cause_is_named_that_does_not_hold(causes, keys):
    assert causes(*keys.split()) == []


def test_any_run_can_be_diagnosed_later(causes, tmp_path):
    causes("Chairs", "model.agent_id=false")
    summary = json.loads((tmp_path / "summary.json").read_text())
    (tmp_path / "summary.json").write_text(json.dumps({key: it for key, it in summary.items() if key != "diagnosis"}))
    assert modes.diagnose([f"run_dir='{tmp_path}'"]) == summary["diagnosis"] != []
    assert json.loads((tmp_path / "summary.json").read_text()) == summary


def test_a_run_that_diverged_has_a_diagnosis(tmp_path):
    keys = "experiment=debug", "algo=iql", "model.activation=relu", "algo.lr=1e20", "algo.max_bad_updates=1"
    with pytest.raises(convoy.Diverged):
        convoy.train(convoy.compose(*keys, "use_tuned=false", f"run_dir='{tmp_path}'"))
    (finding,) = json.loads((tmp_path / "summary.json").read_text())["diagnosis"]
    assert (finding["cause"], finding["try"]) == ("the updates are too large", ["algo.lr=0.001"])
    assert modes.diagnose([f"run_dir='{tmp_path}'"]) == [finding]


def history(folder, *overrides, **series):
    names = [name.replace("_", "/", name.startswith(("train", "selection"))) for name in series]
    lines = (dict(zip(names, map(float, row), strict=True)) for row in zip(*series.values(), strict=True))
    (folder / "metrics.jsonl").write_text(
        "".join(json.dumps({"env_steps": 100 * (at + 1), **line}) + "\n" for at, line in enumerate(lines))
    )
    return History(config_of("use_tuned=false", "stop.env_steps=4000", *overrides), folder, {"stopped_by": "env_steps"})


def test_a_rise_is_told_from_a_plateau_and_from_noise(tmp_path):
    time, generator = np.arange(40), np.random.default_rng(0)
    for _ in range(20):
        noise = generator.normal(0, 1, 40)
        assert from_logs.still_rising(history(tmp_path, train_return=time + noise)).overrides == [
            "stop.env_steps=16000"
        ]
        for level in (noise, np.minimum(time, 20) * 2 + noise, -time + noise):
            assert from_logs.still_rising(history(tmp_path, train_return=level)) is None
    assert from_logs.still_rising(history(tmp_path, train_return=time, selection_return=[50] * 40)) is None


@pytest.mark.parametrize(
    ("level", "by_agent", "random", "is_named"),
    [(0, [0, 0], 0, True), (-200, [-100, -100], -200, True), (0, [1, -1], 0, False), (8, [4, 4], 3, False)],
)
def test_a_level_curve_need_not_mean_that_nothing_is_paid(tmp_path, level, by_agent, random, is_named):
    logged = history(tmp_path, train_return=[level] * 9)
    logged.summary["eval"] = {"return": level, "returns": dict(enumerate(by_agent))}
    logged.summary["baselines"] = {"random": {"return": random}}
    assert bool(from_logs.no_reward(logged)) == is_named


def test_large_updates_need_a_sign(tmp_path):
    calm, wild = [0.01] * 8, [0.01, 0.9] * 4
    assert from_logs.large_updates(history(tmp_path, kl=calm), falls_short=True) is None
    assert from_logs.large_updates(history(tmp_path, kl=wild), falls_short=False) is None
    assert from_logs.large_updates(history(tmp_path, kl=wild), falls_short=True).overrides == ["algo.lr=0.00025"]
    assert from_logs.large_updates(history(tmp_path, "algo.clip=9", kl=wild), True).overrides == ["algo.clip=0.2"]
    for value, is_named in ((90, False), (900, True)):  # a discount of 0.99 lets rewards of 1 add up to 100
        logged = history(tmp_path, "algo=iql", q_value=[value], train_length=[500])
        assert bool(from_logs.large_updates(logged, falls_short=True)) == is_named


def test_luck_does_not_beat_a_policy():
    draws = np.random.default_rng(0).normal(0, 1, (200, 2, 64, 1))
    assert sum(Played(first).beats(Played(second)) for first, second in draws) <= 1
    assert sum(Played(first + 1).beats(Played(second)) for first, second in draws) >= 195
