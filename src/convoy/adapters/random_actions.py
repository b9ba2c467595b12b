"""Uniformly random legal actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from convoy_envs.batch_env import Actions, Controller, EnvSpec, Flags, Step
from convoy_envs.trees import Tree, choice_sizes, leaf_spaces, map_space


def random_controller(spec: EnvSpec, seeds: Sequence[int]) -> Controller:
    """A controller for `len(seeds)` copies. Each copy's stream depends on its own seed alone."""
    # The second word keeps these streams apart from those of an environment that has the same seeds.
    generators = [np.random.default_rng([seed, 1]) for seed in seeds]
    shapes = [(len(kind.slots), draws_needed(kind.action_space)) for kind in spec.kinds]

    def control(step: Step) -> Actions:
        masks = step.sight.action_mask or [None] * len(shapes)
        return [
            actions_from(kind.action_space, np.stack([generator.random(shape) for generator in generators]), mask)
            for kind, shape, mask in zip(spec.kinds, shapes, masks, strict=True)
        ]

    return control


def draws_needed(space: Space[Any]) -> int:
    return sum(int(np.prod(leaf.shape or ())) for _, leaf in leaf_spaces(space))


def actions_from(space: Space[Any], draws: NDArray[np.float64], mask: Flags | None) -> Tree:
    """Actions [..., *leaf shape] from uniform `draws` [..., draws_needed] and a `mask` [..., options]."""
    leading = draws.shape[:-1]
    columns = iter(np.moveaxis(draws, -1, 0))
    masked = 0

    def choose(options: int) -> NDArray[np.int64]:
        nonlocal masked
        masked += options
        draw = next(columns)
        if mask is None:
            return (draw * options).astype(np.int64)
        legal_so_far = mask[..., masked - options : masked].cumsum(axis=-1)
        return (legal_so_far > draw[..., None] * legal_so_far[..., -1:]).argmax(axis=-1)

    def leaf_actions(leaf: Any) -> Any:
        if isinstance(leaf, spaces.Box):
            uniform = np.stack([next(columns) for _ in range(leaf.low.size)], axis=-1)
            return _within(leaf, uniform.reshape(leading + leaf.shape))
        chosen = np.stack([choose(options) for options in choice_sizes(leaf)], axis=-1)
        return (chosen.reshape(leading + leaf.shape) + getattr(leaf, "start", 0)).astype(leaf.dtype)

    return map_space(leaf_actions, space)


def _within(box: spaces.Box, uniform: NDArray[np.float64]) -> NDArray[Any]:
    """Uniform between the bounds. A side that has no bound ends 2 from the other, or 1 from zero."""
    below, above = box.bounded_below, box.bounded_above
    low, high = box.low.astype(float), box.high.astype(float)
    low, high = (
        np.where(below, low, np.where(above, high - 2, -1)),
        np.where(above, high, np.where(below, low + 2, 1)),
    )
    if box.low.dtype.kind == "f":
        values = low * (1 - uniform) + high * uniform
    else:
        values = np.floor(low + (high - low + 1) * uniform)
    return values.clip(low, high).astype(box.dtype)
