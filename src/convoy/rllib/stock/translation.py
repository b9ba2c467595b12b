"""Any environment's spaces as the few that RLlib's default networks take, and their actions back again.

Axes: E copies, n agents of one policy, F options of all its choices, K discrete and C continuous actions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray

from convoy.config.schema import ModelConfig
from convoy.data.layout import Layout, PolicyLayout
from convoy.data.observations import channels_first, flat_features, image_shape, is_image
from convoy_envs.batch_env import Actions, Sight
from convoy_envs.trees import Tree, leaf_at, leaf_spaces


def module_id(index: int) -> str:
    """A policy's id in RLlib. RLlib makes a folder of it, so it cannot be the policy's name, which is any text."""
    return f"policy_{index}"


class PolicySpaces:
    """A policy sees one image, or one vector: its features, then who it is, then which options are legal."""

    def __init__(self, layout: PolicyLayout, index: int, model: ModelConfig, obeys_masks: bool) -> None:
        self.layout, self.module_id = layout, module_id(index)
        # An agent with fewer options than the policy has needs a mask, even if the environment gives none.
        self.pads_choices = not layout.action_mask(Sight([]), 1).all()
        self.masked_options = sum(layout.choices) if obeys_masks or self.pads_choices else 0
        self.sees_image = is_image(layout.observation_space, model.images) and not self.masked_options
        tells_apart = model.agent_id and layout.size > 1 and not layout.anonymous
        self._ids = np.eye(layout.size, layout.size if tells_apart else 0, dtype=np.float32)

    @property
    def id_entries(self) -> range:
        """Those of an observation that say who it is."""
        start = spaces.flatdim(self.layout.observation_space)
        return range(0) if self.sees_image else range(start, start + self._ids.shape[1])

    @property
    def observation_space(self) -> spaces.Box:
        space: Any = self.layout.observation_space
        if self.sees_image:
            channels, height, width = image_shape(space)
            return spaces.Box(-np.inf, np.inf, (height, width, channels))
        return spaces.Box(-np.inf, np.inf, (spaces.flatdim(space) + self._ids.shape[1] + self.masked_options,))

    @property
    def action_space(self) -> Space[Any]:
        choices, continuous = self.layout.choices, spaces.Box(-1, 1, (self.layout.continuous,))
        if not choices:
            return continuous
        discrete = spaces.Discrete(choices[0]) if len(choices) == 1 else spaces.MultiDiscrete(list(choices))
        return spaces.Tuple([discrete, continuous]) if self.layout.continuous else discrete

    def observations(self, sight: Sight) -> NDArray[np.float32]:
        """[E, n, ...] in `observation_space`."""
        obs, space = self.layout.observations(sight), self.layout.observation_space
        if self.sees_image:
            image = np.moveaxis(obs, 2, -1) if channels_first(space) else obs.reshape(*obs.shape[:4], -1)
            return image.astype(np.float32) * _scale(space)
        parts: list[NDArray[Any]] = [_features(leaf_at(obs, path), leaf) for path, leaf in leaf_spaces(space)]
        num_envs = len(parts[0])
        parts.append(self._ids[None].repeat(num_envs, axis=0))
        if self.masked_options:
            parts.append(self.layout.action_mask(sight, num_envs))
        return np.concatenate(parts, axis=2, dtype=np.float32)


class Translation:
    """All policies of a run. `obeys_masks` is whether the environment's action masks reach the networks."""

    def __init__(self, layout: Layout, model: ModelConfig, obeys_masks: bool) -> None:
        self.layout = layout
        self.policies = [
            PolicySpaces(policy, index, model, obeys_masks) for index, policy in enumerate(layout.policies)
        ]
        self.by_agent = [policy for policy in self.policies for _ in policy.layout.slots]

    def env_actions(self, actions: Sequence[Tree]) -> Actions:
        """Each policy's [E, n, ...] in its `action_space`, as what `BatchEnv.step` takes."""
        return self.layout.env_actions([_numbers(action) for action in actions])


def _numbers(action: Tree) -> NDArray[np.float32]:
    """[E, n, K + C]"""
    parts = action if isinstance(action, tuple) else (action,)
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2, dtype=np.float32)


def _features(values: NDArray[Any], space: Space[Any]) -> NDArray[np.float32]:
    """A leaf's [E, n, *shape] as [E, n, flatdim(space)]."""
    rows = flat_features(torch.from_numpy(values.copy()).flatten(0, 1), space)
    return rows.numpy().reshape(*values.shape[:2], -1) * _scale(space)


def _scale(space: Space[Any]) -> float:
    """Bytes would saturate a network that has no normaliser."""
    return 1 / max(int(space.high.max()), 1) if isinstance(space, spaces.Box) and space.dtype == np.uint8 else 1.0
