"""What the author of an algorithm can rely on."""

import sys

import pytest
import torch
from torch import nn

import convoy
from convoy.algorithms.off_policy.q_learning import QLearning
from convoy.algorithms.on_policy.ppo import PPO
from convoy.data.replay import ReplayBuffer
from convoy.models.critics import QCritic
from convoy.models.heads import ILLEGAL, Head
from convoy.models.policies import Actor, Actors
from convoy.runs import tensor_files
from harness import Lab, Recorder, config_of, layout_for, simple_spec, trainer_for, written_rollout
from runs.tools import rows, train

POLES = "env=cartpole", "env.copies=4", "algo.batch_size=128"


@pytest.fixture(autouse=True)
def _as_own_parts(monkeypatch):
    monkeypatch.setitem(sys.modules, "own_parts", sys.modules[__name__])


class InTurns(PPO):
    def __init__(self, layout, model, config):
        super().__init__(layout, model, config)
        first, second = self.actors
        self.add_optimiser("first", first, lr=[[0, 0.5], [100, 0.1]], max_grad_norm=2.0)
        self.add_optimiser("second", second)


def in_turns(*overrides):
    return trainer_for(simple_spec(2), "algo._target_=own_parts.InTurns", "grouping=independent", *overrides)


def test_an_optimiser_has_its_own_schedule_and_clipping_and_moves_no_other_weights():
    trainer = in_turns()

    def step(name):
        before = {key: weights.clone() for key, weights in trainer.named_parameters()}
        metrics = trainer.optimise({"loss": sum(map(torch.sum, trainer.parameters()))}, 50, name)
        moves = {key: before[key] - weights for key, weights in trainer.named_parameters()}
        return metrics, {key: move for key, move in moves.items() if move.any()}

    step("second")  # its momentum must not move it later
    step("main")
    metrics, moves = step("first")
    assert moves.keys() == {key for key, it in trainer.named_parameters() if "actors.policies.0." in key and it.numel()}
    # Adam's first step is the learning rate, which is halfway from 0.5 to 0.1.
    assert torch.cat([move.flatten() for move in moves.values()]).unique().tolist()[-1] == pytest.approx(0.3, rel=1e-3)
    assert trainer.named_optimisers["first"].gradient.norm().item() == pytest.approx(2.0)
    assert trainer.named_optimisers["second"].gradient.norm().item() == pytest.approx(0.5)
    assert "first/grad_norm" in metrics


def test_every_optimiser_is_in_a_snapshot():
    trainer, resumed = in_turns(), in_turns()
    for name in ("first", "first", "second", "main"):
        trainer.optimise({"loss": sum(weights.square().sum() for weights in trainer.parameters())}, 0, name)
    resumed.restore(trainer.snapshot())
    for each in (trainer, resumed):
        for name in each.named_optimisers:
            each.optimise({"loss": sum(map(torch.sum, each.parameters()))}, 0, name)
    torch.testing.assert_close(resumed.snapshot(), trainer.snapshot(), rtol=0, atol=0)


def test_the_optimiser_of_a_policy_that_does_not_learn_does_nothing():
    trainer = in_turns("grouping.train=['0']")
    assert trainer.optimise({"loss": sum(map(torch.sum, trainer.parameters()))}, 0, "second") == {}


def test_a_slip_in_adding_an_optimiser_is_refused():
    trainer = in_turns()
    with pytest.raises(convoy.Refusal, match="'first' and 'third' both have"):
        trainer.add_optimiser("third", trainer.actors)
    with pytest.raises(convoy.Refusal, match="would not be saved"):
        trainer.add_optimiser("third", nn.Linear(1, 1))
    with pytest.raises(convoy.Refusal, match="already an optimiser named 'main'"):
        trainer.add_optimiser("main", trainer.critic)


class Replacing(PPO):
    def __init__(self, layout, model, config):
        super().__init__(layout, model, config)
        self.actors.policies[0].__class__ = type("Own", (Actor,), {})


class Doubled(Actors):
    def unroll(self, frames):
        return [2 * scores for scores in super().unroll(frames)]


class ReplacingAll(PPO):
    def __init__(self, layout, model, config):
        super().__init__(layout, model, config)
        self.actors = Doubled(layout, model, self.head)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algo._target_=own_parts.ReplacingAll", "replaces its actors"),
        ("algo._target_=own_parts.Replacing", "replaces its actors.*model.policy"),
        ("algo.critic._target_=convoy.models.critics.QCritic", "need a V critic"),
        ("model.policy._target_=torch.nn.Identity", "must be a subclass of"),
        ("algo=iql algo.burn_in=30", "need 38 steps of each copy in an iteration, but there are 32"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(override, message):
    with pytest.raises(convoy.Refusal, match=message):
        convoy.check(convoy.compose(*POLES, *override.split()))


class NoRepeats(Head):
    """Agents act in order, and none takes an option that one before it has taken."""

    def act(self, scores, mask, exploration):
        action = torch.zeros_like(scores[..., :1])
        for agent in range(scores.shape[-2]):
            action[..., agent, 0] = self.distribution(scores, mask, action).sample()[..., agent]
        return action, self.evaluate_actions(scores, mask, action)[0]

    def evaluate_actions(self, scores, mask, action):
        distribution = self.distribution(scores, mask, action)
        return distribution.log_prob(action[..., 0]), distribution.entropy()

    def distribution(self, scores, mask, action):
        chosen = nn.functional.one_hot(action[..., 0].long(), self.options) * mask.any(-1, keepdim=True)
        return torch.distributions.Categorical(logits=torch.where(chosen.cumsum(-2) > chosen, ILLEGAL, scores))


def test_a_head_lets_agents_act_in_order_also_as_they_die():
    lab = Lab(*POLES, "env.n_agents=2", "algo.batch_size=1024", "algo.head._target_=own_parts.NoRepeats")
    rollout = lab.sample().without_padding(lab.trainer.layout)
    frames, (action,) = lab.trainer.normalised(rollout.frames.at(slice(-1))), rollout.steps.action
    both, one = frames.acting.all(-1), frames.acting[..., 1] & ~frames.acting[..., 0]
    assert (action[both].sum(-2) == 1).all()
    assert set(action[one][:, 1, 0].tolist()) == {0, 1}
    log_prob, _ = lab.trainer.actors.evaluate_actions(frames, (action,))
    torch.testing.assert_close(log_prob[frames.acting], rollout.steps.log_prob[frames.acting])


def test_a_q_critic_sees_the_joint_action_and_can_change_each_agents_own():
    critic = QCritic(layout_for(simple_spec(2)), config_of().model)
    frames = written_rollout("A-A", "A-A", reward=[[0], [0]]).frames.at(0)

    def value(taken, own=None):
        action, own = (torch.tensor([[[first], [second]]]) for first, second in (taken, own or taken))
        return critic(frames, (action,), (own,))[0]

    table = {joint: value(joint) for joint in [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)]}
    assert len({values[0].item() for values in table.values()}) == 4
    torch.testing.assert_close(value((0.0, 0.0), own=(1.0, 1.0)), torch.stack([table[1, 0][0], table[0, 1][1]]))


class Peeking(nn.Module):
    def forward(self, batch, env_steps, full):
        self.batch, self.full = batch, full
        return {}


@pytest.mark.parametrize("algo", ["ppo", "iql"])
def test_a_loss_that_asks_for_it_sees_the_observations_of_its_rows(algo):
    trainer = trainer_for(simple_spec(2), f"algo={algo}")
    rollout = written_rollout("A-AxA", "Ax.-A", reward=[[1, 1], [1, 0]], obs=[[1, 2, 0], [3, 9, 0]], episode_end=[1])
    trainer.loss = loss = Peeking()
    trainer.loss_terms(trainer.train_batch(rollout)[0] if algo == "ppo" else rollout, 0)
    extras = loss.full.extras if algo == "ppo" else loss.full.steps.extras
    rows = loss.full.valued if algo == "ppo" else extras["valued"]
    assert loss.full.frames.obs[0][:2][rows].flatten().tolist() == [1, 3, 2]
    assert torch.equal(extras["value"][rows], loss.batch.value)


class Noting(QLearning):
    def extras(self, rollout):
        return {"twice": 2 * rollout.frames.obs[0][:-1]}


def test_an_extra_field_stays_with_its_step_through_the_replay_and_its_file(tmp_path):
    lab = Lab(*POLES, "algo=iql", "algo._target_=own_parts.Noting", "algo.replay_size=200", "algo.warmup=0")
    for _ in range(3):
        lab.iterate()
    tensor_files.save_rollout(tmp_path / "replay", lab.trainer.replay.sample(9))
    sequences = tensor_files.load_rollout(tmp_path / "replay", lab.trainer.layout)
    assert torch.equal(sequences.steps.extras["twice"], 2 * sequences.frames.obs[0][:-1])
    with pytest.raises(convoy.Refusal, match="extra fields"):
        lab.trainer.replay.add(lab.sample().sequences(8))


def test_an_extra_field_stays_with_its_step_through_minibatches():
    lab = Lab(*POLES)
    batch, _ = lab.trainer.train_batch(lab.sample())
    minibatch = next(lab.trainer.minibatches(batch.with_extras(twice=2 * batch.advantage)))
    assert torch.equal(minibatch.extras["twice"], 2 * minibatch.advantage)


def test_burn_in_steps_come_first_and_have_no_loss():
    times = list(range(7))
    rollout = written_rollout("A-" * 6 + "A", reward=[times[:-1]], obs=[times])
    replay = ReplayBuffer(100, burn_in=1)
    replay.add(replay.cut(rollout, 2))
    sequences = replay.contents()
    assert sequences.frames.obs[0][..., 0, 0].T.tolist() == [[0, 1, 2, 3], [1, 2, 3, 4], [3, 4, 5, 6]]
    assert replay.env_steps == 6

    trainer = trainer_for(simple_spec(1), "algo=iql", "algo.gamma=0")
    trainer.loss = Recorder()
    trainer.loss_terms(sequences, 0)
    # With no discount, a target is the step's reward, which is its time. The first sequence has nothing before it.
    assert sorted(trainer.loss.batch.target.tolist()) == [0, 1, 2, 2, 3, 4, 5]


def test_a_run_with_burn_in_resumes_with_its_replay(tmp_path):
    for iterations in (1, 2):
        keys = "algo=qmix", "model=gru", "algo.burn_in=3", "algo.sequence_length=4", f"stop.iterations={iterations}"
        train(tmp_path, "env=cartpole", *keys)
    assert [row["replay_steps"] for row in rows(tmp_path)] == [64, 128]


class AgainstAPusher(PPO):
    """In each episode, one of the two seats is played by an opponent that always takes action 1."""

    def __init__(self, layout, model, config):
        super().__init__(layout, model, config)
        self.frozen_opponents[0].policies[0].head.output.bias[1] = 100

    @staticmethod
    def opponent_count(config):
        return 1

    @staticmethod
    def draw_seats(config, layout, env_steps):
        return torch.randperm(2)

    def learn_from(self, batch, env_steps):
        theirs, action = batch.extras["policy_id"] == 1, batch.action[0][..., 0]
        changed = (theirs[1:] != theirs[:-1]).any(-1)
        assert not (changed & ~batch.frames.first[1:].all(-1)).any()
        self.scalars = {
            "theirs": action[theirs & batch.frames.acting].mean(),
            "ours": action[batch.decided].mean(),
            "learned_from_them": (batch.valued & theirs).sum(),
            "swaps": changed.sum(),
        }
        return super().learn_from(batch, env_steps)


def test_a_frozen_opponent_keeps_its_seat_for_an_episode_and_gives_no_samples(tmp_path):
    keys = "env.n_agents=2", "algo._target_=own_parts.AgainstAPusher", "algo.batch_size=512"
    for iterations in (1, 2):
        train(tmp_path, "env=cartpole", *keys, f"stop.iterations={iterations}")
    for row in rows(tmp_path):
        assert (row["theirs"], row["learned_from_them"]) == (1, 0)
        assert 0.3 < row["ours"] < 0.7
        assert row["swaps"] > 0
