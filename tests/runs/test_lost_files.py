"""No result is lost or overwritten, and a run that has lost its folder stops."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import convoy
from convoy import cli
from runs.tools import command, iterations, rows, saved, summary, train

EVALUATED = "env=two_step", "use_tuned=false", "algo.epochs=1", "eval.episodes=1"


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@contextmanager
def read_only(folder):
    """For root too."""
    folder.chmod(0o555)
    is_mounted = os.access(folder, os.W_OK)
    if is_mounted and subprocess.run(["mount", "--bind", "-o", "ro", folder, folder], check=False).returncode:
        pytest.skip("this root can neither be kept out nor mount")
    try:
        yield
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)
        folder.chmod(0o755)


def test_an_unnamed_evaluation_keeps_the_one_that_it_replaces(tmp_path):
    train(tmp_path, *EVALUATED)
    for episodes in (2, 3):
        assert cli.main(["mode=eval", f"run_dir={tmp_path}", f"eval.episodes={episodes}"]) == 0
    files = [*sorted(tmp_path.glob("evals/*/summary.json")), tmp_path / "eval/summary.json"]
    assert sorted(json.loads(file.read_text())["eval"]["episodes"] for file in files[:-1]) == [1, 2]
    assert json.loads(files[-1].read_text())["eval"]["episodes"] == 3


def test_a_finished_run_without_its_checkpoints_is_left_as_it_is(tmp_path, capsys):
    result = train(tmp_path, *EVALUATED)
    shutil.rmtree(tmp_path / "checkpoints")
    before = contents(tmp_path)
    assert train(tmp_path, *EVALUATED) == result
    assert "use a new run_dir" in capsys.readouterr().out
    for change in ("stop.iterations=9", "eval.episodes=2"):
        with pytest.raises(convoy.Refusal, match="no checkpoint left"):
            train(tmp_path, *EVALUATED, change)
    assert contents(tmp_path) == before


def test_a_run_whose_folder_is_now_anothers_writes_nothing_there(tmp_path):
    run, other = tmp_path / "run", tmp_path / "other"
    train(other, "seed=1", "checkpoint.seconds=0")

    def swap(row):
        shutil.rmtree(run)
        shutil.copytree(other, run)

    with pytest.raises(RuntimeError, match="has been deleted, moved or replaced"):
        train(run, "checkpoint.seconds=0", "checkpoint.keep=1", "stop.iterations=9", listeners=[swap])
    assert contents(run) == contents(other)


class Meddler(convoy.Callback):
    stack = ExitStack()

    def __init__(self, deed: str, hook: str):
        self.deed, self.hook = deed, hook

    def on_iteration_end(self, run, row):
        if self.hook == "iteration" and row["iteration"] == 2:
            self.meddle(run.run_dir)

    def on_evaluation_end(self, run, result, final):
        if self.hook == "evaluation":
            self.meddle(run.run_dir)

    def meddle(self, folder):
        if self.deed == "rename":
            folder.rename(folder.with_name("elsewhere"))
        else:
            self.stack.enter_context(read_only(folder))


@pytest.mark.parametrize(
    ("deed", "said", "hook"),
    [
        ("rename", "moved", "iteration"),
        ("rename", "moved", "evaluation"),
        ("protect", "can no longer be written", "evaluation"),
    ],
)
def test_a_run_that_has_lost_its_folder_stops_with_one_sentence(deed, said, hook, tmp_path, capsys):
    keys = [f"callbacks.it.{it}" for it in (f"_target_={__name__}.Meddler", f"deed={deed}", f"hook={hook}")]
    with Meddler.stack:
        assert cli.main(command(tmp_path / "run", *keys, *EVALUATED)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line
    assert (tmp_path / "run").exists() == (deed != "rename")


def test_a_tournament_that_could_not_be_written_is_refused_before_it_is_played(tmp_path, capsys):
    train(tmp_path / "run", "checkpoint.seconds=0")
    with read_only(tmp_path):
        assert cli.main(["mode=tournament", f"runs={tmp_path}", "eval.episodes=1000000"]) == 2
    assert "Cannot write in" in capsys.readouterr().err


class TermAt(convoy.Callback):
    iteration = None

    def on_episode_end(self, run, episode):
        if run.progress.iteration == TermAt.iteration:
            TermAt.iteration = None
            signal.raise_signal(signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.parametrize("iteration", [2, 3])
def test_an_evaluation_that_a_signal_cut_short_is_made_up_for(iteration, tmp_path):
    keys = "algo.batch_size=512", "env.copies=8", "eval.every_env_steps=1024", "eval.selection_episodes=4"
    keys += "eval.max_steps=60", "eval.greedy=true", "env.baselines=[]"
    keys += (f"callbacks.it._target_={__name__}.TermAt", "eval.episodes=2")
    whole = train(tmp_path / "whole", *keys)
    TermAt.iteration = iteration
    with pytest.raises(convoy.Interrupted):
        train(run := tmp_path / "run", *keys)
    assert (saved(run)[-1], "selection/return" in rows(run)[-1]) == (iteration, False)
    train(run, *keys)
    assert iterations(run) == [1, 2, 3]
    assert rows(run)[iteration - 1]["selection/return"] == rows(tmp_path / "whole")[iteration - 1]["selection/return"]
    if iteration == 3:
        assert (summary(run)["checkpoint"], summary(run)["eval"]) == (whole["checkpoint"], whole["eval"])
        assert whole["checkpoint"] == "00000003"


@pytest.mark.parametrize(
    "typed",
    [
        "mode=eval run_dir={run}",
        "mode=tournament runs={run}",
        "mode=check algo=rllib_ppo env.n_agents=2 init_from={run}",
        "mode=check env.n_agents=2 grouping=competitive eval.opponents=[{run}]",
        "mode=check env.n_agents=2 grouping=competitive opponents=fixed opponents.runs=[{run}]",
    ],
)
def test_no_command_opens_a_pickle_without_trust_whatever_the_folder_says(typed, tmp_path, capsys):
    run = shutil.copytree(Path(__file__).parents[1] / "stored/formats/3/rllib_ppo", tmp_path / "run")
    with (run / "config.yaml").open("a") as file:
        file.write("trust: true\n")
    assert cli.main(typed.format(run=run).split()) == 2
    assert "add trust=true" in capsys.readouterr().err
