"""What every built-in NumPy environment must do, built from its shipped YAML."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import yaml
from pettingzoo import test as pettingzoo_checks

from convoy_envs.pettingzoo_view import ParallelView, aec_view
from convoy_envs.refusal import Refusal

CONF = Path(__file__).parents[2] / "conf" / "env"
CASES = {
    "cartpole": ("cartpole", {}),
    "cartpole without velocity": ("cartpole", {"hide_velocity": True}),
    "switch": ("switch", {}),
    "switch for two": ("switch", {"n_agents": 2}),
    "two_step": ("two_step", {}),
    "foraging": ("foraging", {}),
    "foraging in grids": ("foraging", {"id": "Foraging-grid-2s-5x7-4p-2f-v3"}),
    "warehouse": ("warehouse", {"max_steps": 40}),
    # A small area and a short clock bring finds, pick-ups, crashes and truncation within a few steps.
    "drone": ("drone", {"area_size": 200, "max_cycles": 40}),
    "drone pair": ("drone", {"n_drones": 1, "time_factor": 2}),
    "drones alone": ("drone", {"n_observers": 0, "max_cycles": 40}),
}


@pytest.fixture(params=CASES)
def build(request):
    name, overrides = CASES[request.param]
    if name in ("foraging", "warehouse"):
        pytest.importorskip("numba")
    keys = yaml.safe_load((CONF / f"{name}.yaml").read_text()) | overrides
    module, _, class_name = keys["_target_"].rpartition(".")
    env_class = getattr(importlib.import_module(module), class_name)
    arguments = {key: keys[key] for key in env_class.__init__.__annotations__.keys() - {"copies", "return"}}
    return lambda copies=1: env_class(copies, **arguments)


def play(env, seeds, steps=120):
    """Yields each step of random play. A copy's actions follow from its seed."""
    streams = [np.random.default_rng(seed + 1000) for seed in seeds]

    def draw(kind, stream):
        space, count = kind.action_space, len(kind.slots)
        return (
            stream.uniform(space.low, space.high, (count, 3)) if space.shape else stream.integers(space.n, size=count)
        )

    yield env.reset(seeds)
    for _ in range(steps):
        yield env.step([np.stack([draw(kind, stream) for stream in streams]) for kind in env.spec.kinds])


# PettingZoo's advice on style: these spaces and observations are as intended.
@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo.test.api_test")
def test_views_pass_pettingzoos_checks(build):
    pettingzoo_checks.parallel_api_test(ParallelView(build()), num_cycles=100)
    pettingzoo_checks.parallel_seed_test(lambda: ParallelView(build()), num_cycles=50)
    pettingzoo_checks.api_test(aec_view(build()), num_cycles=50)
    pettingzoo_checks.seed_test(lambda: aec_view(build()), num_cycles=50)


def test_a_copys_episodes_depend_on_its_own_seed_alone(build):
    ends = 0
    for alone, among in zip(play(build(), [5]), play(build(3), [1, 5, 9]), strict=True):
        for field in ("reward", "alive", "terminated", "truncated"):
            np.testing.assert_array_equal(getattr(alone, field)[0], getattr(among, field)[1])
        for one, many in zip(alone.sight.obs, among.sight.obs, strict=True):
            np.testing.assert_array_equal(one[0], many[1])
        assert alone.metrics.get(0) == among.metrics.get(1)
        ends += alone.episode_end[0]
    assert ends >= 2


def test_what_is_seen_lies_in_its_space(build):
    env = build(2)
    for step in play(env, [0, 1]):
        for sight in filter(None, [step.sight, step.last]):
            for kind, obs in zip(env.spec.kinds, sight.obs, strict=True):
                assert obs.shape[:2] == (2, len(kind.slots))
                assert all(row in kind.observation_space for rows in obs for row in rows)
            if env.spec.state_space is not None:
                assert all(state in env.spec.state_space for state in sight.state)


def test_the_picture_is_rgb_and_shows_the_copy_asked_for(build):
    alone, among = build(), build(2)
    for _ in zip(play(alone, [3], 7), play(among, [0, 3], 7), strict=True):
        pass
    picture = among.render(1)
    assert (picture.dtype, picture.shape[2]) == (np.uint8, 3)
    np.testing.assert_array_equal(picture, alone.render())
    among.reset([0, 3])
    assert (among.render(1) != picture).any()


def test_misuse_is_refused(build):
    with pytest.raises(Refusal, match="Call reset"):
        build().step([])
    with pytest.raises(Refusal, match="2 copies but got 1 seeds"):
        build(2).reset([0])
