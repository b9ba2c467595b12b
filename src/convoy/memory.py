"""Estimates the memory of rollouts, updates and replay, and refuses a run that would not fit before it allocates."""

import math

from gymnasium import spaces

from convoy.cluster.resources import Shares, free_memory
from convoy.config.algorithms import DenseConfig, QLearningConfig
from convoy.config.schema import Config, ModelConfig
from convoy.spaces.layout import Layout
from convoy.spaces.observations import stored
from convoy_envs.refusal import Refusal
from convoy_envs.trees import leaf_spaces, zeros

GIB = 2**30
COPIES_OF_A_ROLLOUT = 3  # as sampled, without padding, and normalised or cut into sequences
COPIES_OF_AN_ACTIVATION = 4  # actor and critic, or online and target, each with its gradient


def check_memory(config: Config, layout: Layout, shares: Shares) -> float:
    """The estimate in bytes, if it is within `limits.memory_gb`."""
    algo = config.algo
    assert isinstance(algo, DenseConfig)
    limit = config.limits.memory_gb * GIB if config.limits.memory_gb else 0.8 * free_memory()
    allowed = f"but {limit / GIB:.3g} GiB is allowed (limits.memory_gb)"
    per_step = stored_bytes(layout, config.model)
    rows = algo.batch_size + shares.copies * (1 + layout.size * layout.spec.turn_based)
    length = min(algo.sequence_length, shares.steps)
    at_once = (
        algo.minibatch_size * (length + 1)
        if isinstance(algo, QLearningConfig)
        else rows / getattr(algo, "minibatches", 1)
    )
    working = COPIES_OF_A_ROLLOUT * per_step * rows + at_once * _working_bytes(layout, config.model)

    if working > limit:
        factor = 2 ** math.ceil(math.log2(2 * working / limit))
        smaller = {"algo.batch_size": algo.batch_size, "env.copies": shares.copies}
        smaller |= {"algo.minibatch_size": algo.minibatch_size} if isinstance(algo, QLearningConfig) else {}
        fix = " ".join(f"{key}={max(value // factor, 1)}" for key, value in smaller.items())
        fix = f"These would fit: {fix}." if algo.batch_size >= factor else "Shrink the observations, or the agents."
        raise Refusal(
            f"Rollouts of {algo.batch_size:,} env steps of {per_step:,} bytes would need about "
            f"{working / GIB:.3g} GiB, {allowed}. {fix}"
        )
    if not isinstance(algo, QLearningConfig):
        return working
    per_replayed_step = per_step * (1 + 1 / length) * (2 if config.checkpoint.replay else 1)  # saving makes a copy
    if working + (replay := algo.replay_size * per_replayed_step) > limit:
        fitting = int(0.9 * (limit - working) / per_replayed_step)  # what is free varies a little
        also = (
            "" if fitting >= max(algo.batch_size, algo.warmup) else ", with algo.batch_size and algo.warmup no larger"
        )
        raise Refusal(
            f"A replay of {algo.replay_size:,} env steps would bring the run to {(working + replay) / GIB:.3g} GiB, "
            f"{allowed}. This would fit: algo.replay_size={fitting}{also}."
        )
    return working + replay


def stored_bytes(layout: Layout, model: ModelConfig) -> int:
    """Of one env step in a rollout."""
    state = layout.spec.state_space
    total = 10 + (4 * spaces.flatdim(state) if state else 0)  # with the episode's flags
    for policy in layout.policies:
        leaves = [leaf for _, leaf in leaf_spaces(policy.observation_space)]
        obs = sum(stored(zeros(leaf, 0)).itemsize * math.prod(leaf.shape or ()) for leaf in leaves)
        action = 4 * (len(policy.choices) + policy.amounts)
        total += policy.size * (obs + sum(policy.choices) + 4 * model.memory + action + 13)  # reward, log-prob, flags
    return total


def _working_bytes(layout: Layout, model: ModelConfig) -> int:
    """Of one env step in a minibatch."""
    hidden = sum(model.hidden) + 4 * model.memory
    numbers = sum(p.size * (spaces.flatdim(p.observation_space) + sum(p.choices) + hidden) for p in layout.policies)
    return 4 * COPIES_OF_AN_ACTIVATION * numbers
