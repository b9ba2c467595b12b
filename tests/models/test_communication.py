"""`model=agent_attention` and `model=gnn`, and policies that act for another number of agents."""

import json

import pytest
import torch

import convoy
from convoy.launch import modes
from harness import simple_spec, trainer_for, written_rollout
from toy_envs import factories
from toy_envs.playing import env_factory

LINE = [[1], [0, 2], [1, 3], [2]]


def influence(network, trainer, lives=("A-A",) * 4):
    """For each agent, those whose observations change its output."""
    frames = written_rollout(*lives, reward=[[0]] * 4).frames.at(slice(1))

    def outputs(obs):
        seen = frames._replace(obs=(obs.view(1, 1, 4, 1),))
        return (trainer.actors.unroll(seen)[0][..., 0] if network == "actor" else trainer.critic(seen, ())).flatten()

    jacobian = torch.autograd.functional.jacobian(outputs, torch.tensor([0.1, 0.5, -0.3, 0.9]))
    return [row.nonzero().flatten().tolist() for row in jacobian]


@pytest.mark.parametrize("network", ["actor", "critic"])
def test_who_hears_whom(network):
    def heard(*overrides, **lives):
        return influence(network, trainer_for(simple_spec(4, neighbours=LINE), *overrides), **lives)

    assert heard("model=gnn") == [[0, 1], [0, 1, 2], [1, 2, 3], [2, 3]]
    assert heard("model=gnn", "model.communication.layers=2") == [[0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 3], [1, 2, 3]]
    assert heard("model=agent_attention") == [[0, 1, 2, 3]] * 4
    assert heard("model=agent_attention", "grouping.teams=[[0,2],[1,3]]") == [[0, 2], [1, 3], [0, 2], [1, 3]]
    with_a_gap = {"lives": ("A-A", ".-.", "A-A", "A-A")}
    assert heard("model=agent_attention", **with_a_gap)[0] == [0, 2, 3]
    assert heard("model=gnn", "model.communication.layers=2", **with_a_gap)[0] == [0]


def test_a_baseline_does_not_hear_its_own_action_through_a_teammate():
    trainer = trainer_for(simple_spec(2), "model=agent_attention", "algo=cc_ppo", "algo.critic.other_actions=true")
    frames = written_rollout("A-A", "A-A", reward=[[0], [0]]).frames.at(0)
    before, after = (trainer.critic(frames, (torch.tensor([[[first], [0.0]]]),))[0] for first in (0.0, 1.0))
    assert torch.isclose(before, after, atol=1e-6).tolist() == [True, False]


@pytest.mark.parametrize("model", ["agent_attention", "gnn"])
def test_no_weight_depends_on_the_number_of_agents(model):
    three, six = (trainer_for(simple_spec(count), f"model={model}").state_dict() for count in (3, 6))
    assert {name: it.shape for name, it in three.items()} == {name: it.shape for name, it in six.items()}


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["model=agent_attention", "model=gnn", "model=gru model.agent_id=false algo=qmix"])
def test_a_run_with_three_agents_is_evaluated_with_six(keys, trained):
    run = trained("env=cartpole", "env.n_agents=3", *keys.split())
    returns = modes.evaluate([f"run_dir='{run}'", "env.n_agents=6"])["eval"]["returns"]
    assert list(returns) == [f"pole_{number}" for number in range(6)]
    assert min(returns.values()) >= 8
    with pytest.raises(convoy.Refusal, match="pole_0 was trained to observe"):
        modes.evaluate([f"run_dir='{run}'", "env.n_agents=6", "env.hide_velocity=true"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [("model=mlp", "Only with model.agent_id=false"), ("grouping=independent", "pole_3 belongs to no one policy")],
)
def test_weights_that_belong_to_an_agent_fit_no_other(keys, message, trained):
    with pytest.raises(convoy.Refusal, match=message):
        modes.evaluate([f"run_dir='{trained('env=cartpole', 'env.n_agents=3', keys)}'", "env.n_agents=6"])


def one_way():
    env = factories.parallel()
    env.neighbours = {"right": ["left"]}
    return env


@pytest.mark.parametrize("wrappers", ["none", "frame_stack"])
def test_a_pettingzoo_environments_neighbours_reach_the_checkpoint(wrappers, trained):
    run = trained("env=custom", f"env.factory={__name__}.one_way", "model=gnn", f"wrappers={wrappers}")
    assert json.loads(max(run.glob("checkpoints/*/policy.json")).read_text())["spec"]["neighbours"] == [[], [0]]
    assert convoy.load(run).saved.actors.policies[0].body.communication.neighbours.tolist() == [[0, 0], [1, 0]]


def test_sumos_grid_has_the_neighbours_of_a_grid():
    env = env_factory("env=sumo").batch(1)
    env.close()
    places = [divmod(int(agent), 4) for agent in env.spec.agents]  # its signals are numbered row by row
    beside = [[slot for slot, (y, x) in enumerate(places) if abs(y - row) + abs(x - col) == 1] for row, col in places]
    assert env.spec.neighbours == beside


def test_a_grouping_that_keeps_agents_apart_is_refused_or_noted():
    with pytest.raises(convoy.Refusal, match="Use grouping=shared"):
        convoy.check(convoy.compose("model=gnn", "grouping=independent"))
    notes = " ".join(convoy.check(convoy.compose("env=drone", "model=gnn", "grouping=by_type")).notes)
    assert "only the teammates that share their policy" in notes
    assert "names no neighbours" in notes
