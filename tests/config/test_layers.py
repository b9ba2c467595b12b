"""What the defaults and the tuned settings give, and how names are read."""

import pytest

import convoy
from convoy.config.locations import choices
from convoy.config.overrides import parse


def test_tuned_settings_follow_the_family_and_are_printed(own_conf, capsys):
    own_conf("algo/mine.yaml", "defaults: [cc_ppo, _self_]\ngae_lambda: 0.5")
    own_conf("algo/heir.yaml", "defaults: [mine, _self_]")
    theirs = convoy.compose("env=spread", "algo=cc_ppo").algo
    for name in ("mine", "heir"):
        assert convoy.compose("env=spread", f"algo={name}").algo == {**theirs, "name": name, "gae_lambda": 0.5}
    convoy.check(convoy.compose("env=spread", "algo=mine", "algo.epochs=3"))
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "conf/tuned/spread.yaml" in line]
    assert "algo.gamma=0.9" in line
    assert "epochs" not in line
    assert "gae_lambda" not in line


def test_inheritance_ends_at_the_family(own_conf):
    own_conf("tuned/own.yaml", "variants:\n- {when: {algo.name: iql}, seed: 1}\n- {when: {algo.name: vdn}, seed: 2}")
    own_conf("algo/under_qmix.yaml", "defaults: [qmix, _self_]")
    own_conf("algo/adopted.yaml", "defaults: [qmix, _self_]\nfamily: iql")
    seeds = {algo: convoy.compose(f"algo={algo}").seed for algo in ("iql", "qmix", "qplex", "under_qmix", "adopted")}
    assert seeds == {"iql": 1, "qmix": 0, "qplex": 2, "under_qmix": 0, "adopted": 1}


def test_a_file_without_a_family_passes_on_its_tuned_settings(own_conf):
    lines = choices("algo")["ppo"].read_text().splitlines()
    own_conf("algo/alone.yaml", "\n".join(line for line in lines if not line.startswith("family")))
    own_conf("algo/heir.yaml", "defaults: [alone, _self_]")
    own_conf("env/poles.yaml", "defaults: [cartpole, _self_]")
    own_conf("tuned/own.yaml", "when: {algo.name: alone, env.name: cartpole}\nseed: 7")
    config = convoy.compose("algo=heir", "env=poles")
    assert (config.seed, config.algo.epochs) == (7, 8)  # ppo's tuned settings for cartpole would give 4 epochs


def test_every_algorithm_has_the_same_discount():
    for algo in choices("algo").keys() - {"bc"}:
        settings = convoy.compose(f"algo={algo}").algo
        assert settings.get("settings", settings).gamma == 0.99, algo


@pytest.mark.parametrize("id", ["3m", "2s3z", "27m_vs_30m", "smacv2_5_units", "SMAX_8m", "HeuristicEnemySMAX"])
def test_every_smax_map_is_selected_by_its_win_rate(id):
    assert convoy.compose("env=jaxmarl", f"env.id={id}").checkpoint.metric == "win_rate"


def test_another_jaxmarl_game_is_selected_by_its_return():
    assert convoy.compose("env=jaxmarl", "env.id=overcooked").checkpoint.metric == "return"


NAMES = ["1_2", "010", "1e3", "1.10", "true", "-0", "inf", "12"]
LISTED = f"[{', '.join(NAMES)}]"


def test_an_id_that_looks_like_a_number_stays_as_it_was_typed(own_conf):
    own_conf("experiment/mine.yaml", f"variants:\n- when: {{seed: 0}}\n  env: {{signals: {LISTED}}}")
    own_conf("env/town.yaml", f"defaults: [sumo, _self_]\nsignals: {LISTED}")
    own_conf("env/heir.yaml", "defaults: [town, _self_]")
    for command in (["env=sumo", f"env.signals={LISTED}"], ["env=sumo", "experiment=mine"], ["env=heir"]):
        assert list(map(str, convoy.compose(*command).env.signals)) == NAMES
    config = convoy.compose("grouping.teams={a:[1_2],b:1.10}", "wandb.group=010")
    assert (config.grouping.teams, config.wandb.group) == ({"a": ["1_2"], "b": "1.10"}, "010")


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("sumocfg=1.10", "1.10"),
        ("net=Köln (2).xml", "Köln (2).xml"),
        ("routes=[1.10,b]", ["1.10", "b"]),
        ("routes=[a (1).xml, 1.10]", ["a (1).xml", "1.10"]),
        ("rules_file=null", None),
    ],
)
def test_an_environments_path_stays_as_it_was_typed(typed, value):
    assert convoy.compose("env=sumo", f"env.{typed}").env[typed.partition("=")[0]] == value


def test_a_sweep_over_paths_keeps_each_as_it_was_typed():
    (swept,) = parse(["env.sumocfg=1.10,1.1,a b"])
    assert [parse([f"env.sumocfg={it}"])[0].value() for it in swept.sweep_string_iterator()] == ["1.10", "1.1", "a b"]


def test_any_environment_can_name_its_paths_and_ids(own_conf):
    typed = "env=maze", "env.kwargs.level=1.10", "env.kwargs.doors=[1_2]", "env.kwargs.size=1_2"
    own_conf("env/maze.yaml", text := "defaults: [custom, _self_]\nkwargs: {level: 2.50}")
    assert convoy.compose(*typed).env.kwargs == {"level": 1.1, "doors": [12], "size": 12}
    own_conf("env/maze.yaml", f"# Paths as typed: kwargs.level\n# Ids as typed: kwargs.doors, kwargs.keys\n{text}")
    assert convoy.compose(*typed).env.kwargs == {"level": "1.10", "doors": ["1_2"], "size": 12}
    assert convoy.compose("env=maze").env.kwargs == {"level": "2.50"}


@pytest.mark.parametrize("env", ["foraging", "warehouse"])
def test_the_grids_have_settings_for_every_family_which_an_own_environment_of_their_name_does_not_get(env):
    for algo in ("ippo", "mappo", "coma", "pqn", "iql", "qplex", "qmix", "hasac", "matd3"):
        tuned, plain = (convoy.compose(f"env={env}", f"algo={algo}", f"use_tuned={it}") for it in (True, False))
        assert tuned.algo.gamma < plain.algo.gamma
    assert (
        convoy.compose(f"env={env}", "env._target_=toy_envs.cues.Cues").algo == convoy.compose("use_tuned=false").algo
    )
    rewards = {it: convoy.compose(f"env={env}", f"algo={it}").algo.reward for it in ("mappo", "maa2c", "happo", "qmix")}
    assert rewards == {"mappo": "own", "maa2c": "own", "happo": "team", "qmix": "team"}


def test_an_experiment_can_turn_the_tuned_settings_off_under_a_condition(own_conf):
    own_conf("experiment/plain.yaml", "when: {algo.name: qmix}\nuse_tuned: false")

    def steps(*more):
        return convoy.compose("experiment=plain", "env=two_step", *more).stop.env_steps

    assert (steps("algo=qmix"), steps("algo=vdn"), steps("algo=qmix", "use_tuned=true")) == (1_000_000, 40_000, 40_000)
