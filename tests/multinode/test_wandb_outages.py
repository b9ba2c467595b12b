"""W&B's server goes away. The two longest waits have Convoy's real time limits. `pytest -s` shows the delays."""

import json
import os
import signal
import time
from functools import partial

import numpy as np
import pytest

import convoy
from convoy.rllib.stock.saved import SavedModules
from convoy.runs import tracking
from convoy.runs.folder import RunFolder
from runs.tools import Child, command, iterations, summary, train
from runs.wandb_tools import (
    ONLINE,
    logged_in,
    on_disk,
    printed_override,
    run_sync_line,
    stored,
    uploaded,
    use_settings,
    wandb_processes,
)
from wandb_server import OUTAGES

server = pytest.fixture(logged_in, autouse=True, name="server")
ONE_STEP = "algo.epochs=1", "algo.minibatches=1"  # for runs of many iterations


def child(tmp_path, *overrides):
    """Logged in as this process is."""
    login = {name: value for name, value in os.environ.items() if name.startswith("WANDB_")}
    return Child(tmp_path, command(tmp_path / "run", *ONLINE, *ONE_STEP, *overrides), partial(use_settings, login))


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_costs_under_a_minute_and_loses_nothing(outage, server, tmp_path, capsys, monkeypatch):
    if outage != "silent":  # which is the worst case, since every wait then runs to its end
        monkeypatch.setattr(tracking, "FINISH_SECONDS", 3)
    run_dir, times = tmp_path / "run", []

    def trouble(row):
        times.append(time.monotonic())
        if row["iteration"] == 2:
            while len(uploaded(server, run_dir)) < 2:
                assert time.monotonic() < times[-1] + 60
                time.sleep(0.05)
            server.go_away(outage)

    keys = *ONE_STEP, "stop.iterations=40", "eval.episodes=2", "wandb.log_checkpoint=true"
    result = train(run_dir, *ONLINE, *keys, listeners=[trouble])
    delay, output = time.monotonic() - times[-1], capsys.readouterr().out
    print(f"{outage}: the run ended {delay:.1f} s after its last iteration")
    assert delay < 60
    assert times[-1] - times[2] < 15  # training did not wait for the server
    assert wandb_processes(server) == []
    assert (summary(run_dir)["status"], len(uploaded(server, run_dir)), server.artifacts) == ("finished", 2, [])

    server.come_back()
    run_sync_line(output)
    assert iterations(run_dir) == list(range(1, 41))
    assert uploaded(server, run_dir) == on_disk(run_dir)
    assert json.loads(stored(server, run_dir).summary)["eval/return"] == result["eval"]["return"]
    assert sorted(artifact["artifactTypeName"] for artifact in server.artifacts) == ["model", "run_table"]  # any order
    assert train(tmp_path / "next", "env=two_step", printed_override(output))["status"] == "finished"


def test_an_outage_that_begins_as_the_results_go_up_costs_under_a_minute(server, tmp_path, capsys):
    run_dir, gone = tmp_path / "run", []

    def answer_once_more(**_):
        server.go_away("silent")
        gone.append(time.monotonic())
        return server.GetDefaultEntity()

    def trouble(_row):
        server.Viewer = answer_once_more

    keys = "eval.episodes=2", "wandb.log_checkpoint=true"
    train(run_dir, *ONLINE, *keys, listeners=[trouble])
    delay, output = time.monotonic() - gone[0], capsys.readouterr().out
    print(f"The run ended {delay:.1f} s after the server's last answer")
    assert delay < 60
    assert wandb_processes(server) == []

    del server.Viewer
    server.come_back()
    run_sync_line(output)
    assert uploaded(server, run_dir) == on_disk(run_dir)
    assert "eval/return" in stored(server, run_dir).summary


def test_sigterm_cuts_the_wait_short_and_the_resume_uploads_what_is_missing_first(server, tmp_path):
    run_dir = tmp_path / "run"
    with child(tmp_path, "stop.iterations=40") as run:
        run.until(lambda: iterations(run_dir), pause=0.01)
        server.go_away("silent")
        run.until(lambda: summary(run_dir)["status"] == "finished")
        time.sleep(2)  # into the wait for W&B
        signalled = time.monotonic()
        run.signal_group(signal.SIGTERM)
        assert run.exit_status() == 0  # its work was done
    print(f"The process ended {(delay := time.monotonic() - signalled):.1f} s after SIGTERM")
    assert delay < 15
    assert "wandb sync" in run.output
    assert wandb_processes(server) == []
    assert len(uploaded(server, run_dir)) < 40

    server.come_back()
    train(run_dir, *ONLINE, *ONE_STEP, "stop.iterations=43")
    assert [row[0] for row in uploaded(server, run_dir)] == list(range(1, 44))


@pytest.mark.parametrize(
    ("mode", "lived", "first"), [("offline", 60, [1, 2]), ("online", 60, [1, 2]), ("online", 2, [])]
)
def test_a_killed_segment_keeps_no_later_one_from_the_server(mode, lived, first, server, tmp_path, capsys):
    """W&B writes its log in blocks, so after 60 iterations it ends within a record, and after 2 it is still empty."""
    run_dir = tmp_path / "run"
    with child(tmp_path, "wandb.mode=offline", "stop.iterations=9999", "checkpoint.seconds=0") as run:
        run.until(lambda: len(iterations(run_dir)) >= lived)
        for process in run.family()[::-1]:  # as when the machine fails
            process.kill()
    done = RunFolder(run_dir).checkpoints.latest().progress.iteration
    train(run_dir, *ONLINE, *ONE_STEP, f"wandb.mode={mode}", f"stop.iterations={done + 2}")
    output = capsys.readouterr().out
    if mode == "offline":
        run_sync_line(output)
    else:
        assert "wandb sync" not in output
    arrived = [row[0] for row in uploaded(server, run_dir)]
    assert (arrived[: len(first)], arrived[-2:]) == (first, [done + 1, done + 2])


@pytest.mark.parametrize("earlier", ["disabled", "offline"])
def test_a_signal_ends_a_start_that_waits_for_the_server(earlier, server, tmp_path):
    train(tmp_path / "run", *ONLINE, *ONE_STEP, f"wandb.mode={earlier}")
    server.go_away("silent")
    with child(tmp_path, "stop.iterations=5") as run:
        run.until(lambda: wandb_processes(server))
        time.sleep(3)  # into the wait for an answer
        signalled = time.monotonic()
        run.process.terminate()
        assert run.exit_status() == 143
    assert time.monotonic() - signalled < 15
    assert summary(tmp_path / "run")["status"] == "interrupted"
    time.sleep(1)  # that of `wandb sync` has to notice that its parent is gone
    assert wandb_processes(server) == []


@pytest.mark.parametrize("outage", ["refusing", "silent"])
def test_an_artifact_is_refused_without_a_server(outage, server, tmp_path):
    server.go_away(outage)
    started = time.monotonic()
    with pytest.raises(convoy.Refusal, match="out of reach"):
        train(tmp_path / "run", "init_from=wandb://lab/roads/some:best")
    assert time.monotonic() - started < 25
    assert wandb_processes(server) == []


def test_rllibs_own_algorithm_starts_from_a_trusted_artifact(tmp_path, capsys):
    train(tmp_path / "first", *ONLINE, "algo=rllib_ppo", "stop.iterations=1", "wandb.log_checkpoint=true")
    keys = "env=two_step", "algo=rllib_ppo", "seed=1", "stop.iterations=0", "trust=true"
    train(tmp_path / "second", *keys, printed_override(capsys.readouterr().out))
    first, second = (
        SavedModules(RunFolder(tmp_path / name).checkpoints.best().folder, trust=True).modules.get_state()
        for name in ("first", "second")
    )
    np.testing.assert_equal(second, first)
