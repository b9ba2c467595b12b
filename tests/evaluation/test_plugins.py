"""A user's own environment and model have every hook that traffic has."""

import json
import shutil
from dataclasses import replace
from types import MappingProxyType

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn

import convoy
from convoy.export.graph import ExportGraph
from convoy.launch import modes
from convoy.models.policies import Actor
from convoy.plugin import EnvPlugin, plugin_of
from convoy.reports.records import find_runs
from convoy_envs.batch_env import EnvSpec, Sight
from toy_envs.showcase import Showcase

HERE = "evaluation.test_plugins"
LOTTERY = "env=two_step", f"env._target_={HERE}.Lottery", "+env.pay=1", "+env.town=north", "+env.luck=2"
MODEL = f"model.encoder._target_={HERE}.SumEncoder", f"model.policy._target_={HERE}.Picker", "model.agent_id=false"
OWN = *LOTTERY, *MODEL, "model.normalise_observations=false", "stop.iterations=1"


class LotteryPlugin(EnvPlugin):
    scenario_keys = ("town",)
    flattering_metrics = MappingProxyType({"luck": "the draw was rigged"})

    def keys_replaced_by(self, given, saved):
        return {"luck": 0} if "town" in given else {}

    def after_evaluation(self, run_dir, folder):
        summary = json.loads((folder / "summary.json").read_text())
        (run_dir / "winnings.txt").write_text(f"{folder.name} {summary['eval']['return']:g}")


class Lottery(Showcase):
    convoy_plugin = f"{HERE}.LotteryPlugin"

    def __init__(self, copies: int, pay: float, town: str, luck: float):
        super().__init__(copies, pay)
        self.luck = luck
        self.spec = EnvSpec(["solo"], [spaces.Box(0, 1, (2,))], [spaces.Discrete(2)])

    def step(self, actions):
        step = super().step(actions)
        step.metrics = {copy: {"luck": self.luck} for copy in np.flatnonzero(step.episode_end)}
        return step

    def _sight(self):
        return Sight([np.zeros((self.copies, 1, 2), np.float32)])


class SumEncoder(nn.Linear):
    def __init__(self, space, width, model):
        super().__init__(1, width)

    def forward(self, obs):
        return super().forward(obs.sum(-1, keepdim=True))


class Picker(Actor):
    """Picks the largest of any number of offers."""

    fits_any_shape = True

    def __init__(self, policy, model, head):
        super().__init__(policy, model, head)
        self.head.output = nn.Linear(self.width, 1)

    def _scored(self, obs, features, acting, rows=None):
        return obs + self.head(features)

    def action_space_for(self, agent, shape):
        return spaces.Discrete(shape[0])

    def export_graph(self, ports, exploration):
        return PickerGraph(ports)


class PickerGraph(ExportGraph):
    def __init__(self, ports):
        ports.inputs = [replace(ports.inputs[0], shape=("offers",))]
        super().__init__(ports, {"offers": (3, torch.export.Dim("offers"))}, {"picks": True})

    def forward(self, *inputs):
        return (inputs[0].argmax(-1),)


def test_the_plug_in_follows_each_evaluation_and_replaces_keys(trained, capsys):
    run = trained(*OWN)
    assert (run / "winnings.txt").read_text().startswith("eval ")
    modes.evaluate([f"run_dir='{run}'", "eval.name=rich", "env.pay=10", "eval.episodes=4"])
    assert (run / "winnings.txt").read_text() == "rich 15"  # (0 + 10 + 20 + 30) / 4
    assert "Since the draw was rigged, the policy does not count as beating random" in capsys.readouterr().out
    assert modes.evaluate([f"run_dir='{run}'", "env.town=south"])["eval"]["luck"] == 0
    assert "rigged" not in capsys.readouterr().out


def test_a_report_imports_a_users_plug_in_only_with_trust(trained, capsys):
    run = trained(*OWN)
    assert [type(it.plugin) for it in find_runs(run)] == [EnvPlugin]
    modes.report([f"runs='{run}'", "trust=true"])
    assert "two_step env.town=north: the draw was rigged under algo=ppo; random" in capsys.readouterr().out


def test_a_plug_in_that_is_none_is_refused(monkeypatch):
    monkeypatch.setattr(f"{HERE}.Lottery.convoy_plugin", f"{HERE}.Picker")
    with pytest.raises(convoy.Refusal, match=r"Lottery\.convoy_plugin must be a subclass of convoy\.EnvPlugin"):
        plugin_of({"_target_": f"{HERE}.Lottery"})


def test_a_shipped_policy_of_the_users_needs_trust_and_follows_the_observations(trained, own_project):
    shutil.copytree(trained(*OWN), own_project / "envs/lottery/shipped/picker")
    with pytest.raises(convoy.Refusal, match="trust=True"):
        convoy.load("shipped://picker")
    policy = convoy.load("shipped://picker", trust=True, greedy=True)
    assert policy.act({"ann": np.array([1.0, 0, 0, 7, 2]), "bob": np.array([0.0, 3, 1, 0, 0])}) == {"ann": 3, "bob": 1}


def test_a_users_model_exports_its_own_graph(trained):
    folder = modes.export([f"run_dir='{trained(*OWN)}'"])
    about = json.loads((folder / "shared.json").read_text())
    assert (about["picks"], about["inputs"]["obs"]["shape"]) == (True, ["rows", "offers"])
    offers = np.array([[1, 0, 0, 7, 2]], np.float32)
    assert onnxruntime.InferenceSession(folder / "shared.onnx").run(None, {"obs": offers})[0].tolist() == [3]


def lottery(copies):
    return Lottery(copies, pay=1, town="north", luck=0)


def test_a_factory_need_not_repeat_the_plug_in_of_what_it_builds(trained):
    run = trained("env=custom", f"env.factory={HERE}.lottery", "stop.iterations=1")
    assert (run / "winnings.txt").read_text().startswith("eval ")
