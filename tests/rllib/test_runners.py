"""Runners change the speed, and not the result."""

import time

import pytest

from convoy.planning.planner import make_plan
from harness import config_of
from runs.tools import about, rows, train, untimed

SLOW = "env=custom", "env.factory=runs.unruly.Slow"


@pytest.mark.slow
@pytest.mark.parametrize("overrides", ["env=spread", "env=drone env.backend=torch algo=qmix model=gru algo.lag=1"])
def test_the_metrics_do_not_depend_on_the_number_of_runners(overrides, tmp_path, monkeypatch):
    monkeypatch.setattr("convoy.rllib.runners.JITTER_SECONDS", 60)  # on a busy machine, none counts as slow
    results = []
    for runners in (0, 1, 2):
        train(tmp_path / str(runners), *overrides.split(), f"cluster.runners={runners}")
        results.append([row | {"runners": None} for row in untimed(tmp_path / str(runners))])
    for result in results[1:]:
        assert result == list(map(about, results[0]))


def test_with_lag_the_first_batch_is_the_same_and_the_second_is_not(tmp_path):
    for lag in (0, 1):
        train(tmp_path / str(lag), f"algo.lag={lag}", "algo.lr=0.01")
    without, lagged = untimed(tmp_path / "0"), untimed(tmp_path / "1")
    assert lagged[0] == about(without[0])
    assert lagged[1] != about(without[1])


@pytest.mark.slow
def test_with_lag_a_stuck_runner_holds_up_nobody_and_joins_again(tmp_path):
    gate = tmp_path / "gate"

    def open_the_gate(row):
        if row["iteration"] == 4:
            gate.touch()
        if row["iteration"] >= 4 and row["runners"] == 1:
            time.sleep(0.5)

    keys = f"+env.kwargs.gate={gate}", "cluster.runners=2", "algo.lag=1", "stop.iterations=12"
    train(tmp_path / "run", *SLOW, *keys, listeners=[open_the_gate])
    counts = [row["runners"] for row in rows(tmp_path / "run")]
    assert counts[:4] == [2, 1, 1, 1]
    assert 2 in counts[4:]
    assert rows(tmp_path / "run")[-1]["env_steps"] == 32 * sum(counts)


@pytest.mark.parametrize(
    ("overrides", "runners", "says"),
    [
        ("cluster.runners=auto", 2, None),
        ("cluster.runners=null", 0, "Add cluster.runners=auto"),
        ("cluster.runners=auto stop.env_steps=1000 algo.batch_size=320", 0, "starts no runners"),
        ("cluster.runners=1", 1, None),
    ],
)
def test_auto_takes_the_cores_if_the_environment_is_slow_and_the_run_long(overrides, runners, says, monkeypatch):
    monkeypatch.setenv("CONVOY_CLUSTER_CPUS", "2")
    plan = make_plan(config_of(*SLOW, "+env.kwargs.seconds=0.001", *overrides.split()))
    assert plan.shares.runners == runners
    assert [says in note for note in plan.notes if "runners" in note] == [True] * bool(says)


def test_auto_leaves_a_quick_batch_in_the_driver():
    assert make_plan(config_of("env=cartpole", "cluster.runners=auto")).shares.runners == 0
