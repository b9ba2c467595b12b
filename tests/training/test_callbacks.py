"""Callbacks and `env.schedule`. An iteration has 32 episodes, each worth twice the level."""

import pytest

import convoy
from runs.tools import rows, train

LEVELS = "env=custom", "env.factory=toy_envs.levels.Levels"
CLIMBING = "callbacks.climbing._target_=toy_envs.levels.Climbing", "callbacks.climbing.by=5"


def column(run_dir, name):
    return [row[name] for row in rows(run_dir)]


@pytest.mark.parametrize(
    "more", ["", "wrappers=frame_stack", pytest.param("cluster.runners=2", marks=pytest.mark.slow)]
)
def test_a_callbacks_state_and_its_calls_on_every_copy_survive_a_resume(more, tmp_path):
    keys = *LEVELS, *CLIMBING, *more.split(), "eval.every_env_steps=128", "eval.selection_episodes=1", "eval.episodes=1"
    for iterations in (2, 4):
        train(tmp_path, *keys, f"stop.iterations={iterations}")
    assert column(tmp_path, "train/return") == [0, 10, 20, 30]
    assert column(tmp_path, "level") == [5, 10, 15, 20]
    assert column(tmp_path, "episodes") == [32, 64, 96, 128]
    assert column(tmp_path, "copies") == [4] * 4
    # Evaluation stays on level 0. The first run's final one came after its last checkpoint.
    assert (tmp_path / "evaluations.txt").read_text() == "[[2, 0.0, False], [4, 0.0, False], [4, 0.0, True]]"


@pytest.mark.parametrize("key", ["level", "kwargs.level"])
def test_a_schedule_changes_training_in_stages_also_after_a_resume(key, tmp_path):
    keys = *LEVELS, "env.kwargs.level=7", f"env.schedule.{key}=[[64,1],[150,2]]", "eval.episodes=1"
    for iterations in (2, 5):
        summary = train(tmp_path, *keys, f"stop.iterations={iterations}")
    assert column(tmp_path, "train/return") == [14, 2, 2, 4, 4]
    assert summary["eval"]["return"] == 14
    assert convoy.load(tmp_path).make_env().reset()


def test_a_new_stage_gets_the_callbacks_earlier_calls(tmp_path):
    train(tmp_path, *LEVELS, *CLIMBING, "env.schedule.level=[[128,100]]")
    assert column(tmp_path, "train/return") == [0, 10, 220]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_schedule_changes_a_key_of_a_built_in_environment(backend, tmp_path):
    train(tmp_path, "env=drone", f"env.backend={backend}", "env.schedule.max_cycles=[[0,2],[128,4]]")
    assert column(tmp_path, "train/length") == [2, 2, 4]


def test_an_environment_keeps_a_key_of_its_own_that_is_named_schedule(own_conf, tmp_path):
    own_conf("env/own.yaml", "_target_: toy_envs.levels.OwnSchedule\nschedule: {pay: 3}")
    train(tmp_path / "run", "env=own")
    assert column(tmp_path / "run", "train/return") == [3] * 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env.schedule.size=[[0,1],[500,2]]", "from 500 env steps, the policy would not fit"),
        ("env.schedule.levle=[[9,1]]", "from 9 env steps: .*Did you mean 'level'"),
        ("env.schedule.level=3", r"must be \[env steps, value\] points"),
        ("env.schedule.level=[[5,1],[5,2]]", "must rise"),
        ("+env.schedule=[[0,1]]", "needs a key"),
        ("env.schedule.level=[[0,1]] algo=rllib_ppo", "would ignore it"),
        ("callbacks.a._target_=toy_envs.levels.Misspelt", "is no hook. Did you mean 'on_iteration_end'"),
        ("callbacks.a._target_=toy_envs.levels.Levels", "subclass of convoy.Callback"),
        ("callbacks.a._target_=toy_envs.levels.Climbing callbacks.a.by=far", "callbacks.a.by"),
        ("callbacks.a.by=1", "callbacks.a._target_"),
    ],
)
def test_the_check_refuses_a_slip(overrides, message):
    with pytest.raises(convoy.Refusal, match=message):
        convoy.check(convoy.compose(*LEVELS, *overrides.split()))


@pytest.mark.parametrize(
    ("callback", "message"), [("Climbing", r"climb\(\) .* no such method"), ("Hoarding", "must fit in a checkpoint")]
)
def test_a_callback_that_cannot_work_ends_the_run_at_once(callback, message, tmp_path):
    with pytest.raises(convoy.Refusal, match=message):
        train(tmp_path, f"callbacks.a._target_=toy_envs.levels.{callback}")
    assert len(rows(tmp_path)) <= 1
