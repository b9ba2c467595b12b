"""`make reproduce`, with a shell script in Python's place that notes each command."""

import subprocess
from pathlib import Path

import pytest

from convoy.reports import scores
from convoy.reports.tasks import read_task

ROOT = Path(__file__).parents[2]


def reproduce(folder, *variables, sweeps_end_with=0):
    """Whether it succeeded, and the overrides of each command."""
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nIFS=";"; echo "$*"; test "$2" != -m || exit {sweeps_end_with}\n')
    python.chmod(0o755)
    command = ["make", "--silent", "--old-file=install", "reproduce", f"BIN={folder}", *variables]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    lines = [line.split(";") for line in done.stdout.splitlines()]
    return not done.returncode, [dict(word.split("=", 1) for word in line if "=" in word) for line in lines]


def test_every_job_has_a_published_figure(tmp_path):
    _, (*sweeps, report) = reproduce(tmp_path)
    jobs = [
        (read_task(f"{id} env.food_levels=paper"), f"algo={algo}")
        for sweep in sweeps
        for id in sweep["env.id"].split(",")
        for algo in sweep["algo"].split(",")
    ]
    shipped = scores.read_scores(scores.file_of(report["report.scores"]))
    assert len(jobs) == 2 * 6 * 2 + 1
    assert set(jobs) <= {(it.task, it.method) for it in shipped if it.status == scores.PUBLISHED}


def test_the_variables_choose_the_jobs(tmp_path):
    chosen = "MAPS=rware-small-2ag-v2", "ALGOS=ippo, mine", "SEEDS=3 4", "RUNS=my runs", "OVERRIDES=cluster=slurm"
    succeeded, (sweep, report) = reproduce(tmp_path, *chosen)
    assert (succeeded, report["runs"]) == (True, "'my runs'")
    assert sweep == {
        "env": "warehouse",
        "env.id": "rware-small-2ag-v2",
        "algo": "ippo,mine",
        "seed": "3,4",
        "hydra.sweep.dir": "'my runs/tuned-warehouse'",
        "cluster": "slurm",
    }


@pytest.mark.parametrize(("status", "commands"), [(1, 4), (130, 1)])
def test_only_a_signal_keeps_the_rest_from_running(tmp_path, status, commands):
    succeeded, run = reproduce(tmp_path, sweeps_end_with=status)
    assert (succeeded, len(run)) == (False, commands)
