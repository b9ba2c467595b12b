"""From a sweep's overrides to its jobs and their folders."""

from pathlib import Path

import pytest

import convoy
from convoy.cli import main
from convoy.config.overrides import parse
from convoy.launch.jobs import expand, folder_name, text_override

SWEEP = Path("/sweeps/first")


def jobs_of(*typed):
    jobs, refused = expand(parse(typed), SWEEP)
    assert not refused
    return jobs


def test_each_job_has_its_own_layers_and_folder_and_all_share_a_group():
    jobs = jobs_of("experiment=debug", "seed=range(2)", "algo=ppo,qmix")
    assert [job.run_dir for job in jobs] == [
        SWEEP / f"algo-{algo}+experiment-debug+seed-{seed}" for seed in (0, 1) for algo in ("ppo", "qmix")
    ]
    last = convoy.compose(*jobs[-1].overrides)
    assert (last.seed, last.run_dir, last.wandb.group) == (1, str(jobs[-1].run_dir), "first")
    assert last.algo.warmup == 64  # the experiment's variant for Q-learning, which ppo would refuse


def test_a_job_keeps_its_folder_when_the_sweep_or_the_budget_grows():
    (alone,) = jobs_of("seed=1", "algo.lr=1e-3")
    grown = jobs_of("algo.lr=1e-3,1e-2", "stop.env_steps=5", "cluster.threads=2", "seed=1")
    assert alone.run_dir == grown[0].run_dir != grown[1].run_dir


def test_names_are_plain_short_and_distinct():
    awkward = ["a=../../b", "a=.._.._b", "a=[1,2]", "a=[1_2]", "a='$(x) y'", "a=" + "x" * 300, "a=" + "x" * 301]
    names = [folder_name([line]) for line in awkward]
    assert len(set(names)) == len(awkward)
    for name in names:
        assert "/" not in name
        assert len(name) < 140
        assert parse([f"run_dir={name}"])[0].value() == name


@pytest.mark.parametrize("text", ["/a b/it's", '/x="1",[2]', "/${seed}", "/a\\${b}\\", "null"])
def test_text_arrives_as_text(text):
    assert convoy.compose(text_override("wandb.group", text)).wandb.group == text


def test_a_run_dir_that_differs_by_job_is_kept():
    assert [job.run_dir for job in jobs_of("seed=0,1", "run_dir=/runs/${seed}")] == [Path("/runs/0"), Path("/runs/1")]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (["seed=0,1", "run_dir=one"], "use hydra.sweep.dir=DIR in place of run_dir"),
        (["seed=0,0"], "Give no value twice"),
        (["seed=0,1", "algo.lrr=1"], "Did you mean 'algo.lr'"),
        (["algo.lr=interval(0,1)"], "mode=tune"),
        (["seed=range(0,1000000000)"], "from 1 to 10,000 jobs"),
        (["hydra/launcher=paralel"], "Did you mean 'parallel'"),
        (["hydra/launcher=parallel", "hydra.launcher.n_jobs=0"], "at least 1"),
        (["hydra.launcher.n_jobs=2"], "does not fit hydra/launcher=basic"),
        (["hydra.run.dir=x"], "not hydra.run.dir"),
        (["cluster=local,slurm"], "either here or on SLURM"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_before_it_makes_anything(typed, message, tmp_path, capsys):
    assert main(["-m", *typed, f"hydra.sweep.dir={tmp_path}/sweep"]) == 2
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [["-m"], []])
def test_cluster_slurm_never_trains_where_it_is_typed(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main([*flags, "experiment=debug", "cluster=slurm", f"run_dir={tmp_path}/run"]) == 2
    assert "needs sbatch" in capsys.readouterr().err
