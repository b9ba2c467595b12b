"""Builds environments from a command line, and plays them without learning."""

import functools
from collections.abc import Iterator
from copy import deepcopy

import numpy as np
from gymnasium import spaces
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from convoy.adapters.build import EnvFactory
from convoy.adapters.random_actions import random_controller
from convoy.config.compose import compose
from convoy_envs.batch_env import BatchEnv, Controller, EnvSpec, Step
from convoy_envs.trees import leaf_at, leaf_spaces, map_tree
from toy_envs.game import ends, write_bit


def env_factory(*overrides: str) -> EnvFactory:
    """Composing takes longer than most tests, so each choice of groups is composed once, and its keys are then set."""
    keys = [it for it in overrides if "." in it.partition("=")[0]]
    config = deepcopy(_composed(*(it for it in overrides if it not in keys)))
    for override in OverridesParser.create().parse_overrides(keys):
        *sections, name = override.key_or_group.split(".")
        node = config
        for section in sections:
            node[section] = node = node[section] or {}
        node[name] = override.value()
    return EnvFactory(config["env"], config["wrappers"]["stack"])


@functools.cache
def _composed(*choices: str) -> dict:
    return OmegaConf.to_container(compose(*choices), resolve=True)


def perfect(spec: EnvSpec) -> Controller:
    """Reads the bit of `game.Game` from the arrays, and answers it."""

    def answer(kind, obs, mask):
        path, leaf = next(pair for pair in leaf_spaces(kind.observation_space) if pair[0] != ("action_mask",))
        values = leaf_at(obs, path)
        bit = values.reshape(*values.shape[:2], -1)[..., 0] == np.ravel(ends(leaf)[1])[0]  # [E, n]
        if mask is not None and isinstance(kind.action_space, spaces.Discrete):
            return np.where(bit, mask.shape[-1] - 1 - mask[..., ::-1].argmax(-1), mask.argmax(-1))
        answers = write_bit(kind.action_space, 0), write_bit(kind.action_space, 1)
        return map_tree(lambda low, high: np.stack([low, high])[bit.astype(int)], *answers)

    def control(step):
        masks = step.sight.action_mask or [None] * len(spec.kinds)
        return [answer(*parts) for parts in zip(spec.kinds, step.sight.obs, masks, strict=True)]

    return control


def play(env: BatchEnv, seeds=None, control: Controller | None = None) -> Iterator[Step]:
    """The reset and then every step, with random actions unless `control` is given. Each is a copy to keep."""
    seeds = range(env.copies) if seeds is None else seeds
    control = control or random_controller(env.spec, seeds)
    step = env.reset(seeds)
    while True:
        yield deepcopy(step)
        step = env.step(control(step))


def episode(env: BatchEnv, control: Controller | None = None) -> list[Step]:
    """The reset and the steps up to the end of the first copy's episode."""
    steps = []
    for step in play(env, control=control):
        steps.append(step)
        if step.episode_end[0]:
            return steps
    raise AssertionError
