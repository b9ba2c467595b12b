"""Each built-in environment, algorithm and grouping meets each other one, and its updates go the right way."""

from contextlib import closing

import pytest
import torch

import convoy
from harness import Lab

ENVS = ["cartpole", "switch", "two_step", "drone env.max_cycles=5", "sumo env.episode_seconds=50"]
ENVS += ["foraging env.id=Foraging-5x5-3p-2f-ind-v3", "warehouse env.max_steps=5"]
ALGOS = ["ppo", "cc_ppo", "qmix", "vdn", "iql"]
GROUPINGS = ["shared", "by_type", "independent", "competitive"]
PAIRINGS = [
    f"env={env} algo={algo} grouping={GROUPINGS[(row + column) % 4]}"
    for row, env in enumerate(ENVS)
    for column, algo in enumerate(ALGOS)
]


def check_policy_gradient(trainer, rollout):
    """Each policy makes its better actions likelier, and the critic nears its targets."""
    batch, _ = trainer.train_batch(rollout)

    def value_error():
        return (trainer.critic(batch.frames, batch.action) - batch.value_target)[batch.valued].square().mean()

    before = value_error()
    list(trainer.learn_from(batch, 0))
    log_prob, _ = trainer.actors.evaluate_actions(batch.frames, batch.action)
    gain = torch.where(batch.decided, batch.advantage * (log_prob - batch.log_prob), 0)
    assert all(gain[..., actor.span].sum() > 0 for actor in trainer.actors)
    assert value_error() < before


def check_q_learning(trainer, rollout):
    """With no discount, the values of the actions taken near their rewards. Each policy has a part in that."""
    timeline, weights = trainer.timeline(rollout), [actor.head.output.weight.clone() for actor in trainer.actors]

    def error():
        value = trainer.value(rollout.frames.at(slice(-1)), rollout.steps.action)
        return (value - timeline.reward)[timeline.decides[:-1]].square().mean()

    before = error()
    list(trainer.learn_from(rollout, 0))
    assert error() < before
    assert not any(actor.head.output.weight.equal(old) for actor, old in zip(trainer.actors, weights, strict=True))


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_an_update_goes_the_right_way(pairing):
    is_ppo = "ppo" in pairing
    keys = ["algo.normalise_values=false", "algo.entropy=0", "algo.minibatches=1"] if is_ppo else ["algo.gamma=0"]
    lab = Lab("experiment=debug", "use_tuned=false", *pairing.split(), "algo.batch_size=32", "algo.lr=1e-5", *keys)
    with closing(lab.worker):
        rollout = lab.sample().without_padding(lab.trainer.layout)
    (check_policy_gradient if is_ppo else check_q_learning)(lab.trainer, rollout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "policies", "notes"),
    [
        ("experiment=drone_qmix algo.warmup=0 env.max_cycles=20", 2, ["aec view", "discretised"]),
        ("experiment=switch_cc_ppo", 4, []),
    ],
)
def test_the_worked_examples_run(overrides, policies, notes, tmp_path, capsys):
    short = "stop.iterations=2", "eval.episodes=2", "wandb.mode=disabled", f"run_dir={tmp_path}"
    summary = convoy.train(convoy.compose(*overrides.split(), *short))
    assert sum(name.startswith("return/policy/") for name in summary["eval"]) == policies
    shown = capsys.readouterr().out
    assert all(note in shown for note in notes)
