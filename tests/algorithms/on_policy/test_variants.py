"""What tells A2C, COMA, HAPPO and MAT from PPO."""

import math

import pytest
import torch

import convoy
from convoy.algorithms.on_policy.ppo_loss import PolicyGradientLoss, PPOBatch
from harness import Lab, config_of, simple_spec, trainer_for, written_rollout
from toy_envs import matrix


@pytest.mark.parametrize("env", ["env=cartpole", "env=sumo", "env=switch", "experiment=reference"])
@pytest.mark.parametrize(("usual", "ours"), [("ippo", "ppo"), ("mappo", "cc_ppo")])
def test_the_usual_names_change_nothing_but_the_name(usual, ours, env):
    renamed = config_of(env, f"algo={usual}").plain()
    renamed["algo"]["name"] = ours
    assert renamed == config_of(env, f"algo={ours}").plain()


def test_the_loss_of_a2c_has_no_ratio_and_no_clipping():
    log_prob = torch.tensor([-1.0, -3.0], requires_grad=True)
    columns = [-9.0, -9.0], [0.5, 1.5], [2.0, -1.0], [1.0, 0.0], [0.0, 3.0]
    loss = PolicyGradientLoss(config_of("algo=ia2c", "algo.entropy=0.1").algo)
    terms = loss(PPOBatch(log_prob, *map(torch.tensor, columns)), 0)
    # The policy's part is -(-1 * 2 + -3 * -1) / 2, the values' (1 / 2 + 9 / 2) / 2, and the entropy is 1.
    assert terms["loss"].item() == pytest.approx(-0.5 + 0.5 * 2.5 - 0.1 * 1)
    assert torch.autograd.grad(terms["loss"], log_prob)[0].tolist() == [-1, 0.5]


def test_comas_returns_come_from_a_copy_of_its_critic_that_is_renewed_every_other_iteration():
    lab, is_renewed = Lab("experiment=debug", "env=two_step", "algo=coma"), []
    for _ in range(4):
        lab.iterate()
        weights = (it.output_layers()[0].weight for it in (lab.trainer.critic, lab.trainer.target_critic))
        is_renewed.append(torch.equal(*weights))
    assert is_renewed == [False, True, False, True]


def test_comas_baseline_averages_over_the_own_legal_actions_and_keeps_the_teammates():
    trainer = trainer_for(simple_spec(2, 3), "algo=coma", "model.normalise_observations=false")
    matrix.start_at(trainer, [0.5, 0.3, 0.2])
    payoff = torch.tensor([[1.0, 2, 4], [8, 16, 32], [64, 128, 256]])
    networks = trainer.critic.networks
    networks.context = lambda frames, action: action[0].flip(-2)  # each gets what the other chose

    def by_option(obs, memory, theirs, rows, alive):
        theirs = theirs[..., 0].long()
        return torch.stack([payoff.T[theirs[..., 0]], payoff[theirs[..., 1]]], dim=-2)

    networks.policies[0].forward = by_option
    rollout = written_rollout("AxA", "AxA", reward=[[0], [0]], action=[[1], [2]], options=3)
    rollout.frames.action_mask[0][0, 0, 1, 0] = False
    advantage = trainer.advantages(rollout.frames.at(slice(1)), rollout.steps.action, None)
    # Together they get 32. The first could have had 4, 32 or 256; the second 16 or 32, with chances 0.6 and 0.4.
    assert advantage.flatten().tolist() == pytest.approx([32 - (2 + 9.6 + 51.2), 32 - (9.6 + 12.8)])


def test_the_second_agent_of_happo_weighs_its_advantages_by_the_firsts_new_policy():
    keys = "algo=happo", "grouping=independent", "algo.epochs=1", "algo.minibatches=1", "algo.lr=0.05"
    lab = Lab(*matrix.overrides([[0, 2], [2, -1]]), *keys, "algo.batch_size=32")
    trainer, seen = lab.trainer, []
    matrix.start_at(trainer, [0.7, 0.3])
    batch, _ = trainer.train_batch(lab.sample())
    trainer.minibatches = lambda batch: seen.append(batch.advantage) or [batch]
    steps = trainer.learn_from(batch, 0)
    next(steps)
    now = torch.cat([scores.softmax(-1) for scores in trainer.actors.unroll(batch.frames)], dim=2)[0, 0].detach()
    (first,) = (agent for agent in range(2) if now[agent, 0] != pytest.approx(0.7))  # the other has not moved
    next(steps)

    taken = batch.action[first].flatten().long()
    ratio = now[first, taken] / torch.tensor([0.7, 0.3])[taken]
    assert (ratio - 1).abs().min() > 0.05
    torch.testing.assert_close(seen[0], batch.advantage)
    torch.testing.assert_close(seen[1][0, :, 1 - first], batch.advantage[0, :, 1 - first] * ratio)


def test_with_a_shared_policy_happos_factor_is_the_change_within_one_turn():
    keys = "algo=happo", "grouping=shared", "algo.epochs=1", "algo.minibatches=1", "algo.lr=0.05", "algo.batch_size=32"
    lab = Lab(*matrix.overrides([[[0, 2], [2, -1]], [[1, 0], [3, 1]]]), *keys)
    trainer, seen = lab.trainer, []
    batch, _ = trainer.train_batch(lab.sample())

    def note(now):
        seen.append((now.advantage, trainer.actors.log_prob_by_step(batch.frames, batch.action).detach()))
        return [now]

    trainer.minibatches = note
    list(trainer.learn_from(batch, 0))
    (before, old), (after, new) = seen[1:3]  # around the second agent's turn
    factor = after / before
    (second,) = (agent for agent in range(3) if (factor[..., agent] == 1).all())
    torch.testing.assert_close(factor[..., second - 1], (new - old)[..., second].exp())


@pytest.mark.parametrize(("algo", "ending"), [("mappo", -1), ("happo", 2)])
def test_best_replies_clash_if_simultaneous_and_agree_in_turn(algo, ending):
    """Against 0.7 on the first action, the second earns 1.1 and the first 0.6. With no clipping, PPO goes there."""
    keys = "grouping=independent", "algo.clip=100", "algo.entropy=0", "algo.lr=0.02", "algo.epochs=30"
    lab = Lab(*matrix.overrides([[0, 2], [2, -1]]), f"algo={algo}", *keys, "algo.minibatches=1", "model.hidden=[8]")
    matrix.start_at(lab.trainer, [0.7, 0.3])
    lab.iterate()
    assert lab.greedy(1)["return"] == ending


@pytest.mark.slow
def test_only_agents_that_act_in_order_can_all_differ():
    """The best iteration counts. Six times MAT's learning rate is quick, but can undo a policy that has solved it."""

    def best_share(algo):
        keys = "env=custom", "env.factory=toy_envs.matrix.all_different", "model.agent_id=false", "env.copies=256"
        lab = Lab(*keys, f"algo={algo}", "algo.batch_size=512", "algo.epochs=4", "algo.minibatches=1", "algo.lr=3e-3")
        shares = []
        for _ in range(40):
            lab.trainer.update(rollout := lab.sample(), lab.env_steps)
            shares.append(rollout.steps.reward.sum(-1).mean().item())
            if shares[-1] >= 0.95:
                break
        return max(shares)

    assert best_share("mat") >= 0.95
    assert best_share("mappo") < 24 / 256 + 4.5 * math.sqrt(0.094 * 0.906 / 512)


def stirred(network):
    """MAT's attention starts close to 0, which would hide a mistake in it."""
    torch.manual_seed(0)
    for weights in network.parameters():
        if weights.ndim == 2:
            torch.nn.init.normal_(weights, std=1.5 * weights.shape[1] ** -0.5)
    return network


@pytest.mark.parametrize("head", ["MATHead", "TransformerHead"])
@pytest.mark.parametrize("env", ["env=cartpole", "env=drone env.area_size=100 env.time_factor=5"])
def test_mat_gives_its_samples_their_probabilities_also_as_agents_die(env, head):
    """Sampling decodes from the cache, and learning all agents at once."""
    keys = f"algo.head._target_=convoy.models.transformer_head.{head}", "algo.head.layers=2", "algo.head.heads=2"
    lab = Lab(*env.split(), "algo=mat", *keys, "env.copies=4", "algo.batch_size=160")
    stirred(lab.trainer.actors)
    rollout = lab.sample().without_padding(lab.trainer.layout)
    frames = lab.trainer.normalised(rollout.frames.at(slice(-1)))
    log_prob, _ = lab.trainer.actors.evaluate_actions(frames, rollout.steps.action)
    assert not frames.acting.all()
    torch.testing.assert_close(log_prob[frames.acting], rollout.steps.log_prob[frames.acting], atol=1e-4, rtol=0)


def test_an_agent_of_mat_knows_the_choices_of_the_teammates_that_acted_before_it():
    trainer = stirred(trainer_for(simple_spec(5), "algo=mat", "grouping.teams=[[0,1,3,4],[2]]"))
    obs = written_rollout("A-A", ".-.", "A-A", "A-A", "A-A", reward=[[0]] * 5).frames.at(slice(1))
    _, entropy = trainer.actors.evaluate_actions(obs.at(slice(None), [0] * 6), (torch.eye(6, 5)[None, :, :, None],))
    moved = (entropy[0, :5] - entropy[0, 5]).abs() > 1e-6  # by the agent that changed its choice
    assert [row.nonzero().flatten().tolist() for row in moved] == [[3, 4], [], [], [4], []]


def test_mat_decodes_each_agent_once():
    actor = next(iter(trainer_for(simple_spec(30), "algo=mat").actors))
    rows = []
    for layer in actor.head.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda layer, inputs, output: rows.append((layer, output.shape[-2])))
    everyone = torch.ones(1, 30, dtype=torch.bool)
    actor.act(torch.randn(1, 30, 1), torch.zeros(1, 30, 0), everyone[..., None].repeat(1, 1, 2), everyone, 1.0)
    assert {sum(count for it, count in rows if it is layer) for layer, _ in rows} == {30}


def test_mats_values_come_from_its_encoder_and_train_it():
    lab = Lab("experiment=debug", "env=cartpole", "algo=mat", "algo.target_rate=0.5")
    trainer, head = lab.trainer, lab.trainer.actors.policies[0].head
    batch, _ = trainer.train_batch(lab.sample())
    value = trainer._loss_inputs(batch).fields["value_mean"][1][0]
    for critic in (trainer.critic, trainer.target_critic):
        torch.testing.assert_close(critic(batch.frames, batch.action), value)
    weights = head.encoder[0].output.weight, head.on_actions[0].output.weight
    encoder, decoder = torch.autograd.grad(value.sum(), weights, allow_unused=True)
    assert encoder.any()
    assert decoder is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=coma env=drone", "must be discrete. Use algo=maa2c"),
        ("algo=coma algo.lag=1", "Use algo.lag=0"),
        ("algo=coma algo.critic._target_=convoy.models.critics.QCritic", "cannot value an agent's other actions"),
        ("algo=mat grouping=independent", "one policy for a whole team"),
        ("algo=mat env=pettingzoo env.id=classic/tictactoe-v3", "take turns. Use algo=mappo"),
        ("algo=mat algo.head=null", "needs a head that has one"),
        ("algo=mat algo.critic.other_actions=true", "the encoder sees no actions"),
        ("algo=mat algo.head.heads=5", "heads that divide 64"),
        ("algo=ia2c +algo.clip=0.1", "Unknown key algo.clip"),
    ],
)
def test_what_they_cannot_do_is_refused(overrides, message):
    with pytest.raises(convoy.Refusal, match=message):
        convoy.check(convoy.compose(*overrides.split()))
