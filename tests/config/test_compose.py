import re
import subprocess
import sys
from itertools import zip_longest
from pathlib import Path

import pytest
from omegaconf import OmegaConf

import convoy
from convoy import cli
from convoy.cluster.resources import Shares, share_out
from convoy.config.locations import GROUPS, choices
from convoy.config.usual_keys import THEIR_NAMES
from harness import config_of

MAIN = Path(__file__).parents[2] / "src" / "main.py"


def test_every_choice_is_in_the_help(capsys):
    assert cli.main(["--help"]) == 0
    printed = capsys.readouterr().out
    for group in GROUPS:
        listed = re.search(rf"^{group}=\n((?:  .*\n)*)", printed, re.MULTILINE)[1]
        assert re.findall(r"^  (\w+)", listed, re.MULTILINE) == list(choices(group))


def test_every_choice_composes():
    """Several at a time. The algorithms are composed for the test of their discounts."""
    groups = [group for group in GROUPS if group not in ("algo", "experiment")]
    for names in zip_longest(*map(choices, groups)):
        chosen = {group: name for group, name in zip(groups, names, strict=True) if name}
        config = convoy.compose(*(f"{group}={name}" for group, name in chosen.items()))
        assert {group: config[group].name for group in chosen} == chosen
    for name in choices("experiment"):
        assert convoy.compose(f"experiment={name}") != convoy.compose()


def test_the_help_and_the_manual_have_one_table_of_algorithms(capsys):
    cli.main(["--help"])
    table = re.search(r"^algo=\n.*\n((?:  .*\n)*)", capsys.readouterr().out, re.MULTILINE)[1]
    manual = (MAIN.parents[1] / "docs" / "algorithms.md").read_text()
    documented = re.findall(r"^\| `(\w+)` \| .* \| (.*) \| (.*) \|$", manual, re.MULTILINE)
    assert sorted(documented) == sorted(tuple(re.split(r"  +", row.strip())) for row in table.splitlines())


def test_each_layer_wins_over_the_one_before():
    layers = ["env=sumo", "use_tuned=false"], ["env=sumo"], ["env=sumo", "experiment=debug"]
    layers += (["algo.batch_size=7", "env=sumo", "experiment=debug"],)
    assert [convoy.compose(*overrides).algo.batch_size for overrides in layers] == [2048, 120, 64, 7]


def test_a_typed_group_choice_wins_over_tuned_settings_and_experiments():
    assert convoy.compose("env=switch").model.activation == "relu"
    assert convoy.compose("env=switch", "model=mlp").model.activation == "tanh"
    assert convoy.compose("experiment=reference", "model=gru").model.memory == 64
    config = convoy.compose("experiment=drone_qmix", "env=switch", "grouping=shared")
    assert (config.env.name, config.grouping.name, config.algo.name) == ("switch", "shared", "qmix")
    assert "n_drones" not in config.env


def test_the_reference_work_holds_for_a_typed_environment_and_algorithm():
    config = convoy.compose("experiment=reference", "env=switch", "algo=cc_ppo")
    assert (config.env.copies, config.algo.batch_size, config.algo.epochs, config.algo.minibatches) == (32, 3200, 4, 4)
    assert config.model.activation == "tanh"


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("algo.gama=0.9", "Unknown key algo.gama. Did you mean 'algo.gamma'?"),
        ("lr=0.1", "Did you mean 'algo.lr'?"),
        ("+stop.secs=3", "Unknown key stop.secs. Did you mean 'seconds'?"),
        ("env=sumoo", "Did you mean 'sumo'?"),
        ("algos=ppo", "Did you mean 'algo'?"),
        ("env.n_agent=3", "Did you mean 'env.n_agents'?"),
        ("env.n_agents=0", "env.n_agents=0 is not valid: it must be greater than or equal to 1"),
        ("model.activation=rleu", "Did you mean 'relu'?"),
        ("algo.gamma=1.5", "algo.gamma=1.5 is not valid: it must be less than or equal to 1"),
        ("algo.gamma=nan", "algo.gamma=nan is not valid"),
        ("algo.lr=-1", "algo.lr=-1 is not valid: it must be a number of at least 0"),
        ("algo.lr=[[5,1],[5,0]]", "must rise"),
        ("algo=qmix algo.reward=own", "Use algo.reward=team, or algo=iql"),
        ("algo=cc_ppo algo.critic.input=stat", "Did you mean 'state'?"),
        ("seed=0,1", "Add -m"),
        ("wrappers=[pad,frame_stack]", "wrappers.stack=[...]"),
        ("seed", "Write KEY=VALUE"),
        ("seed=${nothing}", "seed has no value"),
        ("model=cnn", "model=cnn needs a 2-D or 3-D Box"),
        ("cluster.runners=33", "more than the 32 copies"),
        ("algo.batch_size=1e12", "These would fit: algo.batch_size="),
        ("env.baselines=[scripted]", "has no baseline 'scripted'"),
        ("checkpoint.metric=retrun", "Did you mean 'return'?"),
    ],
)
def test_bad_input_is_refused_with_the_fix(typed, message, capsys):
    assert cli.main(["mode=check", *typed.split()]) == 2
    complaint = capsys.readouterr().err
    assert message in complaint
    assert "Traceback" not in complaint


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("algo.share_parameters=false", "grouping=shared or grouping=independent."),
        ("+algo.share_parameters=false", "grouping=shared or grouping=independent."),
        ("algo.learning_rate=0.1", "algo.lr."),
        ("algo=rllib_ppo algo.ent_coef=0", "algo.settings.entropy_coeff."),
        ("env.num_envs=8", "env.copies."),
        ("t_max=5", "stop.env_steps."),
        ("algo=qmix algo.buffer_size=5", "algo.replay_size."),
        ("algo.buffer_size=5", "algo.replay_size, but this algorithm has no such key."),
        ("model.use_rnn=true", "model=gru."),
    ],
)
def test_another_frameworks_key_points_to_ours(typed, advice):
    with pytest.raises(convoy.Refusal) as refused:
        convoy.compose(*typed.split())
    assert str(refused.value).endswith(f"Convoy's setting for that is {advice}")


def test_every_setting_that_is_pointed_to_exists_and_no_name_has_two():
    configs = [convoy.compose("env=pettingzoo", f"algo={algo}") for algo in ("ppo", "qmix", "isac", "rllib_ppo")]
    configs.append(convoy.compose("algo=rllib_sac"))
    for setting in THEIR_NAMES:
        for key in re.findall(r"[a-z]+\.[a-z_.]+", setting.partition(";")[0]):
            assert any(OmegaConf.select(config, key, default=...) is not ... for config in configs), key
    names = " ".join(THEIR_NAMES.values()).split()
    assert len(names) == len(set(names))


def test_a_key_that_is_like_none_gets_the_keys_of_its_section_and_no_guess():
    with pytest.raises(convoy.Refusal, match=r"stop.patience. stop has: env_steps, seconds, iterations, return.$"):
        convoy.compose("stop.patience=3")


def test_the_settings_that_a_memory_refusal_offers_do_fit(capsys):
    overrides = ["mode=check", "env.n_agents=400", "limits.memory_gb=0.05"]
    assert cli.main(overrides) == 2
    offered = capsys.readouterr().err.split("These would fit: ")[1].strip(".\n").split()
    assert cli.main(overrides + offered) == 0


@pytest.mark.parametrize(
    ("arguments", "status", "unwanted"), [("--help", 0, "torch ray hydra"), ("a=1", 2, "torch ray")]
)
def test_quick_answers_import_nothing_heavy(arguments, status, unwanted):
    done = subprocess.run([sys.executable, "-X", "importtime", MAIN, arguments], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "convoy.cli" in imported
    assert not imported & set(unwanted.split())


@pytest.fixture
def own_experiment(own_conf, tmp_path):
    own_conf("experiment/mine.yaml", "")
    return tmp_path / "conf" / "experiment" / "mine.yaml"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_as_editors_save_it_takes_effect_at_once(own_experiment, encoding, newline):
    text = "# @package _global_\n# café\ndefaults:\n  - drone_qmix\n  - override /algo: vdn\nalgo: {lr: 3e-4}\n"
    own_experiment.write_text(text, encoding, newline=newline)
    config = convoy.compose("experiment=mine")
    assert (config.env.n_drones, config.algo.name, config.algo.lr) == (1, "vdn", 3e-4)


@pytest.mark.parametrize("text", [b"algo: {lr: 1", b"seed: 1\nseed: 2\n", b"- 1\n", "seed: 1".encode("utf-16")])
def test_a_broken_file_is_refused_by_name(own_experiment, text):
    own_experiment.write_bytes(b"# @package _global_\n" + text)
    with pytest.raises(convoy.Refusal, match="mine"):
        convoy.compose("experiment=mine")


def test_an_edit_takes_effect_in_the_next_composition_and_a_change_to_a_config_does_not(own_conf):
    for base, gamma in (("ppo", 0.1), ("iql", 0.2)):
        own_conf("algo/mine.yaml", f"defaults: [{base}, _self_]\ngamma: {gamma}")
        convoy.compose("algo=mine", "env=spread").model.hidden.append(5)
        config = convoy.compose("algo=mine", "env=spread")
        assert (config.algo.gamma, config.algo.batch_size) == (gamma, {"ppo": 1600, "iql": 480}[base])
        assert len(config.model.hidden) == 2


@pytest.mark.parametrize(("cores", "shares"), [(1, (0, 1, 120)), (2, (2, 2, 60)), (3, (3, 3, 40)), (64, (4, 4, 30))])
def test_sumo_gets_a_runner_per_core_up_to_what_its_batch_can_use(cores, shares, monkeypatch):
    monkeypatch.setattr("convoy.cluster.resources.cores", lambda: cores)
    assert share_out(config_of("env=sumo"), one_per_process=True) == Shares(*shares)


def test_the_batch_size_holds_whatever_the_copies_and_runners():
    shares = share_out(config_of("algo.batch_size=1000", "cluster.runners=3"), one_per_process=False)
    assert (shares.num_envs, shares.steps) == (25, 40)
    assert [copy for runner in range(3) for copy in shares.env_ids(runner)] == list(range(25))
