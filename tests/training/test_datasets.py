"""From `eval.record` to `dataset`, and on to training online."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import convoy
from convoy.launch import modes
from harness import Lab, written_rollout
from runs.tools import rows

ECHO = "env=custom", "env.factory=toy_envs.troubles.Echo"
QUIET = "wandb.mode=disabled", "cluster.compile=false", "eval.every_env_steps=null", "algo.batch_size=256"


def train(folder, *overrides):
    return convoy.train(convoy.compose(*QUIET, *overrides, f"run_dir='{folder}'"))


def echoes(file, actions):
    """Each agent sees a cue of -1 or 1, and earns 1 for action 0 or 1 respectively. `actions` maps cues to actions."""
    cues = np.random.default_rng(0).choice([-1, 1], 400)
    table = pd.DataFrame({"episode": np.arange(400) // 2, "step": 0, "agent": ["agent_0", "agent_1"] * 200})
    table = table.assign(observation=[[float(cue), 0.0] for cue in cues], action=actions(cues))
    table.assign(reward=1.0 * (2 * table.action - 1 == cues), terminated=True, truncated=False).to_parquet(file)
    return f"dataset='{file}'"


def mostly_wrong(cues):
    return np.where(np.random.default_rng(1).random(len(cues)) < 0.6, cues < 0, cues > 0).astype(int)


def test_a_recording_has_the_evaluations_episodes_and_changes_no_score(trained):
    run = trained("env=two_step", "eval.episodes=6")  # in two batches of copies
    before = json.loads((run / "summary.json").read_text())
    after = modes.evaluate([f"run_dir='{run}'", "eval.record=true"])
    for folder, result in (("eval", "eval"), ("eval/random", "baselines")):
        table = pd.read_parquet(run / folder / "episodes.parquet")
        listed = [it[result].get("random", it[result])["episode_returns"] for it in (before, after)]
        assert listed == [table.groupby("episode").reward.sum().tolist()] * 2
        assert table.seed.unique().tolist() == after["eval"]["seeds"]
        assert table.state.notna().all()
    assert sorted(file.name for file in (run / "eval").iterdir()) == ["episodes.parquet", "random", "summary.json"]


def test_cloning_copies_a_bad_habit_and_carries_it_online(tmp_path):
    data = echoes(tmp_path / "log.parquet", mostly_wrong)
    clone = train(tmp_path / "bc", *ECHO, "algo=bc", data, "stop.iterations=15", "eval.greedy=true")
    assert (clone["eval"]["return"], clone["iterations"], clone["stopped_by"]) == (0, 15, "iterations")
    assert {row["train/return"] for row in rows(tmp_path / "bc")} == {None}
    train(tmp_path / "ppo", *ECHO, "algo=ppo", f"init_from='{tmp_path / 'bc'}'", "stop.env_steps=0")
    chances = convoy.load(tmp_path / "ppo").probabilities({"agent_0": np.array([1, 0], np.float32)})
    assert chances["agent_0"] == pytest.approx([0.6, 0.4], abs=0.1)


@pytest.mark.parametrize("algo", ["qmix", "pqn", pytest.param("masac", marks=pytest.mark.slow)])
def test_a_conservative_learner_does_better_than_its_data(algo, tmp_path):
    data = echoes(tmp_path / "log.parquet", mostly_wrong)
    lab = Lab(*ECHO, f"algo={algo}", data, "algo.batch_size=256", "algo.conservative=0.5")
    assert lab.learns(2, 256 * 40)


@pytest.mark.parametrize("algo", ["iql", "isac"])
def test_the_penalty_lowers_the_value_of_an_action_that_the_data_lacks(algo, tmp_path):
    data, gaps = echoes(tmp_path / "log.parquet", lambda cues: (cues < 0).astype(int)), []  # always wrong
    for weight in (0, 2):
        keys = "algo.batch_size=256", "algo.warmup=0", "algo.updates=8", f"algo.conservative={weight}"
        lab = Lab(*ECHO, f"algo={algo}", data, *keys)
        for _ in range(4):
            lab.iterate()
        rollout = lab.sample()
        obs, (taken,) = rollout.frames.at(slice(-1)), rollout.steps.action
        gaps.append(float((lab.trainer.value(obs, (taken,)) - lab.trainer.value(obs, (1 - taken,))).mean()))
    assert abs(gaps[0]) < 0.3
    assert gaps[1] > 1


def test_the_penalty_leaves_out_illegal_actions(tmp_path):
    trainer = Lab(
        "env=custom", "env.factory=toy_envs.matrix.MatrixGame", "+env.kwargs.payoff=[0,0,0]", "algo=iql"
    ).trainer
    (actor,) = trainer.actors
    with torch.no_grad():
        actor.head.output.weight.zero_()
        actor.head.output.bias.copy_(torch.tensor([1.0, 2.0, 50.0]))
    rollout = written_rollout("A-A", reward=[[0]], action=[[0]], options=3)
    obs = rollout.frames.at(slice(1))._replace(action_mask=(torch.tensor([[[[True, True, False]]]]),))
    assert trainer.conservative_gap(obs, rollout.steps.action).item() == pytest.approx(np.log(np.e + np.e**2) - 1)


def test_the_memory_holds_the_logged_action(tmp_path):
    train(tmp_path, "experiment=debug", "env=cartpole", "eval.record=true")
    rollout = Lab("env=cartpole", "algo=bc", "model.last_action=true", f"dataset='{tmp_path}/eval/random'").sample()
    goes_on = rollout.frames.alive[1:] & ~rollout.frames.first[1:]
    assert torch.equal(
        rollout.frames.memory[0][1:].argmax(-1)[goes_on], rollout.steps.action[0][..., 0][goes_on].long()
    )


def test_a_run_resumes_and_is_never_scored_on_its_own_data(tmp_path):
    teacher = train(tmp_path / "teacher", "experiment=debug", "env=cartpole", "eval.record=true")
    keys = "experiment=debug", "env=cartpole", "algo=iql", f"dataset='{tmp_path}/teacher/eval'", "eval.record=true"
    pupil = train(tmp_path / "pupil", *keys)
    assert not set(pupil["eval"]["seeds"]) & set(teacher["eval"]["seeds"])
    assert train(tmp_path / "pupil", *keys, "stop.iterations=5")["iterations"] == 5
    with pytest.raises(convoy.Refusal, match="dataset was"):
        train(tmp_path / "pupil", *keys, f"dataset='{tmp_path}/teacher/eval/random'")
    with pytest.raises(convoy.Refusal, match="recorded with the wrappers"):
        train(tmp_path / "third", *keys, "wrappers=frame_stack")
    with pytest.raises(convoy.Refusal, match="Use another seed"):
        train(tmp_path / "third", *keys, f"dataset='{tmp_path}/pupil/eval'")


def test_a_dataset_brings_its_defaults_with_or_without_tuned_settings():
    for tuned in ("use_tuned=true", "use_tuned=false"):
        config = convoy.compose("env=drone", "algo=qplex", "dataset=logs", tuned)
        assert (config.stop.env_steps, config.stop.iterations, config.algo.conservative) == (None, 200, 2)
    assert convoy.compose("algo=qplex").algo.conservative == 0


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("algo=bc", "Add dataset=PATH"),
        ("algo=ppo dataset=logs", "Use algo=bc"),
        ("algo=rllib_ppo dataset=logs", "Use algo=bc"),
        ("algo=bc dataset=nowhere", "does not exist"),
    ],
)
def test_refusals(overrides, words):
    with pytest.raises(convoy.Refusal, match=words):
        convoy.check(convoy.compose(*overrides.split()))
