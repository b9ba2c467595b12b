"""Deaths, arrivals and turns become the right masks, and every reward is counted once."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convoy.adapters.checks.checked_batch import CheckedBatch
from toy_envs import life_cycles
from toy_envs.playing import env_factory, episode, play


def lives(name, *overrides):
    keys = "env=custom", "env.factory=toy_envs.factories.parallel", f"+env.kwargs.lives={name}"
    return env_factory(*keys, *overrides).batch(1)


def rows(steps, field):
    """A field of the first copy, with a word for each step and a digit for each slot."""
    return " ".join("".join(str(int(flag)) for flag in getattr(step, field)[0]) for step in steps)


@pytest.mark.parametrize("interface", life_cycles.INTERFACES)
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 10**6), wrapped=st.booleans())
def test_steps_match_any_lives(interface, seed, wrapped):
    base = env_factory(*life_cycles.overrides(0, interface))
    wrapped &= interface in ("parallel", "aec", "aec_turns")
    made = replace(
        base,
        env={**base.env, "kwargs": {"seed": seed, "interface": interface}, "turn_based": interface == "rllib_turns"},
        wrappers=[{"_target_": "DtypeObservationV1", "dtype": "float64"}] * wrapped,
    )
    env = made.batch(1)
    inner = env.simulators[0].env
    game = getattr(inner, "unwrapped", inner).game
    # The game raises if an action is missing or goes to an absent agent, and CheckedBatch if the flags disagree.
    steps = list(itertools.islice(play(CheckedBatch("lives", env, 1)), 2 * game.length + 1))[1:]

    assert [step.episode_end[0] for step in steps] == ([False] * (game.length - 1) + [True]) * 2
    for step, paid in zip(steps, game.paid, strict=True):
        assert step.reward.sum() == sum(paid.values())
        if interface != "anonymous":
            assert step.reward[0].tolist() == [paid.get(agent, 0.0) for agent in game.agents]
        if wrapped:
            assert (step.unwrapped_reward == step.reward).all()
    if not game.turns:  # else an agent may leave without having been seen
        for time, step in enumerate(steps[: game.length], start=1):
            endings = [life.ending for life in game.lives if life.leaves == time]
            assert step.truncated.sum() == endings.count("truncated")
            assert step.terminated.sum() == len(endings) - endings.count("truncated")


def test_an_agent_that_comes_back_starts_afresh():
    steps = episode(lives("comes_back"))
    assert rows(steps, "alive") == "11 10 10 11 11 11"
    assert rows(steps, "first") == "11 00 00 01 00 11"
    assert rows(steps, "terminated") == "00 01 00 00 00 11"


def test_the_end_of_an_episode_keeps_its_own_state_and_endings():
    last = episode(lives("mixed_endings"))[-1]
    assert (rows([last], "terminated"), rows([last], "truncated")) == ("10", "01")
    assert (last.last.state.tolist(), last.sight.state.tolist()) == ([[4]], [[0]])


def test_without_a_last_observation_the_previous_one_stands_in():
    env = lives("no_last_observation")
    for seed in range(8):
        _, before, cut = itertools.islice(play(env, [seed]), 3)
        assert rows([cut], "truncated") == "10"
        assert (cut.last.obs[0][0, 0] == before.sight.obs[0][0, 0]).all()


def test_max_steps_truncates():
    steps = episode(lives("endless", "env.max_steps=3"))
    assert (rows(steps, "truncated"), rows(steps, "terminated")) == ("00 00 00 11", "00 00 00 00")


def test_a_slot_can_change_hands_in_one_step():
    env = env_factory("env=custom", "env.factory=toy_envs.factories.unknown_ids", "env.max_agents=2").batch(1)
    steps = episode(env)
    assert env.spec.anonymous
    assert rows(steps, "first") == "10 01 10 01 00 10"
    assert rows(steps, "terminated") == "00 00 10 01 10 01"


def test_one_agent_acts_in_a_turn():
    steps = episode(env_factory("env=custom", "env.factory=toy_envs.factories.aec", "+env.kwargs.turns=true").batch(1))
    assert rows(steps, "acting") == "10 01 10 01 10"
    assert rows(steps, "alive") == "10 11 11 11 10"  # the second player arrives with its first observation


@pytest.mark.parametrize(("reduction", "expected"), [("sum", 13), ("mean", 13 / 6), ("last", 3)])
def test_info_keys_become_metrics(reduction, expected):
    # One agent reports the times 1 to 4, and the other 1 and 2.
    steps = list(itertools.islice(play(lives("dies_early", f"+env.metrics.time={reduction}")), 9))
    assert [step.metrics for step in steps if step.metrics] == [{0: {"time": pytest.approx(expected)}}] * 2


def test_the_state_is_skipped_on_request():
    env = env_factory("env=custom", "env.factory=toy_envs.factories.parallel").batch(1, state=False)
    assert env.reset([0]).sight.state is None


def test_continuous_actions_arrive_within_their_bounds():
    env = env_factory("env=custom", "env.factory=toy_envs.factories.acting", "+env.kwargs.space=float64").batch(1)
    bits = env.reset([0]).sight.obs[0][..., 0] > 0
    assert (env.step([np.full((1, 2, 2, 2), 99.0)]).reward == bits).all()


def test_mixed_endings_end_an_rllib_episode_whose_all_flags_stay_false():
    steps = episode(env_factory("env=custom", "env.factory=toy_envs.faulty.never_says_all").batch(1))
    assert (rows(steps, "terminated"), rows(steps, "truncated")) == ("00 10 00", "00 00 01")
