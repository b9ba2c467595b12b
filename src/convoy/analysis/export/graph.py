"""One policy as a single network, from raw observations to actions in the environment's own space.

Axes: B rows, n agents of the policy, F options of all its choices, K choices, C amounts. In training each agent has
its place on an axis. Here a row may be any agent's, so what differs by agent is looked up in tables [n, ...].
"""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.func import functional_call

from convoy.analysis.export.ports import Ports
from convoy.models.actors import Actor
from convoy.spaces.actions import ActionCodec
from convoy.spaces.layout import PolicyLayout
from convoy_envs.trees import leaf_spaces, map_space


class Graph(nn.Module):
    """Takes `ports.inputs` and returns `ports.outputs`."""

    def __init__(self, actor: Actor, policy: PolicyLayout, ports: Ports, real_actions: Sequence[int | None]) -> None:
        super().__init__()
        self.actor, self.space, self.ports = actor, policy.observation_space, ports
        self.legal = Legal(policy, ports.codecs, real_actions)
        codecs = list(dict.fromkeys(ports.codecs))
        self.decoders = nn.ModuleList(Decoder(codec) for codec in codecs)
        self.actions = [ports.actions_in(codec.space) for codec in codecs]
        self.kinds = torch.tensor([codecs.index(codec) for codec in ports.codecs])  # [n]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = {port.name: values for port, values in zip(self.ports.inputs, inputs, strict=True)}
        leaves, agent, actor = iter(inputs), given["agent"], self.actor
        obs = map_space(lambda _: next(leaves), self.space)

        obs = functional_call(actor.normaliser, _rows(agent, {"real_entries": actor.normaliser.real_entries}), (obs,))
        scores, memory = functional_call(actor, _rows(agent, {"body.ids": actor.body.ids}), (obs, given.get("memory")))
        choices = actor.head.best(scores, self.legal(agent, given.get("action_mask")))  # [B, K]

        outputs = {"next_memory": memory}
        for kind, (decoder, ports) in enumerate(zip(self.decoders, self.actions, strict=True)):
            for port, values in zip(ports, decoder(choices, scores[:, actor.head.options :]), strict=True):
                if port.name in outputs:
                    is_kind = (self.kinds[agent] == kind).reshape(-1, *[1] * len(port.shape))
                    values = torch.where(is_kind, values, outputs[port.name])
                outputs[port.name] = values
        return tuple(outputs[port.name].to(torch_dtype(port.dtype)) for port in self.ports.outputs)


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


class Decoder(nn.Module):
    """`ActionCodec.decode` in operations that ONNX has. It gives each leaf of the action space, in float64."""

    def __init__(self, codec: ActionCodec) -> None:
        super().__init__()
        self.codec = codec
        self.low, self.high, self.centre, self.radius = map(
            torch.from_numpy, (codec.low, codec.high, codec.centre, codec.radius)
        )

    def forward(self, choices: Tensor, amounts: Tensor) -> list[Tensor]:
        codec, choices = self.codec, choices.double()
        if codec.bins:
            amounts = choices[:, len(codec.own_choices) : len(codec.choices)] * 2 / (codec.bins - 1) - 1
        if numbers := len(codec.low):
            amounts = (self.centre + self.radius * amounts[:, :numbers].double()).maximum(self.low).minimum(self.high)
        unread, leaves = {True: amounts, False: choices}, []  # by whether the leaf is a Box
        for _, leaf in leaf_spaces(codec.space):
            continuous, shape = isinstance(leaf, spaces.Box), leaf.shape or ()
            size = math.prod(shape)
            values, unread[continuous] = unread[continuous][:, :size].reshape(-1, *shape), unread[continuous][:, size:]
            if not continuous:
                values = values + torch.tensor(np.asarray(getattr(leaf, "start", 0), np.float64))
            leaves.append(values if np.dtype(leaf.dtype).kind == "f" else values.round())
        return leaves


def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


def _rows(agent: Tensor, tables: dict[str, Tensor | None]) -> dict[str, Tensor]:
    return {name: table[agent] for name, table in tables.items() if table is not None}
