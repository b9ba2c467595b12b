"""Every toy environment reaches its stated returns through the adapters."""

import itertools

import numpy as np
import pytest

from convoy.adapters.checks.checked_batch import CheckedBatch
from convoy.adapters.checks.probe import probe
from convoy_envs.trees import map_tree
from toy_envs import CASES
from toy_envs.game import Game, everyone
from toy_envs.playing import env_factory, episode, perfect, play


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_best_and_random_returns(case):
    copies = 2 if case.name == "neural_mmo_size" else 12
    env = CheckedBatch(case.name, env_factory(*case.overrides).batch(copies), copies)
    best = sum(step.reward.sum(axis=1) for step in episode(env, perfect(env.spec)))
    assert best.tolist() == [case.best_return] * copies
    # A decision's standard deviation is at most 0.5, and the gap between the returns is half their number.
    error = 0.5 * np.sqrt(2 * (case.best_return - case.random_return) / copies)
    random = sum(step.reward.sum() for step in episode(env)) / copies
    assert random == pytest.approx(case.random_return, abs=4 * error)


@pytest.mark.parametrize(
    ("name", "steps", "turns"),
    [
        ("parallel", 4, False),
        ("aec_parallelizable", 4, False),
        ("aec_turns", 4, True),
        ("rllib_config", 3, False),
        ("rllib_turns", 6, True),
        ("rllib_one_space_and_lists", 4, False),
        ("rllib_lists_for_dicts", 2, False),
        ("gymnasium_tuple", 4, False),
        ("legacy", 4, False),
        ("mask_in_observation", 4, False),
        ("mask_in_info", 4, False),
    ],
)
def test_each_interface_gives_the_arrays_of_the_bare_game(name, steps, turns):
    """The first agent always answers its bit, and the second never does."""
    masks = {"aec_turns": "observation", "mask_in_observation": "observation", "mask_in_info": "info"}.get(name)
    env = env_factory(*next(case.overrides for case in CASES if case.name == name)).batch(2)
    games = [Game(everyone([0, 1], steps), masks=masks, turns=turns) for _ in range(2)]
    for game, seed in zip(games, (5, 6), strict=True):
        game.reset(seed)
    step = env.reset([5, 6])
    for time in range(steps):
        acting = [time % 2] if turns else [0, 1]
        assert step.acting.tolist() == [[slot in acting for slot in (0, 1)]] * 2
        (obs,), actions = step.sight.obs, np.zeros((2, 2), int)
        obs = obs["bit"] if masks == "observation" else obs
        assert (obs.shape, obs.dtype) == ((2, 2, 2), np.float32)
        for (copy, game), slot in itertools.product(enumerate(games), acting):
            assert obs[copy, slot].tolist() == [2 * game.bits[slot] - 1] * 2
            options = [0, 1]
            if masks:
                assert step.sight.action_mask[0][copy, slot].tolist() == game.legal[slot].tolist()
                options = game.legal[slot].nonzero()[0]
            actions[copy, slot] = options[game.bits[slot] ^ slot]
        for copy, game in enumerate(games):
            game.step({slot: actions[copy, slot] for slot in acting})
        step, is_last = env.step([actions]), time == steps - 1
        assert step.reward.tolist() == [[0 in acting, 0]] * 2
        assert step.episode_end.tolist() == [is_last] * 2
        assert (step.terminated.tolist(), step.truncated.any()) == ([[is_last] * 2] * 2, False)


@pytest.mark.parametrize("name", ["parallel", "aec_turns", "gymnasium_repeated", "legacy", "acting_nested"])
def test_a_copy_depends_on_its_own_seed_alone(name):
    made = env_factory(*next(case.overrides for case in CASES if case.name == name))

    def rewards(seeds, copy):
        return [step.reward[copy].tolist() for step in itertools.islice(play(made.batch(len(seeds)), seeds), 30)]

    assert rewards([5], 0) == rewards([9, 5, 1], 1)
    assert rewards([5], 0) != rewards([6], 0)


def test_observations_keep_their_structure_and_dtypes():
    env = env_factory("env=custom", "env.factory=toy_envs.factories.observing", "+env.kwargs.space=nested").batch(3)
    (obs,) = env.reset([0, 1, 2]).sight.obs
    assert map_tree(lambda leaf: (leaf.shape, leaf.dtype.name), obs) == {
        0: (((3, 2), "int64"), ((3, 2, 1), "float32")),
        "deep": {7: ((3, 2, 2), "int8")},
    }


@pytest.mark.parametrize(
    ("name", "turn_based"),
    [
        ("aec_parallelizable", False),
        ("aec_declared_parallelizable", False),
        ("aec_turns", True),
        ("rllib_config", False),
        ("rllib_turns", True),
    ],
)
def test_turn_based_games_are_recognised(name, turn_based):
    spec, _ = probe(env_factory(*next(case.overrides for case in CASES if case.name == name)))
    assert spec.turn_based is turn_based
