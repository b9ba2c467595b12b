"""sumo-rl's own classes, given the same seed and actions, must see and pay the same."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

from convoy_envs.sumo.scenario.library import import_libsumo

pytestmark = pytest.mark.slow

REWARDS = ["queue", "pressure", "average-speed", "diff-waiting-time"]


@pytest.fixture
def sumo_rl(monkeypatch):
    libsumo = import_libsumo()
    library = importlib.import_module("sumo_rl")
    # What LIBSUMO_AS_TRACI does at import, without changing `traci` for the other tests.
    monkeypatch.setattr(sys.modules["sumo_rl.environment.env"], "traci", libsumo)
    monkeypatch.setattr(sys.modules["sumo_rl.environment.env"], "LIBSUMO", True)
    return library


@pytest.mark.parametrize(
    ("name", "net", "routes", "timing"),
    [
        ("4x4", "4x4-Lucas/4x4.net.xml", "4x4-Lucas/4x4c1c2c1c2.rou.xml", {"delta_time": 5, "yellow_time": 2}),
        (
            "cologne8",
            "RESCO/cologne8/cologne8.net.xml",
            "RESCO/cologne8/cologne8.rou.xml",
            {"delta_time": 10, "yellow_time": 3, "begin_time": 25200},
        ),
    ],
)
def test_observations_and_rewards_equal_the_librarys(make_env, sumo_rl, name, net, routes, timing):
    nets = Path(sumo_rl.__file__).parent / "nets"
    theirs = sumo_rl.SumoEnvironment(
        str(nets / net),
        str(nets / routes),
        sumo_seed=11,
        reward_fn=lambda signal: {reward: signal.reward_fns[reward](signal) for reward in REWARDS},
        sumo_warnings=False,
        add_system_info=False,
        add_per_agent_info=False,
        **timing,
    )
    noise, history = np.random.default_rng(0), []
    try:
        theirs.reset()
        for _ in range(24):
            actions = {agent: noise.integers(theirs.action_spaces(agent).n) for agent in theirs.ts_ids}
            history.append((actions, *theirs.step(actions)[:2]))
    finally:
        theirs.close()

    for reward in REWARDS:
        env = make_env(map=name, observation="sumo-rl", reward=reward)
        agents, kinds = env.spec.agents, env.spec.kinds
        env.reset([11])
        for actions, observations, rewards in history:
            step = env.step([np.array([[actions[agents[slot]] for slot in kind.slots]]) for kind in kinds])
            np.testing.assert_allclose(step.reward[0], [rewards[agent][reward] for agent in agents], atol=1e-5)
            for kind, obs in zip(kinds, step.sight.obs, strict=True):
                np.testing.assert_allclose(obs[0], [observations[agents[slot]] for slot in kind.slots], atol=1e-6)
        assert step.reward.any()
        env.close()


def test_max_pressure_agrees_with_the_delay_measured_on_sumo_rl(make_env):
    """26 s is the result of `benchmarks/peers/signals.py 4x4`. The network's own programs give 66 s."""
    env = make_env(episode_seconds=3600)
    controller, step = env.baseline("max_pressure"), env.reset([1])
    while not step.episode_end[0]:
        step = env.step(controller(step))
    assert step.metrics[0]["delay"] == pytest.approx(26, rel=0.15)
