"""What a run's folder gives back is what was trained, and nothing in it is lost or swapped without a word."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import convoy
from convoy import cli
from convoy.runs import tensor_files
from runs.tools import saved, summary, train
from toy_envs import lamps

BRIEF = "use_tuned=false", "algo.epochs=1", "algo.minibatches=1"  # where it does not matter what is learned
BASE = "eval.episodes=0", "use_tuned=true"  # with these, `trained` gives the run that `train` would
LEARNING = [*lamps.QUICK, "stop.iterations=5", "eval.episodes=4"]


def evaluated(run_dir, *overrides, folder="eval"):
    assert cli.main(["mode=eval", f"run_dir={run_dir}", *overrides]) == 0
    return json.loads((run_dir / folder / "summary.json").read_text())


def played(policy):
    env, total = policy.make_env(), 0.0
    obs, _ = env.reset(seed=0)
    while env.agents:
        obs, rewards, *_ = env.step(policy.act(obs))
        total += sum(rewards.values())
    return total


@pytest.fixture
def experiment(own_conf):
    return lambda text: own_conf("experiment/own.yaml", f"defaults: [debug]\n{text}") or "experiment=own"


def test_any_value_comes_back_as_it_was(experiment, tmp_path, monkeypatch):
    values = {
        "{7: a, '1': b, 2.5: c, true: d}": {7: "a", "1": "b", 2.5: "c", True: "d"},
        "[.inf, -.inf, 1.0e-300, null]": [math.inf, -math.inf, 1e-300, None],
        "['1e3', '010', 'null', 'no', '2026-01-02', ' é ']": ["1e3", "010", "null", "no", "2026-01-02", " é "],
        r"'costs \${usd}'": "costs ${usd}",
        "!!binary aGk=": b"hi",
    }
    text, value = f"[{', '.join(values)}]", list(values.values())
    typed = [experiment(f"env:\n  kwargs:\n    anything: {text}"), *lamps.overrides("Lamps"), "stop.iterations=1"]
    train(run_dir := tmp_path / "run", *typed)
    given, build = [], lamps.Lamps.__init__
    monkeypatch.setattr(lamps.Lamps, "__init__", lambda self, anything: given.append(anything) or build(self))
    convoy.load(run_dir).make_env()
    evaluated(run_dir, "eval.episodes=1")
    train(run_dir, *typed, "stop.iterations=2")
    assert {repr(one) for one in given} == {repr(value)}


def test_infinity_on_the_command_line_is_saved(tmp_path):
    train(tmp_path, *lamps.overrides("Lamps", anything="inf"), "stop.iterations=1")
    assert "anything: .inf" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize("name", ["ClassActions", "EnumObservations"])
def test_spaces_whose_keys_are_no_text(name, tmp_path):
    assert train(tmp_path, *lamps.overrides(name), *LEARNING)["eval"]["return"] == 8
    assert evaluated(tmp_path)["eval"]["return"] == played(convoy.load(tmp_path)) == 8


@pytest.mark.slow
def test_a_policy_with_enums_for_keys_is_exported(tmp_path):
    train(tmp_path, *lamps.overrides("EnumActions"))
    assert cli.main(["mode=export", f"run_dir={tmp_path}"]) == 0
    assert "Hand.LEFT" in (tmp_path / "export/shared.json").read_text()


def test_results_without_checkpoints_are_not_overwritten_by_another_config(trained):
    run_dir = trained(*BASE)
    shutil.rmtree(run_dir / "checkpoints")
    before = summary(run_dir)
    with pytest.raises(convoy.Refusal, match=r"no checkpoint left.*seed was 0 and is now 1.*force=true"):
        train(run_dir, "seed=1")
    assert summary(run_dir) == before
    assert train(run_dir, "seed=1", "force=true")["id"] != before["id"]


def test_a_damaged_config_is_refused_and_force_goes_on(trained):
    run_dir = trained(*BASE)
    (run_dir / "config.yaml").write_text("env: [")
    with pytest.raises(convoy.Refusal, match=r"damaged.*force=true"):
        train(run_dir, "stop.iterations=4")
    assert train(run_dir, "stop.iterations=4", "force=true")["iterations"] == 4


def test_broken_lines_of_metrics_are_skipped_with_a_note(trained, capsys):
    run_dir = trained(*BASE)
    broken = ["", '{"iteration": 2, "env_st', "[1]", "\0\0\0"]
    first, *rest = (file := run_dir / "metrics.jsonl").read_text().splitlines()
    file.write_text("\n".join([first, *broken, *rest]))
    assert train(run_dir, "stop.iterations=4")["status"] == "finished"
    assert "4 blank or broken line(s), from line 2" in capsys.readouterr().err
    assert [json.loads(row)["iteration"] for row in file.read_text().splitlines() if row not in broken] == [1, 2, 3, 4]


def test_a_checkpoint_is_kept_at_each_multiple_and_any_can_be_used(tmp_path):
    train(run_dir := tmp_path / "run", "stop.iterations=8", "checkpoint.keep=1", "checkpoint.keep_every=150", *BRIEF)
    assert saved(run_dir) == [3, 5, 8]  # 192, 320 and 512 steps are the first at or past 150, 300 and 450
    folder = run_dir / "checkpoints/00000003"
    kept = tensor_files.load(folder / "policy.safetensors")["policies.0.head.output.weight"]
    train(tmp_path / "heir", f"init_from={folder}", "algo.lr=0", "stop.iterations=1", *BRIEF)
    same = [convoy.load(run_dir, checkpoint=choice) for choice in (3, folder)]
    for policy in (*same, convoy.load(folder), convoy.load(tmp_path / "heir")):
        assert policy.saved.actors.policies[0].head.output.weight.equal(kept)
    assert not convoy.load(run_dir).saved.actors.policies[0].head.output.weight.equal(kept)
    with pytest.raises(convoy.Refusal, match="has kept: 3, 5, 8"):
        convoy.load(run_dir, checkpoint=4)


def test_named_evaluations_are_all_kept(tmp_path):
    train(tmp_path, "env=two_step", "eval.episodes=2")
    for name, episodes in (("rush hour", 3), ("1.10", 4)):
        evaluated(tmp_path, f"eval.name={name}", f"eval.episodes={episodes}", folder=f"evals/{name}")
    found = {file.parent.name: json.loads(file.read_text()) for file in tmp_path.glob("eval*/**/summary.json")}
    assert {name: it["eval"]["episodes"] for name, it in found.items()} == {"eval": 2, "rush hour": 3, "1.10": 4}
    assert cli.main(["mode=eval", f"run_dir={tmp_path}", "eval.name=../checkpoints"]) == 2


def test_a_best_checkpoint_that_is_damaged_is_named(tmp_path, capsys):
    worst_is_best = "checkpoint.goal=min", "eval.every_env_steps=1", "eval.greedy=false"
    train(tmp_path, *lamps.overrides("Lamps"), *LEARNING, *worst_is_best)
    best = tmp_path / "checkpoints" / summary(tmp_path)["checkpoint"]
    assert best.name != "00000005"
    (best / "policy.safetensors").write_bytes((best / "policy.safetensors").read_bytes()[:100])
    for use in (convoy.load, evaluated):
        capsys.readouterr()
        use(tmp_path)
        assert f"The best checkpoint, {best}, is damaged or gone, so 00000005 is used" in capsys.readouterr().err


def test_a_replay_that_is_missing_is_named(tmp_path, capsys):
    train(tmp_path, "algo=qmix")
    (tmp_path / "checkpoints/00000003/replay-0.safetensors").unlink()
    train(tmp_path, "algo=qmix", "stop.iterations=4")
    assert "replay is missing (replay-0.safetensors)" in capsys.readouterr().out


@pytest.mark.parametrize("text", ["1.10", "2024_01", "007", "1e3", "true", "my résumé (2) a=b"])
def test_a_path_is_the_text_as_typed(text):
    assert convoy.compose(f"run_dir={text}", f"init_from={text}").run_dir == text


@pytest.mark.parametrize("text", ["1.10", "my résumé (2) a=b"])
def test_a_run_is_written_and_found_under_the_name_as_typed(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(text, "env=two_step", "stop.iterations=1")
    assert [path.name for path in tmp_path.iterdir()] == [text]
    assert evaluated(Path(text), "eval.episodes=1")["checkpoint"] == "00000001"


@pytest.mark.parametrize("line", ["run_dir=", "run_dir=''", "init_from=", "mode=eval run_dir=", "mode=report runs="])
def test_an_empty_path_is_refused(line, capsys):
    assert cli.main(["experiment=debug", *line.split()]) == 2
    assert "is empty" in capsys.readouterr().err


def test_the_check_refuses_what_the_run_would(trained, tmp_path, capsys):
    run_dir = trained(*BASE)
    for typed, said in (
        ([f"init_from={run_dir}", "model.hidden=[5]"], "differs in"),
        ([f"init_from={run_dir}", "algo=qmix"], "another family"),
        ([f"init_from={tmp_path}"], "no whole checkpoint"),
        ([f"run_dir={run_dir}", "seed=1"], "another config"),
    ):
        assert cli.main(["mode=check", "experiment=debug", *typed]) == 2
        assert said in capsys.readouterr().err
    assert cli.main(["mode=check", "experiment=debug", f"init_from={run_dir}"]) == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_loaded_policy_refuses_what_training_would(bad, trained):
    run_dir = trained(*BASE)
    with pytest.raises(convoy.Refusal, match=r"agent 'pole_1'.*to be finite"):
        convoy.load(run_dir).act({"pole_0": np.zeros(4), "pole_1": np.array([0, bad, 0, 0])})


def test_one_lucky_episode_does_not_reach_the_goal(tmp_path):
    """The first episode pays 80, and all others nothing: the first ten have a mean of 8."""
    keys = [*lamps.overrides("Lucky"), "env.copies=1", "algo.batch_size=4", "stop.iterations=12", *BRIEF]
    assert train(tmp_path / "high", *keys, "stop.return=9")["stopped_by"] == "iterations"
    outcome = train(tmp_path / "low", *keys, "stop.return=0")
    assert (outcome["stopped_by"], outcome["iterations"]) == ("return", 10)
