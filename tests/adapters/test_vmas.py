"""Copies of a VMAS scenario that end at different times, beside plain VMAS with one copy."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
import vmas

from convoy.adapters.adapt import notes_of
from convoy.adapters.checks.known_rewards import known_rewards
from convoy.evaluation.contenders import Contender
from convoy.evaluation.evaluator import Match
from convoy.planning.plan import env_factory_of
from harness import config_of
from toy_envs.playing import env_factory, play

# Without noise within a step, which is one stream for all copies; and small, where a step or a reset is slow.
KWARGS = {
    "asym_joint": {"obs_noise": 0},
    "football": {"ai_red_agents": False, "n_blue_agents": 2, "n_red_agents": 2},
    "pollock": {"n_agents": 2, "n_lines": 1, "n_boxes": 1},
    "road_traffic": {"is_add_noise": False, "n_agents": 3},
    "sampling": {"grid_spacing": 0.5, "n_agents": 2},
    "waterfall": {"n_agents": 2},
}


def numbers(tree, *index):
    return np.concatenate([np.ravel(leaf[index]) for leaf in (tree.values() if isinstance(tree, dict) else [tree])])


@pytest.mark.slow
@pytest.mark.parametrize("name", [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios])
def test_each_copy_plays_the_episodes_of_plain_vmas(name):
    made, kwargs, seeds = env_factory("env=vmas", f"env.id={name}"), KWARGS.get(name, {}), [1, 2]
    env = replace(made, env={**made.env, "kwargs": kwargs}).batch(2)
    places = sorted((slot, at, row) for at, kind in enumerate(env.spec.kinds) for row, slot in enumerate(kind.slots))
    dice = np.random.default_rng(0)
    moves = [[dice.random((2, len(it.slots), *it.action_space.shape), "f") for it in env.spec.kinds] for _ in range(2)]
    opening = env.reset(seeds)
    env.tensor_env._env.steps[1] = 99  # so this copy's time is up after one step
    steps = [env.step(actions) for actions in moves]
    assert steps[0].episode_end.tolist() == [False, True]

    def assert_equal(sight, copy, theirs):
        ours = np.concatenate([numbers(sight.obs[at], copy, row) for _, at, row in places])
        np.testing.assert_allclose(ours, np.concatenate([numbers(it, 0) for it in theirs]), atol=1e-5)

    for copy, stream in enumerate(map(np.random.default_rng, seeds)):
        plain = vmas.make_env(name, num_envs=1, clamp_actions=True, **kwargs)
        assert_equal(opening.sight, copy, plain.reset(seed=int(stream.integers(2**31))))
        for actions, step in zip(moves, steps, strict=True):
            obs, rewards, *_ = plain.step([torch.tensor(actions[at][[copy], row]) for _, at, row in places])
            assert_equal(step.last, copy, obs)
            np.testing.assert_allclose(step.reward[copy], torch.cat(rewards).ravel(), atol=1e-5)
            if step.episode_end[copy]:
                obs = plain.reset(seed=int(stream.integers(2**31)))
            assert_equal(step.sight, copy, obs)

    known = known_rewards(env)
    assert known_rewards(plain) == known  # as `env=custom` would reach it
    if known.shared and not known.opposed:
        assert not np.ptp([step.reward for step in steps], axis=-1).any()


def goals(sight):
    """The speaker sees its goal's colour, which is red, green or blue."""
    return sight.obs[0][:, 0].argmax(-1)


@pytest.mark.parametrize("typed", ["env.id=simple_speaker_listener", "env.scenario=toy_envs.scenarios.Heir"])
def test_goals_differ_between_copies_and_between_episodes(typed):
    env = env_factory("env=vmas", typed, "env.max_steps=1").batch(30)
    drawn = np.array([goals(step.sight) for step in itertools.islice(play(env), 10)])  # [episodes, E]
    assert np.bincount(drawn.ravel()) == pytest.approx([100] * 3, abs=25)  # three standard deviations
    assert (drawn[1:] == drawn[:-1]).mean() == pytest.approx(1 / 3, abs=0.1)
    assert np.ptp(drawn, axis=1).all()


def test_copies_that_start_together_as_on_a_gpu_have_their_own_goals():
    env = env_factory("env=vmas", "env.id=simple_speaker_listener").batch(60)
    env.reset([0] * 60)
    env.tensor_env._resets.start_all()
    env.tensor_env._resets.finish(range(60))
    assert set(goals(env.step([np.zeros((60, 1, *it.action_space.shape)) for it in env.spec.kinds]).sight)) == {0, 1, 2}


def test_an_evaluations_episodes_have_all_goals(monkeypatch):
    config, seen = config_of("env=vmas", "env.id=simple_speaker_listener", "env.max_steps=1"), set()
    controller = Match.controller

    def watching(match, env):
        control = controller(match, env)
        return lambda step: seen.update(goals(step.sight)) or control(step)

    monkeypatch.setattr(Match, "controller", watching)
    Match(env_factory_of(config), Contender("random"), range(16), config.eval, None, None, filmed=False).play()
    assert seen == {0, 1, 2}


@pytest.mark.parametrize(("scenario", "is_told"), [("OneGoalForAll", True), ("Heir", False)])
def test_a_scenario_that_holds_one_goal_for_all_is_told_so(scenario, is_told):
    env = env_factory("env=vmas", f"env.scenario=toy_envs.scenarios.{scenario}").batch(1)
    assert any("agent.goal is one object for all copies" in note for note in notes_of(env)) == is_told
