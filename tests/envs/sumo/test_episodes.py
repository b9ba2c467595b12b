import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from convoy.adapters.build import EnvFactory
from convoy_envs.refusal import Refusal
from convoy_envs.sumo import SumoEnv, SumoError


def first_phase(step):
    """Never switches, so half of the roads starve."""
    return [np.zeros(obs.shape[:2], np.int64) for obs in step.sight.obs]


def episode_rewards(env, seed, episodes):
    """[episode, step, N] under `first_phase`."""
    step, rewards = env.reset([seed]), [[]]
    while len(rewards) <= episodes:
        step = env.step(first_phase(step))
        rewards[-1].append(step.reward[0])
        if step.episode_end[0]:
            rewards.append([])
    return np.array(rewards[:-1])


def test_the_default_grid_has_sixteen_signals_that_decide_every_five_seconds(make_env):
    env = make_env()
    assert len(env.spec.agents) == 16
    assert [space.n for space in env.spec.action_spaces] == [2] * 16
    step = env.step(first_phase(env.reset([0])))
    assert sys.modules["libsumo"].simulation.getTime() == 5
    assert step.sight.obs[0][0, 0] in env.spec.observation_spaces[0]


def test_an_episode_ends_by_truncation_with_its_last_sight_and_the_next_begins(make_env):
    env = make_env(episode_seconds=42)
    opening = step = env.reset([0])
    for _ in range(8):
        step = env.step(first_phase(step))
        assert not (step.episode_end | step.truncated | step.first).any()
    step = env.step(first_phase(step))  # the last 2 s
    assert step.episode_end.all()
    assert step.truncated.all()
    assert step.first.all()
    assert not step.terminated.any()
    np.testing.assert_array_equal(step.sight.obs[0], opening.sight.obs[0])
    assert (step.last.obs[0] != opening.sight.obs[0]).any()


def test_episodes_differ_from_each_other_and_follow_from_the_seed(make_env):
    env = make_env(episode_seconds=30)
    rewards = episode_rewards(env, seed=3, episodes=3)
    other_seed = episode_rewards(env, seed=4, episodes=2)
    assert len({episode.tobytes() for episode in [*rewards, *other_seed]}) == 5
    np.testing.assert_array_equal(episode_rewards(env, seed=3, episodes=3), rewards)


def test_delay_counts_unfinished_and_never_departed_vehicles(make_env, score, tmp_path):
    metrics = score(make_env(eval_seconds=300), first_phase, seed=7, folder=tmp_path)
    trips = ElementTree.parse(tmp_path / "tripinfo-7.xml").findall("tripinfo")
    assert len(trips) == 800  # 8 flows, each with a vehicle every 3 s
    never_departed = [trip for trip in trips if float(trip.get("depart")) < 0]
    unfinished = [trip for trip in trips if float(trip.get("arrival")) < 0 <= float(trip.get("depart"))]
    assert min(len(never_departed), len(unfinished)) > 100
    # Vehicle F.K is due at second 3 K, so one that never left has waited for the rest of the 300 s.
    for trip in never_departed:
        assert float(trip.get("departDelay")) == 300 - 3 * int(trip.get("id").split(".")[1])
    total = sum(float(trip.get("timeLoss")) + float(trip.get("departDelay")) for trip in trips)
    assert metrics["delay"] == pytest.approx(total / 800)


def test_a_second_simulation_is_refused_and_the_first_goes_on(make_env):
    env = make_env()
    step = env.reset([0])
    with pytest.raises(Refusal, match="already running in this process"):
        make_env()
    env.step(first_phase(step))
    env.close()
    make_env().reset([0])
    with pytest.raises(SumoError, match="simulation is gone"):
        env.step(first_phase(step))


def test_several_copies_are_refused(defaults):
    with pytest.raises(Refusal, match=r"cluster\.runners"):
        SumoEnv(2, **defaults)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"keep_ordre": True}, "env.keep_ordre.*Did you mean '(env.)?keep_order'"),
        ({"min_green_seconds": 0}, "env.min_green_seconds.*1"),
        ({"reward": "dealy"}, "env.reward.*delay"),
    ],
)
def test_a_mistyped_key_is_refused_in_a_config_and_in_a_call(defaults, typed, message):
    with pytest.raises(Refusal, match=message):
        EnvFactory({"_target_": "convoy_envs.sumo.SumoEnv", **defaults, **typed}).batch(1)
    with pytest.raises(Refusal, match=message):
        SumoEnv(1, **defaults | typed)


def test_a_key_that_is_left_out_has_no_second_default(defaults):
    del defaults["whole_stages"]
    with pytest.raises(Refusal, match=r"env\.whole_stages is missing"):
        SumoEnv(1, **defaults)


def test_an_unknown_map_or_baseline_gets_the_nearest_name(make_env):
    with pytest.raises(Refusal, match="Did you mean 'cologne8'"):
        make_env(map="colonge8")
    with pytest.raises(Refusal, match="Did you mean 'max_pressure'"):
        make_env().baseline("max_presure")


def test_an_action_out_of_range_names_its_signal(make_env):
    env = make_env()
    actions = first_phase(env.reset([0]))
    actions[0][0, 1] = 2
    with pytest.raises(ValueError, match="Signal '1': expected an action from 0 to 1, got 2"):
        env.step(actions)


def test_a_fresh_process_needs_no_sumo_home_prints_nothing_and_leaves_no_files(defaults, tmp_path):
    program = f"""
from convoy_envs.sumo import SumoEnv
env = SumoEnv(1, **{defaults | {"episode_seconds": 10}})
controller, step = env.baseline("max_pressure"), env.reset([0])
for _ in range(3):
    step = env.step(controller(step))
"""
    environment = {key: value for key, value in os.environ.items() if "SUMO" not in key} | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert not list(tmp_path.iterdir())


def test_a_frame_shows_the_lights_and_changes_with_the_traffic(make_env):
    env = make_env()
    step = env.reset([0])
    before = env.render()
    env.step(first_phase(step))
    after = env.render()
    assert (after.dtype, after.shape[2]) == (np.uint8, 3)
    red, green = after[..., 0].astype(int), after[..., 1].astype(int)
    assert (green - red > 120).any()
    assert (red - green > 120).any()
    assert (before[24:] != after[24:]).any()  # below the clock
