"""A checkpoint holds all that the next update depends on."""

from contextlib import ExitStack, closing

import pytest
import torch

import convoy
from convoy.cluster.ray_session import ray_session
from convoy.rllib.engine import TrainerEngine
from convoy.rllib.learner import ConvoyLearner
from convoy_envs.trees import map_tree

SETTINGS = {
    "ppo": ["algo=ppo", "algo.lr=[[0,1e-3],[1000,1e-4]]"],
    "cc_ppo": ["algo=cc_ppo", "model=gru"],
    "qmix": ["algo=qmix", "algo.replay_size=128", "algo.target_period=4"],  # the ring wraps, and the period is cut
}


@pytest.fixture
def engine_for():
    with ExitStack() as stack:

        def build(*overrides):
            plan = convoy.check(convoy.compose("experiment=debug", *overrides))
            stack.enter_context(ray_session(plan.config.cluster, 0))
            return stack.enter_context(closing(TrainerEngine(plan)))

        yield build


def state_of(engine):
    return tuple(map(engine.algorithm.on_first_learner, (ConvoyLearner.snapshot, ConvoyLearner.replay_contents)))


def assert_same(first, second):
    assert first[0].keys() == second[0].keys()
    assert (first[1] is None) == (second[1] is None)
    map_tree(lambda *pair: torch.testing.assert_close(*pair, rtol=0, atol=0), first, second)


def carry_over(source, target, folder):
    for _ in range(3):
        source.iterate()
    source.save_learner(folder)
    target.restore(folder, 192)


def update_both(first, second):
    weights = first.algorithm.on_first_learner(ConvoyLearner.actor_weights)
    (rollout,) = first.algorithm._sample_here(weights).shares
    return [engine.algorithm.on_learners(ConvoyLearner.update, [(rollout, 192)]) for engine in (first, second)]


@pytest.mark.slow
@pytest.mark.parametrize("algo", SETTINGS)
def test_the_state_and_the_next_update_are_identical_after_a_save_and_a_load(algo, engine_for, tmp_path):
    trained, loaded = engine_for(*SETTINGS[algo]), engine_for(*SETTINGS[algo])
    carry_over(trained, loaded, tmp_path)
    assert_same(before := state_of(trained), state_of(loaded))
    assert (before[1] is not None) == (algo == "qmix")

    metrics, loaded_figures = update_both(trained, loaded)
    assert metrics == loaded_figures
    assert_same(after := state_of(trained), state_of(loaded))
    with pytest.raises(AssertionError):
        assert_same(before, after)
