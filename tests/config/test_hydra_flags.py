"""Hydra's flags do what its users expect, and a project's own folders are found from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
import yaml
from hydra.core.global_hydra import GlobalHydra

import convoy
from convoy import cli
from convoy.config import locations
from runs.tools import iterations, rows, untimed

ROOT = Path(__file__).parents[2]
STUDY = """
defaults: [config, override env: two_step, override algo: mine, override experiment: debug, _self_]
algo: {updates: 3, lr: 0.02}
wandb: {group: 1.10}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder outside the checkout. Its configs are in extra/, where only a flag finds them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "extra" / "algo").mkdir(parents=True)
    (tmp_path / "extra" / "algo" / "mine.yaml").write_text("defaults: [vdn, _self_]\ngamma: 0.5")
    (tmp_path / "extra" / "study.yaml").write_text(STUDY)
    return tmp_path


@pytest.fixture
def printed(capsys):
    def run(command, status=0):
        ended = cli.main(command.split())
        said = capsys.readouterr()
        assert ended == status, said.err
        return said.err if status else said.out

    return run


@pytest.mark.parametrize("flags", ["--cfg job", "-c job", "--cfg=job", "--cfg"])
def test_the_printed_config_has_the_tuned_settings(flags, printed):
    config = yaml.safe_load(printed(f"{flags} env=spread seed=3"))
    assert (config["algo"]["batch_size"], config["seed"]) == (1600, 3)  # conf/algo/ppo.yaml has 2048
    assert "hydra" not in config


def test_a_package_is_printed_with_or_without_its_interpolations(printed):
    assert "device: ${device_for:" in printed("--cfg job --package cluster")
    assert printed("--cfg job --resolve -p cluster cluster=gpu").startswith("# @package cluster\nname: gpu\n")
    assert printed("cluster=gpu --cfg job --resolve -p cluster.device") == "cuda\n"
    assert printed("--cfg -p cluster.device") == "cpu\n"
    assert printed("--cfg job -p run_dir") == "null\n"


def test_hydras_own_config_is_printed_alone_or_with_the_jobs(printed):
    alone = yaml.safe_load(printed("--cfg hydra --resolve algo=qmix hydra.job.name=mine"))
    assert list(alone) == ["hydra"]
    assert (alone["hydra"]["runtime"]["choices"]["algo"], alone["hydra"]["job"]["name"]) == ("qmix", "mine")
    both = yaml.safe_load(printed("--cfg all env=spread"))
    assert (both["hydra"]["runtime"]["choices"]["env"], both["algo"]["batch_size"]) == ("spread", 1600)


def test_the_info_is_hydras_with_the_config_that_would_run(project, printed):
    everything = printed("-cd extra --info env=spread")
    assert everything.count("Config search path") == 1
    assert f"file://{project}/extra" in everything
    assert "BasicSweeper" in everything
    assert yaml.safe_load(everything.partition("\nConfig\n******\n")[2])["algo"]["batch_size"] == 1600
    tree = printed("-cd extra -i defaults-tree experiment=drone_qmix algo=mine").split()
    assert {"drone_qmix", "mine:", "algo/vdn:", "algo/iql", "drone"} <= set(tree)


def test_hydra_gives_its_own_help(printed):
    # In a process of its own, since Hydra sets up logging for it, which closes the streams that pytest captures.
    assert "--config-dir,-cd" in subprocess.check_output([sys.executable, "-m", "convoy", "--hydra-help"], text=True)
    assert printed("--version") == f"Hydra {hydra.__version__}\n"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("--config-dir nowhere", "--config-dir=nowhere is not a folder"),
        ("--config-name", "--config-name needs a value"),
        ("-cd extra -cn studi", "Did you mean 'study'?"),
        ("--cfg jobs", "invalid choice: 'jobs'"),
        ("--cfg job -p nothing", "has no package nothing"),
        ("--cfg hydra hydra.nothing=1", "hydra.nothing"),
        ("--resolve", "Add --cfg job"),
        ("--cfg job --info", "not allowed with"),
        ("--config", "unrecognized arguments: --config"),
    ],
)
def test_a_wrong_flag_is_refused(command, said, project, printed):
    assert said in printed(command, status=2)


def test_the_config_path_hides_our_files_and_the_config_dir_adds_to_them(project, printed):
    (project / "extra" / "env").mkdir()
    (project / "extra" / "env" / "switch.yaml").write_text("_target_: convoy_envs.switch.Switch\nn_agents: 2")
    assert printed("--config-path extra env=switch -c job -p env.n_agents") == "2\n"
    assert printed("--config-dir=extra env=switch -c job -p env.n_agents") == "4\n"
    assert "\n  mine" in printed("-cd extra --help")
    assert "There is no algo=mine" in printed("algo=mine --cfg job", status=2)  # the flags ended with their command
    assert printed("-cp ../conf env=switch -c job -p env.n_agents") == "4\n"  # from the folder of main.py, as in Hydra


def test_a_named_config_lies_between_the_tuned_settings_and_the_experiment(project, printed):
    config = yaml.safe_load(printed("-cd extra -cn study.yaml --cfg job"))
    # Tuned for two_step are epsilon 1, lr 3e-3 and 16 updates. experiment=debug has 2 updates.
    assert [config["algo"][key] for key in ("name", "epsilon", "lr", "updates")] == ["mine", 1.0, 0.02, 2]
    assert config["wandb"]["group"] == "1.10"
    assert printed("-cd extra -cn study experiment=null --cfg job -p algo.updates") == "3\n"


def test_a_copy_of_our_primary_config_stays_below_the_tuned_settings(project, printed):
    shutil.copy(ROOT / "conf" / "config.yaml", project / "extra" / "copy.yaml")
    assert printed("-cd extra -cn copy env=two_step --cfg job -p stop.env_steps") == "40000\n"


def test_a_printed_or_saved_config_can_be_the_primary_one(project, printed, trained):
    text = printed("--cfg job env=two_step algo=vdn algo.lr=0.5")
    (project / "extra" / "flat.yaml").write_text(text)
    assert printed("-cd extra -cn flat --cfg job") == text
    first = trained("algo.lr=0.01", "stop.iterations=1", "eval.episodes=0")
    (project / "first").symlink_to(first)
    printed("--config-path first run_dir=again")
    assert untimed(project / "again") == untimed(first)
    assert printed("--config-path first run_dir=again stop.iterations=4 --cfg job -p algo.lr") == "0.01\n"


def test_a_named_config_that_asks_for_an_evaluation_does_not_train(project, printed):
    (project / "extra" / "eval.yaml").write_text("defaults: [config, _self_]\nmode: eval")
    assert "a config file cannot ask for it" in printed("-cd extra -cn eval", status=2)


def test_the_manuals_files_compose(own_conf, printed):
    page = (ROOT / "docs" / "configuration.md").read_text()
    for text in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL):
        own_conf(re.search(r"# conf/(\S+\.yaml)", text)[1], text)
    assert printed("--config-name study --cfg job -p algo.lr") == "0.0003\n"
    assert printed("experiment=small_drones --cfg job -p env.n_targets") == "3\n"
    assert printed("env=gymnasium env.id=rware:tiny algo=vdn --cfg job -p algo.td_lambda") == "0.3\n"
    assert printed("env=maze env.kwargs.level=1.10 --cfg job -p env.kwargs.level") == "1.10\n"


def test_another_applications_config_is_refused_by_name(project, printed):
    (project / "extra" / "config.yaml").write_text("database: mysql")
    assert f"{project}/extra/config.yaml is read as the primary config" in printed("-cp extra", status=2)


def test_a_hydra_application_that_calls_us_keeps_its_own_hydra(project, own_conf):
    (project / "extra" / "config.yaml").write_text("name: ${hydra.job.name}")
    with hydra.initialize_config_dir(str(project / "extra"), "theirs", "1.2"):
        assert convoy.compose("algo=qmix").algo.name == "qmix"
        assert hydra.compose("config", return_hydra_config=True).name == "theirs"
        assert str(hydra.version.getbase()) == "1.2"
    with hydra.initialize_config_dir(str(project / "extra"), "theirs", "1.3"):
        assert GlobalHydra.instance().config_loader().get_group_options("algo") == ["mine"]


@pytest.mark.slow
def test_a_sweeps_job_has_the_flags(project, capfd):
    assert cli.main(["-m", "-cd", "extra", "-cn", "study", "mode=check", "hydra.sweep.dir=sweep"]) == 0
    assert "env=two_step wrappers=none grouping=shared algo=mine" in capfd.readouterr().out


@pytest.mark.slow
def test_a_run_resumes_with_or_without_the_flags_but_not_with_another_named_config(project, printed):
    run = project / "run"
    printed(f"-cd extra -cn study eval.episodes=0 stop.iterations=1 run_dir={run}")
    printed(f"run_dir={run} stop.iterations=2")
    assert [row["lr"] for row in rows(run)] == [0.02] * 2
    (project / "extra" / "algo" / "mine.yaml").write_text("defaults: [vdn, _self_]\ngamma: 0.7")
    assert printed(f"-cd extra -cn study run_dir={run} --cfg job -p algo.gamma") == "0.5\n"
    (project / "extra" / "other.yaml").write_text("defaults: [config, override algo: qmix, _self_]")
    assert "algo.name was mine and is now qmix" in printed(f"-cd extra -cn other run_dir={run}", status=2)


def own_environment(project):
    for folder in ("conf/env", "envs"):
        (project / folder).mkdir(parents=True)
    (project / "conf" / "env" / "own.yaml").write_text("defaults: [custom, _self_]\nfactory: outside_env.make")
    shutil.copy(ROOT / "envs" / "example_env.py", project / "envs" / "outside_env.py")


def test_a_folder_outside_the_checkout_is_the_project_once_it_has_configs(project, printed):
    assert locations.project_root() == ROOT
    own_environment(project)
    printed("env=own experiment=debug eval.episodes=0")
    (run,) = project.glob("outputs/own_ppo/*")
    assert iterations(run) == [1, 2, 3]


def test_a_slurm_jobs_snapshot_has_the_configs_as_they_were_submitted(project):
    from convoy.launch.slurm.snapshot import take

    own_environment(project)
    with locations.config_flags_applied(["-cd", "extra", "-cn", "study"]):
        take(snapshot := project / "snapshot")
        environment = os.environ | {"PYTHONPATH": str(snapshot / "src")}
    (project / "conf" / "env" / "own.yaml").write_text("edited: later")
    shutil.rmtree(project / "extra")
    command = [sys.executable, "-m", "convoy", "env=own", "--cfg"]
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    config = yaml.safe_load(done.stdout)
    assert (config["env"]["factory"], config["algo"]["gamma"], config["algo"]["lr"]) == ("outside_env.make", 0.5, 0.02)


@pytest.mark.slow
def test_a_searchs_trial_in_a_ray_worker_has_the_flags_and_the_projects_environment(project):
    own_environment(project)
    search = "mode=tune search.trials=1 search.space.algo.lr=null search.space.algo.gamma=[0.25] run_dir=search"
    command = [sys.executable, ROOT / "src/main.py", "-cd", "extra", "-cn", "study", "env=own", *search.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (saved,) = (yaml.safe_load(file.read_text()) for file in project.glob("search/*/config.yaml"))
    assert [saved["algo"][key] for key in ("name", "lr", "gamma")] == ["mine", 0.02, 0.25]
    assert "--config-name=study" in done.stdout  # in the command that repeats the best trial
