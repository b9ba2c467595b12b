"""What foraging and the warehouse share: Numba and its cache, and whole runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import convoy
import convoy_envs

pytest.importorskip("numba")


def printed(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True).stdout


def test_without_numba_they_are_refused():
    code = """
import sys
sys.modules["numba"] = None
from convoy_envs.foraging import Foraging, Refusal
try:
    Foraging(1, id="Foraging-5x5-2p-1f-v3")
except Refusal as refusal:
    print(refusal)
"""
    assert printed(code) == "env=foraging needs Numba. Run `pip install numba`.\n"


@pytest.mark.slow
@pytest.mark.parametrize("has_home", [True, False])
def test_they_compile_where_the_package_cannot_be_written(has_home, tmp_path):
    package = tmp_path / "convoy_envs"
    shutil.copytree(Path(convoy_envs.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in (package / "__pycache__", *([] if has_home else [tmp_path / "home"])):
        folder.touch()  # a file in the way stops root too
    code = "import numpy; from convoy_envs.grid_env import draw; print(draw(numpy.zeros(1, 'uint64'), 0, 2**16))"
    folders = {"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home")}
    assert (
        int(printed(code, NUMBA_CACHE_DIR="", **folders)) == 0xCDAF
    )  # SplitMix64's first number is 0xE220A8397B1DCDAF
    assert any(tmp_path.rglob("*.nbi")) == has_home


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "metric"),
    [
        ("env=foraging env.id=Foraging-grid-4s-6x6-2p-1f-v3 algo=mappo wrappers=frame_stack", "collected"),
        ("env=foraging env.view=aec algo=vdn algo.warmup=0", "cleared"),
        ("env=warehouse env.id=rware-imgdict-tiny-2ag-v2 algo=qmix algo.warmup=0", "deliveries"),
    ],
)
def test_a_run_trains_scores_and_films(keys, metric, tmp_path):
    short = "experiment=debug", "env.max_steps=8", "eval.video=true", "wandb.mode=disabled", f"run_dir={tmp_path}"
    summary = convoy.train(convoy.compose(*keys.split(), *short))
    assert any(metric in name for name in summary["eval"])
    assert any(tmp_path.rglob("*.gif")) or any(tmp_path.rglob("*.mp4"))
