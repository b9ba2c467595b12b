"""Results outlast the copy in which Ray runs a job. tests/multinode/test_ray_jobs.py submits real ones."""

import shutil
from pathlib import Path

import pytest

import convoy
from convoy import cli
from convoy.config import locations, overrides
from convoy.launch.jobs import expand
from convoy.launch.settings import SweepSettings
from runs.tools import command, iterations, train


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """The working directory of a job, as Ray names it."""
    (folder := tmp_path / "ray/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    (folder / "conf").symlink_to(locations.project_root() / "conf")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(locations, "_INSTALLED", True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return folder


@pytest.mark.slow
def test_a_submitted_run_goes_on_outside_the_copy_and_later_jobs_find_it_there(copy, tmp_path):
    kept = tmp_path / "home/convoy_jobs/runs/a"
    train(tmp_path / "a", "stop.iterations=1")
    shutil.copytree(tmp_path / "a", copy / "runs/a")
    seen = []
    for end in (2, 3):  # the second job has the same files, which must not replace the newer ones
        train(Path("runs/a"), f"stop.iterations={end}", listeners=[lambda row: seen.append(row["iteration"])])
    assert seen == [2, 3]
    assert (iterations(kept), iterations(copy / "runs/a")) == ([1, 2, 3], [1])

    shutil.rmtree(copy / "runs")
    assert cli.main(["mode=eval", "run_dir=runs/a", "eval.episodes=1", "eval.name=later"]) == 0
    assert (kept / "evals/later").is_dir()


@pytest.mark.parametrize(
    ("typed", "folder"),
    [
        ("seed=0", "home/convoy_jobs/outputs/sweeps/*/seed-0"),
        ("seed=0 hydra.sweep.dir=mine", "home/convoy_jobs/mine/seed-0"),
        ("seed=4 run_dir=seed${seed}", "home/convoy_jobs/seed4"),
        ("run_dir=../beside", "home/beside"),
        ("run_dir=${oc.env:HOME}/own", "home/own"),
    ],
)
def test_a_sweeps_jobs_get_lasting_folders(copy, tmp_path, typed, folder):
    parsed = overrides.parse(typed.split())
    for_hydra = [override for override in parsed if override.key_or_group.startswith("hydra")]
    (job,), _ = expand([one for one in parsed if one not in for_hydra], SweepSettings(for_hydra).folder)
    assert job.run_dir.match(f"{tmp_path}/{folder}")


def test_a_home_that_cannot_take_the_submitted_run_is_refused(copy, tmp_path):
    (copy / "run").mkdir()
    (tmp_path / "home").touch()
    with pytest.raises(convoy.Refusal, match=r"Cannot keep the job's run in .*home/convoy_jobs/run"):
        convoy.compose(*command(Path("run")))
