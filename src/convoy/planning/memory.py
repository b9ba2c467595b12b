"""Estimates a run's main and GPU memory, and refuses one that would not fit before it allocates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from gymnasium import spaces
from torch import nn

from convoy.cluster.devices import free_gpu_memory
from convoy.cluster.resources import Shares, free_memory
from convoy.config.algorithms import OffPolicyConfig, OnPolicyConfig, TrainerConfig
from convoy.config.schema import Config, ModelConfig
from convoy.config.section import Component
from convoy.data.layout import Layout, PolicyLayout
from convoy.data.observations import is_image, stored
from convoy.errors import OutOfGpuMemory, Refusal
from convoy.models.last_action import memory_size
from convoy_envs.trees import leaf_spaces, zeros

GIB = 2**30
USABLE = 0.8  # of what is free
COPIES_OF_A_ROLLOUT = 3  # as sampled, without padding, and normalised or cut into sequences
COPIES_OF_AN_ACTIVATION = 4  # actor and critic, or online and target, each with its gradient
NUMBERS_OF_A_PIXEL = 3  # itself, and about as many again in the first convolution and in its activation
COPIES_WHILE_SAVING = 2  # of the weights and Adam's state
# What PyTorch, CUDA and its libraries say. From a remote learner, only the text arrives.
_SIGNS_OF_A_FULL_GPU = ("CUDA out of memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")


class _Limit(NamedTuple):
    size: float  # bytes
    key: str

    def __str__(self) -> str:
        return f"but {self.size / GIB:.3g} GiB is allowed ({self.key})"


def memory_limit(config: Config) -> _Limit:
    given = config.limits.memory_gb
    return _Limit(given * GIB if given else USABLE * free_memory(), "limits.memory_gb")


def check_memory(config: Config, layout: Layout, shares: Shares, networks: nn.Module | None = None) -> float:
    """The estimate of main memory in bytes, if it is within `limits.memory_gb`."""
    algo, limit = config.algo, memory_limit(config)
    rollouts, minibatch = _batch_bytes(config, layout, shares)
    state, gradients = _network_bytes(networks)
    weights, batches = COPIES_WHILE_SAVING * state, rollouts
    if not config.cluster.gpus_per_learner:
        weights += max(config.cluster.learners, 1) * (state + gradients)
        batches += minibatch
    working = _within(limit, config, layout, shares, weights, batches)
    if not isinstance(algo, OffPolicyConfig):
        return working
    per_step = _replayed_step_bytes(config, layout, shares) * (2 if config.checkpoint.replay else 1)  # saving copies
    if working + (replay := algo.replay_size * per_step) > limit.size:
        fitting = int(0.9 * (limit.size - working) / per_step)  # what is free varies a little
        lowered = [f"algo.{key}={fitting}" for key in ("batch_size", "warmup") if getattr(algo, key) > fitting]
        raise Refusal(
            f"A replay of {algo.replay_size:,} env steps would bring the run to {(working + replay) / GIB:.3g} GiB, "
            f"{limit}. This would fit: {' '.join([*lowered, f'algo.replay_size={fitting}'])}."
        )
    return working + replay


def check_gpu_memory(config: Config, layout: Layout, shares: Shares, networks: nn.Module | None) -> float | None:
    """The estimate for each learner's GPU in bytes, if it is within `limits.gpu_memory_gb`, without the replay."""
    if not config.cluster.gpus_per_learner:
        return None
    batches = sum(_batch_bytes(config, layout, shares)) / max(config.cluster.learners, 1)
    return _within(_gpu_limit(config), config, layout, shares, sum(_network_bytes(networks)), batches)


def replay_bytes_on_gpu(config: Config, layout: Layout, shares: Shares, others: float) -> float:
    """Of each learner's replay, if it fits in half of the room beside the `others`. Else 0: it stays off the GPU."""
    if not isinstance(config.algo, OffPolicyConfig):
        return 0
    per_step = _replayed_step_bytes(config, layout, shares) + stored_bytes(
        layout, config.model
    )  # with a last observation
    replay, limit = config.algo.replay_size * per_step / max(config.cluster.learners, 1), _gpu_limit(config).size
    return replay if replay <= ((limit - others) / 2 if math.isfinite(limit) else GIB) else 0


def _gpu_limit(config: Config) -> _Limit:
    given = config.limits.gpu_memory_gb
    return _Limit(given * GIB if given else USABLE * (free_gpu_memory(config) or math.inf), "limits.gpu_memory_gb")


def _replayed_step_bytes(config: Config, layout: Layout, shares: Shares) -> float:
    algo = config.algo
    assert isinstance(algo, OffPolicyConfig)
    rows = 1 + (_extra_rows(layout) + algo.burn_in) / algo.sequence_steps(shares.steps)
    return stored_bytes(layout, config.model) * rows


@contextmanager
def explaining_a_full_gpu(config: Config) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        said = [line for line in str(error).splitlines() if any(sign in line for sign in _SIGNS_OF_A_FULL_GPU)]
        if not (said or isinstance(error, torch.OutOfMemoryError)):
            raise
        raise OutOfGpuMemory(
            f"The GPU ran out of memory. {_ways_to_shrink(config)} The last checkpoint stands: "
            f"to go on from it with smaller batches, add force=true.\nPyTorch says: {said[-1] if said else error}"
        ) from None


def stored_bytes(layout: Layout, model: ModelConfig) -> int:
    """Of one env step in a rollout."""
    state = layout.spec.state_space
    total = 10 + (4 * spaces.flatdim(state) if state else 0)  # with the episode's flags
    for policy in layout.policies:
        leaves = [leaf for _, leaf in leaf_spaces(policy.observation_space)]
        obs = sum(stored(zeros(leaf, 0)).itemsize * math.prod(leaf.shape or ()) for leaf in leaves)
        action = 4 * (len(policy.choices) + policy.continuous)
        total += policy.size * (
            obs + sum(policy.choices) + 4 * memory_size(policy, model) + action + 13
        )  # reward, log-prob, flags
    return total


def _within(limit: _Limit, config: Config, layout: Layout, shares: Shares, weights: float, batches: float) -> float:
    algo = config.algo
    if weights >= limit.size:
        raise Refusal(
            f"The networks, with their gradients and Adam's state, would need about {weights / GIB:.3g} GiB, "
            f"{limit}. Lower model.hidden or model.memory, or share policies among more agents."
        )
    if weights + batches > limit.size:
        factor = 2 ** math.ceil(math.log2(2 * batches / (limit.size - weights)))
        smaller = {"algo.batch_size": algo.batch_size, "env.copies": shares.num_envs}
        smaller |= {"algo.minibatch_size": algo.minibatch_size} if isinstance(algo, OffPolicyConfig) else {}
        fix = " ".join(f"{key}={max(value // factor, 1)}" for key, value in smaller.items())
        fix = f"These would fit: {fix}." if algo.batch_size >= factor else "Shrink the observations, or the agents."
        raise Refusal(
            f"Rollouts of {algo.batch_size:,} env steps of {stored_bytes(layout, config.model):,} bytes would need "
            f"about {(weights + batches) / GIB:.3g} GiB, {limit}. {fix}"
        )
    return weights + batches


def _batch_bytes(config: Config, layout: Layout, shares: Shares) -> tuple[float, float]:
    """The bytes of an iteration's rollouts, and those of a minibatch's activations."""
    algo, model = config.algo, config.model
    assert isinstance(algo, TrainerConfig)
    rows = algo.batch_size + shares.num_envs * _extra_rows(layout)
    at_once = (
        algo.minibatch_size * (algo.sequence_steps(shares.steps) + _extra_rows(layout) + algo.burn_in)
        if isinstance(algo, OffPolicyConfig)
        else rows / getattr(algo, "minibatches", 1)
    )
    hidden = sum(model.hidden) + 4 * model.memory
    heads = _attention_heads(model.communication) + 3 * _attention_heads(algo.head)  # an encoder and a decoder of two
    numbers = sum(
        p.size * (_encoded_numbers(p, model) + sum(p.choices) + hidden + heads * p.size) for p in layout.policies
    )
    at_once *= (1 + getattr(algo, "critics", 1)) / 2
    return COPIES_OF_A_ROLLOUT * stored_bytes(layout, model) * rows, at_once * 4 * COPIES_OF_AN_ACTIVATION * numbers


def _attention_heads(part: Component | None) -> int:
    """Over all layers. Each has a weight for every pair of agents."""
    sizes = getattr(part, "heads", 0), getattr(part, "layers", 1)
    return math.prod(sizes) if all(isinstance(size, int) for size in sizes) else 0


def _extra_rows(layout: Layout) -> int:
    """The rows that a rollout or a sequence has beyond its steps: the final observation, and any open decisions."""
    return 1 + layout.size * layout.spec.turn_based


def _encoded_numbers(policy: PolicyLayout, model: ModelConfig) -> int:
    """How many numbers an encoder holds for one observation."""
    leaves = [leaf for _, leaf in leaf_spaces(policy.observation_space)]
    return sum(spaces.flatdim(leaf) * (NUMBERS_OF_A_PIXEL if is_image(leaf, model.images) else 1) for leaf in leaves)


def _network_bytes(networks: nn.Module | None) -> tuple[int, int]:
    """The bytes of the weights with Adam's two moments, and those of the gradients."""
    if networks is None:
        return 0, 0
    trained = sum(weights.nbytes for weights in networks.parameters() if weights.requires_grad)
    return sum(tensor.nbytes for tensor in (*networks.parameters(), *networks.buffers())) + 2 * trained, trained


def _ways_to_shrink(config: Config) -> str:
    if isinstance(config.algo, OnPolicyConfig):
        return "Raise algo.minibatches, or lower algo.batch_size, model.hidden or model.memory."
    if isinstance(config.algo, OffPolicyConfig):
        return "Lower algo.minibatch_size, algo.sequence_length, algo.batch_size, model.hidden or model.memory."
    settings = getattr(config.algo, "settings", {})  # of RLlib's own
    sizes = [f"algo.settings.{key}" for key in ("minibatch_size", "train_batch_size_per_learner") if key in settings]
    return f"Lower {', '.join([*sizes, 'algo.batch_size'])} or model.hidden."
