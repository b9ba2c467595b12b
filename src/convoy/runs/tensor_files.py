"""Tensors on disk, as safetensors: nothing in a checkpoint is a pickle."""

import errno
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from convoy.data.batches import ObsBatch
from convoy.data.layout import Layout
from convoy.data.rollout import Rollout, Steps
from convoy.errors import Diverged
from convoy.stored import read
from convoy_envs.trees import Tree, map_space, map_tree

LEARNER_FILE = "learner.safetensors"
_EXTRAS = "steps/extras/"


def save(path: Path, tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise Diverged(f"{name} is not finite, so it was not saved. Lower algo.lr.")
    _write(path, {name: tensor.clone() for name, tensor in tensors.items()})  # tied weights may not share memory


def load(path: Path) -> dict[str, Tensor]:
    return read.tensors(path)


def save_rollout(path: Path, rollout: Rollout) -> None:
    tensors: dict[str, Tensor] = {}
    obs = [_numbered(obs) for obs in rollout.frames.obs]
    map_tree(tensors.__setitem__, _names(obs, rollout.frames.state, rollout.steps.extras), rollout)
    _write(path, tensors)


def load_rollout(path: Path, layout: Layout) -> Rollout:
    tensors = load(path)
    obs = [_numbered(map_space(lambda _: 0, policy.observation_space)) for policy in layout.policies]
    extras = [name.removeprefix(_EXTRAS) for name in tensors if name.startswith(_EXTRAS)]
    return map_tree(tensors.__getitem__, _names(obs, tensors.get("frames/state"), extras))


def _write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    try:
        safetensors.torch.save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path)
    except safetensors.SafetensorError as error:
        number = int(found[1]) if (found := re.search(r"os error (\d+)", str(error))) else errno.EIO
        raise OSError(number, os.strerror(number) if found else str(error), str(path)) from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes it private


def _numbered(tree: Tree) -> Tree:
    numbers = itertools.count()
    return map_tree(lambda _: next(numbers), tree)


def _names(obs: list[Tree], state: Tensor | None, extras: Iterable[str]) -> Rollout:
    """A rollout that has, in place of each tensor, its name in the file. `obs` numbers each policy's leaves."""

    def by_policy(name: str) -> tuple[str, ...]:
        return tuple(f"{name}/{policy}" for policy in range(len(obs)))

    def frames(part: str) -> Tree:
        names: dict[str, Tree] = {field: f"{part}/{field}" for field in ObsBatch._fields}
        leaves = (
            map_tree(f"{name}/{{}}".format, tree) for name, tree in zip(by_policy(names["obs"]), obs, strict=True)
        )
        names |= {field: by_policy(names[field]) for field in ("action_mask", "memory")}
        names |= {"obs": tuple(leaves), "state": None if state is None else names["state"]}
        return ObsBatch(**names)

    steps: dict[str, Tree] = {field: f"steps/{field}" for field in Steps._fields}
    steps |= {"action": by_policy(steps["action"]), "extras": {name: _EXTRAS + name for name in extras}}
    return Rollout(frames("frames"), Steps(**steps), frames("last"))
