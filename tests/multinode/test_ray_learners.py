"""Two learners on the CPU."""

import os
import signal
from contextlib import closing, contextmanager

import pytest
import torch

import convoy
from convoy.cluster.ray_session import ray_connection, ray_session
from convoy.rllib.engine import TrainerEngine
from convoy.rllib.learner import ConvoyLearner
from convoy.rllib.relay import RemoteError
from convoy_envs.trees import map_tree
from harness import Lab, config_of, descend


@pytest.fixture(scope="module", autouse=True)
def _one_ray():
    with ray_connection(config_of().cluster, cpus=2):
        yield


@contextmanager
def engine_for(*overrides):
    plan = convoy.check(convoy.compose("experiment=debug", *overrides))
    with ray_session(plan.config.cluster, 0), closing(TrainerEngine(plan)) as engine:
        yield engine


def assert_identical(first, second):
    map_tree(lambda *pair: torch.testing.assert_close(*pair, rtol=0, atol=0), first, second)


def learn_and_compare(engine, iterations):
    before = engine.algorithm.on_first_learner(ConvoyLearner.snapshot)
    for _ in range(iterations):
        engine.iterate()
    first, second = engine.algorithm.on_learners(ConvoyLearner.snapshot)
    assert_identical(first, second)
    weights = [name for name in before if name.startswith("network/actors") and name.endswith("weight")]
    assert weights
    assert not any(torch.equal(before[name], first[name]) for name in weights)
    return first


@pytest.mark.parametrize("algo", ["algo=ppo algo.epochs=2", "algo=cc_ppo algo.epochs=2 model=gru", "algo=iql"])
def test_two_learners_make_the_update_that_one_makes(algo):
    overrides = *algo.split(), "env.copies=3", "algo.batch_size=120"  # so their shares are unequal
    rollout = Lab("experiment=debug", *overrides).sample()
    results = []
    for learners in (0, 2):
        with engine_for(*overrides, f"cluster.learners={learners}") as engine:
            algorithm, shares = engine.algorithm, engine.algorithm.shares_of(rollout)
            if "iql" in algo:  # each draws from a replay of its own, so they are handed the sequences
                results.append(algorithm.on_learners(descend, [(share,) for share in shares])[0])
            else:
                algorithm.on_learners(ConvoyLearner.update, [(share, 0) for share in shares])
                results.append(algorithm.on_first_learner(ConvoyLearner.snapshot))
    torch.testing.assert_close(*results, rtol=1e-3, atol=2e-5)


def test_ppo_learners_stay_identical_and_one_that_raises_does_not_hang_the_other(capfd):
    with engine_for("cluster.learners=2", "algo._target_=runs.unruly.Quitter") as engine:
        learn_and_compare(engine, 2)
        with pytest.raises(RemoteError, match=r"(?s)unruly\.py.*the second learner gives up"):
            engine.iterate()
        assert engine.mid_update
    assert "Warning" not in capfd.readouterr().err


def test_qmix_learners_stay_identical_save_their_replays_and_notice_a_death(tmp_path):
    with engine_for("cluster.learners=2", "algo=qmix") as engine:
        algorithm = engine.algorithm
        state = learn_and_compare(engine, 3)
        replays = tuple(algorithm.on_learners(ConvoyLearner.replay_contents))
        assert not torch.equal(*(replay.frames.obs[0] for replay in replays))
        engine.save_learner(tmp_path)

        engine.iterate()
        algorithm.on_learners(lambda learner: learner.trainer.replay.__init__(learner.trainer.replay.capacity))
        engine.restore(tmp_path, 192)
        assert_identical((state, state), tuple(algorithm.on_learners(ConvoyLearner.snapshot)))
        assert_identical(replays, tuple(algorithm.on_learners(ConvoyLearner.replay_contents)))

        os.kill(algorithm.on_learners(lambda _: os.getpid())[1], signal.SIGKILL)
        with pytest.raises(RuntimeError, match=r"Learner 1 was lost|A Ray worker on"):  # whichever is heard first
            engine.iterate()

    with engine_for("algo=qmix") as alone:
        alone.restore(tmp_path, 192)
        assert_identical(state, alone.algorithm.on_first_learner(ConvoyLearner.snapshot))
        assert alone.iterate().metrics["replay_steps"] == 4 * 64
