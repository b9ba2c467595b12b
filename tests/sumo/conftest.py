"""Builds SUMO environments from the shipped YAML, and closes them: a process holds only one."""

from pathlib import Path

import pytest
import yaml

from convoy_envs.sumo import SumoEnv

CONF = yaml.safe_load((Path(__file__).parents[2] / "conf/env/sumo.yaml").read_text())


@pytest.fixture
def defaults():
    return {key: value for key, value in CONF.items() if key not in ("_target_", "name", "copies", "baselines")}


@pytest.fixture
def make_env(defaults):
    built = []

    def make(**overrides):
        built.append(SumoEnv(1, **{**defaults, **overrides}))
        return built[-1]

    yield make
    for env in built:
        env.close()


@pytest.fixture
def score():
    """Plays one evaluation episode, closes the environment, and returns the metrics."""

    def play(env, controller, seed=1, folder=None):
        controller = env.baseline(controller) if isinstance(controller, str) else controller
        env.prepare_evaluation(folder)
        step = env.reset([seed])
        while not step.episode_end[0]:
            step = env.step(controller(step))
        env.close()
        return step.metrics[0]

    return play
