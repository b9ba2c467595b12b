"""Environments that are within their rights, but easy to get silently wrong."""

import pytest
import torch

import convoy
from convoy import cli
from convoy.adapters.batching.tensors import as_arrays
from gpu.stand_in import stand_in
from harness import Lab
from runs.tools import command, rows, summary, train
from toy_envs import lamps
from toy_envs.playing import env_factory, episode


@pytest.mark.parametrize("wrappers", ["none", "frame_stack"])
def test_tensors_with_gradients_are_observations_and_rewards(wrappers):
    def name_the_lit_lamp(step):
        return [step.sight.obs[0][..., -2:].argmax(-1)]  # of the latest frame

    steps = episode(env_factory(*lamps.overrides("FromANetwork"), f"wrappers={wrappers}").batch(1), name_the_lit_lamp)
    assert [step.reward.tolist() for step in steps[1:]] == [[[1, 1]]] * 4


def test_a_tensor_on_a_device_is_fetched():
    with stand_in():
        (fetched,) = as_arrays({"seen": (torch.tensor([1.0, 2.0]).to("cuda"),)})["seen"]
    assert fetched.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("typed", "pairs"),
    [
        ("", [(0, 0), (0, 1), (0, 2), (0, 3)]),
        pytest.param("cluster.runners=2", [(1, 0), (1, 1), (2, 0), (2, 1)], marks=pytest.mark.slow),
        pytest.param("cluster.runners=2 algo=rllib_ppo", [(1, 0), (1, 1), (2, 0), (2, 1)], marks=pytest.mark.slow),
    ],
)
def test_each_copy_has_a_context_of_its_own(typed, pairs, tmp_path):
    file = tmp_path / "copies"
    train(tmp_path / "run", *lamps.overrides("numbered", file=file), "stop.iterations=1", *typed.split())
    made = [line.split() for line in file.read_text().splitlines()]
    assert {kind for kind, _, _ in made} == {"EnvContext"}
    numbers = [(int(worker), int(copy)) for _, worker, copy in made]
    assert set(numbers) == {(0, 0), *pairs}  # the check's copy is closed before the others are made
    assert all(numbers.count(pair) == 1 for pair in pairs if pair != (0, 0))


def test_an_evaluations_copies_share_no_indices_with_those_that_train(tmp_path):
    keys = *lamps.overrides("numbered", file=(file := tmp_path / "copies")), "eval.every_env_steps=1"
    train(tmp_path / "run", *keys, "eval.selection_episodes=2", "eval.greedy=true", "stop.iterations=1")
    indices = [int(line.split()[2]) for line in file.read_text().splitlines()]
    assert indices[-6:-2] == [0, 1, 2, 3]
    assert len(set(indices[-6:])) == 6


def test_a_shared_reward_is_counted_once_if_asked_and_learned_the_same(tmp_path):
    keys = [*lamps.overrides("PaidAsATeam"), "stop.iterations=2", "eval.episodes=2"]
    summed_return = train(tmp_path / "sum", *keys)["eval"]["return"]
    assert train(tmp_path / "once", *keys, "shared_reward=true")["eval"]["return"] == summed_return / 2 > 0
    for summed, once in zip(rows(tmp_path / "sum"), rows(tmp_path / "once"), strict=True):
        assert (once["train/return"], once["loss"]) == (summed["train/return"] / 2, summed["loss"])


@pytest.mark.parametrize("typed", [lamps.overrides("Lamps"), ["env=spread"], ["env=cartpole"]])
def test_own_rewards_are_not_taken_for_a_shared_one(typed):
    assert not [note for note in convoy.check(convoy.compose(*typed)).notes if "shared_reward" in note]


def test_a_state_without_a_space_reaches_the_critic():
    lab = Lab("experiment=debug", *lamps.overrides("WithState"), "algo=cc_ppo")
    frames = lab.sample().frames
    assert lab.plan.uses_state
    assert frames.state[:5, 0, 2].tolist() == [0, 1, 2, 3, 0]  # the keys are sorted: lit, then steps
    assert frames.state[..., :2].equal(frames.obs[0].argmax(-1).float())
    assert not Lab(
        "experiment=debug", *lamps.overrides("WithState"), "algo=cc_ppo", "env.infer_state=false"
    ).plan.uses_state


def test_a_state_that_cannot_be_used_is_named():
    plan = convoy.check(convoy.compose(*lamps.overrides("WithGrowingState"), "algo=cc_ppo"))
    assert not plan.uses_state
    assert any("must keep its shape (1,), but gave (2,)" in note for note in plan.notes)


@pytest.mark.parametrize(
    ("step", "runners"), [(3, 0), (16 * 20 + 5, 0), pytest.param(16 * 20 + 5, 1, marks=pytest.mark.slow)]
)
def test_an_environment_that_exits_fails_the_run(step, runners, tmp_path, capsys):
    keys = *lamps.overrides("Quitting", anything=step), "stop.iterations=30", "algo.epochs=1"
    assert cli.main(command(tmp_path, *keys, f"cluster.runners={runners}")) == 1
    assert "sys.exit(0)" in capsys.readouterr().err
    assert step == 3 or summary(tmp_path)["status"] == "failed"  # the check comes before any folder
