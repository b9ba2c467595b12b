"""Other people's environments step through the adapters unmodified."""

import itertools
import subprocess
import sys

import numpy as np
import pettingzoo
import pytest

from convoy.adapters.apis.pettingzoo import streamlined
from convoy.adapters.checks.checked_batch import CheckedBatch
from convoy.adapters.checks.probe import probe
from convoy_envs.refusal import Refusal
from toy_envs.playing import env_factory, episode, play


@pytest.mark.parametrize(
    ("package", "overrides", "agents", "kinds"),
    [
        ("mpe2", ["env=spread", "+env.kwargs.N=4"], 4, 1),
        ("mpe2", ["env=pettingzoo", "env.id=simple_speaker_listener"], 2, 2),
        ("mpe2", ["env=pettingzoo", "env.id=mpe/simple_tag_v4"], 4, 2),
        ("pygame", ["env=pettingzoo", "env.id=butterfly/knights_archers_zombies_v11"], 4, 1),
        ("pymunk", ["env=pettingzoo", "env.id=pistonball_v6", "+env.kwargs.n_pistons=4", "wrappers=image"], 4, 1),
        ("rware", ["env=gymnasium", "env.id=rware:rware-tiny-2ag-v2"], 2, 1),
        ("gymnasium", ["env=gymnasium", "env.id=Pendulum-v1", "env.n_agents=2"], 2, 1),
    ],
    ids=lambda value: value[1] if isinstance(value, list) else "",
)
def test_it_keeps_the_contract(package, overrides, agents, kinds):
    pytest.importorskip(package)
    env = CheckedBatch("third party", env_factory(*overrides, "env.max_steps=5").batch(1), 1)
    assert (len(env.spec.agents), len(env.spec.kinds)) == (agents, kinds)
    assert [step.truncated.all() for step in episode(env)] == [False] * 5 + [True]
    env.close()


def test_spread_pays_and_shows_what_the_bare_environment_does():
    pytest.importorskip("mpe2")
    bare = pettingzoo.make("parallel", "mpe/simple_spread_v4")
    bare.reset(seed=0)
    moves = np.array([[1, 2, 4]])
    for step in episode(env_factory("env=spread").batch(1), lambda _: [moves])[1:]:
        obs, rewards, *_ = bare.step(dict(zip(bare.agents, moves[0], strict=True)))
        sight = step.last or step.sight
        assert step.reward[0].tolist() == list(rewards.values())
        assert (sight.obs[0][0] == list(obs.values())).all()
        assert (sight.state[0] == bare.state()).all()
    assert not bare.agents


def test_tictactoe_pays_both_players_at_the_winning_move():
    pytest.importorskip("pygame")
    moves = iter([0, 3, 1, 4, 2])  # the first player fills a line
    steps = episode(
        env_factory("env=pettingzoo", "env.id=tictactoe").batch(1), lambda _: [np.full((1, 2), next(moves))]
    )
    assert [step.reward[0].tolist() for step in steps[1:]] == [[0, 0]] * 4 + [[1, -1]]
    assert steps[-1].terminated.all()
    assert steps[2].sight.action_mask[0][0, 0].nonzero()[0].tolist() == [1, 2, 4, 5, 6, 7, 8]


def test_the_time_limit_of_lbforaging_is_a_truncation():
    pytest.importorskip("lbforaging")
    env = env_factory("env=gymnasium", "env.id=lbforaging:Foraging-2s-8x8-2p-2f-coop-v3").batch(1)
    steps = episode(env, lambda _: [np.zeros((1, 2), int)])
    assert len(steps) == 1 + 50
    assert steps[-1].truncated.all()


def test_repeated_agents_end_one_by_one():
    steps = episode(env_factory("env=gymnasium", "env.id=CartPole-v1", "env.n_agents=4").batch(1))
    lifetimes = sum(step.reward[0] for step in steps)
    assert len(set(lifetimes)) > 1
    assert [steps[int(time)].terminated[0, slot] for slot, time in enumerate(lifetimes)] == [True] * 4


def test_vmas_is_one_batch_whose_copies_follow_their_seeds():
    pytest.importorskip("vmas")
    made = env_factory("env=vmas", "env.max_steps=3")
    alone = list(itertools.islice(play(made.batch(1), [5]), 6))
    among_others = list(itertools.islice(play(made.batch(3), [9, 5, 1]), 6))
    assert [step.truncated.all() for step in among_others] == [False, False, False, True, False, False]
    for one, many in zip(alone, among_others, strict=True):
        np.testing.assert_allclose(one.sight.obs[0][0], many.sight.obs[0][1], atol=1e-5)


def test_a_vmas_scenario_can_be_named_by_its_class():
    pytest.importorskip("vmas")
    by_class = env_factory("env=vmas", "env.scenario=vmas.scenarios.balance.Scenario")
    by_id = env_factory("env=vmas", "env.id=balance")
    ours, theirs = (next(itertools.islice(play(each.batch(2), [9, 5]), 3, None)) for each in (by_class, by_id))
    np.testing.assert_array_equal(ours.sight.obs[0], theirs.sight.obs[0])
    with pytest.raises(Refusal, match="must be a subclass of VMAS's BaseScenario"):
        env_factory("env=vmas", "env.scenario=torch.nn.Linear").batch(1)


def test_an_environment_without_a_render_mode_still_renders():
    env = env_factory("env=custom", "env.factory=toy_envs.factories.parallel").batch(2)
    list(itertools.islice(play(env), 3))
    assert env.render(1).tolist() == np.full((4, 6, 3), 2).tolist()


def test_the_example_reports_its_metric():
    made = env_factory("env=custom", "env.factory=example_env.make", "+env.metrics.delivered=sum")
    assert probe(made)[1] == []
    steps = episode(made.batch(1), lambda step: [np.where(step.sight.obs[0] <= 4, 1, -1)])  # the shorter way round
    assert steps[-1].metrics == {0: {"delivered": 3}}


def test_the_probe_imports_neither_torch_nor_ray():
    code = (
        "import sys; from convoy.adapters.checks.probe import EnvFactory, probe;"
        f"probe({env_factory('env=custom', 'env.factory=example_env.make', 'wrappers.stack=[ClipRewardV1]')!r});"
        "sys.exit('torch' in sys.modules or 'ray' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("continuous", [False, True])
def test_spread_without_pettingzoos_guards_plays_as_it_does_with_them(continuous):
    spread = pytest.importorskip("mpe2.simple_spread_v4")
    stock, quick = (
        spread.parallel_env(continuous_actions=continuous),
        spread.parallel_env(continuous_actions=continuous),
    )
    assert streamlined(quick).aec_env is quick.unwrapped
    np.testing.assert_equal(quick.reset(seed=3), stock.reset(seed=3))
    while stock.agents:
        actions = {agent: stock.action_space(agent).sample() for agent in stock.agents}
        np.testing.assert_equal(quick.step(actions), stock.step(actions))
    assert not quick.agents
