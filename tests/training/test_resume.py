import json
import shutil

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from convoy import Refusal
from convoy.runs import tensor_files
from convoy.runs.folder import RunFolder
from runs.tools import iterations, rows, saved, summary, train

EVERY_ITERATION = "checkpoint.seconds=0"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("original")
    train(run_dir, EVERY_ITERATION)
    return run_dir


@pytest.fixture
def run_dir(original, tmp_path):
    """A finished run of three iterations, each with a checkpoint."""
    return shutil.copytree(original, tmp_path / "run")


def test_a_larger_budget_extends_a_finished_run(run_dir):
    before, first_rows = summary(run_dir), rows(run_dir)
    after = train(run_dir, "stop.iterations=5", "cluster.threads=1", "wandb.project=other", "checkpoint.keep=9")
    assert (after["status"], after["env_steps"], after["id"]) == ("finished", 5 * 64, before["id"])
    assert iterations(run_dir) == [1, 2, 3, 4, 5]
    assert rows(run_dir)[:3] == first_rows
    assert rows(run_dir)[3]["seconds"] > before["seconds"]


def test_a_budget_that_is_met_trains_no_more_and_evaluates_only_if_asked_anew(run_dir, capsys):
    first_rows = rows(run_dir)
    assert train(run_dir, "stop.iterations=2")["env_steps"] == 3 * 64
    assert train(run_dir, "eval.episodes=1")["eval"]["episodes"] == 1
    assert "Evaluating" in capsys.readouterr().out
    assert train(run_dir, "eval.episodes=1")["eval"]["episodes"] == 1
    assert "Evaluating" not in capsys.readouterr().out
    assert rows(run_dir) == first_rows


@pytest.mark.parametrize(
    ("override", "named"),
    [("algo.lr=0.5", "algo.lr was .* and is now 0.5"), ("seed=1", "seed was 0"), ("env.n_agents=2", "env.n_agents")],
)
def test_another_experiment_is_refused_by_name(run_dir, override, named):
    before = summary(run_dir)
    with pytest.raises(Refusal, match=f"{named}.*force=true"):
        train(run_dir, override)
    assert summary(run_dir) == before


def test_a_key_that_the_folder_lacks_is_a_change_unless_it_has_its_default(run_dir):
    config = yaml.safe_load((run_dir / "config.yaml").read_text())
    del config["algo"]["max_bad_updates"]
    (run_dir / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(Refusal, match=r"algo\.max_bad_updates"):
        train(run_dir, "algo.max_bad_updates=7")
    assert train(run_dir)["status"] == "finished"


def test_force_goes_on_with_a_change_that_fits_the_networks(run_dir):
    before = summary(run_dir), RunFolder(run_dir).config()
    with pytest.raises(Refusal, match="other networks"):
        train(run_dir, "force=true", "model.hidden=[3]", "stop.iterations=4")
    assert (summary(run_dir), RunFolder(run_dir).config()) == before
    train(run_dir, "force=true", "algo.lr=0.5", "stop.iterations=4")
    assert rows(run_dir)[-1]["lr"] == RunFolder(run_dir).config()["algo"]["lr"] == 0.5


@pytest.mark.parametrize("name", ["learner.safetensors", "checkpoint.json"])
def test_a_damaged_checkpoint_falls_back_and_its_iteration_is_logged_once(run_dir, name, capsys):
    file = run_dir / "checkpoints" / "00000003" / name
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    with (run_dir / "metrics.jsonl").open("ab") as metrics:
        metrics.write(b'{"iteration": 4, "env_st')
    train(run_dir, "stop.iterations=4")
    assert "00000003 is damaged" in (said := capsys.readouterr().out)
    assert "Resuming after iteration 2" in said
    assert iterations(run_dir) == [1, 2, 3, 4]
    events = EventAccumulator(str(run_dir / "tensorboard")).Reload().Scalars("iteration")
    assert [(event.step, event.value) for event in events] == [(64, 1), (128, 2), (192, 3), (256, 4)]


def test_a_run_with_no_whole_checkpoint_is_not_overwritten(run_dir):
    for file in run_dir.glob("checkpoints/*/policy.safetensors"):
        file.unlink()
    with pytest.raises(Refusal, match="Every checkpoint"):
        train(run_dir)


def test_a_folder_of_a_later_format_is_refused(run_dir):
    manifest = run_dir / "checkpoints" / "00000003" / "checkpoint.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(Refusal, match="Upgrade Convoy"):
        train(run_dir)


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true")
    with pytest.raises(Refusal, match="no run's folder"):
        train(tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine: true"


@pytest.mark.slow
def test_disk_use_is_bounded(tmp_path):
    settings = ("algo=qmix", EVERY_ITERATION, "checkpoint.keep=2", "checkpoint.keep_every=200")
    train(tmp_path, *settings, "stop.iterations=9")
    assert saved(tmp_path) == [4, 7, 8, 9]  # 256 and 448 env steps are the first past 200 and 400
    assert [file.parent.name for file in tmp_path.glob("checkpoints/*/replay*")] == ["00000009"]
    held = rows(tmp_path)[-1]["replay_steps"]

    train(tmp_path, *settings, "stop.iterations=10", "checkpoint.replay=false")
    assert rows(tmp_path)[-1]["replay_steps"] == held + 64
    assert not list(tmp_path.glob("checkpoints/*/replay*"))
    train(tmp_path, *settings, "stop.iterations=11")
    assert rows(tmp_path)[-1]["replay_steps"] == 64


@pytest.mark.slow
def test_the_best_checkpoint_outlives_pruning_and_a_resume(tmp_path):
    settings = (EVERY_ITERATION, "checkpoint.keep=1", "eval.every_env_steps=64", "eval.selection_episodes=2")
    train(tmp_path, *settings, "checkpoint.goal=min")  # the worst of a policy that learns is an early one
    result = train(tmp_path, *settings, "checkpoint.goal=min", "stop.iterations=6")
    best = min(reversed(rows(tmp_path)), key=lambda row: row["selection/return"])["iteration"]
    assert best < 6
    assert saved(tmp_path) == [best, 6]
    assert int(result["checkpoint"]) == best


def test_init_from_starts_a_new_run_from_anothers_weights(run_dir, tmp_path):
    result = train(tmp_path / "new", f"init_from={run_dir}", "seed=5", "stop.iterations=0")
    assert result["env_steps"] == 0
    assert result["id"] != summary(run_dir)["id"]
    ours, theirs = (RunFolder(path).checkpoints.best().folder for path in (tmp_path / "new", run_dir))
    weights = (tensor_files.load(folder / "policy.safetensors") for folder in (ours, theirs))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(("override", "cause"), [("algo=qmix", "another family"), ("model.hidden=[3]", "differs")])
def test_init_from_a_run_that_does_not_fit_is_refused(run_dir, tmp_path, override, cause):
    with pytest.raises(Refusal, match=cause):
        train(tmp_path / "new", f"init_from={run_dir}", override)
