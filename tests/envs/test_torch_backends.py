"""Each twin takes the original's state before every step, and must give the original's step."""

from operator import itemgetter

import numpy as np
import pytest
import torch
from scipy import stats

import convoy
from convoy.adapters.batching.array_view import ArrayView
from convoy.adapters.batching.tensors import as_arrays
from convoy.adapters.checks.checked_batch import CheckedBatch
from convoy.adapters.random_actions import random_controller
from convoy.planning.plan import env_factory_of
from convoy_envs.noise import fold, uniform
from convoy_envs.tensor_env import GameState
from convoy_envs.torch_backends import drone, spread
from convoy_envs.trees import map_tree
from harness import config_of

COPIES = 6
SMALL = "env=drone env.area_size=400 env.time_factor=4 env.max_cycles=40"


def both(overrides):
    env_factory = env_factory_of(config_of("env.backend=torch", *overrides.split()))
    original = env_factory.batch(COPIES)
    return original, env_factory.for_training(COPIES, original.spec)


def world_of(env, step):
    """As arrays."""
    if hasattr(env, "_motion"):
        return env._motion.transpose(1, 2, 0)
    if hasattr(env, "_place"):
        place, targets = (np.stack([points.real, points.imag], -1) for points in (env._place, env._targets))
        return drone.DroneWorld(place, env._height, targets, env._hidden, env._waiting, env._unsearched)
    obs = step.sight.obs[0]  # velocity, position, and the way to each landmark
    landmarks = obs[:, 0, 4 : 4 + 2 * obs.shape[1]].reshape(COPIES, -1, 2) + obs[:, :1, 2:4]
    return spread.SpreadWorld(obs[..., 2:4], obs[..., :2], landmarks)


def tensor(array):
    return torch.tensor(np.array(array), dtype=torch.float32 if array.dtype.kind == "f" else None)


@pytest.mark.parametrize(
    ("overrides", "controller"),
    [
        ("env=cartpole", "random"),
        ("env=cartpole env.hide_velocity=true env.n_agents=1", "random"),
        ("env=spread", "random"),
        ("env=spread +env.kwargs={N:4,local_ratio:0.2,max_cycles:9,continuous_actions:true}", "random"),
        ("env=spread +env.kwargs.N=1 env.max_steps=7", "random"),
        (SMALL, "random"),
        (f"{SMALL} env.n_drones=3 env.n_observers=2", "scripted"),
        (f"{SMALL} env.n_drones=1 env.n_observers=0", "random"),
    ],
)
def test_a_step_is_the_originals(overrides, controller):
    original, twin = both(overrides)
    control = (
        random_controller(original.spec, range(COPIES)) if controller == "random" else original.baseline(controller)
    )
    step, time, endings = original.reset(range(COPIES)), np.zeros(COPIES, int), 0
    wobble = np.random.default_rng(0)
    for _ in range(45):
        actions = tuple(control(step))
        if controller == "scripted":  # it would stop right on a waypoint, where rounding decides the heading
            actions = tuple(each + wobble.normal(0, 0.3, each.shape) for each in actions)
        before = map_tree(tensor, GameState(world_of(original, step), step.alive, time, np.arange(COPIES)))
        ours = as_arrays(twin.transition(before, map_tree(tensor, actions))[1])
        step = original.step(actions)
        for name in ("alive", "acting", "first", "terminated", "truncated", "episode_end"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(step, name), name)
        np.testing.assert_allclose(ours.reward, step.reward, atol=1e-4)
        for sight, rows in ((step.sight, ~step.episode_end), (step.last, step.episode_end)):
            if rows.any():
                mine, theirs = (map_tree(itemgetter(rows), (*it.obs, it.state)) for it in (ours.last, sight))
                torch.testing.assert_close(mine, theirs, atol=1e-3, rtol=0)
        for copy, metrics in step.metrics.items():
            assert {name: values[copy] for name, values in ours.dense_metrics.items()} == pytest.approx(metrics)
        time, endings = (time + 1) * ~step.episode_end, endings + step.episode_end.sum()
    assert endings >= COPIES


@pytest.mark.parametrize("overrides", ["env=cartpole", "env=spread", SMALL])
def test_episodes_begin_as_the_originals_and_follow_their_own_seed(overrides):
    original, twin = both(overrides)
    checked, starts = CheckedBatch("twin", ArrayView(twin), COPIES), []
    for env in (original, checked):
        starts.append(
            np.concatenate(
                [env.reset(range(at, at + COPIES)).sight.obs[0][:, 0].copy() for at in range(0, 300, COPIES)]
            )
        )
    assert min(stats.ks_2samp(*columns).pvalue for columns in zip(starts[0].T, starts[1].T, strict=True)) > 1e-4

    def later_starts(seeds, copy):
        control, step, seen = random_controller(checked.spec, seeds), checked.reset(seeds), []
        while len(seen) < 3:
            step = checked.step(control(step))
            seen += [str(step.sight.obs[0][copy])] * int(step.episode_end[copy])
        return seen

    assert later_starts([7, 1, 2, 3, 4, 5], 0) == (again := later_starts([9, 8, 6, 7, 10, 11], 3))
    assert len(set(again)) == 3


def test_noise_is_uniform_and_unrelated_between_neighbouring_keys_and_places():
    numbers = uniform(fold(torch.tensor(0), torch.arange(20_000)), 8).numpy()
    assert 0 < numbers.min() < numbers.max() < 1
    assert stats.kstest(numbers.ravel(), "uniform").pvalue > 0.01
    columns = np.concatenate([numbers[1:], numbers[:-1]], axis=1)
    assert np.abs(np.corrcoef(columns.T) - np.eye(16)).max() < 0.03  # four standard errors


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=cartpole env.backend=jax", "it must be numpy or torch"),
        ("env=spread env.backend=torch +env.kwargs.curriculum=true", "does not have env.kwargs.curriculum"),
        ("env=cartpole env.backend=torch wrappers=frame_stack", "Use env.backend=numpy"),
        ("env=spread env.backend=torch env.id=mpe/simple_v3", "it must be numpy"),
        ("env=cartpole env.backend=torch algo=rllib_ppo", "would ignore it"),
    ],
)
def test_what_a_twin_lacks_is_refused(overrides, message):
    with pytest.raises(convoy.Refusal, match=message):
        convoy.check(convoy.compose(*overrides.split()))
