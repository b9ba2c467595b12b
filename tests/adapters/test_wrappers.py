"""Wrappers apply in order on either interface, and what they hide still gets through."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from convoy.adapters.adapt import notes_of
from convoy.adapters.checks.probe import probe
from convoy_envs.refusal import Refusal
from toy_envs.playing import env_factory, episode, perfect, play

PARALLEL = "env=custom", "env.factory=toy_envs.factories.parallel"
JOINT_AEC = "env=custom", "env.factory=toy_envs.factories.aec", "env.parallelizable=true"
TURNS = "env=custom", "env.factory=toy_envs.factories.aec", "+env.kwargs.turns=true"
TUPLES = "env=custom", "env.factory=toy_envs.interfaces.Tuples"


@pytest.mark.parametrize("env", [PARALLEL, JOINT_AEC, TUPLES], ids=["parallel", "aec", "gymnasium"])
@pytest.mark.parametrize("wrapper", ["supersuit.frame_stack_v1", "FrameStackV3"])
def test_every_agents_frames_are_fresh(env, wrapper):
    plain = [step.sight.obs[0] for step in episode(env_factory(*env).batch(1))]
    stacked = episode(env_factory(*env, f"wrappers.stack=[{{_target_:{wrapper},stack_size:2}}]").batch(1))
    for time in (1, 2, 3):
        assert (stacked[time].sight.obs[0] == np.concatenate(plain[time - 1 : time + 1], axis=-1)).all()
    assert (stacked[4].last.obs[0][..., :2] == plain[3]).all()  # not overwritten by the reset


@pytest.mark.parametrize("env", [PARALLEL, JOINT_AEC, TUPLES], ids=["parallel", "aec", "gymnasium"])
def test_wrappers_apply_in_order_and_own_rewards_survive(env):
    stack = "[{_target_:supersuit.clip_reward_v0,upper_bound:0.5},{_target_:toy_envs.wrappers.Bonus,amount:10}]"
    made = env_factory(*env, f"wrappers.stack={stack}")
    batch = made.batch(1)
    steps = episode(batch, perfect(batch.spec))[1:]
    assert [step.reward.tolist() for step in steps] == [[[10.5, 10.5]]] * 4
    assert [step.unwrapped_reward.tolist() for step in steps] == [[[1, 1]]] * 4
    assert episode(made.unwrapped().batch(1), perfect(batch.spec))[1].reward.tolist() == [[1, 1]]


def test_supersuit_copes_with_an_agent_that_leaves_unseen():
    env = env_factory(*PARALLEL, "+env.kwargs.lives=no_last_observation", "wrappers.stack=[flatten_v0]").batch(1)
    steps = episode(env, perfect(env.spec))
    assert sum(step.reward.sum() for step in steps) == 2 + 4
    assert steps[2].truncated.tolist() == [[True, False]]


def test_black_death_does_not_turn_a_time_limit_into_termination():
    last = episode(
        env_factory(*PARALLEL, "+env.kwargs.lives=mixed_endings", "wrappers.stack=[BlackDeathParallelV4]").batch(1)
    )[-1]
    assert last.truncated[0, 1]


@pytest.mark.parametrize("wrappers", ["wrappers=pad", "wrappers.stack=[supersuit.pad_action_space_v0]"])
def test_padded_actions_are_masked(wrappers):
    made = env_factory("env=custom", "env.factory=toy_envs.factories.unequal", wrappers)
    env = made.batch(1)
    mask = env.reset([0]).sight.action_mask[0]
    assert list(env.spec.action_spaces) == [spaces.Discrete(4)] * 2
    assert env.spec.real_actions == [2, 4]
    assert mask[0, 0].tolist() == [1, 1, 0, 0]
    assert mask[0, 1:].all()
    assert made.single().reset(seed=0)[1]["left"]["action_mask"].tolist() == [1, 1, 0, 0]


def test_the_drone_example_is_stepped_jointly_and_keeps_its_state_and_metrics():
    made = env_factory("env=drone", "env.view=aec", "wrappers=pad", "env.n_drones=1", "env.max_cycles=5")
    env = made.batch(2)
    assert not env.spec.turn_based
    assert len(env.spec.kinds) == 1
    assert "slower" in notes_of(env)[0]

    hover = [np.zeros((2, 2, 3), np.float32)]
    direct = made.unwrapped().batch(2)
    by_kind = [hover[0][:, kind.slots] for kind in direct.spec.kinds]
    pairs = zip(play(env, control=lambda _: hover), play(direct, control=lambda _: by_kind), strict=True)
    for viewed, plain in itertools.islice(pairs, 1, 12):
        assert (viewed.sight.state == plain.sight.state).all()
        assert viewed.metrics == plain.metrics
        assert (viewed.truncated == plain.truncated).all()
        np.testing.assert_allclose(viewed.unwrapped_reward, plain.reward)


def test_the_image_preset():
    spec, _ = probe(env_factory("env=custom", "env.factory=toy_envs.factories.images", "wrappers=image"))
    assert spec.observation_spaces[0] == spaces.Box(0, 255, (64, 64, 4), np.uint8)


@pytest.mark.parametrize(
    ("env", "stack", "message"),
    [
        (PARALLEL, "[supersuit.frame_stak_v1]", r"stack\[0\].*Did you mean 'frame_stack_v1'"),
        (PARALLEL, "[{_target_:frame_stack_v1,size:2}]", r"stack\[0\]\.size.*no argument 'size'"),
        (PARALLEL, "[3]", "must be a wrapper's name"),
        (PARALLEL, "[flatten_v0,color_reduction_v0]", r"stack\[1\]: color_reduction_v0 does not fit.*3d image"),
        (TURNS, "[{_target_:toy_envs.wrappers.Bonus,amount:1}]", "turn-based.*env.parallelizable=true"),
    ],
)
def test_refusals(env, stack, message):
    with pytest.raises(Refusal, match=message):
        probe(env_factory(*env, f"wrappers.stack={stack}"))


@pytest.mark.parametrize("env", [PARALLEL, JOINT_AEC, TUPLES, ("env=switch",)], ids=lambda env: env[-1])
def test_single_is_parallel_and_wrapped(env):
    made = env_factory(*env, "wrappers=frame_stack")
    single, spec = made.single(), made.batch(1).spec
    assert isinstance(single, ParallelEnv)
    obs, _ = single.reset(seed=0)
    while single.agents:
        assert {agent: values.shape for agent, values in obs.items()} == dict.fromkeys(
            spec.agents, spec.observation_spaces[0].shape
        )
        obs, *_ = single.step(dict.fromkeys(single.agents, 0))


@pytest.mark.parametrize("limit", ["null", "3"])
def test_single_is_aec_for_a_turn_based_game(limit):
    single = env_factory(*TURNS, f"env.max_steps={limit}").single()
    assert isinstance(single, AECEnv)
    single.reset(seed=0)
    movers = []
    for agent in single.agent_iter():
        _, _, terminated, truncated, _ = single.last()
        movers += [agent] * (not (terminated or truncated))
        single.step(None if terminated or truncated else 0)
    assert movers == ["left", "right", "left", "right"][: 4 if limit == "null" else 3]


def test_single_speaks_of_agents_rather_than_slots():
    keys = "env=custom", "env.factory=toy_envs.factories.unknown_ids", "env.max_agents=2", "env.max_steps=9"
    single = env_factory(*keys).single()
    obs, _ = single.reset(seed=0)
    returns = {}
    while single.agents:
        obs, rewards, *_ = single.step({agent: int(obs[agent][0] > 0) for agent in single.agents})
        returns = returns | {agent: returns.get(agent, 0) + reward for agent, reward in rewards.items()}
    assert returns == {f"guest_{index}": 2 for index in range(4)}
