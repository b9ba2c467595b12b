"""A resumed run or search reads its own saved config, whatever the defaults are by then."""

import shutil

import pytest

import convoy
from convoy import cli
from convoy.config.schema import validate
from convoy.launch.search.ledger import SearchLedger
from convoy.runs.folder import RunFolder
from runs.tools import iterations, rows, train

MINE = "defaults: [ppo, _self_]\nlr: {lr}"


@pytest.fixture(scope="module")
def _begun(tmp_path_factory):
    of_the_command = "force=true", "trust=true", "cluster.wait_seconds=3"
    train(run := tmp_path_factory.mktemp("run"), "algo.clip=0.4", "stop.iterations=1", *of_the_command)
    return run


@pytest.fixture
def begun(_begun, tmp_path):
    """A run of one iteration."""
    return shutil.copytree(_begun, tmp_path / "run")


def test_later_defaults_and_tuned_settings_leave_a_run_as_it_began(own_conf, tmp_path, capsys):
    own_conf("algo/mine.yaml", MINE.format(lr=0.01))
    train(run := tmp_path / "run", "algo=mine", "stop.iterations=1")
    own_conf("algo/mine.yaml", MINE.format(lr=0.02))
    own_conf("tuned/later.yaml", "when: {algo.name: mine}\nalgo: {clip: 0.3}\ncheckpoint: {metric: length}")
    train(run, "algo=mine", "stop.iterations=2")
    assert [row["lr"] for row in rows(run)] == [0.01, 0.01]
    assert RunFolder(run).config()["checkpoint"]["metric"] == "return"
    assert "keeps the settings that it began with: algo.lr=0.01 algo.clip=0.2" in capsys.readouterr().out
    assert convoy.compose("algo=mine", f"run_dir={tmp_path}/new").algo.clip == 0.3


def test_the_folder_alone_resumes_a_run(tmp_path):
    train(tmp_path, "env=two_step", "algo=vdn", "seed=4", "model.hidden=[5]", "stop.iterations=1")
    assert cli.main([f"run_dir={tmp_path}", "stop.iterations=2"]) == 0
    config = RunFolder(tmp_path).config()
    assert (config["algo"]["name"], config["seed"], config["wandb"]["mode"]) == ("vdn", 4, "disabled")
    assert iterations(tmp_path) == [1, 2]


def test_what_belongs_to_one_command_is_not_kept(begun):
    config = convoy.compose(f"run_dir={begun}")
    assert (config.algo.clip, config.force, config.trust, config.cluster.wait_seconds) == (0.4, False, False, 20)


def test_a_command_that_deletes_a_key_can_be_repeated(tmp_path):
    for budget in (1, 2):
        train(tmp_path, "~algo.pull", "~report.labels", "~eval.name", f"stop.iterations={budget}")
    assert iterations(tmp_path) == [1, 2]


@pytest.mark.parametrize(("change", "named"), [("algo=cc_ppo", "algo.name"), ("use_tuned=false", "algo.epochs")])
def test_another_choice_is_still_refused(change, named, begun):
    with pytest.raises(convoy.Refusal, match=named):
        train(begun, change)


def test_a_run_that_never_saved_leaves_nothing_to_the_next(begun):
    shutil.rmtree(begun / "checkpoints")
    RunFolder(begun).write_summary({"status": "failed", "iterations": 0})
    assert convoy.compose(f"run_dir={begun}").algo.clip == 0.2


def test_a_searchs_later_trials_get_the_settings_of_its_first(own_conf, tmp_path):
    own_conf("algo/mine.yaml", MINE.format(lr=0.01))
    (folder := tmp_path / "search").mkdir()
    command = "mode=tune", "algo=mine", f"run_dir={folder}"
    SearchLedger(folder, validate(convoy.compose(*command))).add({}, [])
    own_conf("algo/mine.yaml", MINE.format(lr=0.02))
    assert len(SearchLedger(folder, validate(convoy.compose(*command))).trials) == 1
    assert convoy.compose("algo=mine", f"run_dir={folder}/trial-001", begun_in=folder).algo.lr == 0.01
