import os
import tempfile
from pathlib import Path

import pytest

from multinode.slurm_project import Project, daemons

# Ray would lower its workers' priority, and they would starve beside the tests of another process.
os.environ.update(RAY_worker_niceness="0")


@pytest.fixture(scope="module")
def slurm():
    """The slurm.conf of a running cluster."""
    with tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp") as folder:  # short, for its sockets
        Path(folder).chmod(0o755)  # for a test that asks as an ordinary user
        with daemons("slurm_start", folder, ["slurmctld", "slurmd", "sbatch", "munged"]):
            yield Path(folder, "slurm.conf")


@pytest.fixture
def project(slurm, tmp_path):
    project = Project(tmp_path / "my project", slurm)
    yield project
    project.run("scancel", "--me")
