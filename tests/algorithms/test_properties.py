"""What must hold whatever agents come and go."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from convoy.algorithms.on_policy.ppo_loss import ClippedLoss
from convoy.algorithms.returns import lambda_returns
from convoy.data.timeline import own_timeline
from convoy.models.policies import Actors
from convoy.sampling.sampler import Sampler
from convoy_envs.trees import map_tree
from harness import Lab, Recorder, config_of, layout_for
from toy_envs import life_cycles
from toy_envs.playing import env_factory


@functools.cache
def lab_and_rollout(overrides):
    lab = Lab("experiment=debug", "algo.batch_size=128", *overrides.split())
    return lab, next(rollout for rollout in (lab.sample() for _ in range(20)) if not rollout.frames.alive.all())


def refilled(rollout, layout, filling):
    """Other contents wherever an agent is absent, or an observation or action is padded."""

    def fill(leaf, real):
        real = real.reshape(*real.shape, *[1] * (leaf.ndim - real.ndim))
        return torch.where(real, leaf, filling if leaf.is_floating_point() else torch.ones_like(leaf))

    def obs_batch(frames):
        obs, masks, memory = [], [], []
        for policy, *parts in zip(layout.policies, frames.obs, frames.action_mask, frames.memory, strict=True):
            seen, mask, recalled = map_tree(functools.partial(fill, real=frames.alive[..., policy.span]), tuple(parts))
            if policy.real_entries is not None:
                seen = torch.where(torch.from_numpy(policy.real_entries), seen, filling)
            obs.append(seen), masks.append(mask), memory.append(recalled)
        return frames._replace(obs=tuple(obs), action_mask=tuple(masks), memory=tuple(memory))

    acting = rollout.frames.acting[:-1]
    actions = (
        fill(action, acting[..., p.span]) for p, action in zip(layout.policies, rollout.steps.action, strict=True)
    )
    steps = rollout.steps._replace(action=tuple(actions), log_prob=fill(rollout.steps.log_prob, acting))
    return rollout._replace(frames=obs_batch(rollout.frames), steps=steps, last=obs_batch(rollout.last))


def gradient_and_state(lab, rollout):
    trainer = lab.plan.trainer().start()
    torch.manual_seed(0)
    trainer.update(rollout, 0)
    return trainer.optimiser.gradient, trainer.snapshot()


COMEBACK = "env=custom env.factory=toy_envs.factories.parallel +env.kwargs.lives=comes_back"
CRASHES = "env=drone env.area_size=100 env.n_drones=4 env.time_factor=5 env.max_cycles=30"


@pytest.mark.parametrize(
    "overrides",
    [
        "env=cartpole algo=ppo model=gru",
        "env=cartpole algo=qmix",
        f"{COMEBACK} algo=iql model=gru",
        f"{COMEBACK} algo=cc_ppo grouping=independent algo.critic.other_actions=true",
        f"{CRASHES} algo=cc_ppo algo.critic.input=observations algo.critic.other_actions=true",
        f"{CRASHES} algo=qmix model=gru",
        f"{COMEBACK} algo=coma model=gnn",
        f"{COMEBACK} algo=happo grouping=independent",
        f"{COMEBACK} algo=pqn model=agent_attention",
        f"{COMEBACK} algo=hasac model=gru",
        f"{CRASHES} algo=mat algo.epochs=1",
        f"{CRASHES} algo=qplex",
        f"{CRASHES} algo=facmac",
    ],
)
def test_what_padding_holds_changes_no_gradient(overrides):
    lab, rollout = lab_and_rollout(overrides)
    clean = gradient_and_state(lab, rollout)
    assert clean[0].abs().sum() > 0
    for filling in (float("nan"), 3.0):  # the first spoils any product, and the second survives a `nan_to_num`
        dirty = gradient_and_state(lab, refilled(rollout, lab.trainer.layout, filling))
        torch.testing.assert_close(dirty, clean, rtol=0, atol=0)


class FlatLoss(ClippedLoss):
    def forward(self, batch, env_steps):
        return super().forward(batch, env_steps)


def test_a_masked_loss_is_the_mean_over_the_real_rows_alone():
    lab, rollout = lab_and_rollout("env=cartpole algo=ppo")
    trainer = lab.plan.trainer().start()
    batch, _ = trainer.train_batch(rollout.without_padding(trainer.layout))
    assert not batch.valued.all()
    masked, trainer.loss = trainer.loss_terms(batch, 0), FlatLoss(trainer.config)
    torch.testing.assert_close(masked, trainer.loss_terms(batch, 0), atol=1e-5, rtol=1e-4)


def decisions_and_rewards(seed, interface, length, steps):
    """Play `steps` steps in rollouts of `length`: the rewards in them, what each decision is credited, the game."""
    overrides = life_cycles.overrides(seed, interface) + ["env.turn_based=true"] * (interface == "rllib_turns")
    env = env_factory(*overrides).batch(1)
    torch.manual_seed(0)
    sampler = Sampler(env, Actors(layout_for(env.spec), config_of().model, "stochastic"), [0])
    in_batches, credited = 0.0, [[] for _ in env.spec.agents]
    for _ in range(steps // length):
        rollout, _ = sampler.sample(length, exploration=0)
        in_batches += rollout.steps.reward[~rollout.steps.carried].sum().item()
        values = torch.zeros(rollout.frames.alive.shape)
        returns, closed = lambda_returns(own_timeline(rollout), values, values[1:], gamma=0, lam=0)
        for agent, rewards in enumerate(credited):
            rewards += returns[..., agent][closed[..., agent]].tolist()
    return in_batches, credited, env


@given(st.integers(0, 10_000), st.sampled_from(life_cycles.INTERFACES), st.sampled_from([1, 2, 3, 5]))
def test_the_rewards_in_the_batches_are_those_that_the_environment_paid(seed, interface, length):
    in_batches, _, env = decisions_and_rewards(seed, interface, length, steps=30)
    assert in_batches == pytest.approx(total_paid(env))


@given(st.integers(0, 10_000), st.sampled_from([1, 2, 3, 5]))
def test_where_rollouts_are_cut_does_not_change_what_a_turn_is_credited(seed, length):
    _, whole, _ = decisions_and_rewards(seed, "aec_turns", 30, steps=30)
    _, in_parts, _ = decisions_and_rewards(seed, "aec_turns", length, steps=30)
    assert any(whole)
    assert in_parts == whole


@pytest.mark.parametrize(("players", "length"), [(2, 8), (4, 8), (9, 8), (3, 1), (4, 5)])
def test_q_learning_trains_on_every_turn_with_its_whole_reward(players, length):
    keys = f"+env.kwargs.players={players}", f"algo.sequence_length={length}", "algo.gamma=0", "algo.warmup=1000"
    keys += "env.copies=1", "algo.batch_size=40", "algo.standardise_rewards=false", "model.normalise_observations=false"
    lab = Lab("env=custom", "env.factory=toy_envs.factories.numbered_turns", "algo=iql", *keys)
    for _ in range(3):
        lab.iterate()
    lab.trainer.loss = Recorder()
    lab.trainer.loss_terms(lab.trainer.replay.contents(), 0)
    # Turn t pays t in halves: one at once, and one just before its player's next. Only the last round is still open.
    assert sorted(lab.trainer.loss.batch.target.tolist()) == list(range(1, 120 - players + 2))


def total_paid(env):
    inner = env.simulators[0].env
    return sum(sum(rewards.values()) for rewards in getattr(inner, "unwrapped", inner).game.paid[-30:])
