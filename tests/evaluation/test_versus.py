"""Competitive runs from the command line: results against opponents, the best checkpoint, the pool and tournaments."""

import json
import shutil
import signal

import numpy as np
import pytest
import safetensors.torch
import torch
from playwright.sync_api import sync_playwright

import convoy
from convoy import cli
from convoy.evaluation.tournament import ratings
from convoy.runs.scores import share_interval
from evaluation.test_load import POLES
from runs.tools import Child, command, rows, saved, summary, train
from toy_envs.duels import HANDS
from toy_envs.matrix import overrides as matrix_game

ROCK, PAPER, SCISSORS = np.eye(3).tolist()
KUHN = "env=openspiel", "grouping=competitive", "model.hidden=[8]"
HOSTILE = "<img src=x onerror=alert(1)>"


def play_only(trainer, chances):
    with torch.no_grad():
        for actor in (*trainer.actors, *trainer.actors_to_save):
            actor.head.output.weight.zero_()
            actor.head.output.bias.copy_(torch.tensor(chances).add(1e-9).log())


def scripted_run(folder, *by_iteration, keys=HANDS):
    """A run whose policy has these chances after each iteration, whatever it would have learned."""
    from convoy.rllib.learner import ConvoyLearner

    def update(learner, rollout, env_steps):
        play_only(learner.trainer, by_iteration[env_steps // 64])
        return {}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ConvoyLearner, "update", update)
        train(folder, *keys, "model.hidden=[8]", f"stop.iterations={len(by_iteration)}")
    return folder


@pytest.fixture(scope="module")
def hands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hands")
    for name, chances in {"paper": PAPER, "scissors": SCISSORS, HOSTILE: ROCK}.items():
        shutil.move(scripted_run(folder / "new", chances), folder / name)
    return folder


def test_results_against_a_run_a_script_and_random_play(hands, capsys):
    opponents = f"eval.opponents=[random,{hands}/scissors,toy_envs.duels.rock]"
    assert cli.main(["mode=eval", f"run_dir={hands}/paper", opponents, "eval.episodes=300", "env.copies=100"]) == 0
    versus = json.loads((hands / "paper/eval/summary.json").read_text())["eval"]["versus"]
    metrics = {name: [it[key] for key in ("return", "win", "draw", "loss")] for name, it in versus.items()}
    assert metrics.pop("random") == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.09)
    assert metrics == {"scissors": [-1, 0, 0, 1], "toy_envs.duels.rock": [1, 1, 0, 0]}
    assert {side: it["loss"] for side, it in versus["scissors"]["sides"].items()} == {"red": 1, "blue": 1}
    assert "as blue" in capsys.readouterr().out


def test_wilsons_interval():
    assert share_interval([1] * 8 + [0] * 2) == pytest.approx([0.4902, 0.9433], abs=1e-4)
    assert share_interval([1] * 10) == pytest.approx([0.7225, 1], abs=1e-4)


@pytest.mark.parametrize(("by_iteration", "best"), [((PAPER, ROCK), 1), ((ROCK, [0.25, 0.5, 0.25]), 2)])
def test_a_newer_checkpoint_is_the_best_unless_it_loses_to_the_best(by_iteration, best, tmp_path):
    """Against random play rock earns the most, and the equilibrium nothing."""
    often = "eval.every_env_steps=64", "eval.episodes=8", "eval.selection_episodes=64", "env.copies=64"
    scripted_run(tmp_path, *by_iteration, keys=(*HANDS, *often))
    assert int(summary(tmp_path)["checkpoint"]) == best
    assert "selection/versus/random/win" in rows(tmp_path)[0]
    assert ("earlier@1" in summary(tmp_path)["eval"]["versus"]) == (best == 2)


def test_load_samples_a_mixed_strategy_and_gives_its_probabilities(tmp_path):
    scripted_run(tmp_path, [0.3, 0.7], keys=(*KUHN, "eval.episodes=2"))
    seen = {"player_1": np.zeros(11, np.float32)}
    policy, greedy = convoy.load(tmp_path), convoy.load(tmp_path, greedy=True)
    assert policy.probabilities(seen)["player_1"] == pytest.approx([0.3, 0.7])
    assert policy.probabilities(seen, {"player_1": {"action_mask": np.array([1, 0])}})["player_1"].tolist() == [1, 0]
    torch.manual_seed(0)
    assert np.mean([policy.act(seen)["player_1"] for _ in range(300)]) == pytest.approx(0.7, abs=0.08)
    assert {int(greedy.act(seen)["player_1"]) for _ in range(20)} == {1}
    # Against one who always bets, the best is to fold a jack, and to call with the rest: (-1 + 0 + 2) / 3.
    assert cli.main(["mode=eval", f"run_dir={tmp_path}", "eval.greedy=true"]) == 0
    assert json.loads((tmp_path / "eval/summary.json").read_text())["eval"]["exploitability"] == pytest.approx(1 / 3)


def test_probabilities_do_not_advance_the_memory(trained):
    policy = convoy.load(trained(*POLES))
    seen = {policy.agents[0]: np.ones(4, np.float32)}
    first, again = (policy.probabilities(seen)[policy.agents[0]] for _ in range(2))
    assert policy.act(seen)[policy.agents[0]] == first.argmax()
    assert first.tolist() == again.tolist() != policy.probabilities(seen)[policy.agents[0]].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "iql"])
def test_fixed_opponents_teach_a_best_response(algo, hands, tmp_path):
    keys = [f"algo={algo}", "opponents=fixed", f"opponents.runs=[{hands}/scissors]", "algo.lr=0.02", "model.hidden=[8]"]
    keys += ["env.copies=64", "algo.minibatches=1" if algo == "ppo" else "algo.updates=2"]
    keys += ["algo.entropy=0", "algo.pull=0"] if algo == "ppo" else ["algo.epsilon=[[0,1],[1000,0.05]]"]
    result = train(tmp_path, *HANDS, *keys, "stop.iterations=30", "eval.episodes=8", "eval.greedy=true")
    assert result["eval"]["versus"]["scissors"]["return"] == 2
    # Random play wins a third of its games against scissors.
    assert np.mean([row["train/versus/win"] for row in rows(tmp_path)[-3:]]) > 0.8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["env=cartpole", "opponents=pool"], "needs two sides"),
        (["env=cartpole", "eval.opponents=[random]"], "needs two sides"),
        ([*KUHN, "opponents=fixed"], "Set opponents.runs"),
        ([*KUHN, "opponents.runs=[random]"], "would never play"),
        ([*KUHN, "eval.opponents=[outputs/nowhere]"], "outputs/nowhere: There is no whole checkpoint"),
        ([*KUHN, "eval.opponents=[randon]"], "randon is no run's folder"),
        ([*KUHN, "eval.opponents=[HANDS/paper]"], "does not fit"),
        ([*KUHN, "opponents=pool", "algo=rllib_ppo"], "would ignore it"),
    ],
)
def test_refusals(keys, message, hands, capsys):
    assert cli.main(["mode=check", *(key.replace("HANDS", str(hands)) for key in keys)]) == 2
    assert message in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("keys", "noticed"),
    [(["env=openspiel"], True), (KUHN, False), (["env=openspiel", "env.id=tiny_hanabi"], False), (HANDS[:2], True)],
)
def test_the_check_notices_a_zero_sum_game_of_one_team(keys, noticed):
    notes = convoy.check(convoy.compose("grouping=shared", *keys)).notes
    assert any("the grouping makes them one team" in note for note in notes) == noticed


def test_one_team_keeps_the_games_own_settings():
    game = "env=pettingzoo", "env.id=classic/tictactoe-v3"
    config = convoy.compose(*game, "grouping=shared")
    assert (config.algo.entropy, config.algo.pull, config.algo.epochs) == (0.3, 0, 4)
    assert convoy.compose(*game, "grouping=competitive").algo == convoy.compose(*KUHN).algo


@pytest.mark.parametrize(("choice", "share"), [([], 0.5), (["opponents=self"], 0)])
def test_tic_tac_toe_also_meets_random_play_unless_the_user_chooses_the_opponents(choice, share):
    opponents = convoy.compose(*KUHN, "env.id=tic_tac_toe", *choice).opponents
    assert (opponents.share, list(opponents.runs)) == (share, ["random"] if share else [])


@pytest.mark.slow
def test_a_killed_run_resumes_with_its_pool(tmp_path):
    keys = [*KUHN, "opponents=pool", "opponents.size=3", "checkpoint.seconds=0", "checkpoint.keep=1000"]
    run_dir, keys = tmp_path / "run", [*keys, "opponents.every_env_steps=256", "cluster.runners=2"]
    with Child(tmp_path, command(run_dir, *keys, "stop.iterations=null")) as child:
        child.until(lambda: len(saved(run_dir)) >= 18)
        child.signal_group(signal.SIGKILL)
        child.exit_status()
    last = saved(run_dir)[-1] // 4 * 4 - 2  # the next iteration admits nobody
    for later in (it for it in saved(run_dir) if it > last):
        shutil.rmtree(run_dir / f"checkpoints/{later:08d}")
    train(run_dir, *keys, "cluster.runners=0", f"stop.iterations={last + 1}")
    before, after = (
        safetensors.torch.load_file(run_dir / f"checkpoints/{it:08d}/pool.safetensors") for it in (last, last + 1)
    )
    assert len(before["joined"]) == 3
    assert all(after[name].equal(tensor) for name, tensor in before.items() if name != "scores")
    assert 0 < (after["scores"] - before["scores"]).abs().max() < 0.03
    assert (before["scores"] != 0.5).any()


def test_ratings_give_the_odds_of_winning():
    points = np.zeros((2, 2, 1100))
    points[0, 1, :1000] = points[1, 0, 1000:] = 1
    strong, weak = ratings(points, games=1)
    assert (strong["rating"], weak["rating"]) == pytest.approx((1200, 800), abs=1)
    # Half the lead has a standard error of 87 x (1/1000 + 1/100) ** 0.5 = 9.1.
    assert strong["ci95"] == pytest.approx([1182, 1218], abs=5)


@pytest.fixture(scope="module")
def tournament(hands):
    assert cli.main(["mode=tournament", f"runs={hands}", "eval.episodes=4", "eval.opponents=[]"]) == 0
    return hands


def test_a_tournament_has_the_games_pay_offs(tournament):
    results = json.loads((tournament / "tournament.json").read_text())
    assert [it["name"] for it in results["players"]] == [f"{HOSTILE}@1", "paper@1", "scissors@1"]
    assert results["return"] == [[None, -1, 2], [1, None, -1], [-2, 1, None]]
    assert results["win"] == [[None, 0, 1], [1, None, 0], [0, 1, None]]
    assert [it["rating"] for it in results["players"]] == pytest.approx([1000] * 3)


def test_a_zero_sum_game_that_was_trained_as_one_team_is_still_played_between_sides(tmp_path):
    scripted_run(tmp_path, PAPER, keys=HANDS[:2])
    against_rock = "eval.episodes=2", "eval.opponents=[toy_envs.duels.rock]"
    assert cli.main(["mode=tournament", f"runs={tmp_path}", *against_rock]) == 0
    assert json.loads((tmp_path / "tournament.json").read_text())["return"] == [[None, 1], [-1, None]]
    assert cli.main(["mode=eval", f"run_dir={tmp_path}", *against_rock]) == 0
    assert json.loads((tmp_path / "eval/summary.json").read_text())["eval"]["versus/win"] == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_tournament_in_a_browser(tournament):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tournament / "tournament.html").as_uri())
        assert HOSTILE in page.locator("#ratings").inner_text()
        assert (page.locator("img").count(), page.locator(".matrix td").count()) == (0, 9)


def test_cross_play_shows_that_two_conventions_do_not_mix(tmp_path, capsys):
    for name, chances in {"left": [1.0, 0.0], "right": [0.0, 1.0]}.items():
        scripted_run(tmp_path / name, chances, keys=matrix_game([[5, 1], [2, 4]]))
    assert cli.main(["mode=tournament", f"runs={tmp_path}", "eval.episodes=2"]) == 0
    results = json.loads((tmp_path / "tournament.json").read_text())
    assert (results["return"], results["self_play"], results["cross_play"]) == ([[5, 1], [2, 4]], 4.5, 1.5)
    assert cli.main(["mode=tournament", f"runs={tmp_path}/left"]) == 2
    assert cli.main(["mode=tournament", f"runs={tmp_path}/nowhere"]) == 2
    assert "no run with a checkpoint" in capsys.readouterr().err
