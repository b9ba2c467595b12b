"""One policy as a single network, from raw observations to actions in the environment's own space.

Axes: B rows, n agents of the policy, F options of all its discrete actions, K discrete and C continuous actions.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import TorchFunctionMode

from convoy.data.actions import ActionCodec
from convoy.data.layout import PolicyLayout
from convoy.export.ports import Ports
from convoy.models.policies import Actor
from convoy_envs.noise import fold, uniform
from convoy_envs.trees import Tree, map_space, map_tree

KEY_BITS = 32
WINITZKI = 0.147  # with it, his closed form of erfinv is within 0.2%


class ExportGraph(nn.Module):
    """What is written as ONNX. Its `forward` takes `ports.inputs` and returns `ports.outputs`.

    free_sizes: for each name that stands in a port's shape, an example of that size and its `torch.export.Dim`.
    description: more fields for the JSON file.
    """

    def __init__(self, ports: Ports, free_sizes: Mapping[str, tuple[int, Any]], description: Mapping[str, Any]) -> None:
        super().__init__()
        self.ports, self.free_sizes, self.description = ports, free_sizes, description


class PolicyGraph(ExportGraph):
    """The graph of any actor, for the agents of training. `exploration` goes to the head, and 0 is greedy."""

    def __init__(
        self, actor: Actor, policy: PolicyLayout, ports: Ports, real_actions: Sequence[int | None], exploration: float
    ) -> None:
        super().__init__(ports, free_sizes={}, description={})
        self.step, self.policy = _Step(actor, exploration), policy
        self.legal = Legal(policy, ports.codecs, real_actions)
        self.codecs = list(dict.fromkeys(ports.codecs))
        self.actions = [ports.actions_in(codec.space) for codec in self.codecs]
        self.kinds = torch.tensor([self.codecs.index(codec) for codec in ports.codecs])  # [n]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = {port.name: values for port, values in zip(self.ports.inputs, inputs, strict=True)}
        leaves, agent = iter(inputs), given["agent"]
        obs = map_space(lambda _: next(leaves), self.policy.observation_space)
        memory = given["memory"] if "memory" in given else agent[:, None][:, :0].float()
        act = self._each_row_alone if self.step.actor.independent else self._all_rows_together
        action, memory = act(agent, (obs, memory, self.legal(agent, given.get("action_mask"))))
        split = len(self.policy.choices)
        discrete, continuous = action.double()[:, :split], action.double()[:, split:]

        outputs = {"next_memory": memory}
        for kind, (codec, ports) in enumerate(zip(self.codecs, self.actions, strict=True)):
            for port, values in zip(ports, codec.leaves(discrete, continuous, _constant), strict=True):
                if port.name in outputs:
                    is_kind = (self.kinds[agent] == kind).reshape(-1, *[1] * len(port.shape))
                    values = torch.where(is_kind, values, outputs[port.name])
                outputs[port.name] = values
        return tuple(outputs[port.name].to(torch_dtype(port.dtype)) for port in self.ports.outputs)

    def _each_row_alone(self, agent: Tensor, inputs: Tree) -> tuple[Tensor, Tensor]:
        """A row may be any agent's, so the tables [n, ...] of what differs by agent are replaced by their rows."""
        actor = self.step.actor
        tables = {
            "actor.normaliser.real_entries": actor.normaliser.real_entries,
            "actor.body.ids": actor.body.ids,
            "actor.head.real_continuous": getattr(actor.head, "real_continuous", None),
        }
        rows = {name: table[agent] for name, table in tables.items() if table is not None}
        return functional_call(self.step, rows, (*inputs, agent >= 0))

    def _all_rows_together(self, agent: Tensor, inputs: Tree) -> tuple[Tensor, Tensor]:
        """The rows are the agents of one environment. Each takes its place on the agent axis, as in training."""
        size = self.policy.size
        matches = (torch.arange(size)[:, None] == agent).long()  # [n, B]
        acting = matches.sum(1) > 0  # [n]
        # An absent agent gets an added row of zeros, since onnxruntime cannot mask bools or small integers.
        row = torch.where(acting, matches.argmax(1) + 1, 0)
        placed = map_tree(lambda leaf: torch.cat([torch.zeros_like(leaf[:1]), leaf])[row][None], inputs)
        action, memory = self.step(*placed, acting[None])
        # ONNX cannot raise an error, but it refuses an index out of range. That is what a repeated agent gets.
        place = agent + size * (matches.sum(1)[agent] - 1)
        return action[0].index_select(0, place), memory[0].index_select(0, place)


class _Step(nn.Module):
    def __init__(self, actor: Actor, exploration: float) -> None:
        super().__init__()
        self.actor, self.exploration = actor, exploration

    def forward(self, obs: Tree, memory: Tensor, mask: Tensor, acting: Tensor) -> tuple[Tensor, Tensor]:
        with FreshDraws():
            action, _, memory = self.actor.act(self.actor.normaliser(obs), memory, mask, acting, self.exploration)
        return action, memory


class Legal(nn.Module):
    """From an agent's own mask to the policy's [B, F], in which the options that it lacks are never legal."""

    def __init__(self, policy: PolicyLayout, codecs: Sequence[ActionCodec], real_actions: Sequence[int | None]) -> None:
        super().__init__()
        shape = policy.size, sum(policy.choices)
        self.exists, self.masked = torch.zeros(shape, dtype=torch.bool), torch.zeros(shape, dtype=torch.bool)
        self.source = torch.zeros(shape, dtype=torch.long)  # the entry of the agent's own mask
        starts = list(accumulate(policy.choices, initial=0))
        for row, (codec, real) in enumerate(zip(codecs, real_actions, strict=True)):
            for start, size in zip(starts, (real,) if real else codec.choices, strict=False):
                self.exists[row, start : start + size] = True
            own = [start + i for start, size in zip(starts, codec.own_choices, strict=False) for i in range(size)]
            self.masked[row, own], self.source[row, own] = True, torch.arange(len(own))

    def forward(self, agent: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            return self.exists[agent]
        return self.exists[agent] & (mask.gather(1, self.source[agent]) | ~self.masked[agent])


class FreshDraws(TorchFunctionMode):
    """Under it, a head's random numbers come from `fresh_noise`, and `erfinv`, which ONNX lacks, is written out."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.erfinv, Tensor.erfinv):
            return _erfinv(*args)
        result = function(*args, **kwargs or {})
        if function in (torch.rand, torch.rand_like):
            return fresh_noise(*result.shape).to(result.dtype)
        if function in (torch.randn, torch.randn_like):
            return math.sqrt(2) * _erfinv(2 * fresh_noise(*result.shape) - 1).to(result.dtype)
        return result


def fresh_noise(*shape: int) -> Tensor:
    """float32 `shape`, between 0 and 1: other numbers at each call, in each session and in each file.

    ONNX Runtime seeds `RandomUniform` alike in all sessions of a process, so two players would draw the same, and so
    would each new session. Only its `Dropout` is seeded anew at each call. Other runtimes may leave that one out,
    so the bits of both make the key.
    """
    bits = torch.native_dropout(torch.ones(KEY_BITS), 0.5, True)[1] ^ (torch.rand(KEY_BITS) < 0.5)
    key = (bits.long() * 2 ** torch.arange(KEY_BITS)).sum()
    return uniform(fold(key, torch.arange(math.prod(shape)))).view(shape)


def _erfinv(values: Tensor) -> Tensor:
    log = ((1 - values) * (1 + values)).log()
    first, second = 2 / (math.pi * WINITZKI) + log / 2, log.abs() / WINITZKI
    # The square is sqrt(first^2 + second) - first, here in a form that keeps its digits near 0.
    return values.sign() * (second / ((first.square() + second).sqrt() + first)).sqrt()


def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


def _constant(values: Any) -> Tensor:
    return torch.tensor(np.asarray(values, np.float64))
