"""Several policies' MLPs as one batched product for each layer. P is their number."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from convoy.data.layout import Layout
from convoy.models.layers import precision
from convoy.models.rows import equal_rows_of


class Stack:
    """Plain `bodies` of one shape, each followed by its layer in `outputs`. Gradients reach their own weights."""

    def __init__(self, bodies: Sequence[Any], outputs: Sequence[nn.Linear]) -> None:
        self.activation, self.in_bfloat16 = bodies[0].layers[0].forward, bodies[0].in_bfloat16
        by_policy = (
            [body.encoder.network.project, *list(body.layers)[1::2], output]
            for body, output in zip(bodies, outputs, strict=True)
        )
        self.layers = [
            (stacked(layer.weight for layer in alike).mT.contiguous(), stacked(layer.bias for layer in alike)[:, None])
            for alike in zip(*by_policy, strict=True)
        ]  # each [P, inputs, outputs] and [P, 1, outputs]
        self.ids = None if bodies[0].ids is None else stacked(body.ids for body in bodies)  # [P, n, width]

    def __call__(self, obs: Tensor, context: Tensor | None = None, present: Tensor | None = None) -> Tensor:
        """Normalised `obs` [P, B, n, inputs] and `context` [P, B, n, width] to [P, B, n, outputs].

        Given `present` [P, B, n], the outputs of the others mean nothing.
        """
        leading, rows = obs.shape[:-1], None if present is None else equal_rows_of(present)
        if self.ids is not None:
            context = self.ids[:, None].expand(*leading, -1) if context is None else context + self.ids[:, None]

        def matrices(values: Tensor) -> Tensor:
            return values.flatten(1, 2) if rows is None else rows.take(values).unflatten(0, (len(obs), -1))

        bias = self.layers[0][1]
        values = self.on_rows(matrices(obs), bias if context is None else bias + matrices(context))
        return values.view(*leading, -1) if rows is None else rows.put(values.flatten(0, 1))

    def on_rows(self, obs: Tensor, first_bias: Tensor) -> Tensor:
        """[P, R, inputs] to [P, R, outputs]. `first_bias` [P, R or 1, width] includes any ids and context."""
        (weight, _), *hidden, (last_weight, last_bias) = self.layers
        with precision(self.in_bfloat16, obs):
            values = torch.baddbmm(first_bias, obs, weight)
            for weight, bias in hidden:
                values = torch.baddbmm(bias, self.activation(values), weight)
        return torch.baddbmm(last_bias, self.activation(values).float(), last_weight)

    def on_agents(self, obs: Sequence[Tensor], alive: Tensor, context: Tensor | None, skip: bool) -> Tensor:
        """The same for each policy's `obs` [..., n, *shape], and their agents side by side: [..., P * n, outputs]."""
        policies, leading = len(obs), alive.shape[:-1]
        present = alive.reshape(-1, policies, alive.shape[-1] // policies).transpose(0, 1)  # [P, B, n]
        if context is not None:
            context = context.reshape(present.shape[1], policies, present.shape[2], -1).transpose(0, 1)
        outputs = self(stacked(obs).view(*present.shape, -1).float(), context, present if skip else None)
        return outputs.transpose(0, 1).reshape(*leading, alive.shape[-1], -1)


def stackable(layout: Layout, networks: Iterable[Any], memory: int) -> list[tuple[slice, slice]]:
    """The policies in runs of neighbours that can form a `Stack`, each with its agents. Others stand alone."""

    def shape(item: tuple[int, Any]) -> Any:
        index, network = item
        policy = layout.policies[index]
        if memory or not network.plain:
            return index
        return (
            policy.observation_space.shape,
            policy.observation_space.dtype,
            policy.size,
            policy.choices,
            policy.continuous,
        )

    runs = ([index for index, _ in run] for _, run in groupby(enumerate(networks), shape))
    spans = [policy.span for policy in layout.policies]
    return [(slice(run[0], run[-1] + 1), slice(spans[run[0]].start, spans[run[-1]].stop)) for run in runs]


def stacked(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(tensors))
