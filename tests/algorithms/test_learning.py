"""Small environments with a known best return are learned with default settings."""

import pytest

from harness import Lab
from toy_envs import CASES

BY_NAME = {case.name: case for case in CASES}


def nearly_best(case):
    return case.best_return - 0.05 * (case.best_return - case.random_return)


@pytest.mark.parametrize("name", [name for name in BY_NAME if name != "neural_mmo_size"])
def test_ppo_learns(name):
    case = BY_NAME[name]
    assert Lab(*case.overrides).learns(nearly_best(case), env_steps=60_000)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("aec_turns", "algo=cc_ppo grouping=competitive"),
        ("aec_turns", "algo=iql"),
        ("rllib_turns", "algo=iql model=gru"),
        ("aec_parallelizable", "algo=qmix"),
        ("comes_back", "algo=qmix model=gru"),
        ("unequal_spaces", "algo=vdn"),
        ("mask_in_info", "algo=qmix grouping=independent"),
        ("dies_early", "algo=cc_ppo algo.critic.other_actions=true"),
    ],
)
def test_the_other_algorithms_learn(name, overrides):
    case = BY_NAME[name]
    assert Lab(*case.overrides, *overrides.split()).learns(nearly_best(case), env_steps=60_000)


def test_an_environment_of_neural_mmos_size_trains():
    lab = Lab(*BY_NAME["neural_mmo_size"].overrides, "experiment=debug")
    figures = lab.iterate()
    assert figures["skipped_updates"] == 0
    assert figures["grad_norm"] > 0
