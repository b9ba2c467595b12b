"""`env=jaxmarl`: JAX steps all copies in one call, and PyTorch shares its arrays through DLPack."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import torch

from convoy.adapters.sources import Kwargs, require
from convoy.config.section import NonNegative
from convoy_envs.batch_env import Actions, Sight, Step
from convoy_envs.tensor_env import TensorEnv, opening
from convoy_envs.trees import map_tree

if TYPE_CHECKING:
    from convoy.adapters.apis.jaxmarl_rules import JaxRules


class JaxMarlEnv(TensorEnv):
    """`shaping` weights the `shaped_reward` that Overcooked reports. It is learned from, but is not in the return."""

    def __init__(self, copies: int, *, id: str | None, kwargs: Kwargs, shaping: NonNegative) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU's memory
        with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):  # its import replaces both; this puts them back
            require("jaxmarl", "env=jaxmarl")
        self._jax, self._rules = require("jax", "env=jaxmarl"), _rules(id, json.dumps(kwargs or {}), shaping)
        self.copies, self.spec, self.env = copies, self._rules.spec, self._rules.env
        self._place, self._shared = self._jax.devices("cpu")[0], self.device

    def to(self, device: torch.device) -> Self:
        if device.type == "cuda" and self._jax.default_backend() == "gpu":  # else JAX stays on the CPU, and we copy
            self._place, self._shared = self._jax.devices()[device.index or 0], device
        return super().to(device)

    def reset(self, seeds: Sequence[int]) -> Step:
        numbers = self._jax.numpy.array([seed % 2**32 for seed in seeds], "uint32", device=self._place)
        self._states, sight = self._rules.reset(numbers)
        alive = torch.ones(self.copies, len(self.spec.agents), dtype=torch.bool, device=self.device)
        return opening(Sight(*self._tensors(sight)), alive)

    def step(self, actions: Actions) -> Step:
        def shared(leaf: torch.Tensor) -> Any:
            narrow = torch.float32 if leaf.is_floating_point() else torch.int32
            return self._jax.numpy.from_dlpack(leaf.to(self._shared, narrow, copy=True).contiguous())

        self._states, result = self._rules.step(self._states, map_tree(shared, tuple(actions)))
        sight, last, fields = self._tensors(result)
        return Step(Sight(*sight), acting=fields["alive"], last=Sight(*last), **fields)

    def _tensors(self, arrays: Any) -> Any:
        return map_tree(lambda leaf: torch.from_dlpack(leaf).to(self.device), arrays)


@lru_cache(maxsize=4)  # so that each evaluation does not compile anew
def _rules(id: str | None, kwargs: str, shaping: float) -> "JaxRules":
    from convoy.adapters.apis.jaxmarl_rules import JaxRules

    return JaxRules(id, json.loads(kwargs), shaping)
