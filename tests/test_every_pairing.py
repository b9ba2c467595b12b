"""Every built-in environment trains with every algorithm and grouping, through RLlib."""

import dataclasses
import functools
import math
from contextlib import closing

import pytest
import torch

import convoy
from convoy.cluster.ray_session import ray_session
from convoy.data.grouping import group
from convoy.planning.planner import make_plan
from convoy.rllib.engine import TrainerEngine
from harness import config_of

ENVS = {"cartpole": "", "switch": "", "two_step": "", "drone": "env.max_cycles=5", "sumo": "env.episode_seconds=50"}
SMALL = "experiment=debug", "algo.batch_size=16"


@functools.cache
def plan_for(*overrides):
    return make_plan(config_of(*overrides))


@pytest.mark.parametrize("grouping", ["shared", "by_type", "independent", "competitive"])
@pytest.mark.parametrize("algo", ["ppo", "cc_ppo", "qmix", "vdn", "iql"])
@pytest.mark.parametrize("env", ENVS)
def test_a_few_iterations_move_every_policy(env, algo, grouping):
    overrides = *SMALL, f"env={env}", *ENVS[env].split(), f"algo={algo}", *["algo.warmup=16"] * ("ppo" not in algo)
    plan = plan_for(*overrides)  # one check of the environment serves all four groupings
    plan = dataclasses.replace(plan, grouping=group(config_of(f"grouping={grouping}").grouping, plan.spec.agents))
    with ray_session(plan.config.cluster, 0), closing(TrainerEngine(plan)) as engine:
        figures = [engine.iterate().figures for _ in range(3)]
        (actors,) = engine.algorithm.on_learners(lambda learner: learner.trainer.actors)
    assert all(math.isfinite(value) for row in figures for value in row.values())
    assert not any(row["skipped_updates"] for row in figures)
    for trained, fresh in zip(actors, plan.trainer().actors, strict=True):
        assert not torch.equal(trained.head.output.weight, fresh.head.output.weight)


@pytest.mark.parametrize(
    ("overrides", "policies", "notes"),
    [
        ("experiment=drone_qmix algo.warmup=0 env.max_cycles=20", 2, ["aec view", "discretised"]),
        ("experiment=switch_cc_ppo", 4, []),
    ],
)
def test_the_worked_examples_run(overrides, policies, notes, tmp_path, capsys):
    short = "stop.iterations=2", "eval.episodes=2", "wandb.mode=disabled", f"run_dir={tmp_path}"
    summary = convoy.train(convoy.compose(*overrides.split(), *short))
    assert sum(name.startswith("return/policy/") for name in summary["eval"]) == policies
    shown = capsys.readouterr().out
    assert all(note in shown for note in notes)
