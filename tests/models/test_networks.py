import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, Normal

from convoy.models.encoders import CNN, Encoder
from convoy.models.heads import StochasticHead, ValueHead
from convoy.models.mixers import MonotonicMixer, QPLEXMixer
from convoy.models.normalisers import RunningMeanStd
from convoy_envs.batch_env import EnvSpec
from harness import Lab, config_of, layout_for

BOX = spaces.Box(0, 1, (1,))


def policy_acting_in(*action_spaces, overrides=()):
    spec = EnvSpec(range(len(action_spaces)), [BOX] * len(action_spaces), action_spaces)
    return layout_for(spec, *overrides).policies[0]


def test_log_probability_and_entropy_equal_pytorchs_distributions():
    head = StochasticHead(4, policy_acting_in(spaces.Tuple([spaces.MultiDiscrete([3, 3, 2]), spaces.Box(-1, 1, (2,))])))
    torch.manual_seed(0)
    scores, mask = torch.randn(50, 1, 10), torch.tensor([1, 0, 1, 1, 1, 1, 1, 1]).bool().expand(50, 1, 8)
    action, sampled_log_prob = head.act(scores, mask, exploration=1)
    choices = [Categorical(logits=part) for part in scores[..., :8].masked_fill(~mask, -torch.inf).split([3, 3, 2], -1)]
    continuous = Normal(scores[..., 8:], head.log_std.exp())
    log_prob = sum(c.log_prob(action[..., k]) for k, c in enumerate(choices)) + continuous.log_prob(
        action[..., 3:]
    ).sum(-1)
    entropy = sum(choice.entropy() for choice in choices) + continuous.entropy().sum(-1)
    torch.testing.assert_close(head.evaluate_actions(scores, mask, action), (log_prob, entropy))
    torch.testing.assert_close(sampled_log_prob, log_prob)


@pytest.mark.parametrize(
    ("kind", "exploration", "shares"),
    [(StochasticHead, 1, [0.25, 0, 0.75]), (ValueHead, 0.4, [0.2, 0, 0.8]), (StochasticHead, 0, [0, 0, 1])],
)
def test_actions_are_drawn_in_the_right_shares_and_never_illegal(kind, exploration, shares):
    torch.manual_seed(0)
    scores = torch.tensor([1.0, 50.0, 3.0]).log().expand(20_000, 1, 3)
    action, _ = kind(4, policy_acting_in(spaces.Discrete(3))).act(
        scores, torch.tensor([True, False, True]), exploration
    )
    drawn = torch.bincount(action.flatten().long(), minlength=3) / 20_000
    assert drawn.tolist() == pytest.approx(shares, abs=0.01)
    assert drawn[1] == 0


def test_an_action_of_several_choices_is_worth_the_mean_of_its_options():
    head = ValueHead(4, policy_acting_in(spaces.MultiDiscrete([2, 3])))
    assert head.value(torch.tensor([[1.0, 2, 10, 20, 30]]), torch.tensor([[1.0, 2]])).item() == 16


def test_the_mixer_by_hand():
    mixer = MonotonicMixer(2, 1, width=1, hyper_width=1)
    for layer, bias in (
        (mixer.first_weights[-1], [-2.0, 3.0]),
        (mixer.first_bias, [1.0]),
        (mixer.second_weights[-1], [-0.5]),
        (mixer.second_bias[-1], [7.0]),
    ):
        torch.nn.init.zeros_(layer.weight)
        layer.bias.data = torch.tensor(bias)
    # elu(|-2| * 4 + 3 * 5 + 1) * |-0.5| + 7
    assert mixer(torch.tensor([4.0, 5.0]), torch.zeros(1)).item() == 19


def test_qplexs_mixer_by_hand():
    mixer = QPLEXMixer(3, 1, 1, 2, heads=2, hyper_width=1, layers=1)
    for weights in mixer.parameters():
        torch.nn.init.zeros_(weights)
    with torch.no_grad():
        mixer.queries.biases[-1][0, 0, 0], mixer.keys.weight[0, 0] = 32**0.5, 1
        mixer.scale.biases[0][:, 0, 0], mixer.bias[-1].bias[0] = torch.tensor([-8.0, 4.0]), 7
    members = torch.tensor([[[np.log(3), 1], [0, 1], [99, 0]]], dtype=torch.float32)  # the last is dead
    values = torch.tensor([[4.0, 2, 0]], requires_grad=True)
    value = mixer(values, torch.zeros(1, 1), torch.tensor([[4.0, 6, 0]]), torch.zeros(1, 3, 1), members)
    # The heads attend by 3/4 to 1/4 and by 1/2 each, so the weights are 1.25 and 0.75. Lambda is (8 + 4) / 4.
    assert value.item() == pytest.approx(1.25 * 4 + 0.75 * 6 + 3 * 0.75 * (2 - 6) + 7)
    assert torch.autograd.grad(value, values)[0][0].tolist() == pytest.approx([1.25, 0.75, 0])


@given(st.integers(0, 1000))
def test_a_teams_value_never_falls_when_a_members_rises(seed):
    torch.manual_seed(seed)
    values = (3 * torch.randn(64, 5)).requires_grad_()
    MonotonicMixer(5, 7, width=8, hyper_width=8)(values, 3 * torch.randn(64, 7)).sum().backward()
    assert (values.grad >= 0).all()


@pytest.mark.parametrize("given_input", ["state", "observations"])
def test_what_a_central_critic_sees(given_input):
    teams = "grouping.teams={a:[agent_0,agent_1],b:[agent_2,agent_3]}"
    critic_keys = f"algo.critic.input={given_input}", "algo.critic.other_actions=true"
    lab = Lab("experiment=debug", "env=switch", "algo=cc_ppo", teams, *critic_keys)
    rollout = lab.sample()
    frames, action = rollout.frames.at(0), rollout.steps.action[0][0]

    def moved(frames=frames, action=action, critic=lab.trainer.critic, before=(frames, (action,))):
        return ((critic(frames, (action,)) - critic(*before)).abs().amax(0) > 1e-5).tolist()

    first_agent = torch.tensor([1.0, 0, 0, 0])[:, None]
    assert moved(action=(action + first_agent) % 5) == [False, True, False, False]
    assert moved(frames._replace(obs=(frames.obs[0] + first_agent,))) == [True, given_input != "state", False, False]
    assert (frames.state is not None) == (given_input == "state")  # which the worker records only if it is needed
    if given_input == "state":
        assert moved(frames._replace(state=frames.state + 1)) == [True] * 4


@pytest.mark.parametrize(
    ("algo", "key", "sees"),
    [
        ("cc_ppo", "memory=true", [True, True]),
        ("ppo", "memory=false", [True, False]),
        ("cc_ppo", "own_observation=false", [False, False]),
        ("coma", "own_observation=false", [False, False]),
    ],
)
def test_a_critic_can_do_without_the_agents_own_observation_and_memory(algo, key, sees):
    lab = Lab("experiment=debug", "env=switch", f"algo={algo}", "model=gru", f"++algo.critic.{key}")
    rollout = lab.sample()
    frames, action = rollout.frames.at(0), (rollout.steps.action[0][0],)
    changed = frames._replace(obs=(frames.obs[0] + 1,)), frames._replace(memory=(frames.memory[0] + 1,))
    value = lab.trainer.critic(frames, action)
    assert [not lab.trainer.critic(each, action).equal(value) for each in changed] == sees
    assert len(value[0].unique()) == 4


@pytest.mark.parametrize("algo", ["cc_ppo", "qmix"])
def test_weights_grow_linearly_with_agents(algo):
    def size(agents):
        lab = Lab("experiment=debug", f"algo={algo}", f"env.n_agents={agents}")
        return sum(weights.numel() for weights in lab.trainer.parameters())

    assert size(400) - size(40) == 10 * (size(40) - size(4))


def test_running_moments_equal_numpys_over_the_real_values():
    generator = np.random.default_rng(0)
    values, real = 1e4 + generator.normal(size=(300, 2)).astype(np.float32), generator.random((300, 2)) < 0.5
    moments = RunningMeanStd((2,))
    for part in np.array_split(np.arange(300), 7):
        moments.update(torch.tensor(np.where(real, values, np.nan)[part]), torch.tensor(real[part]), lambda sums: sums)
    kept = np.ma.masked_array(values.astype(float), ~real)
    np.testing.assert_allclose(moments.mean, kept.mean(0), rtol=1e-9)
    np.testing.assert_allclose(moments.scale, kept.std(0), rtol=1e-5)


@pytest.mark.parametrize("shape", [(8, 8, 111), (84, 84, 3), (3, 64, 64), (457, 120, 3), (21, 16), (9, 500, 1)])
def test_an_image_of_any_size_gets_a_cnn_that_fits(shape):
    encoder = Encoder(spaces.Box(0, 255, shape, np.uint8), 16, config_of().model)
    assert isinstance(encoder.parts[0], CNN)
    assert encoder.parts[0].size <= 64 * 8 * 8
    assert encoder(torch.zeros(2, *shape, dtype=torch.uint8)).shape == (2, 16)


def test_hidden_layers_start_orthogonal():
    weight = Lab("experiment=debug").trainer.actors.policies[0].body.layers[1].weight
    torch.testing.assert_close(weight @ weight.T, 2 * torch.eye(64), atol=1e-5, rtol=0)


def test_the_gru_is_pytorchs_without_its_fused_operation():
    ours = next(iter(Lab("experiment=debug", "model=gru", "model.hidden=[5]", "model.memory=3").trainer.actors)).gru
    cells = []
    for kind in (type(ours), torch.nn.GRUCell):
        torch.manual_seed(0)
        cells.append(kind(5, 3))
    torch.testing.assert_close(*(cell.state_dict() for cell in cells), rtol=0, atol=0)
    inputs = torch.randn(7, 5, requires_grad=True), torch.randn(7, 3, requires_grad=True)
    results = []
    for cell in cells:
        memory = cell(*inputs)
        results.append([memory, *torch.autograd.grad(memory.square().sum(), [*inputs, *cell.parameters()])])
    torch.testing.assert_close(*results)
    # On CUDA, `gru_cell` becomes a kernel that the compiler cannot trace.
    assert ["gru_cell" in torch.export.export(cell, inputs).graph_module.code for cell in cells] == [False, True]
