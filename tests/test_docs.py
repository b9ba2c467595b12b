"""The commands in the manual's worked examples run as they stand."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_in_a_checkout(commands, tmp_path):
    for folder in ("src", "conf", "envs"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "WANDB_MODE": "disabled"}
    subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=environment, check=True)


def test_the_tutorial(tmp_path):
    (tmp_path / "play.py").write_text(*blocks("index.md", "python"))
    run_in_a_checkout("".join([*blocks("index.md", "bash"), "python play.py"]), tmp_path)
    assert json.loads((tmp_path / "outputs/tutorial/ppo/summary.json").read_text())["env_steps"] >= 40_000
    assert len(list(tmp_path.glob("outputs/tutorial/sweep/*/summary.json"))) == 4
    assert list(tmp_path.glob("outputs/tutorial/sweep/**/*.html"))


def test_the_first_commands_of_an_own_environment(tmp_path):
    run_in_a_checkout(blocks("environments.md", "bash")[0], tmp_path)
    run = tmp_path / "outputs/couriers"
    scores = json.loads((run / "summary.json").read_text())["eval"]
    assert (run / "curve.png").exists()
    assert scores["delivered"] == 3
    assert scores["return"] > 2.3  # the best is 2.55 on average


def test_the_environment_in_tensors(tmp_path):
    (code,), (command,) = blocks("speed.md", "python"), blocks("speed.md", "bash")
    (tmp_path / "meeting.py").write_text(code)
    run_in_a_checkout(f"mv meeting.py envs\n{command}", tmp_path)
    assert json.loads((tmp_path / "outputs/meeting/summary.json").read_text())["eval"]["gap"] < 0.2  # at random, 0.8


def test_from_a_game_to_a_rated_agent(tmp_path):
    (commands,) = blocks("competitive.md", "bash")
    run_in_a_checkout(commands, tmp_path)
    results = json.loads((tmp_path / "outputs/kuhn/tournament.json").read_text())
    assert [player["run"] for player in results["players"]] == ["pool", "self", None]
    for run in ("pool", "self"):  # exact, where a few games' returns are luck; random play has 0.458
        assert json.loads((tmp_path / f"outputs/kuhn/{run}/summary.json").read_text())["eval"]["exploitability"] < 0.35


def test_from_a_recording_to_a_clone_and_onward(tmp_path):
    (tmp_path / "look.py").write_text("".join(blocks("logs.md", "python")))
    run_in_a_checkout("".join([*blocks("logs.md", "bash"), "python look.py"]), tmp_path)
    for run in ("clone", "onward"):  # random play rescues about 0.01
        assert json.loads((tmp_path / f"outputs/{run}/summary.json").read_text())["eval"]["rescued"] > 0.9


def test_from_a_map_to_a_timing_plan(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    commands = "".join(blocks("plans.md", "bash")).replace("--minutes 3", "--rounds 0 env.eval_seconds=300")
    run_in_a_checkout(commands.replace("eval.episodes=2", "eval.episodes=1 env.eval_seconds=300"), tmp_path)
    assert "which meets the usual 85%" in (tmp_path / "town/geh.html").read_text()
    baselines = json.loads((tmp_path / "outputs/town/summary.json").read_text())["baselines"]
    assert baselines["town/plan/plan.add.xml"]["breaches"] == 0
    assert baselines["town/plan/plan.add.xml"]["delay"] < baselines["fixed"]["delay"]
    assert "town/plan/plan.add.xml" in (tmp_path / "outputs/town/traffic/overall.csv").read_text()
