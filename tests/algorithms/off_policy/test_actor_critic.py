"""SAC and DDPG, with their variants."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import convoy
from convoy.data.rollout import POLICY_ID, Rollout
from convoy.models.off_policy_heads import DeterministicHead, SquashedHead
from convoy_envs.batch_env import EnvSpec
from harness import Lab, Recorder, layout_for, simple_spec, trainer_for, written_rollout
from toy_envs import duels, matrix

PLAIN = "model.normalise_observations=false", "algo.gamma=0.1", "algo.standardise_rewards=false"


def continuous_spec(agents, bound=1.0):
    seen = spaces.Box(-np.inf, np.inf, (1,))
    return EnvSpec(list(range(agents)), [seen] * agents, [spaces.Box(-bound, bound, (1,))] * agents)


def targets(trainer, rollout):
    trainer.loss = Recorder()
    trainer.loss_terms(rollout, 0)
    return trainer.loss.batch.target.tolist()


@torch.no_grad()
def always(layer, outputs):
    layer.weight.zero_()
    layer.bias.copy_(torch.tensor(outputs))


@pytest.mark.parametrize(("algo", "rewards", "entropies"), [("masac", [7, 1], 1), ("hasac", [8, 8], 2)])
def test_a_soft_target_is_the_lower_critics_mean_over_legal_options_plus_the_entropy(algo, rewards, entropies):
    trainer = trainer_for(simple_spec(2, 3), f"algo={algo}", *PLAIN, "algo.temperature=2")
    matrix.start_at(trainer, [0.1, 0.3, 0.6])
    for critic, values in zip(trainer.target_critics, ([4.0, 8, 99], [20.0, 0, 99]), strict=True):
        always(critic.networks.policies[0].output, values)
    rollout = written_rollout("A-A", "A-A", reward=[[7], [1]], options=3)
    rollout.frames.action_mask[0][1, :, :, 2] = False
    # The chances are 1/4 and 3/4, so the critics expect 7 and 5. With the team's reward, both entropies count.
    ahead = 5 + 2 * entropies * -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert targets(trainer, rollout) == pytest.approx([reward + 0.1 * ahead for reward in rewards] * 2)


def with_linear_critics(trainer, *factors):
    """A target critic's value is its factor times the observation times the agent's action, and that action is 0.5."""
    always(trainer.target_actors.policies[0].head.output, [math.atanh(0.5)])
    for critic, factor in zip(trainer.target_critics, factors, strict=True):
        critic.forward = lambda frames, action, factor=factor: (factor * frames.obs[0] * action[0])[..., 0]
    return trainer


def three_endings():
    """The first agent terminates, and the second goes on and is then truncated."""
    keys = {"reward": [[1, 0], [2, 4]], "obs": [[1, 99, 99], [2, 20, 99]], "last_obs": [[99, 60]]}
    return written_rollout("Ax.-A", "A-A|A", episode_end=[1], options=0, **keys)


@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_ddpg_bootstraps_from_the_target_actor_and_td3_from_the_lower_critic(model):
    ddpg = trainer_for(continuous_spec(2), "algo=maddpg", f"model={model}", *PLAIN)
    td3 = trainer_for(continuous_spec(2), "algo=matd3", "algo.target_noise=0", f"model={model}", *PLAIN)
    rollout = three_endings()
    if model == "gru":
        frames, last = (it._replace(memory=(torch.zeros(*it.alive.shape, 64),)) for it in rollout[::2])
        rollout = rollout._replace(frames=frames, last=last)
    assert targets(with_linear_critics(ddpg, 3), rollout) == pytest.approx([1, 2 + 0.1 * 30, 4 + 0.1 * 90])
    assert sorted(targets(with_linear_critics(td3, 3, 2), rollout)) == pytest.approx([1, 1, 4, 4, 10, 10])


def test_td3_blurs_the_target_action_within_a_limit_and_delays_its_actors():
    trainer = with_linear_critics(trainer_for(continuous_spec(1), "algo=matd3", *PLAIN), 1, 1)
    frames = written_rollout("A-" * 2000 + "A", reward=[[0] * 2000], obs=[[1] * 2001], options=0).frames
    actions = trainer.next_value(frames, 0)
    assert (actions.min().item(), actions.max().item()) == pytest.approx((0, 1), abs=1e-6)
    assert actions.std().item() == pytest.approx(0.2, abs=0.01)

    lab = Lab("experiment=debug", "algo=matd3", "algo.updates=6")
    lab.iterate()
    steps = {name.split("/")[1][:6]: int(it) for name, it in lab.trainer.snapshot().items() if name.endswith("/step")}
    assert steps == {"actors": 3, "critic": 6}


def test_facmac_mixes_the_living_agents_values_into_one_target():
    trainer = with_linear_critics(trainer_for(continuous_spec(2), "algo=facmac", *PLAIN), 3)
    trainer.target_mixers.mixers[0].forward = lambda values, state: values @ torch.tensor([100.0, 2.0])
    assert targets(trainer, three_endings()) == pytest.approx([3 + 0.1 * 2 * 30, 4 + 0.1 * 2 * 90])


@pytest.mark.parametrize(("algo", "hears"), [("isac", False), ("iddpg", False), ("masac", True), ("maddpg", True)])
def test_only_a_central_critic_sees_the_teammates_action(algo, hears):
    critic = trainer_for(continuous_spec(2), f"algo={algo}").critics[0]
    frames = written_rollout("A-A", "A-A", reward=[[0], [0]], options=0).frames.at(0)
    before, after = (critic(frames, [torch.tensor([[[0.0], [second]]])])[0] for second in (0.0, 1.0))
    assert (before != after).tolist() == [hears, True]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["maddpg", "masac"])
def test_a_central_critic_learns_what_the_opponents_hand_is_worth(algo):
    torch.manual_seed(0)
    keys = (
        "algo.actor_lr=0",
        "algo.lr=0.02",
        "algo.warmup=0",
        "algo.updates=150",
        "algo.critics=1",
        "model.hidden=[16,16]",
    )
    lab = Lab(*duels.HANDS, f"algo={algo}", *keys, "algo.standardise_rewards=false", "use_tuned=false")
    lab.iterate()
    frames = lab.trainer.normalised(lab.sample().frames.at(0, slice(9)))
    hands = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0))  # of the first policy and the second
    values = lab.trainer.critics[0](frames, hands[:, :, None, None].unbind(1))
    payoff = torch.from_numpy(duels.PAYOFF).flatten()  # the game is symmetric
    torch.testing.assert_close(values, torch.stack([payoff, -payoff], -1), atol=0.2, rtol=0)


@pytest.mark.parametrize("opponents", [True, False])
def test_a_central_critic_sees_the_opponents_observation_and_action_unless_told_not_to(opponents):
    keys = "algo=matd3", "grouping.teams=[[0],[1]]", "algo.critic.input=observations"
    critic = trainer_for(continuous_spec(2), *keys, *["+algo.critic.opponents=false"] * (not opponents)).critics[0]

    def first_value(seen, action):
        frames = written_rollout("A-A", "A-A", reward=[[0], [0]], obs=[[0, 0], [seen, 0]], options=0).frames.at(0)
        return critic(frames, [torch.tensor([[[0.0], [action]]])])[0, 0]

    assert [first_value(*other) != first_value(0, 0) for other in ((1, 0), (0, 1))] == [opponents] * 2


def test_a_frozen_opponents_actions_reach_no_update():
    """Our own actor for its seat would stand in for it in the targets, though it plays quite otherwise."""

    def learned(replayed, predicted, policy_id):
        trainer = trainer_for(continuous_spec(2), "algo=maddpg", "grouping=independent", "grouping.teams=[[0],[1]]")
        always(trainer.target_actors.policies[1].head.output, [predicted])
        keys = {"reward": [[1, 2], [0, 0]], "action": [[0, 0], [replayed] * 2], "last_obs": [[1, 1]], "options": 0}
        frames, steps, last = written_rollout("A-A|A", "A-A|A", episode_end=[1], **keys)
        frames, last = (it._make([*(own[0].split(1, -2) for own in it[:3]), *it[3:]]) for it in (frames, last))
        steps = steps._replace(action=steps.action[0].split(1, -2))
        sequences = Rollout(frames, steps, last).with_extras(**{POLICY_ID: torch.tensor([[[0, policy_id]]] * 2)})
        return next(trainer.learn_from(sequences, 0))["loss"].item()

    assert learned(0, 0, policy_id=1) == learned(1, 1, policy_id=1)
    assert learned(0, 0, policy_id=0) != learned(0, 1, policy_id=0)


def test_ddpg_draws_its_choices_from_their_softmax_with_the_gradient_of_the_gumbel_softmax():
    torch.manual_seed(0)
    head = DeterministicHead(4, layout_for(simple_spec(1, 3)).policies[0])
    logits, mask = torch.tensor([1.0, 50.0, 3.0]).log().requires_grad_(), torch.tensor([True, False, True])
    scores = logits.expand(20_000, 1, 3)
    for action in (head.act(scores, mask, 0.1)[0], head.draw(scores, mask, None).action):
        assert (torch.bincount(action.flatten().long()) / 20_000).tolist() == pytest.approx([0.25, 0, 0.75], abs=0.01)

    # The Gumbel noise -log(-log u) is log 6, 0 and 0, so the softmax is of 6 against 3.
    draw = head.draw(scores[0], mask, torch.tensor([[-1 / 6, -1, -1, -1]]).exp())
    assert (draw.action.tolist(), draw.probabilities.tolist()) == ([[0]], [[1, 0, 0]])
    assert torch.autograd.grad(draw.probabilities[0, 0], logits)[0].tolist() == pytest.approx([2 / 9, 0, -2 / 9])


@pytest.mark.parametrize(("replayed_others", "joint"), [(True, [(1, 0), (0, 1)]), (False, [(1, 1), (1, 1)])])
def test_a_maddpg_actor_climbs_against_the_others_replayed_or_new_choices(replayed_others, joint):
    keys = "algo=maddpg", "algo.score_penalty=0", f"+algo.head.replayed_others={replayed_others}"
    trainer = trainer_for(simple_spec(2), *keys)
    matrix.start_at(trainer, [1e-20, 1.0])
    frames, steps, _ = written_rollout("A-A", "A-A", reward=[[0], [0]])  # both took the first option
    obs = frames.at(slice(1))
    values = [trainer.critics[0](obs, [torch.tensor(it).view(1, 1, 2, 1).float()])[0, 0] for it in joint]
    loss = trainer.actor_terms(obs, steps.action, 0)["loss"]
    torch.testing.assert_close(-loss[0, 0], torch.stack(values).diagonal())


def test_the_squashed_entropy_is_that_of_pytorchs_distribution():
    head = SquashedHead(4, layout_for(continuous_spec(1)).policies[0])
    scores = torch.tensor([0.7, -1.5]).expand(50, 1, 2)  # the second gives the middle of the range of log deviations
    draw = head.draw(scores, scores[..., :0].bool(), head.uniform_noise(scores))
    normal = torch.distributions.Normal(0.7, math.exp(-2))
    squashed = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(draw.entropy, -squashed.log_prob(draw.action[..., 0]), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_the_learned_temperature_holds_the_entropy_at_its_target():
    keys = "algo=isac", "algo.target_entropy=0.8", "algo.actor_lr=0.02", "algo.warmup=0", "model.hidden=[8]"
    lab = Lab(*matrix.overrides([0, 1]), *keys, "algo.batch_size=32", "algo.updates=50")
    entropy = [lab.iterate()["actor/entropy"] for _ in range(8)][-1]
    assert entropy == pytest.approx(0.8 * math.log(2), abs=0.05)


def test_the_second_agent_of_hasac_replies_to_the_firsts_new_policy():
    keys = "algo=hasac", "grouping=independent", "algo.actor_lr=10", "algo.temperature=0", "algo.critics=1"
    lab = Lab(*matrix.overrides([[0, 2], [2, -1]]), *keys, "algo.lr=0", "algo.batch_size=2048")
    trainer, payoff = lab.trainer, torch.tensor([[0.0, 2], [2, -1]])
    matrix.start_at(trainer, [0.7, 0.3])
    networks = trainer.critics[0].networks
    networks.context = lambda frames, action: torch.cat(action[::-1], dim=-2)
    for network in networks.policies:
        network.forward = lambda obs, memory, theirs, *_, it=network: payoff[theirs[..., 0].long()] + 0 * it.output.bias
    torch.manual_seed(0)
    list(trainer.learn_from(lab.sample().sequences(1), 0))
    # One huge step each. The first goes to the second action, which earns 1.1 against 0.6; the other then avoids it.
    assert lab.greedy(1)["return"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(("temperature", "ending"), [(1, 5), (10, 20)])
def test_enough_temperature_takes_hasac_out_of_a_poor_equilibrium(temperature, ending):
    payoff = [[5, -20, -20], [-20, 10, -20], [-20, -20, 20]]
    keys = "algo=hasac", "grouping=independent", f"algo.temperature={temperature}", "model.hidden=[32,32]"
    sizes = (
        "algo.batch_size=1024",
        "algo.sequence_length=1",
        "algo.minibatch_size=256",
        "algo.updates=30",
        "algo.lr=0.01",
    )
    lab = Lab(*matrix.overrides(payoff), *keys, *sizes, "algo.actor_lr=[[4000,0],[4001,1e-2]]", "algo.critics=1")
    matrix.start_at(lab.trainer, [0.6, 0.2, 0.2])
    for _ in range(8):  # in the first four, the critic learns the game
        lab.iterate()
    assert lab.greedy(1)["return"] == ending


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["masac", "maddpg"])
def test_two_pendulums_take_under_a_fifth_of_ppos_steps(algo):
    torch.manual_seed(0)
    lab = Lab("env=gymnasium", "env.id=Pendulum-v1", "env.n_agents=2", f"algo={algo}")
    for _ in range(4):
        while lab.iterate() and lab.env_steps % 2048:
            pass
        if lab.greedy()["return"] >= 2 * -250:
            return
    pytest.fail("not within 8,192 env steps")


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["masac", "maddpg"])
def test_the_listener_learns_to_go_where_the_speaker_says(algo):
    torch.manual_seed(0)
    lab = Lab("env=pettingzoo", "env.id=mpe/simple_speaker_listener_v4", f"algo={algo}")
    for steps in range(40_000, 120_001, 8000):
        while lab.env_steps < steps:
            lab.iterate()
        # A deaf listener's best plan is the middle of the landmarks, which gives about -33 on these episodes.
        if lab.greedy(64)["return"] > -22:
            return
    pytest.fail("not within 120,000 env steps")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=facmac env=pettingzoo env.id=classic/tictactoe-v3", "takes turns. Use algo=maddpg"),
        ("algo=facmac algo.reward=own", "A mixer learns the team's reward"),
        ("algo=masac algo.head=null", "subclass of .*OffPolicyHead"),
        ("algo=masac algo.temperature=hot", "algo.temperature"),
        ("algo=isac algo.critic._target_=convoy.models.counterfactual.ActionInputCritic", "Use .*CounterfactualCritic"),
        ("algo=masac algo.critic._target_=convoy.models.critics.QCritic", "cannot value an agent's other actions"),
    ],
)
def test_what_they_cannot_do_is_refused(overrides, message):
    with pytest.raises(convoy.Refusal, match=message):
        convoy.check(convoy.compose(*overrides.split()))


def test_amounts_without_bounds_are_refused():
    with pytest.raises(convoy.Refusal, match="need bounds"):
        trainer_for(continuous_spec(1, np.inf), "algo=isac")
