import math

import pytest
import torch

from convoy.algorithms.on_policy.base import standardised
from convoy.algorithms.on_policy.ppo_loss import ClippedLoss, FreshAdvantageLoss, PPOBatch
from convoy.errors import Diverged, Refusal
from harness import Lab, config_of, simple_spec, trainer_for, written_rollout


def test_the_loss_by_hand():
    config = config_of(
        "algo.clip=0.2", "algo.entropy=[[0,0.3],[100,0.1]]", "algo.value_weight=0.5", "algo.huber_delta=1"
    )
    batch = PPOBatch(
        log_prob=torch.tensor([0.6, 0.2, 0.6, 0.44]).log(),
        old_log_prob=torch.full((4,), 0.4).log(),  # ratios 1.5, 0.5, 1.5 and 1.1
        entropy=torch.tensor([1.0, 2.0, 3.0, 2.0]),
        advantage=torch.tensor([2.0, -1.0, -2.0, 1.0]),
        value=torch.tensor([0.5, 3.0]),
        value_target=torch.zeros(2),
    )
    terms = {name: term.item() for name, term in ClippedLoss(config.algo)(batch, env_steps=50).items()}
    policy_loss = -(1.2 * 2 + 0.8 * -1 + 1.5 * -2 + 1.1 * 1) / 4  # the third is worse unclipped, so it stays
    value_loss = (0.5**2 / 2 + (3 - 0.5)) / 2  # quadratic, then linear
    assert terms == pytest.approx(
        {
            "loss": policy_loss + 0.5 * value_loss - 0.2 * 2,
            "policy_loss": 0.075,
            "value_loss": 1.3125,
            "entropy": 2,
            "kl": (0.6 - math.log(1.5 * 0.5 * 1.5 * 1.1)) / 4,
            "clip_fraction": 0.75,
        },
        abs=1e-6,
    )


def test_fresh_advantages_follow_the_critic_and_are_refused_where_they_would_drop_something():
    value, zeros = torch.tensor([1.0, 5.0], requires_grad=True), torch.zeros(2)
    batch = PPOBatch(zeros, zeros, zeros, torch.full((2,), 99.0), value, value_target=torch.tensor([4.0, 4.0]))
    loss = FreshAdvantageLoss(config_of("experiment=epymarl").algo)(batch, 0)["policy_loss"]
    assert (loss.item(), loss.requires_grad) == (-(3 - 1) / 2, False)
    for key in ("algo.normalise_advantages=true", "algo.lag=1", "algo.pull=0.1", "algo=happo"):
        with pytest.raises(Refusal, match="Or use"):
            FreshAdvantageLoss(config_of("experiment=epymarl", key).algo)
    losses = [config_of("experiment=epymarl", f"algo={it}").algo.loss.target for it in ("ippo", "mappo", "happo")]
    assert ["Fresh" in it for it in losses] == [True, True, False]


def test_absent_agents_do_not_move_the_advantages():
    # Real values 1, 7, 9, 15: mean 8, deviations -7, -1, 1, 7, variance 25.
    values, real = torch.tensor([1, 7, 900, 9, 15, torch.nan]), torch.tensor([1, 1, 0, 1, 1, 0]).bool()
    torch.testing.assert_close(standardised(values, real), torch.tensor([-1.4, -0.2, 0, 0.2, 1.4, 0]))


class ValueIsObservation(torch.nn.Module):
    def forward(self, frames, action):
        return frames.obs[0][..., 0]


def test_lag_weights_advantages_and_traces_by_hand():
    keys = "model.normalise_observations=false", "algo.normalise_values=false", "algo.gamma=1", "algo.gae_lambda=1"
    trainer = trainer_for(simple_spec(1), *keys, "algo.lag=1")
    trainer.critic = ValueIsObservation()
    rollout = written_rollout("A-A-AxA", reward=[[1, 2, 4]], episode_end=[2])  # all values are 0
    # The policy now gives each action 0.5, so the ratios are 4, 0.5 and 1.
    sampled = torch.tensor([0.125, 1.0, 0.5]).log().view(3, 1, 1)
    batch, _ = trainer.train_batch(rollout._replace(steps=rollout.steps._replace(log_prob=sampled)))
    assert batch.log_prob.exp().flatten().tolist() == pytest.approx([0.5] * 3)
    # The returns are 1 + 0.5 * 6, 2 + 4 and 4. V-trace's targets move by at most the whole error.
    assert batch.value_target.flatten().tolist() == pytest.approx([4, 3, 4])
    # Standardised, they are -1, 2 and -1 over the root of 2. The first weight is cut off at 2.
    assert (batch.advantage.flatten() * 2**0.5).tolist() == pytest.approx([-2, 1, -1])


def test_targets_use_the_true_last_observation_and_are_normalised(monkeypatch):
    overrides = "model.normalise_observations=false", "algo.gamma=0.1", "algo.gae_lambda=0"
    trainer = trainer_for(simple_spec(1), *overrides)
    trainer.critic = ValueIsObservation()
    monkeypatch.setattr(type(trainer.return_moments), "known", torch.tensor(True))  # or a steady value would stand in
    rollout = written_rollout("A|A-A", reward=[[1, 2]], obs=[[1, 2, 60]], last_obs=[[10]], episode_end=[0])
    train_batch, metrics = trainer.train_batch(rollout)
    # Returns 1 + 0.1 * 10 and 2 + 0.1 * 60: mean 5, deviation 3. Errors 1 and 6, whose variance is 2.5^2.
    assert (trainer.return_moments[0].centre.item(), trainer.return_moments[0].scale.item()) == (5, 3)
    assert train_batch.value_target.flatten().tolist() == pytest.approx([-1, 1])
    assert train_batch.advantage.flatten().tolist() == pytest.approx([-1, 1])
    assert metrics["explained_variance"] == pytest.approx(1 - 2.5**2 / 3**2)


@pytest.mark.parametrize("env", ["env=cartpole", "env=drone", "env=pettingzoo env.id=classic/tictactoe-v3"])
@pytest.mark.parametrize("model", ["model=mlp", "model=gru", "model=gru model.last_action=true"])
def test_training_sees_the_probabilities_that_sampling_used(env, model):
    """At the first gradient step. With a GRU this holds only if memory is reset, carried and replayed exactly."""
    settings = "env.copies=4 algo.batch_size=148 algo.sequence_length=10 algo.epochs=1 algo.minibatches=1"
    lab = Lab(*env.split(), *model.split(), *settings.split(), "algo.lr=0.01", "model.normalise_observations=true")
    for actor in lab.trainer.actors:
        torch.nn.init.normal_(actor.head.output.weight, std=0.5)  # else every policy is near uniform
    for _ in range(3):
        metrics = lab.iterate()
        assert metrics["kl"] < 1e-7
        assert metrics["clip_fraction"] == 0


def test_the_gradient_is_clipped():
    lab = Lab("experiment=debug", "algo.max_grad_norm=0.001")
    assert lab.iterate()["grad_norm"] > 0.1
    assert lab.trainer.optimiser.gradient.norm().item() == pytest.approx(0.001, rel=1e-3)


def test_the_learning_rate_follows_its_schedule():
    lab = Lab("experiment=debug", "algo.lr=[[64,0.01],[192,0]]")
    assert [lab.iterate()["lr"] for _ in range(5)] == [0.01, 0.01, 0.005, 0, 0]
    assert lab.trainer.optimiser.adam.param_groups[0]["lr"] == 0


@pytest.mark.parametrize("algo", ["ppo", "cc_ppo", "qmix", "iql"])
def test_only_the_named_policies_learn(algo):
    lab = Lab("experiment=debug", "env=drone", f"algo={algo}", "grouping=by_type", "grouping.train=[observer]")
    before = [{name: tensor.clone() for name, tensor in actor.state_dict().items()} for actor in lab.trainer.actors]
    lab.iterate()
    changed = {
        name: any(not torch.equal(tensor, old[key]) for key, tensor in actor.state_dict().items())
        for name, actor, old in zip(lab.plan.grouping.policies, lab.trainer.actors, before, strict=True)
    }
    assert changed == {"drone": False, "observer": True}


def test_only_bad_updates_in_a_row_end_a_run():
    trainer = trainer_for(simple_spec(1), "algo.max_bad_updates=2")
    weights = next(trainer.parameters())

    def skips(factor):
        return trainer.optimiser.step({"loss": factor * weights.sum()}, lr=0)["skipped_updates"].item()

    assert [skips(factor) for factor in (math.nan, 1, math.nan, 1, math.nan)] == [1, 0, 1, 0, 1]
    with pytest.raises(Diverged):
        skips(math.nan)


def test_an_agent_that_has_died_keeps_a_value_but_does_not_move_the_advantages():
    overrides = "model.normalise_observations=false", "algo.reward=team", "algo.gamma=0", "algo.normalise_values=false"
    trainer = trainer_for(simple_spec(2), *overrides)
    rollout = written_rollout("Ax.-.", "A-A-A", reward=[[0, 0], [1, 4]]).columns(torch.zeros(64, dtype=torch.long))
    output = trainer.critic.policies[0].output
    torch.nn.init.zeros_(output.weight), torch.nn.init.ones_(output.bias)
    assert trainer.critic(rollout.frames, None)[1, 0, 0] != 0

    train_batch, _ = trainer.train_batch(rollout)
    assert train_batch.valued.all()
    # The three decisions earn 1, 1 and 4: mean 2, deviation sqrt(2). The dead agent's 4 is not among them.
    assert train_batch.advantage[:, 0].flatten().tolist() == pytest.approx([-(0.5**0.5), -(0.5**0.5), 0, 2**0.5])


RAW = "model.normalise_observations=false", "algo.normalise_values=false", "algo.normalise_advantages=false"


class Doubled(ValueIsObservation):
    def forward(self, frames, action):
        return 2 * super().forward(frames, action)


def test_returns_come_from_the_target_critic_and_the_baseline_from_the_critic():
    trainer = trainer_for(simple_spec(1), *RAW, "algo.gamma=0.1", "algo.gae_lambda=0", "algo.target_rate=0.5")
    trainer.critic, trainer.target_critic = ValueIsObservation(), Doubled()
    batch, _ = trainer.train_batch(written_rollout("A-A-A", reward=[[1, 2]], obs=[[1, 2, 3]]))
    assert batch.value_target.flatten().tolist() == pytest.approx([1.4, 2.6])
    assert batch.advantage.flatten().tolist() == pytest.approx([0.4, 0.6])


def test_the_target_critic_moves_by_its_rate_once_in_its_period():
    lab = Lab("experiment=debug", *RAW, "algo.target_rate=0.25", "algo.target_period=2", "algo.pull=0.1")
    (layer,), (target,) = lab.trainer.critic.output_layers(), lab.trainer.target_critic.output_layers()
    first = layer.weight.clone()
    lab.iterate()
    assert target.weight.equal(first)
    lab.iterate()
    assert not layer.weight.equal(first)
    torch.testing.assert_close(target.weight, 0.75 * first + 0.25 * layer.weight)


@pytest.mark.parametrize(("how", "expected"), [("true", [1 / 5, 7 / 5]), ("centred", [-1, 1])])
def test_rewards_are_standardised(how, expected):
    trainer = trainer_for(simple_spec(1), *RAW, "algo.gamma=0", f"algo.standardise_rewards={how}")
    batch, _ = trainer.train_batch(written_rollout("A-A-A", reward=[[1, 7]]))  # mean 4, deviation 3, root mean square 5
    assert batch.value_target.flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("algo", ["ppo", "happo"])
def test_a_critic_with_its_own_optimiser_has_its_own_rate(algo):
    keys = "algo.epochs=1", "algo.minibatches=1", "algo.adam_epsilon=1e-12", "algo.lr=1e-3", "algo.critic_lr=1e-2"
    lab = Lab("experiment=debug", "env.n_agents=1", f"algo={algo}", *RAW, *keys)
    layers = next(iter(lab.trainer.actors)).head.output, lab.trainer.critic.output_layers()[0]
    before = [layer.weight.clone() for layer in layers]
    metrics = lab.iterate()
    # Adam's first step moves each weight by the learning rate.
    moved = [(layer.weight - old).abs().max().item() for layer, old in zip(layers, before, strict=True)]
    assert moved == pytest.approx([1e-3, 1e-2], rel=1e-2)
    assert metrics["critic/grad_norm"] > 0
    assert metrics["value_loss"] > 0
