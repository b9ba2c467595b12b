"""Signals, crashes and errors, with sampling in the driver."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

import convoy
from convoy import cli
from convoy.runs import tensor_files
from convoy.runs.folder import RunFolder
from runs.tools import PATIENCE, Child, command, iterations, saved, summary, train
from runs.unruly import leave_a_busy_pool, shorten_the_deadline, unruly

LATE = 16 * 20 + 5  # a step in iteration 21, which no check before training reaches
LONG = ("stop.iterations=30", "algo.epochs=1", "algo.minibatches=1")


def newest_whole(run_dir):
    return RunFolder(run_dir).checkpoints.latest().progress.iteration


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2])
def test_a_signal_saves_a_checkpoint_and_the_handler_is_given_back(number, tmp_path):
    handler = signal.getsignal(number)
    with pytest.raises(convoy.Interrupted) as stop:
        train(tmp_path, listeners=[lambda row: row["iteration"] == 2 and signal.raise_signal(number)])
    assert stop.value.number == number
    assert (saved(tmp_path), summary(tmp_path)["status"]) == ([2], "interrupted")
    assert signal.getsignal(number) == handler


@pytest.mark.slow
def test_a_closed_terminal_ends_a_run_as_term_does(tmp_path):
    ours, theirs = os.openpty()
    arguments = command(tmp_path, "stop.iterations=null", "stop.env_steps=null")
    # setsid makes it the controlling terminal, whose closing sends the signal.
    program = ["setsid", "--ctty", sys.executable, "-m", "convoy", *arguments]
    with subprocess.Popen(program, stdin=theirs, stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        try:
            while len(iterations(tmp_path)) < 2:
                os.read(ours, 65536)
            os.close(ours)
            assert run.wait(PATIENCE) == 128 + signal.SIGHUP
        finally:
            run.kill()
    assert (saved(tmp_path), summary(tmp_path)["status"]) == (iterations(tmp_path)[-1:], "interrupted")


@pytest.mark.parametrize("trick", ["hang_after_term", "swallow_term"])
def test_term_ends_a_slow_rollout_resumably(trick, tmp_path):
    arguments = command(tmp_path / "run", *LONG, *unruly(trick, LATE, tmp_path / "once"))
    with Child(tmp_path, arguments) as child:
        assert child.exit_status() == 128 + signal.SIGTERM
    assert "Traceback" not in child.output
    assert saved(tmp_path / "run") == [20]
    assert cli.main([*arguments, "stop.iterations=21"]) == 0
    assert iterations(tmp_path / "run") == list(range(1, 22))


def test_term_ends_a_process_that_cannot_run_its_handler(tmp_path):
    arguments = command(tmp_path / "run", *LONG, "checkpoint.seconds=0", *unruly("hang_deaf_after_term", LATE))
    with Child(tmp_path, arguments, shorten_the_deadline) as child:
        assert child.exit_status() == 128 + signal.SIGTERM
    assert "no time to finish" in child.output
    assert newest_whole(tmp_path / "run") == 20


def test_a_slow_rollout_goes_on_but_a_step_that_hangs_gets_its_stack_printed(tmp_path):
    environment = unruly("crawl_then_hang", 16 * 20)
    arguments = command(tmp_path / "run", *LONG, "limits.hang_seconds=3", "checkpoint.seconds=0", *environment)
    with Child(tmp_path, arguments) as child:
        assert child.exit_status() == 1
    assert "unruly.py" in child.output
    assert "in hang" in child.output
    assert newest_whole(tmp_path / "run") == 21


@pytest.mark.parametrize("algo", ["ppo", "cc_ppo", "qmix"])
def test_a_run_that_is_killed_resumes_and_ends_at_its_budget(algo, tmp_path):
    run_dir = tmp_path / "run"
    settings = (f"algo={algo}", "checkpoint.seconds=0")
    endless = command(run_dir, *settings, "stop.iterations=null")
    with Child(tmp_path, endless) as child:  # killed on leaving, at whatever it is doing
        child.until(lambda: saved(run_dir))
        with pytest.raises(convoy.Refusal, match="Another process is running"):
            train(run_dir, *settings)

    before = saved(run_dir)[-1]
    with Child(tmp_path, endless) as child:

        def frozen_in_a_save():
            child.signal_group(signal.SIGSTOP)
            child.until(lambda: child.family()[0].status() == psutil.STATUS_STOPPED, pause=0)
            files = {file.name for file in run_dir.glob("checkpoints/.partial/*")}
            return ("policy.json" in files and "checkpoint.json" not in files) or child.signal_group(signal.SIGCONT)

        child.until(lambda: saved(run_dir)[-1] > before)
        child.until(frozen_in_a_save, pause=0.003)

    budget = saved(run_dir)[-1] + 2
    assert train(run_dir, *settings, f"stop.iterations={budget}")["env_steps"] == 64 * budget
    assert iterations(run_dir) == list(range(1, budget + 1))
    assert not (run_dir / "checkpoints" / ".partial").exists()


def test_an_exception_in_the_users_code_shows_its_traceback(tmp_path, capsys):
    assert cli.main(command(tmp_path, *LONG, *unruly("fail", LATE))) == 1
    assert 'in fail\n    raise OwnError(reason="the user\'s own words")' in (error := capsys.readouterr().err)
    assert error.rstrip().endswith("OwnError: the user's own words")
    assert (saved(tmp_path), summary(tmp_path)["status"]) == ([20], "failed")


def test_a_check_that_first_fails_late_exits_2_and_keeps_what_was_learned(tmp_path, capsys):
    faulty = ["env=custom", "env.factory=toy_envs.faulty.Faulty", "+env.kwargs.fault=shape", f"+env.kwargs.at={LATE}"]
    assert cli.main(command(tmp_path, *LONG, *faulty)) == 2
    assert "agent 'right', step 1" in (error := capsys.readouterr().err)
    assert "Traceback" not in error
    assert (newest_whole(tmp_path), summary(tmp_path)["status"]) == (20, "refused")


@pytest.mark.parametrize(
    ("cause", "term"), [("algo.loss._target_=runs.unruly.Exploding", "surprise"), ("algo.lr=1e30", "loss.* not finite")]
)
def test_a_loss_that_stays_non_finite_ends_as_diverged_with_nothing_non_finite_saved(cause, term, tmp_path):
    with pytest.raises(convoy.Diverged, match=term):
        train(tmp_path, "stop.iterations=9", "checkpoint.seconds=0", "model.activation=relu", cause)
    assert summary(tmp_path)["status"] == "diverged"
    tensors = [it for file in tmp_path.glob("checkpoints/*/*.safetensors") for it in tensor_files.load(file).values()]
    assert tensors
    assert all(tensor.isfinite().all() for tensor in tensors)


def test_a_save_that_fails_leaves_the_older_checkpoints_whole(tmp_path):
    train(tmp_path, "checkpoint.keep=1")
    size = (tmp_path / "checkpoints" / "00000003" / "learner.safetensors").stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large.*learner\.safetensors"):
            train(tmp_path, "checkpoint.keep=1", "stop.iterations=5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["00000003"]
    assert newest_whole(tmp_path) == 3


def test_separate_processes_leave_nothing_behind_after_an_error(tmp_path):
    with Child(tmp_path, ["--help"], leave_a_busy_pool) as child:
        assert child.exit_status() == 0, child.output
    assert "leaked" not in child.output
