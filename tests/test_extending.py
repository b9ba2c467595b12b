"""The examples of docs/extending.md, taken from the pages as they stand."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

import convoy
from export.test_export import compare
from harness import Lab
from runs.tools import rows, train

ROOT = Path(__file__).parents[1]


def write_out(name, folder):
    """The page, whose files are now in `folder`."""
    page = (ROOT / "docs" / name).read_text()
    for text, file in re.findall(r"```\w+\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(text)
    return page


def test_the_documented_callback_promotes_every_copy(own_project):
    write_out("curricula.md", own_project)
    keys = "callbacks.up._target_=promotion.Promotion", "callbacks.up.goal=0"
    train(own_project / "run", "env=custom", "env.factory=toy_envs.levels.Levels", *keys)
    assert [(row["train/return"], row["level"]) for row in rows(own_project / "run")] == [(0, 1), (2, 2), (4, 3)]


PENDULUMS = "env=gymnasium", "env.id=Pendulum-v1", "env.n_agents=3", "eval.episodes=1"


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["cluster.runners=1", "cluster.learners=2"])
def test_the_documented_algorithm_trains_resumes_loads_and_exports(cluster, own_project):
    write_out("extending.md", own_project)
    assert len((own_project / "envs/maddpg.py").read_text().splitlines()) < 80
    run = own_project / "run"
    for iterations in (2, 3):
        keys = "algo=my_maddpg", "algo.warmup=0", "algo.updates=4", f"stop.iterations={iterations}"
        train(run, *PENDULUMS, *keys, cluster)
    *_, last = rows(run)
    assert (last["iteration"], last["replay_steps"], last["actor/lr"], last["critic/lr"]) == (3, 192, 1e-3, 2e-3)
    state = safetensors.torch.load_file(run / "checkpoints/00000003/learner.safetensors")
    steps = {(name.split(".")[0], int(value)) for name, value in state.items() if name.endswith("/step")}
    assert steps == {("optimiser/actors", 12), ("optimiser/critic", 12)}
    with pytest.raises(convoy.Refusal, match=r"maddpg\.NoisyHead.*trust=True"):
        convoy.load(run)
    compare(run, 75)


@pytest.mark.slow
def test_the_documented_algorithm_learns(own_project):
    write_out("extending.md", own_project)
    lab = Lab("algo=my_maddpg", "env=custom", "env.factory=toy_envs.aiming.Aiming", "algo.warmup=200", "algo.gamma=0")
    assert lab.greedy()["return"] < -2  # standing still costs 1/3 for each of 2 agents and 5 steps
    assert lab.learns(goal=-0.3, env_steps=3000)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_agents_that_attend_to_each_other_sample_load_and_export_as_one_module(model, own_project):
    write_out("extending.md", own_project)
    run, policy_key = own_project / "run", "model.policy._target_=talking.TalkingActor"
    train(run, *PENDULUMS, policy_key, f"model={model}", "algo.epochs=1", "algo.minibatches=1", "cluster.runners=1")
    # In its only gradient step, the learner's policy is the one that the runner sampled with.
    assert [row["kl"] for row in rows(run)] == pytest.approx([0] * len(rows(run)), abs=1e-9)
    with pytest.raises(convoy.Refusal, match=r"talking\.TalkingActor.*trust=True"):
        convoy.load(run)

    policy = convoy.load(run, trust=True)
    first, second, _ = policy.agents
    seen, actions = np.ones(3, np.float32), []
    for others in ({}, {second: seen}, {second: -seen}):
        policy.reset()
        actions.append(policy.act({first: seen, **others})[first].item())
    assert len(set(actions)) == 3
    compare(run, 75)

    session = onnxruntime.InferenceSession(next(run.glob("export/*.onnx")))
    memory = {"memory": np.zeros((2, 64), np.float32)} if model == "gru" else {}
    two_of_three = session.run(["action"], {"obs": np.stack([-seen, seen]), "agent": [1, 0], **memory})[0]
    assert two_of_three[1].item() == pytest.approx(actions[2], abs=1e-6)
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(["action"], {"obs": np.stack([seen, seen]), "agent": [0, 0], **memory})


def test_agents_that_attend_to_each_other_learn_what_only_the_other_sees(own_project):
    write_out("extending.md", own_project)
    task = "env=custom", "env.factory=toy_envs.aiming.Aiming", "+env.kwargs.swapped=true", "algo.batch_size=256"
    # Alone, the best is to stand still, which costs 10/3.
    assert Lab(*task, "algo.gamma=0", "model.policy._target_=talking.TalkingActor").learns(goal=-1, env_steps=10_000)


@pytest.mark.slow
def test_the_documented_encoder_and_loss_train_on_a_remote_runner_and_load(own_project, tmp_path):
    page = write_out("extending.md", own_project)
    command, *_ = re.findall(r"python src/main.py (.*)", page)
    env = "env=custom", "env.factory=toy_envs.factories.observing", "+env.kwargs.space=nested"

    summary = convoy.train(convoy.compose(*shlex.split(command), *env, "experiment=debug", f"run_dir={tmp_path}/run"))

    last = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["runners"] == 1
    assert last["kl_penalty"] == pytest.approx(0.5 * last["kl"], rel=1e-3)
    assert 0 < last["attention_peak"] < 1
    with pytest.raises(convoy.Refusal, match="trust=True"):
        convoy.load(summary["run_dir"])
    policy = convoy.load(summary["run_dir"], trust=True)
    game = policy.make_env()
    actions = policy.act(game.reset(seed=0)[0])
    assert [action in game.action_space(agent) for agent, action in actions.items()] == [True, True]


class Constant(torch.nn.Module):
    """A critic or a mixer."""

    def __init__(self, *_, start: float):
        super().__init__()
        self.level = torch.nn.Parameter(torch.tensor(start))
        self.scalars = {"level": self.level}

    def forward(self, seen, _):
        return self.level + (seen.sum(-1) if isinstance(seen, torch.Tensor) else torch.zeros(seen.alive.shape))


@pytest.mark.parametrize(("algo", "part"), [("ppo", "critic"), ("vdn", "mixer")])
def test_an_own_critic_or_mixer_gets_its_keys_learns_and_logs(algo, part, monkeypatch):
    monkeypatch.setitem(sys.modules, "own_parts", sys.modules[__name__])
    keys = f"algo.{part}._target_=own_parts.Constant", f"+algo.{part}.start=40"
    assert 0 < abs(Lab("experiment=debug", f"algo={algo}", *keys).iterate()["level"] - 40) < 0.1


def test_an_encoder_of_the_wrong_width_is_refused_before_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "own_parts", sys.modules[__name__])
    with pytest.raises(
        convoy.Refusal, match=r"must return \[batch, width\] = \[4, 64\], but Unchanged returned \[4, 4\]"
    ):
        convoy.check(convoy.compose("model.encoder._target_=own_parts.Unchanged"))


class Unchanged(torch.nn.Identity):
    pass
