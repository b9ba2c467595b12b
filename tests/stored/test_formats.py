"""Run folders of every released format still open. formats/make.py wrote them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
import yaml

import convoy
from convoy import cli
from convoy.config.locations import source_root
from convoy.reports.records import find_runs
from convoy.runs import tensor_files
from convoy.runs.files import FORMAT
from convoy.stored import read
from runs.tools import iterations, rows, summary, train
from stored.formats.make import RUNS, actions, in_folder

FORMATS = Path(__file__).parent / "formats"
OLD_FORMATS = [1, *range(3, FORMAT)]  # 2 was never released
OURS = [name for name in RUNS if not name.startswith("rllib")]  # RLlib's own keep pickles, and have no export
OLD_RUNS = [(number, name) for number in OLD_FORMATS for name in RUNS if (FORMATS / str(number) / name).is_dir()]
QUICK = [(1, "ppo"), (1, "iql")]  # they need every upgrade step, of the config, the weights and the replay

every_old_format = pytest.mark.parametrize("number", OLD_FORMATS)


def copy_of(number, name, tmp_path):
    """The folder, and what make.py noted beside it."""
    folder = shutil.copytree(FORMATS / str(number) / name, tmp_path / name)
    return folder, json.loads((folder / "expected.json").read_text())


def saved_values(run_dir):
    return yaml.safe_load((run_dir / "config.yaml").read_text())


def adam_steps(checkpoint):
    state = safetensors.torch.load_file(checkpoint / "learner.safetensors")
    return {name: int(value) for name, value in state.items() if name.endswith("/step")}


@pytest.mark.parametrize(
    ("number", "name"), [pytest.param(*run, marks=[pytest.mark.slow] * (run not in QUICK)) for run in OLD_RUNS]
)
def test_an_old_run_acts_and_scores_as_it_did_and_resumes_with_its_own_command(number, name, tmp_path):
    run_dir, expected = copy_of(number, name, tmp_path)
    np.testing.assert_allclose(actions(run_dir, expected["observations"]), expected["actions"], atol=1e-5)
    assert cli.main(["mode=eval", f"run_dir={run_dir}", "env.baselines=[]", *["trust=true"] * (name not in OURS)]) == 0
    again = json.loads((run_dir / "eval/summary.json").read_text())["eval"]
    assert again["return"] == pytest.approx(summary(run_dir)["eval"]["return"], rel=1e-4)
    assert (run_dir / "traffic/report.html").is_file() == (name in ("sumo", "any_junction"))

    settings, earlier = read.config(run_dir).values["algo"], rows(run_dir)
    assert all(settings[key] == it for key, it in saved_values(run_dir)["algo"].items() if "convoy." not in str(it))
    assert cli.main(in_folder([*expected["command"], "stop.iterations=3", "eval.episodes=0"], run_dir)) == 0
    assert iterations(run_dir) == [1, 2, 3]
    assert summary(run_dir)["env_steps"] == pytest.approx(48, abs=int(name == "rllib_sac"))  # it can overshoot
    assert (saved_values(run_dir)["algo"], rows(run_dir)[:2]) == (settings, earlier)
    if "replay_steps" in earlier[-1]:
        assert rows(run_dir)[-1]["replay_steps"] >= earlier[-1]["replay_steps"] + 16
    if name in OURS:
        before, after = (adam_steps(run_dir / "checkpoints" / it) for it in ("00000002", "00000003"))
        assert before or name == "qmix_tuned"  # which is still in its warm-up
        assert all(after[key] > steps for key, steps in before.items())
    if (number, name) in QUICK:  # what the upgrade has written opens too
        assert cli.main(in_folder([*expected["command"], "stop.iterations=4", "eval.episodes=0"], run_dir)) == 0


@pytest.mark.slow
def test_an_old_run_is_exported(tmp_path):
    run_dir, _ = copy_of(1, "gru", tmp_path)
    assert cli.main(["mode=export", f"run_dir={run_dir}"]) == 0
    files = list(run_dir.glob("export/*.onnx"))
    assert len(files) == len(convoy.load(run_dir, trust=True).saved.grouping.policies)
    assert all(onnxruntime.InferenceSession(file).get_outputs() for file in files)


@pytest.mark.slow
def test_runs_of_all_formats_are_reported_together(tmp_path, capsys):
    assert [run.status for run in find_runs(FORMATS)] == ["finished"] * len(list(FORMATS.rglob("summary.json")))
    for number in (*OLD_FORMATS, FORMAT):
        copy_of(number, "qmix", tmp_path / str(number))
    assert cli.main(["mode=report", f"runs={tmp_path}"]) == 0
    assert "Compared {0} of {0} runs".format(len(OLD_FORMATS) + 1) in capsys.readouterr().out


@pytest.mark.slow
@every_old_format
def test_an_old_sweep_has_nothing_to_repeat_and_can_be_extended(number, tmp_path, capsys):
    folder, expected = copy_of(number, "sweep", tmp_path)
    assert cli.main(in_folder(expected["command"], folder)) == 0
    assert "Jobs: 2, to run: 0" in capsys.readouterr().out
    assert cli.main(in_folder([*expected["command"], "stop.iterations=4"], folder)) == 0
    assert [iterations(job) for job in folder.glob("*/")] == [[1, 2, 3, 4]] * 2


@pytest.mark.slow
@every_old_format
def test_an_old_search_goes_on_with_the_settings_of_its_first_trials(number, tmp_path):
    folder, expected = copy_of(number, "search", tmp_path)
    earlier = json.loads((folder / "search.json").read_text())["trials"]
    assert cli.main(in_folder([*expected["command"], "search.trials=3"], folder)) == 0
    *kept, added = json.loads((folder / "search.json").read_text())["trials"]
    assert (kept, added["status"]) == (earlier, "finished")
    first, last = (
        read.config(folder / name).values["algo"] | {"lr": 0, "gamma": 0} for name in ("trial-000", "trial-002")
    )
    assert first == last


def test_an_old_ddpg_policy_still_explores_with_random_choices():
    assert not convoy.load(FORMATS / "3/facmac").saved.actors.policies[0].head.gumbel


def test_an_old_replay_of_turns_keeps_its_decisions_and_rewards():
    file = FORMATS / "1/iql/checkpoints/00000002/replay-0.safetensors"
    old, new = safetensors.torch.load_file(file), read.tensors(file)
    for name in ("frames/acting", "steps/reward", "steps/terminated"):
        assert torch.equal(new[name][2:], old[name])  # after a row for each player
        assert not new[name][:2].any()


@pytest.mark.parametrize("file", ["config.yaml", "summary.json", "checkpoints/00000002/checkpoint.json"])
def test_a_newer_format_is_refused_by_number_and_left_as_it_is(file, tmp_path, capsys):
    run_dir, expected = copy_of(FORMAT, "ppo", tmp_path)
    newer = json.dumps(yaml.safe_load((run_dir / file).read_text()) | {"format": 99})
    (run_dir / file).write_text(newer)
    assert cli.main(in_folder([*expected["command"], "stop.iterations=3", "force=true"], run_dir)) == 2
    assert f"has format 99, and this Convoy reads up to {FORMAT}" in capsys.readouterr().err
    assert ((run_dir / file).read_text(), iterations(run_dir)) == (newer, [1, 2])


def test_a_policy_for_the_shorter_table_of_movements_acts_the_same_when_a_run_starts_from_it(tmp_path):
    origin, expected = copy_of(3, "any_junction", tmp_path)
    wider = ["model.encoder.units=11", "algo.lr=0", "stop.iterations=1"]
    train(heir := tmp_path / "heir", *expected["command"], f"init_from={origin}", *wider)
    with pytest.raises(convoy.Refusal, match=r"Set env\.movement_quantities=35"):
        convoy.load(origin).saved.move_to(convoy.load(heir).saved.spec)
    old, new = (convoy.load(it) for it in (origin, heir))
    table = np.random.default_rng(0).exponential(size=(9, 62 + 4)).astype(np.float32)
    table[:, [0, -4, -3, -2, -1]] = np.random.default_rng(0).integers(1, 4, (9, 5))
    shorter = np.delete(table, slice(35, 62), axis=1)
    assert new.probabilities({0: table})[0] == pytest.approx(old.probabilities({0: shorter})[0], rel=1e-6)


def test_a_run_resumes_though_the_users_own_file_still_names_a_class_that_has_moved(tmp_path, monkeypatch):
    run_dir, expected = copy_of(1, "ppo", tmp_path)
    (tmp_path / "conf/algo").mkdir(parents=True)
    ours = (source_root().parent / "conf/algo/ppo.yaml").read_text()
    assert "LocalCritic" in ours
    (tmp_path / "conf/algo/ppo.yaml").write_text(ours.replace("LocalCritic", "OwnCritic"))
    monkeypatch.setenv("CONVOY_CONFIG_PATH", str(tmp_path / "conf"))
    assert cli.main(in_folder([*expected["command"], "stop.iterations=3", "eval.episodes=0"], run_dir)) == 0
    assert iterations(run_dir) == [1, 2, 3]


def keys_in(node, prefix=""):
    if not isinstance(node, dict):
        return {f"{prefix} = {node}" if prefix.endswith(("_target_", "_schema_")) else prefix}
    return {key for name, branch in node.items() if name != "versions" for key in keys_in(branch, f"{prefix}/{name}")}


def layout_of(run_dir):
    """The names of all that is stored: files, keys, classes and tensors."""
    names = {"config.yaml" + key for key in keys_in(saved_values(run_dir))}
    names |= {"summary.json/" + key for key in summary(run_dir)}
    for file in (run_dir / "checkpoints/00000002").iterdir():
        if file.suffix == ".json":
            names |= {file.name + key for key in keys_in(json.loads(file.read_text()))}
        else:
            tensors = tensor_files.load(file).items()
            names |= {f"{file.name}/{name} {tensor.dtype} {tensor.ndim}" for name, tensor in tensors}
    return names


# A change to any other algorithm's names or keys already fails the test of its old runs.
@pytest.mark.parametrize("name", ["ppo", "gru", "qmix", "mat", "hasac", "pool", "sumo"])
def test_what_is_stored_changes_only_with_the_formats_number(name, tmp_path):
    """If this fails, add a step to stored/upgrades.py, and run formats/make.py."""
    train(tmp_path, *RUNS[name])
    kept = FORMATS / str(FORMAT) / name
    assert layout_of(tmp_path) == layout_of(kept)
    assert all(saved_values(tmp_path)[group] == saved_values(kept)[group] for group in ("env", "algo", "model"))


TRIAL = """
UPGRADES[max(UPGRADES) + 1] = Upgrade(
    added=[Added("algo.warm_start", False, lambda config: "critic" in config["algo"])],
    renamed_tensors={"network/critic.": "network/baseline.", "optimiser/critic.": "optimiser/baseline."},
)
FORMAT = max(UPGRADES)
"""


@pytest.mark.slow
@pytest.mark.parametrize("upgraded", [True, False])
def test_a_renamed_critic_and_a_new_key_need_one_upgrade_step(upgraded, tmp_path):
    project = tmp_path / "project"
    for part in ("src", "conf"):
        shutil.copytree(source_root().parent / part, project / part)

    def edit(file, old, new):
        text = (project / file).read_text()
        assert old in text
        (project / file).write_text(text.replace(old, new))

    edit("src/convoy/models/critics.py", "LocalCritic", "AgentCritic")
    for file in ("base", "ppo"):
        edit(f"src/convoy/algorithms/on_policy/{file}.py", "self.critic", "self.baseline")
    edit("src/convoy/config/algorithms.py", "    huber_delta:", "    warm_start: bool\n    huber_delta:")
    edit("conf/algo/ppo.yaml", "LocalCritic", "AgentCritic\nwarm_start: true")
    edit("src/convoy/stored/upgrades.py", "LocalCritic", "AgentCritic")
    if upgraded:
        row = '"convoy.models.critics.LocalCritic": "convoy.models.critics.AgentCritic",'
        edit("src/convoy/stored/upgrades.py", "\nRENAMED = {", "\nRENAMED = {" + row)
        edit("src/convoy/stored/upgrades.py", "FORMAT = max(UPGRADES)\n", TRIAL)

    run_dir, expected = copy_of(1, "ppo", tmp_path)
    program = [sys.executable, "src/main.py", *in_folder([*expected["command"], "stop.iterations=3"], run_dir)]
    done = subprocess.run(program, cwd=project, capture_output=True, text=True, check=False)
    assert done.returncode == (0 if upgraded else 2), done.stderr
    if upgraded:
        assert saved_values(run_dir)["algo"]["warm_start"] is False
        steps = adam_steps(run_dir / "checkpoints/00000003")
        assert any("baseline." in name for name in steps)
        assert len(set(steps.values())) == 1  # the critic's Adam has gone on like the actors'
