"""Sweeps on this machine, with real processes."""

import json
import signal
import subprocess
import sys
import time

import pytest
import yaml

from convoy.cli import main

pytestmark = pytest.mark.slow

# Python runs it as it starts, so that the job which crashes costs no import of PyTorch.
CRASHING = """
import os, sys

seeds = [word for word in sys.orig_argv if word.startswith("seed=")]
with open(os.path.join(os.path.dirname(__file__), "started"), "a") as file:
    print(*seeds, file=file)
if seeds == ["seed=1"]:
    os._exit(9)
"""
QUICK = ["experiment=debug", "eval.episodes=0", "cluster.compile=false"]


def test_a_crash_ends_one_job_and_a_repeat_runs_only_that_one(tmp_path, monkeypatch, capsys):
    (tmp_path / "sitecustomize.py").write_text(CRASHING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    sweep = tmp_path / "my sweep"
    typed = ["-m", *QUICK, "seed=1,2", f"hydra.sweep.dir='{sweep}'"]

    def started():
        return sorted((tmp_path / "started").read_text().split())

    assert main([*typed, "hydra/launcher=parallel", "hydra.launcher.n_jobs=2"]) == 1
    assert "failed with 9" in capsys.readouterr().out
    (summary,) = sweep.glob("*seed-2/summary.json")
    assert json.loads(summary.read_text())["status"] == "finished"
    assert yaml.safe_load(summary.with_name("config.yaml").read_text())["wandb"]["group"] == "my sweep"
    assert "iteration 3" in (sweep / f"{summary.parent.name}.log").read_text()
    assert started() == ["seed=1", "seed=2"]

    assert main(typed) == 1
    assert "finished earlier" in capsys.readouterr().out
    assert started() == ["seed=1", "seed=1", "seed=2"]


def test_a_signal_saves_the_running_job_and_starts_no_other(tmp_path):
    endless = ["stop.iterations=null", "stop.env_steps=null"]
    command = [sys.executable, "-m", "convoy", "-m", *QUICK, *endless, "seed=0,1", f"hydra.sweep.dir={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sweep:
        try:
            while not any(file.stat().st_size for file in tmp_path.glob("*/metrics.jsonl")):
                assert sweep.poll() is None
                time.sleep(0.2)
        finally:
            sweep.terminate()
        output = sweep.communicate(timeout=120)[0]
    assert sweep.returncode == 128 + signal.SIGTERM
    assert f"repeat the command with hydra.sweep.dir={tmp_path}" in output
    (run,) = tmp_path.iterdir()
    assert json.loads((run / "summary.json").read_text())["status"] == "interrupted"
    assert any((run / "checkpoints").iterdir())
