import itertools

import pytest
import torch

from convoy.data.rollout import NO_LAST
from convoy.errors import Refusal
from harness import Lab, Recorder, simple_spec, trainer_for, written_rollout
from toy_envs import matrix

PLAIN = "model.normalise_observations=false", "algo.gamma=0.1", "algo.td_lambda=0", "algo.standardise_rewards=false"


def with_tables(trainer, online, target):
    """Make each action's value its factor times the agent's observation."""
    for actors, factors in ((trainer.actors, online), (trainer.target_actors, target)):
        actors.unroll = lambda frames, factors=factors: [frames.obs[0] * torch.tensor(factors)]
    return trainer


def figures(trainer, rollout):
    return {name: term.item() for name, term in trainer.loss_terms(rollout, 0).items()}


@pytest.mark.parametrize(("double_q", "ahead"), [(True, 20), (False, 50)])
def test_double_q_takes_the_targets_value_of_the_online_networks_choice(double_q, ahead):
    trainer = trainer_for(simple_spec(1, 3), "algo=iql", *PLAIN, f"algo.double_q={double_q}")
    with_tables(trainer, online=[1.0, 3.0, 2.0], target=[5.0, 2.0, 4.0])
    rollout = written_rollout("A-A", reward=[[7]], obs=[[2, 10]], action=[[2]], options=3)
    error = 2 * 2 - (7 + 0.1 * ahead)
    assert figures(trainer, rollout) == pytest.approx({"loss": error**2, "td_error": -error, "q_value": 4})


def test_the_target_takes_no_illegal_action():
    trainer = with_tables(trainer_for(simple_spec(1, 3), "algo=iql", *PLAIN), [1.0, 3.0, 2.0], [5.0, 2.0, 4.0])
    rollout = written_rollout("A-A", reward=[[7]], obs=[[2, 10]], action=[[2]], options=3)
    rollout.frames.action_mask[0][1, 0, 0, 1] = False
    assert figures(trainer, rollout)["td_error"] == pytest.approx(7 + 0.1 * 40 - 4)


def test_vdn_sums_the_living_and_bootstraps_from_the_last_frame():
    trainer = with_tables(trainer_for(simple_spec(2), "algo=vdn", *PLAIN, "algo.td_lambda=0.5"), [1.0, 2.0], [3.0, 4.0])
    rollout = written_rollout(
        "Ax.-A",
        "A-A|A",
        reward=[[1, 0], [2, 4]],
        obs=[[1, 99, 99], [2, 5, 99]],
        action=[[0, 0], [1, 0]],
        last_obs=[[99, 10]],
        episode_end=[1],
    )
    # Values 1 * 1 + 2 * 2 = 5, and 5 * 1 = 5. Targets: 4 + 0.1 * 40 = 8, and 3 + 0.1 * (0.5 * 20 + 0.5 * 8) = 4.4.
    assert figures(trainer, rollout)["loss"] == pytest.approx((0.6**2 + 3**2) / 2)


@pytest.mark.parametrize(("td_lambda", "targets"), [(0, [5.95, 5.95, 6.95]), (1, [7.8805, 7.8805, 6.95])])
def test_an_agent_that_has_died_still_learns_from_what_its_team_earns(td_lambda, targets):
    """With the real networks, whose shortcut skips absent agents. Each values every action at 5."""
    overrides = "algo=iql", "algo.reward=team", *PLAIN, "algo.gamma=0.99", f"algo.td_lambda={td_lambda}"
    trainer = trainer_for(simple_spec(2), *overrides)
    for actor in (*trainer.actors, *trainer.target_actors):
        torch.nn.init.zeros_(actor.head.output.weight)
        torch.nn.init.constant_(actor.head.output.bias, 5.0)
    trainer.loss = Recorder()
    rollout = written_rollout("Ax.-.", "A-A-A", reward=[[0, 0], [1, 2]]).columns(torch.zeros(4096, dtype=torch.long))
    trainer.loss_terms(rollout, 0)
    # One step: 1 + 0.99 * 5 for both, then 2 + 0.99 * 5 for the survivor. Two steps: 1 + 0.99 * 6.95.
    assert trainer.loss.batch.target[[0, 1, -1]].tolist() == pytest.approx(targets)


def test_rewards_are_scaled_by_their_root_mean_square():
    trainer = trainer_for(simple_spec(1), "algo=iql", "model.normalise_observations=false", "algo.gamma=0")
    rollout = written_rollout("A-A-A", reward=[[1, 7]])
    with_tables(trainer, [0.0, 0.0], [0.0, 0.0]).update(rollout, 0)
    assert trainer.reward_scale.item() == pytest.approx(5)  # of (1 + 49) / 2
    assert figures(trainer, rollout)["td_error"] == pytest.approx((0.2 + 1.4) / 2)


def test_centred_rewards_have_the_statistics_of_what_is_replayed():
    keys = "algo.standardise_rewards=centred", "algo.warmup=0", "algo.updates=1", "algo.minibatch_size=2000"
    trainer = trainer_for(simple_spec(1), "algo=iql", *keys)
    for reward in (0, 8):
        trainer.update(written_rollout("A-A-A", reward=[[reward, reward]]), 0)
    # The first batch has only zeros, and half of the second has. Each step once would give 4.
    assert trainer.reward_moments.centre.item() == pytest.approx(2, abs=0.2)


def test_soft_and_hard_target_updates():
    def weights(network):
        return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])

    soft = Lab("experiment=debug", "algo=qmix", "algo.updates=1", "algo.target_rate=0.25")
    before = weights(soft.trainer.mixers)
    soft.iterate()
    torch.testing.assert_close(weights(soft.trainer.target_mixers), 0.75 * before + 0.25 * weights(soft.trainer.mixers))

    hard = Lab("experiment=debug", "algo=qmix", "algo.updates=1", "algo.target_rate=1", "algo.target_period=3")
    copied = []
    for _ in range(4):
        hard.iterate()
        copied.append(torch.equal(weights(hard.trainer.target_actors), weights(hard.trainer.actors)))
    assert copied == [False, False, True, False]


def joint_values(trainer, stage):
    """The team's value of each pair of actions in one stage of the two-step game."""
    one_hot = torch.eye(3)[stage].expand(1, 4, 3)
    frames = written_rollout("A-A", "A-A", reward=[[0], [0]]).frames.at(slice(1), torch.zeros(4, dtype=torch.long))
    frames = frames._replace(obs=(one_hot[:, :, None].expand(1, 4, 2, 3),), state=one_hot)
    pairs = torch.tensor(list(itertools.product((0.0, 1.0), repeat=2)))[None, ..., None]
    return trainer.value(frames, (pairs,)).flatten().tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "expected"), [("qmix", 8), ("vdn", 7)])
def test_the_two_step_game_tells_qmix_from_vdn(algo, expected):
    lab = Lab("env=two_step", f"algo={algo}")
    while lab.env_steps < lab.plan.config.stop.env_steps:
        assert lab.iterate()["epsilon"] == 1
    assert lab.greedy()["return"] == expected
    if algo == "qmix":
        assert joint_values(lab.trainer, 1) == pytest.approx([7, 7, 7, 7], abs=0.3)
        assert joint_values(lab.trainer, 2) == pytest.approx([0, 1, 1, 8], abs=0.3)


def test_replay_keeps_the_newest_sequences_with_their_own_last_frames():
    settings = "env.max_cycles=3 env.copies=2 algo.batch_size=8 algo.sequence_length=4 algo.replay_size=20"
    lab = Lab("env=drone", "algo=iql", *settings.split(), "algo.warmup=20", "algo.lr=0")
    added = []
    for _ in range(7):
        rollout = lab.sample()
        lab.trainer.replay.add(rollout)
        added += [rollout.columns(torch.tensor([copy])) for copy in range(2)]
    kept = lab.trainer.replay.contents()
    assert kept.num_envs == 5
    for age, expected in enumerate(added[-5:]):
        assert (expected.steps.last_row != NO_LAST).any()
        torch.testing.assert_close(kept.columns(torch.tensor([age])), expected, rtol=0, atol=0)


def test_a_replay_that_would_not_fit_is_refused_with_one_that_would():
    overrides = "env=drone", "algo=qmix", "limits.memory_gb=0.1"
    with pytest.raises(Refusal, match=r"replay of 1,000,000,000,000 env steps") as refusal:
        Lab(*overrides, "algo.replay_size=1e12")
    lab = Lab(*overrides, str(refusal.value).rpartition(" ")[2].rstrip("."))
    lab.iterate()
    store = lab.trainer.replay._store
    stored = sum(leaf.nbytes for leaf in torch.utils._pytree.tree_leaves(store[:2]) if leaf is not None)
    assert 0.03 < stored / 2**30 < 0.05  # under half of the limit, since saving makes a copy


def test_a_mixer_is_refused_in_a_game_of_turns():
    with pytest.raises(Refusal, match=r"env\.parallelizable=true"):
        Lab("env=pettingzoo", "env.id=classic/tictactoe-v3", "algo=qmix")


def test_the_decisions_of_a_frozen_policy_are_not_in_the_loss():
    lab = Lab("experiment=debug", "env=switch", "algo=iql", "grouping=independent", "grouping.train=[agent_1]")
    lab.trainer.loss = Recorder()
    lab.trainer.loss_terms(lab.sample(), 0)
    assert len(lab.trainer.loss.batch.value) == 64  # of 4 agents' 256


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "ending"), [("qplex", 8), ("qmix", 0), ("vdn", 0)])
def test_only_qplex_values_a_peak_between_penalties(algo, ending):
    torch.manual_seed(0)
    keys = "algo.epsilon=1", "algo.warmup=0", "algo.updates=50", "algo.lr=3e-3", "algo.sequence_length=4"
    lab = Lab(*matrix.overrides([[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]), f"algo={algo}", *keys, "use_tuned=false")
    for _ in range(10):
        lab.iterate()
    assert lab.greedy(1)["return"] == ending


@pytest.mark.parametrize(
    ("keys", "targets"), [([], [4.9, 8]), (["algo.mixer=null", "algo.reward=own"], [1, 3.9, 8])], ids=["vdn", "own"]
)
def test_pqn_takes_lambda_returns_from_its_own_network(keys, targets):
    trainer = trainer_for(simple_spec(2), "algo=pqn", *PLAIN, "algo.td_lambda=0.5", *keys)
    trainer.actors.unroll = lambda frames: [frames.obs[0] * torch.tensor([1.0, 2.0])]
    trainer.minibatches, trainer.loss = lambda batch: [batch], Recorder()
    lives = {"reward": [[1, 0], [2, 4]], "obs": [[1, 99, 99], [2, 15, 99]], "last_obs": [[99, 20]]}
    trainer.update(written_rollout("Ax.-A", "A-A|A", episode_end=[1], **lives), 0)
    # The last step gets 4 + 0.1 * 40 = 8. The one before adds 0.1 * (0.5 * 30 + 0.5 * 8) = 1.9 to its reward.
    assert trainer.loss.batch.target.tolist() == pytest.approx(targets)
    assert not hasattr(trainer, "replay")
    assert not any("target" in name for name in trainer.state_dict())


@pytest.mark.parametrize("keys", [[], ["model=gru"], ["use_tuned=false"]])
def test_pqn_has_layer_norm_whatever_the_model(keys):
    for algo in ("pqn", "vdn"):
        layers = set(map(type, trainer_for(simple_spec(2), f"algo={algo}", *keys).actors.modules()))
        assert (torch.nn.LayerNorm in layers) == (algo == "pqn")
