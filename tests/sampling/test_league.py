"""The pool of past selves, the seats that they take, and the pull that makes self-play settle."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from convoy.config.schema import OpponentsConfig
from convoy.data.episodes import Episode
from convoy.data.rollout import POLICY_ID
from convoy.models.player import Player
from convoy.sampling.league import CHANCES, League
from convoy.sampling.worker import RolloutWorker
from harness import Lab, layout_for, simple_spec
from runs.tools import rows, train
from toy_envs.duels import HANDS
from toy_envs.matrix import overrides as matrix_game
from toy_envs.matrix import start_at

SMALL = "model.hidden=[8]", "algo.batch_size=256", "env.copies=64"
MARATHON = (
    "env=custom",
    "env.factory=toy_envs.marathon.Marathon",
    "grouping=competitive",
    "use_tuned=false",
    "algo._target_=toy_envs.marathon.Counting",
)


def always_rock(env, seeds):
    return lambda step: [np.zeros(step.alive.shape, np.int64)]


def games(opponent, seated_at, returns):
    return [Episode(np.array(returns), 1, {}, seats=np.array([0, opponent]), seated_at=seated_at)] * 10_000


def test_the_pool_favours_and_keeps_those_that_still_win():
    league = League(
        OpponentsConfig(share=0.5, size=2, every_env_steps=100), layout_for(simple_spec(2), "grouping.teams=by_agent")
    )
    for steps in (0, 60, 120):
        league.with_opponents({"w": torch.tensor(steps)}, steps)
    league.record(games(1, 120, [0, 1]) + games(2, 120, [1, 0]))
    league.record(games(2, 60, [0, 1]))  # they began before that member joined
    sent = league.with_opponents({"w": torch.tensor(180)}, 180)
    assert sent[CHANCES].tolist() == pytest.approx([0.5, 0.5 * 1.01 / 1.02, 0.5 * 0.01 / 1.02])
    sent = league.with_opponents({"w": torch.tensor(240)}, 240)
    assert [sent[name] for name in ("w", "opponent_1.w", "opponent_2.w")] == [240, 0, 240]


@pytest.mark.parametrize(
    "keys",
    ["algo.lag=0", "algo.lag=1 model=gru", pytest.param("algo.lag=1 cluster.runners=1", marks=pytest.mark.slow)],
)
def test_a_game_ends_against_the_member_that_it_began_with_and_counts_for_no_other(keys, tmp_path):
    """A game lasts three iterations, and the pool's one place changes hands before the third and the fifth."""
    pool = "opponents=pool", "opponents.size=1", "opponents.share=1.0", "opponents.every_env_steps=128"
    train(tmp_path, *MARATHON, *pool, "+env.kwargs.moves=48", "stop.iterations=6", *keys.split())
    first, second = rows(tmp_path)[2], rows(tmp_path)[5]
    # The second game begins in the fourth iteration. Its opponent has had two updates, with or without the lag.
    assert (first["train/lowest"], second["train/lowest"]) == (0, 2 * 48)
    assert first["train/versus/win"] == second["train/versus/win"] == 1
    assert [row["pool/best_score"] for row in rows(tmp_path)] == [0.5] * 6


def test_a_member_that_stays_gets_its_results_also_after_a_resume(tmp_path):
    pool = "opponents=pool", "opponents.size=2", "opponents.share=1.0", "opponents.every_env_steps=10_000"
    for iterations in (2, 3):
        train(tmp_path, *MARATHON, *pool, "+env.kwargs.moves=16", f"stop.iterations={iterations}")
    # Four games an iteration: draws, and then losses, each of which takes 1 / 500 off its score.
    assert [row["pool/best_score"] for row in rows(tmp_path)] == pytest.approx([0.5, 0.5 * 0.998**4, 0.5 * 0.998**8])


def test_opponents_take_whole_sides_play_their_own_moves_and_teach_nothing():
    lab = Lab(*HANDS, *SMALL, "+env.kwargs.reds=2")
    past = lab.plan.trainer()
    start_at(past, [1e-9, 1e-9, 1])
    start_at(lab.trainer, [1e-9, 1, 1e-9])
    opponents = OpponentsConfig(share=2 / 3, size=1, runs=["rock"])
    config = lab.plan.config.model_copy(update={"opponents": opponents})
    worker = RolloutWorker(replace(lab.plan, config=config, fixed_opponents=[always_rock]))
    league = League(opponents, lab.trainer.layout)
    league.with_opponents(past.actors.state_dict(), 700)
    rollout, episodes = worker.sample(league.with_opponents(lab.trainer.actors.state_dict(), 800), 800)
    league.record(episodes)

    seats = rollout.steps.extras[POLICY_ID]  # the two reds, and then blue
    assert set(map(tuple, seats.flatten(0, 1).tolist())) == {(0, 0, 0), (0, 0, 1), (1, 1, 0), (0, 0, 2), (2, 2, 0)}
    assert (seats[0] != seats[1]).any()
    results = {(it.seats.max(), it.metrics.get("versus/return"), it.metrics.get("versus/win")) for it in episodes}
    assert results == {(0, None, None), (1, -1, 0), (2, 1, 1)}  # paper, against scissors and against rock
    assert lab.trainer.train_batch(rollout)[0].valued.equal(seats == 0)


def test_without_rewards_the_pull_takes_the_policy_to_the_reference():
    small_steps = "algo.lr=0.005", "algo.epochs=1", "algo.minibatches=1"
    lab = Lab(*matrix_game([[0, 0], [0, 0]]), *SMALL, *small_steps, "algo.pull=1", "algo.entropy=0")
    start_at(lab.trainer, [0.8, 0.2])
    lab.trainer.move_targets(1.0)
    start_at(lab.trainer, [0.5, 0.5])
    divergences = [lab.trainer.learn(lab.sample(), 0)["reference_kl"] for _ in range(120)]
    assert divergences[0] == pytest.approx(0.5 * np.log(0.5 / 0.8) + 0.5 * np.log(0.5 / 0.2), abs=0.08)
    chances = Player(lab.trainer.actors, 64).probabilities(lab.worker.env.reset(range(64)))
    assert chances[0][0, 0] == pytest.approx([0.8, 0.2], abs=0.02)


@pytest.mark.parametrize(("env_steps", "share"), [(0, 1), (10_240, 1 / 6), (10**6, 1 / 10)])
def test_the_saved_policy_is_a_running_mean_that_is_short_in_a_short_run(env_steps, share):
    lab = Lab(*HANDS, *SMALL, "algo.reference_steps=2560")
    before = lab.trainer.actors.policies[0].head.output.bias.clone()
    lab.trainer.update(lab.sample(), env_steps)
    learner, saved = (it.policies[0] for it in (lab.trainer.actors, lab.trainer.actors_to_save))
    assert (learner.head.output.bias != before).all()
    torch.testing.assert_close(saved.head.output.bias, before + share * (learner.head.output.bias - before))
    assert saved.normaliser.moments[0].count == learner.normaliser.moments[0].count > 0


def test_the_rows_of_those_who_wait_do_not_change_the_loss():
    lab = Lab("env=openspiel", "env.id=leduc_poker", "grouping=competitive", *SMALL)
    batch, _ = lab.trainer.train_batch(lab.sample())
    quick = lab.trainer.loss_terms(batch, 0)
    assert lab.trainer._skips_who_waits
    lab.trainer._skips_who_waits = False
    torch.testing.assert_close(quick, lab.trainer.loss_terms(batch, 0))
