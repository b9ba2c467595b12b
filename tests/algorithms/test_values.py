"""Critics start at the level of the returns, keep their values when their units move, and value the dead."""

import pytest
import torch
from safetensors.torch import load_file

from convoy.algorithms.process_group import ProcessGroup
from convoy.algorithms.returns import lambda_returns
from convoy.sampling.worker import RolloutWorker
from harness import Lab, simple_spec, trainer_for, written_rollout
from runs.tools import train
from toy_envs.traps import trap


@pytest.mark.parametrize(("ending", "value"), [(0, -1 / 0.01), (0.1, -1 / (1 - 0.99 * 0.9))])
@pytest.mark.parametrize("algo", ["ppo", "mappo", "coma"])
def test_the_first_targets_have_the_true_level(algo, ending, value):
    lab = Lab(*trap("Toll", ending=ending), f"algo={algo}", "algo.batch_size=2048", "algo.epochs=1")
    lab.iterate()
    assert lab.trainer.return_moments[0].centre.item() == pytest.approx(value, rel=0.15)


@pytest.mark.parametrize(("ending", "value"), [(0, -1 / 0.01), (0.1, -1 / (1 - 0.99 * 0.9))])
def test_pqns_first_values_have_the_true_level(ending, value):
    lab = Lab(*trap("Toll", ending=ending), "algo=pqn", "algo.batch_size=2048")
    lab.iterate()
    rollout = lab.sample()
    assert lab.trainer.value(rollout.frames.at(slice(-1)), rollout.steps.action).mean() == pytest.approx(
        value, rel=0.15
    )


@pytest.mark.parametrize("algo", ["ppo", "mappo", "coma"])
def test_the_units_follow_the_recent_returns_and_the_values_stay(algo):
    trainer = trainer_for(simple_spec(2), f"algo={algo}", "grouping=independent")
    rollout = written_rollout("A-A", "A-A", reward=[[0], [0]], obs=[[1, 2], [3, 4]])
    frames = rollout.frames._replace(
        **{it: getattr(rollout.frames, it)[0].split(1, 2) for it in ("obs", "action_mask", "memory")}
    )
    action, scales = torch.zeros(2, 1, 2, 1).split(1, 2), trainer.return_moments

    def follow(*returns):
        both = torch.tensor(returns)[:, None, None].expand(-1, 1, 2)
        scales.follow(both, torch.ones_like(both, dtype=torch.bool), trainer.critic, ProcessGroup().total)

    for _ in range(200):
        follow(-120.0, -80.0)
    before = trainer.in_rewards_units(trainer.critic(frames, action))
    for _ in range(300):
        follow(4.0, 6.0)
    assert (scales[1].centre.item(), scales[1].scale.item()) == pytest.approx((5, 1), abs=0.01)
    torch.testing.assert_close(trainer.in_rewards_units(trainer.critic(frames, action)), before, rtol=1e-3, atol=0)


SHORT_ROLLOUTS = "algo.gamma=0.97", "env.copies=32", "algo.batch_size=256", "model.hidden=[32]", "algo.reward=own"


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo algo.minibatches=1", "iql algo.warmup=0"])
def test_a_reward_after_death_is_worth_as_much_as_in_life_also_across_cuts(algo):
    """Rollouts have 8 steps, so the reward always lies two cuts after the death."""
    lab = Lab(*trap("Pension", dead=1), *f"algo={algo}".split(), *SHORT_ROLLOUTS, "algo.lr=0")
    for _ in range(60):
        lab.iterate()
    trainer, lab.worker = lab.trainer, RolloutWorker(lab.plan)  # whose episodes begin anew
    rollout = trainer.with_afterlife(lab.sample().without_padding(trainer.layout), 0, steps=0)
    nothing = torch.zeros(rollout.frames.alive.shape)
    returns, _ = lambda_returns(trainer.timeline(rollout), nothing, nothing[1:], 0.97, 1.0)
    assert returns[0, rollout.steps.terminated[0, :, 0], 0].mean() == pytest.approx(0.97**20, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("dead", "best"), [(0.75, 1), (1.4, 1.4)])
def test_an_agent_quits_only_if_that_really_pays(dead, best):
    """Undiscounted, 0.75 would beat the 0.54 of staying. Lost at a cut, 1.4 would not."""
    batch = 32 * (21 if dead < 1 else 8)
    lab = Lab(*trap("Pension", dead=dead), *SHORT_ROLLOUTS, f"algo.batch_size={batch}", "algo.minibatches=1")
    for _ in range(90):
        lab.iterate()
    assert lab.greedy(1)["return"] == pytest.approx(best)


def test_the_critic_of_the_dead_exists_only_where_they_are_paid_and_survives_a_resume(tmp_path):
    lab = Lab("experiment=debug", "env=cartpole", "algo.batch_size=256")
    lab.iterate()
    assert lab.trainer.afterlife is None
    for budget in (3, 4):
        train(tmp_path, *trap("Pension", dead=1), f"stop.iterations={budget}")
    third, fourth = (load_file(tmp_path / f"checkpoints/0000000{it}/learner.safetensors") for it in (3, 4))
    steps = "optimiser/afterlife.critic.absence/step"
    assert fourth[steps] == third[steps] + 8 > 8
