"""The files and the command of docs/extending.md, taken from the page as they stand."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
import torch

import convoy
from convoy.config import locations
from harness import Lab

ROOT = Path(__file__).parents[1]


def test_the_documented_encoder_and_loss_train_on_a_remote_runner_and_load(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "extending.md").read_text()
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(locations, "project_root", lambda: tmp_path)
    monkeypatch.setattr(locations, "_PACKAGE", ROOT)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (command,) = re.findall(r"python src/main.py (.*)", page)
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
