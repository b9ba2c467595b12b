"""Every name trains, and each family meets each kind of environment, a resume, runners, learners and export."""

import copy
import math

import pytest
import torch

import convoy
from convoy.config.locations import choices
from export.test_export import ACTIONS, compare, toy
from harness import Lab
from runs.tools import rows, train
from toy_envs import CASES

BY_NAME = {case.name: case for case in CASES}
OUR_OWN = [name for name in choices("algo") if not name.startswith("rllib_") and name != "bc"]


def moves_every_policy(*overrides):
    lab = Lab("experiment=debug", *overrides)
    before = [actor.head.output.weight.clone() for actor in lab.trainer.actors]
    metrics = [lab.iterate() for _ in range(2)]
    assert all(math.isfinite(value) for row in metrics for value in row.values())
    assert not any(value for row in metrics for name, value in row.items() if name.endswith("skipped_updates"))
    pairs = zip(lab.trainer.actors, before, strict=True)
    return not any(torch.equal(actor.head.output.weight, weight) for actor, weight in pairs)


@pytest.mark.parametrize("algo", OUR_OWN)
def test_every_name_trains(algo):
    assert moves_every_policy("env=cartpole", f"algo={algo}")


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("aec_turns", "algo=coma model=gru"),
        ("aec_turns", "algo=happo grouping=competitive"),
        ("aec_turns", "algo=masac model=gru"),
        ("rllib_turns", "algo=pqn algo.mixer=null algo.reward=own"),
        ("rllib_turns", "algo=maddpg grouping=competitive"),
        ("comes_back", "algo=mat model=gru"),
        ("comes_back", "algo=hasac model=agent_attention"),
        ("comes_back", "algo=facmac model=gru"),
        ("dies_early", "algo=qplex model=gnn"),
        ("dies_early", "algo=qplex algo.mixer._target_=convoy.models.mixers.QPLEXMixer grouping=independent"),
        ("unequal_spaces", "algo=mat"),
        ("unequal_spaces", "algo=masac"),
        ("unlike_spaces", "algo=matd3 grouping=independent"),
        ("unlike_spaces", "algo=qplex grouping=independent"),
        ("images", "algo=isac"),
    ],
)
def test_each_family_takes_each_kind_of_environment(name, overrides):
    assert moves_every_policy(*BY_NAME[name].overrides, *overrides.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "actions"),
    [
        ("algo=mat model=gru cluster.runners=1", "discrete"),
        ("algo=happo model=agent_attention cluster.learners=2", "continuous"),
        ("algo=pqn model=gnn", "discrete"),
        ("algo=hasac grouping=shared cluster.learners=2", "continuous"),
        ("algo=facmac model=gru cluster.runners=1", "discrete"),
    ],
)
def test_a_run_resumes_and_its_export_acts_as_it_does(overrides, actions, tmp_path):
    for iterations in (2, 3):
        train(tmp_path, *toy(*ACTIONS[actions]), *overrides.split(), f"stop.iterations={iterations}")
    assert [row["iteration"] for row in rows(tmp_path)] == [1, 2, 3]
    assert convoy.load(tmp_path)  # all its parts are ours, so it needs no trust
    compare(tmp_path, 100, masks=actions == "discrete")


@pytest.mark.parametrize("algo", ["coma", "happo", "pqn", "qplex", "hasac", "matd3"])
def test_a_restored_trainer_makes_the_same_next_update(algo):
    lab = Lab("experiment=debug", "env=cartpole", f"algo={algo}", "grouping=independent")
    lab.iterate()
    restored, rollout = lab.plan.trainer().start(), lab.sample()
    restored.restore(lab.trainer.snapshot())
    restored.replay = copy.deepcopy(getattr(lab.trainer, "replay", None))
    for trainer in (lab.trainer, restored):
        torch.manual_seed(0)
        trainer.update(rollout, 64)
    torch.testing.assert_close(restored.snapshot(), lab.trainer.snapshot(), rtol=0, atol=0)
