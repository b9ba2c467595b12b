"""`algo.shaping` changes what is learned from, and no score."""

import pytest
import torch

import convoy
from harness import Lab, simple_spec, trainer_for, written_rollout

RND = "algo.shaping._target_=convoy.algorithms.shaping.RND"


class Opposite(torch.nn.Module):
    def __init__(self, layout, model, *, keeps_shape: bool = True):
        super().__init__()
        self.keeps_shape = keeps_shape

    def forward(self, rollout, env_steps):
        return {"reward": -rollout.steps.reward if self.keeps_shape else rollout.steps.reward.sum(-1)}


@pytest.mark.parametrize("algo", ["ppo", "iql"])
def test_opposite_rewards_teach_the_worst_play(algo):
    keys = "env=custom", "env.factory=toy_envs.troubles.Echo", "algo.shaping._target_=algorithms.test_shaping.Opposite"
    lab = Lab(*keys, f"algo={algo}", "algo.batch_size=512")
    metrics = [lab.iterate() for _ in range(5)]
    assert lab.greedy()["return"] == 0
    assert metrics[0]["shaping/change"] == pytest.approx(-1, abs=0.1)  # from a mean of 0.5 to one of -0.5
    with pytest.raises(convoy.Refusal, match="the rollout's shape"):
        Lab(*keys, "+algo.shaping.keeps_shape=false", "algo.batch_size=64").iterate()


def test_rnd_pays_for_what_is_new_and_is_saved():
    keys = "grouping=shared", "model.normalise_observations=false", "algo.minibatches=1", "algo.epochs=1"
    trainer, other = (trainer_for(simple_spec(1), *keys, RND, "+algo.shaping.weight=2") for _ in range(2))
    for _ in range(40):
        trainer.update(written_rollout("A-A-A", reward=[[0, 0]], obs=[[1, 1, 1]]), 0)
    other.restore(trainer.snapshot())
    rollout = written_rollout("A-A-Ax.", reward=[[5, 5, 5]], obs=[[1, 1, -2, 7]])
    known, new, ended = (other.shaping(rollout, 0)["reward"].flatten() - 5).tolist()
    assert (known + new, ended) == pytest.approx((4, 0))
    assert known < new / 50
