"""Convoy, installed outside the checkout, runs with the configs that it ships and the ones beside it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
# The first opens the weights that come with Convoy.
CHECKS = "import convoy\nfor choice in ('experiment=pretrained', 'env=mine'): convoy.check(convoy.compose(choice))"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_convoy_trains(source, tmp_path):
    clone, environment, work = tmp_path / "clone", tmp_path / "environment", tmp_path / "work"
    for name in ("conf", "envs", "src"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=clone)
        (package,) = (clone / "dist").iterdir()
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
        for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            run("git", *identity, *step, cwd=clone)
        package = f"git+{clone.as_uri()}"

    # The dependencies are borrowed from this environment. Its own .pth files, which find the checkout, are not read.
    venv.create(environment)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    flags = "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile"
    run(environment / "bin" / "python", "-m", "pip", "install", *flags, package)
    shutil.rmtree(clone)

    (work / "conf" / "env").mkdir(parents=True)
    (work / "envs").mkdir()
    (work / "conf" / "env" / "mine.yaml").write_text("defaults: [custom, _self_]\nfactory: my_env.make\n")
    shutil.copy(ROOT / "envs" / "example_env.py", work / "envs" / "my_env.py")
    options = {"cwd": work, "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
    short = "experiment=debug", "stop.iterations=1", "env.baselines=[]"
    run(environment / "bin" / "convoy", "env=sumo", "algo=ppo", *short, **options)
    (summary,) = work.glob("outputs/sumo_ppo/*/summary.json")
    assert json.loads(summary.read_text())["eval"]["delay"] > 0
    if source == "wheel":  # pip builds the same wheel from git
        run(environment / "bin" / "python", "-c", CHECKS, **options)
