"""The adapter beside JaxMARL's own `step_env`, from the same state and key."""

import jax
import numpy as np
import pytest

import convoy
from convoy.adapters.checks.known_rewards import known_rewards
from convoy.adapters.random_actions import random_controller
from convoy.planning.plan import env_factory_of
from convoy_envs.trees import map_space
from harness import config_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("jax")]


@pytest.fixture(autouse=True)
def _quick_compiling():
    """These tests take a few steps each, so optimising would cost far more than it saves."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.parametrize(
    ("overrides", "times_out"),
    [
        ("env.id=3m", False),
        ("env.id=hanabi", False),
        ("env.id=overcooked +env.kwargs={layout:coord_ring,max_steps:20} env.shaping=0.5", True),
    ],
)
def test_steps_masks_and_state_are_jaxmarls(overrides, times_out):
    env = env_factory_of(config_of("env=jaxmarl", *overrides.split())).batch(1)
    inner, agents = env.tensor_env, env.spec.agents
    theirs, control, step = inner._rules.env, random_controller(env.spec, [0]), env.reset([0])
    step_env, endings, masked = jax.jit(theirs.step_env), 0, False
    legal = jax.jit(theirs.get_legal_moves if "hanabi" in overrides else theirs.get_avail_actions)
    for _ in range(60):
        state, _, _, key = jax.tree.map(lambda leaf: np.asarray(leaf)[0], inner._states)
        if not times_out:
            moves = legal(state)
            assert step.sight.action_mask[0][0].tolist() == [np.bool(moves[it]).tolist() for it in agents]
            masked |= not step.sight.action_mask[0].all()
        (actions,), was_alive = control(step), step.alive[0]
        chosen = dict(zip(agents, actions[0].astype(np.int32), strict=True))
        obs, _, rewards, dones, info = jax.device_get(step_env(jax.random.split(key)[1], state, chosen))
        step = env.step([actions])
        np.testing.assert_allclose(step.last.obs[0][0], [obs[agent] for agent in agents], atol=1e-5)
        if "3m" in overrides:
            np.testing.assert_allclose(step.last.state[0], obs["world_state"], atol=1e-5)
        shaped = [rewards[it] + (0.5 * info["shaped_reward"][it] if times_out else 0) for it in agents]
        np.testing.assert_allclose(step.reward[0], shaped, atol=1e-6)
        over = was_alive & [bool(dones[agent] | dones["__all__"]) for agent in agents]
        assert (step.truncated if times_out else step.terminated)[0].tolist() == over.tolist()
        assert step.episode_end[0] == dones["__all__"]
        if step.episode_end[0] and "3m" in overrides:
            assert step.metrics[0] == {"win_rate": float(rewards[agents[0]] >= 1)}  # only a win pays so much
        endings += step.episode_end[0]
    assert endings >= 2
    assert masked != times_out


def test_smax_trains_and_reports_its_win_rate(tmp_path):
    keys = "experiment=debug", "env=jaxmarl", "algo=cc_ppo", "env.copies=1", "eval.episodes=1", f"run_dir={tmp_path}"
    assert convoy.train(convoy.compose(*keys))["eval"]["win_rate"] == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env.id=hanaby", "Did you mean 'hanabi'"),
        ("env.id=overcooked +env.kwargs.layout=cramped", "Did you mean 'cramped_room'"),
        ("env.id=hanabi +env.kwargs.players=3", "players"),
        ("env.id=LearnedPolicyEnemySMAX", "'policy' and 'params'"),
        ("env.id=JaxRobotarium_rware", "requires the jaxrobotarium package"),
    ],
)
def test_slips_are_refused(overrides, message):
    with pytest.raises(convoy.Refusal, match=message):
        convoy.check(convoy.compose("env=jaxmarl", *overrides.split()))


@pytest.mark.parametrize(
    ("overrides", "shared", "opposed"),
    [
        ("env.id=2s3z", True, False),
        ("env.id=SMAX", True, True),
        ("env.id=overcooked", True, False),
        ("env.id=switch_riddle", True, False),
        ("env.id=coin_game", False, False),
        ("env.id=coin_game +env.kwargs.shared_rewards=true", True, False),
        ("env.id=MPE_simple_spread_v3", False, False),
        ("env.id=MPE_simple_spread_v3 +env.kwargs.local_ratio=0.0", True, False),
        ("env.id=MPE_simple_tag_v3", True, True),
    ],
)
def test_what_is_known_of_its_rewards(overrides, shared, opposed):
    known = known_rewards(env_factory_of(config_of("env=jaxmarl", *overrides.split())).batch(1))
    assert (known.shared, known.opposed) == (shared, opposed)


def last_step(overrides, moves):
    """`moves` is [steps, E], and all agents of a copy make the same one."""
    env = env_factory_of(config_of("env=jaxmarl", *overrides.split())).batch(len(moves[0]))
    env.reset(range(env.copies))
    steps = [env.step([np.repeat(np.array(row)[:, None], len(env.spec.agents), 1)]) for row in moves]
    assert [step.episode_end.all() for step in steps] == [False] * (len(moves) - 1) + [True]
    return steps[-1]


def test_an_answer_to_the_riddle_on_the_last_day_is_a_real_ending():
    nothing, tell = 0, 2
    step = last_step("env.id=switch_riddle", [[nothing, nothing]] * 5 + [[tell, nothing]])  # 4 * 3 - 6 days
    assert step.terminated.tolist() == [[True] * 3, [False] * 3]
    assert step.truncated.tolist() == [[False] * 3, [True] * 3]


def test_the_coin_games_last_round_ends_in_a_truncation():
    assert last_step("env.id=coin_game +env.kwargs={num_inner_steps:3,num_outer_steps:2}", [[0]] * 6).truncated.all()


@pytest.mark.parametrize(
    ("id", "shapes"),
    [
        ("storm", {"inventory": (5,), "observation": (5, 5, 16)}),
        ("storm_2p", {"inventory": (6,), "observation": (5, 5, 10)}),
        ("storm_np", (5, 5, 14)),
    ],
)
def test_each_agent_of_storm_has_its_own_observation(id, shapes):
    (kind,) = env_factory_of(config_of("env=jaxmarl", f"env.id={id}")).batch(1).spec.kinds
    assert (kind.slots, map_space(lambda leaf: leaf.shape, kind.observation_space)) == ([0, 1], shapes)
