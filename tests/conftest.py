import gc
import os
import shutil
import sys

# Before anything imports them: tests run side by side, and must not reach a logged-in user's W&B account.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["WANDB_MODE"] = "offline"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["SDL_VIDEODRIVER"] = "dummy"

import pytest
from hypothesis import Phase, settings

import convoy
from convoy.cluster.quiet import quieten_libraries

quieten_libraries()
# Shrinking a failure that involves training takes minutes.
phases = Phase.explicit, Phase.generate
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25, phases=phases)
settings.load_profile("seeded")


@pytest.fixture
def own_conf(tmp_path, monkeypatch):
    """Writes a config file, into a folder that lies before conf/."""
    (tmp_path / "conf").mkdir(exist_ok=True)
    monkeypatch.setenv("CONVOY_CONFIG_PATH", str(tmp_path / "conf"))

    def write(name, text):
        (file := tmp_path / "conf" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")

    return write


@pytest.fixture(scope="session")
def _runs():
    return {}


@pytest.fixture
def trained(_runs, tmp_path_factory, tmp_path):
    """A few iterations of training for these overrides, done once. Each test gets its own copy of the folder."""

    def train(*overrides):
        if overrides not in _runs:
            folder = tmp_path_factory.mktemp("run")
            convoy.train(convoy.compose("experiment=debug", "use_tuned=false", *overrides, f"run_dir='{folder}'"))
            _runs[overrides] = folder
        return shutil.copytree(_runs[overrides], tmp_path / "a run")

    return train


@pytest.fixture
def own_project(tmp_path, monkeypatch):
    """A user's own folder, whose conf/ and envs/ Convoy finds."""
    from convoy.config import locations

    monkeypatch.setattr(locations, "project_root", lambda: tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


def pytest_collection_finish():
    """All libraries are imported by now. Without this, each full collection of garbage would walk through them."""
    gc.freeze()
    gc.set_threshold(20_000)
