"""What a run finds out by itself: sides, whose policies they are, which sum its return is, and how it plays."""

import json

import pytest
from omegaconf import OmegaConf

import convoy
from convoy import cli
from runs.tools import iterations, rows, summary, train
from toy_envs.traps import trap

TAG = "env=pettingzoo", "env.id=mpe/simple_tag_v4", "algo=mappo"


def plan_of(*overrides):
    return convoy.check(convoy.compose("cluster.compile=false", *overrides))


@pytest.mark.parametrize("game", [TAG, ("env=openspiel",), ("env=pettingzoo", "env.id=classic/tictactoe-v3")])
def test_opponents_get_all_that_a_typed_competitive_grouping_gives(game, capsys):
    found = plan_of(*game, "algo.lr=1e-3")
    assert "are opponents, so they train as such" in capsys.readouterr().out
    assert found.config == plan_of(*game, "algo.lr=1e-3", "grouping=competitive").config
    assert (len(found.grouping.teams), found.config.algo.pull(0), found.config.algo.lr(10**8)) == (2, 0.3, 1e-3)


def test_a_typed_grouping_wins_and_so_does_a_programs_own_change():
    assert len(plan_of(*TAG, "grouping=shared").grouping.teams) == 1
    assert len(plan_of(*TAG, "grouping.teams=all").grouping.teams) == 1
    config = convoy.compose(*TAG)
    config.algo.epochs = 3
    algo = convoy.check(config).config.algo
    assert (algo.epochs, algo.minibatches) == (3, 8)
    assert len(convoy.check(OmegaConf.create(OmegaConf.to_yaml(config))).grouping.teams) == 2


@pytest.mark.slow
def test_a_run_whose_sides_were_found_resumes_and_is_scored_against_opponents(tmp_path):
    for budget in (1, 2):
        result = train(tmp_path, "env=openspiel", "eval.episodes=2", f"stop.iterations={budget}")
    assert iterations(tmp_path) == [1, 2]
    assert ("random" in result["eval"]["versus"], result["eval"]["greedy"]) == (True, False)


@pytest.mark.parametrize("algo", ["happo", "hasac"])
def test_agents_that_learn_in_turn_have_a_policy_each(algo):
    assert len(plan_of(f"algo={algo}").grouping.policies) == 4
    assert len(plan_of(f"algo={algo}", "grouping=shared").grouping.policies) == 1
    sides = plan_of(*TAG, f"algo={algo}").grouping
    assert (len(sides.policies), len(sides.teams)) == (4, 2)


def test_a_reward_that_is_known_to_be_shared_counts_once(tmp_path):
    game = "env=pettingzoo", "env.id=mpe/simple_speaker_listener_v4", "use_tuned=false", "eval.episodes=2"
    once, summed = (train(tmp_path / it, *game, f"shared_reward={it}") for it in ("auto", "false"))
    assert 2 * once["eval"]["return"] == pytest.approx(summed["eval"]["return"])
    assert (once["return_is"], summed["return_is"]) == (
        "the team's shared reward, counted once",
        "the sum over the agents",
    )


def test_equal_rewards_alone_are_not_taken_for_a_shared_one():
    assert plan_of(*trap("Doorway")).config.shared_reward is False


SELECTING = "model.agent_id=false", "eval.every_env_steps=1000", "eval.episodes=20"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "greedy"),
    [
        (trap("Doorway"), False),
        ((*trap("Doorway"), "eval.greedy=true"), True),
        ((*trap("Doorway"), "checkpoint.goal=min"), True),
        ((*trap("Doorway"), "algo=iql"), True),
        (trap("Doorway", pay=0), True),
        ((*trap("Doorway", pay=0), "eval.greedy=false"), False),
    ],
)
def test_evaluation_and_load_agree_on_the_way_of_playing_that_clearly_wins(keys, greedy, tmp_path):
    assert train(tmp_path, *keys, *SELECTING)["eval"]["greedy"] is greedy
    assert cli.main(["mode=eval", f"run_dir={tmp_path}"]) == 0
    assert json.loads((tmp_path / "eval/summary.json").read_text())["eval"] == summary(tmp_path)["eval"]
    policy = convoy.load(tmp_path)
    seen = policy.make_env().reset(seed=0)[0]
    assert len({policy.act(seen)[0].item() for _ in range(40)}) == (1 if greedy else 2)


def test_signals_stay_greedy_and_their_episodes_are_never_cut():
    plan = plan_of("env=sumo", "env.map=cologne1", "use_tuned=false", "cluster.runners=0")
    assert (plan.config.eval.greedy, plan.most_episode_steps) == (True, None)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "length"), [("Lengthy", 10_000), ("KnownToEnd", 10_050)])
def test_only_an_episode_that_may_never_end_is_cut(name, length, tmp_path):
    keys = "eval.max_steps=auto", "eval.episodes=1", "env.baselines=[]", "stop.iterations=0"
    assert train(tmp_path, *trap(name), *keys)["eval"]["length"] == length


def test_the_curve_is_not_flattered_by_the_episodes_that_end_first(tmp_path):
    train(tmp_path, *trap("Lottery"), "env.copies=256", "algo.batch_size=2048", "algo.epochs=1", "stop.iterations=40")
    curve = [row["train/return"] for row in rows(tmp_path)]
    assert curve[:12] == [None] * 12  # the first long episodes end at step 100, in the 13th iteration
    assert curve[12:] == pytest.approx([0.5] * 28, abs=0.12)
