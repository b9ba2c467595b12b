"""Small environments with a known best return are learned with default settings."""

import pytest

from harness import Lab
from toy_envs import CASES, lamps

BY_NAME = {case.name: case for case in CASES}


def nearly_best(case):
    return case.best_return - 0.05 * (case.best_return - case.random_return)


@pytest.mark.parametrize(
    "name",
    [
        *("aec_turns", "comes_back", "reward_after_the_end", "end_on_every_cut", "unknown_ids"),
        *("observing_nested", "acting_nested", "images", "unequal_spaces"),
    ],
)
def test_ppo_learns(name):
    """One case for each thing that the networks or the returns see. The adapters' tests hold the arrays of the rest."""
    case = BY_NAME[name]
    assert Lab(*case.overrides).learns(nearly_best(case), env_steps=60_000)


@pytest.mark.slow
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
        ("mask_in_info", "algo=coma"),
        ("dies_early", "algo=pqn"),
        ("aec_turns", "algo=masac"),
        ("unlike_spaces", "algo=maddpg grouping=independent"),
        ("comes_back", "algo=facmac"),
    ],
)
def test_the_other_algorithms_learn(name, overrides):
    case = BY_NAME[name]
    assert Lab(*case.overrides, *overrides.split()).learns(nearly_best(case), env_steps=60_000)


@pytest.mark.slow
def test_maa2c_soon_repeats_a_cue_although_its_reward_is_the_teams():
    lab = Lab("env=custom", "env.factory=toy_envs.cues.Cues", "algo=maa2c")
    while lab.env_steps < 14_000:
        lab.iterate()
    assert 25 * lab.sample().steps.reward.sum(-1).mean() > 0.9  # the share of right answers, while it still explores


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "cc_ppo", "iql", "qmix"])
def test_the_unit_of_rewards_does_not_change_the_curve(algo):
    exploring = [] if "ppo" in algo else ["algo.warmup=256", "algo.epsilon=[[0,1],[1024,0.05]]"]

    def curve(worth):
        lab = Lab(*lamps.overrides("Lamps", worth=worth), f"algo={algo}", *lamps.QUICK, *exploring)
        for _ in range(7):
            rollout = lab.sample()
            lab.trainer.update(rollout, lab.env_steps - 256)
            yield 8 * rollout.steps.reward.mean().item() / worth

    usual = list(curve(1))
    assert usual[0] < 5 < 7.5 < usual[-1]
    for worth in (1e-6, 1e6):
        assert list(curve(worth)) == pytest.approx(usual, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "cc_ppo"])
def test_the_defaults_beat_random_play_on_spread(algo):
    lab = Lab("env=spread", "use_tuned=false", f"algo={algo}")
    while lab.env_steps < 48_000:
        lab.iterate()
    assert lab.greedy(32)["return"] > -72  # random play has about -80


@pytest.mark.slow
def test_an_environment_of_neural_mmos_size_trains():
    lab = Lab(*BY_NAME["neural_mmo_size"].overrides, "experiment=debug")
    metrics = lab.iterate()
    assert metrics["skipped_updates"] == 0
    assert metrics["grad_norm"] > 0
