import shutil

import pytest

import convoy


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
