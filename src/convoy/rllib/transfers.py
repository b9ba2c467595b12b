"""Rollouts on their way from runners to learners. The driver passes on only references."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import ray
import torch

from convoy.data.rollout import Rollout, join
from convoy_envs.trees import Tree, map_tree


class RolloutRef(NamedTuple):
    rollout: Any  # a reference to its arrays in Ray's object store
    num_envs: int


def envs_of_learners(num_envs: int, learners: int) -> tuple[torch.Tensor, ...]:
    """Which copies each one learns from. RLlib would split by time."""
    return (torch.arange(max(num_envs, learners)) % num_envs).tensor_split(learners)  # lost runners can leave too few


def fetch_share(refs: Sequence[RolloutRef], rank: int, learners: int) -> Rollout | None:
    """One learner's copies, for which it fetches only the rollouts that hold them. None if one's node has gone."""
    ends = list(accumulate(ref.num_envs for ref in refs))
    wanted = envs_of_learners(ends[-1], learners)[rank]
    low, high = int(wanted[0]), int(wanted[-1]) + 1
    needed = [(ref, end - ref.num_envs) for ref, end in zip(refs, ends, strict=True)]
    needed = [(ref, start) for ref, start in needed if low < start + ref.num_envs and start < high]
    try:
        rollout = join([as_tensors(arrays) for arrays in ray.get([ref.rollout for ref, _ in needed])])
    except ray.exceptions.RayError:
        return None
    return rollout if rollout.num_envs == len(wanted) else rollout.columns(wanted - needed[0][1])


def as_arrays(tensors: Tree) -> Tree:
    """Ray moves arrays as they are, but pickles tensors."""
    return map_tree(lambda tensor: tensor.cpu().numpy(), tensors)


def as_tensors(arrays: Tree) -> Tree:
    return map_tree(lambda array: torch.from_numpy(array.copy()), arrays)  # Ray's are read-only
