"""Calls the loss that `algo.loss` names, in the form that it was written for."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

Mean: TypeAlias = Callable[[Tensor], Tensor]


class LossInputs(NamedTuple):
    batch_type: Any
    # By the name of the loss's parameter that averages over them: where the fields are real, and the fields.
    fields: Mapping[str, tuple[Tensor, Sequence[Tensor]]]
    full: Any  # for a loss that has such a parameter


def apply_loss(
    trainer: Any, forward: Callable[..., LossInputs], arguments: tuple[Any, ...], env_steps: int
) -> dict[str, Tensor]:
    """The terms of `trainer.loss` on `forward(*arguments)`, together with those of the other learners.

    A loss that takes the means gets fixed shapes, and can be compiled. Any other gets the real entries as flat rows,
    and is not called if there are none.
    """
    loss, process_group, compiled = trainer.loss, trainer.peers, trainer.compiled
    parameters = _parameters_of(type(loss).forward)
    if "mean" not in parameters:
        batch_type, fields, full = compiled(forward)(*arguments)
        rows = batch_type(*(row for real, values in fields.values() for row in process_group.rows(real, *values)))
        return loss(rows, env_steps, **({"full": full} if "full" in parameters else {})) if len(rows[0]) else {}
    steps = compiled.input(env_steps)
    if process_group.count == 1:
        return compiled(_in_one_graph)(loss, parameters, steps, forward, arguments)
    inputs = compiled(forward)(*arguments)
    counts = process_group.total(_counts(inputs)).clamp(min=1) / process_group.count
    return process_group.averaged(compiled(_masked)(loss, parameters, steps, inputs, counts))


def _in_one_graph(
    loss: nn.Module, parameters: tuple[str, ...], env_steps: Any, forward: Callable[..., LossInputs], arguments: Any
) -> dict[str, Tensor]:
    inputs = forward(*arguments)
    return _masked(loss, parameters, env_steps, inputs, _counts(inputs).clamp(min=1))


def _masked(
    loss: nn.Module, parameters: tuple[str, ...], env_steps: Any, inputs: LossInputs, counts: Tensor
) -> dict[str, Tensor]:
    batch_type, fields, full = inputs
    batch = batch_type(*(torch.where(real, each, 0.0) for real, values in fields.values() for each in values))
    means = {name: partial(_mean, real, counts[place]) for place, (name, (real, _)) in enumerate(fields.items())}
    terms = loss(batch, env_steps, **means, **({"full": full} if "full" in parameters else {}))
    return {name: term if name == "loss" else torch.as_tensor(term).detach() for name, term in terms.items()}


def _counts(inputs: LossInputs) -> Tensor:
    return torch.stack([real.sum() for real, _ in inputs.fields.values()])


def _mean(real: Tensor, count: Tensor, values: Tensor) -> Tensor:
    return torch.where(real, values, 0.0).sum() / count


@cache
def _parameters_of(forward: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(forward).parameters)
