"""`policy.values` and `policy.team_value`, against returns that are worked out by hand."""

import itertools

import numpy as np
import pytest
import yaml

import convoy
from toy_envs import matrix

QTRAN = [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]
SUMS = [[10, 30], [50, 70]]  # the first agent adds 40 with its second action, and the second agent 20
SEEN = {0: np.ones(1, np.float32), 1: np.ones(1, np.float32)}


def policy_for(folder, payoff, steps, *overrides):
    quiet = "wandb.mode=disabled", "cluster.compile=false", "eval.every_env_steps=null", "eval.episodes=0"
    keys = *matrix.overrides(payoff), *quiet, f"stop.env_steps={steps}", *overrides, f"run_dir='{folder}'"
    convoy.train(convoy.compose(*keys))
    return convoy.load(folder)


def table_of(policy, size):
    return np.array([[policy.team_value(SEEN, {0: one, 1: other}) for other in range(size)] for one in range(size)])


def test_a_sums_terms_add_up_to_the_payoffs(tmp_path):
    policy = policy_for(tmp_path, SUMS, 4096, "algo=vdn", "algo.epsilon=1", "algo.batch_size=128")
    values = policy.values(SEEN)
    assert table_of(policy, 2) == pytest.approx(np.array(SUMS), abs=0.5)
    assert values[0][:, None] + values[1] == pytest.approx(table_of(policy, 2), abs=1e-3)


@pytest.mark.slow
def test_qplex_learns_qtrans_payoffs_and_qmix_a_monotonic_table(tmp_path):
    qplex, qmix = (policy_for(tmp_path / it, QTRAN, 50_000, f"algo={it}", "algo.epsilon=1") for it in ("qplex", "qmix"))
    assert table_of(qplex, 3) == pytest.approx(np.array(QTRAN), abs=0.5)
    assert qplex.values(SEEN)[0] == pytest.approx([8, -12, -12], abs=0.5)
    table, values = table_of(qmix, 3), qmix.values(SEEN)
    in_order = table[np.ix_(values[0].argsort(), values[1].argsort())]
    assert min(np.diff(in_order, axis=axis).min() for axis in (0, 1)) >= -1e-4
    assert table[0, 0] < 0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("algo=ppo algo.entropy=1000", 20),  # half of the mean payoff, since it stays random
        ("algo=mappo algo.entropy=1000 algo.standardise_rewards=true", 40),
        ("algo=mappo algo.entropy=1000 shared_reward=true", 20),  # then each one's pay is the return
    ],
)
def test_v_is_in_the_units_of_the_return(overrides, expected, tmp_path):
    policy = policy_for(tmp_path, SUMS, 3072, "algo.batch_size=1024", *overrides.split())
    assert policy.values(SEEN) == pytest.approx({0: expected, 1: expected}, rel=0.08)
    with pytest.raises(convoy.Refusal, match="values no actions"):
        policy.team_value(SEEN, {0: 0, 1: 0})


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["masac", "maddpg", "coma algo.entropy=1000 algo.batch_size=64"])
def test_a_q_critic_values_a_joint_action(algo, tmp_path):
    policy = policy_for(tmp_path, SUMS, 6000, *f"algo={algo}".split(), *["algo.actor_lr=0"] * algo.startswith("ma"))
    assert table_of(policy, 2) == pytest.approx(np.array(SUMS), abs=3)


def test_the_greedy_action_has_the_highest_value_and_no_memory_advances(trained):
    run = trained(
        "env=custom", "env.factory=toy_envs.factories.parallel", "+env.kwargs.masks=info", "algo=qmix", "model=gru"
    )
    policy = convoy.load(run)
    env = policy.make_env()
    observations, infos = env.reset(seed=0)
    for _ in range(3):
        values, again = (policy.values(observations, infos) for _ in range(2))
        actions = policy.act(observations, infos)
        for agent, own in values.items():
            assert own.tolist() == again[agent].tolist()
            assert np.isfinite(own).tolist() == infos[agent]["action_mask"].astype(bool).tolist()
            assert own.argmax() == actions[agent]
        observations, *_, infos = env.step(actions)


def test_what_needs_the_state_asks_for_it(trained):
    policy = convoy.load(trained("env=two_step", "algo=qmix"))
    env = policy.make_env()
    observations, _ = env.reset(seed=0)
    joint = [dict(zip(observations, pair, strict=True)) for pair in itertools.product(range(2), repeat=2)]
    best = max(policy.team_value(observations, actions, env.state()) for actions in joint)
    assert [own.max() for own in policy.values(observations, state=env.state()).values()] == pytest.approx([best] * 2)
    assert [len(own) for own in policy.values(observations).values()] == [2, 2]
    first = next(iter(observations))
    for arguments, words in [
        ((joint[0],), "Pass state=env.state"),
        ((joint[0], [1.0]), "state has 1 numbers"),
        (({first: 0},), "actions has none for"),
        ((joint[0] | {first: 2},), "is not in Discrete"),
    ]:
        with pytest.raises(convoy.Refusal, match=words):
            policy.team_value(observations, *arguments)


@pytest.mark.parametrize("name", ["no_such_module.Mixer", "convoy.models.mixers.locate"])
def test_another_class_than_ours_needs_trust(trained, name):
    file = trained("env=two_step", "algo=qmix") / "config.yaml"
    config = yaml.safe_load(file.read_text())
    config["algo"]["mixer"]["_target_"] = name
    file.write_text(yaml.safe_dump(config))
    policy = convoy.load(file.parent)
    with pytest.raises(convoy.Refusal, match="trust=True"):
        policy.values(policy.make_env().reset(seed=0)[0])
