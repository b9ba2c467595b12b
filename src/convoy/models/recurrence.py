"""A GRU over whole sequences as one operation, with its gradient written out.

On a CPU, a cell's many small operations take longer than its products. Here all that does not depend on the step
before is done for all steps at once. R rows are packed by time: step t has the first `counts[t]` sequences.
"""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from convoy.models.layers import tanh_
from convoy.models.products import products_of
from convoy.models.rows import Rows, filled_up


def stepped(cell: nn.GRUCell, inputs: Tensor, recorded: Tensor, first: Tensor, acting: Tensor) -> Tensor:
    """The plain loop, over the leading axes [L, ...]. It serves on a GPU, where compiling fuses each step."""
    memory, outputs = recorded[0], []
    for seen, restart, is_first, acts in zip(inputs, recorded, first[..., None], acting[..., None], strict=True):
        memory = torch.where(is_first, restart, memory)
        outputs.append(cell(seen.flatten(0, -2), memory.flatten(0, -2)).view_as(memory))
        memory = torch.where(acts, outputs[-1], memory)  # an agent remembers only its own turns
    return torch.stack(outputs)


def packed(needed: Rows) -> tuple[Rows, list[int]]:
    """Of [L, ...], the rows of each sequence up to its last `needed` one, the longest first; and their `counts`."""
    by_time = needed.put(torch.ones_like(needed.places)).flatten(1)  # [L, S]
    times = torch.arange(len(by_time))[:, None]
    lengths, order = (by_time * (times + 1)).amax(0).sort(descending=True, stable=True)
    kept = filled_up((times < lengths).T.flatten()).view(len(order), -1).T  # the first short ones are lengthened
    return Rows((times * len(order) + order)[kept], needed.shape), [count for count in kept.sum(1).tolist() if count]


def unrolled(
    cell: nn.GRUCell, inputs: Tensor, counts: list[int], recorded: Tensor, first: Tensor, acting: Tensor
) -> Tensor:
    """As `stepped`, for packed rows: from `inputs` [R, I], `recorded` [R, M] and flags [R], the outputs [R, M]."""
    weights = cell.weight_ih, cell.bias_ih, cell.weight_hh, cell.bias_hh
    return _forward(inputs, *weights, recorded, first, acting, counts)[0]


def _by_step(flags: Tensor, counts: list[int]) -> list[Tensor | None]:
    """Each step's `flags` as [count, 1], or None if none is set."""
    starts = [0, *accumulate(counts[:-1])]
    is_set = np.logical_or.reduceat(flags.numpy(), starts)
    return [
        flags[start : start + count, None] if any_ else None
        for start, count, any_ in zip(starts, counts, is_set, strict=True)
    ]


# As operators, the two passes are opaque to `torch.compile`, which would take minutes to unroll them.
@torch.library.custom_op("convoy::gru", mutates_args=())
def _forward(
    inputs: Tensor,
    in_weight: Tensor,
    in_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
    recorded: Tensor,
    first: Tensor,
    acting: Tensor,
    counts: list[int],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The outputs, and for the gradient: both gates, the candidates, what they recall, and the memories before."""
    size, firsts, waits = weight.shape[1], _by_step(first, counts), _by_step(~acting, counts)
    # These three start as their share of the inputs and biases, and are completed in place.
    gates = nn.functional.linear(inputs, in_weight[: 2 * size], (in_bias + bias)[: 2 * size])  # [R, 2M]
    new = nn.functional.linear(inputs, in_weight[2 * size :], in_bias[2 * size :])  # [R, M]
    held, outputs = bias[2 * size :].repeat(len(new), 1), torch.empty_like(new)
    to_gates, to_held = (part.T.contiguous() for part in weight.split(2 * size))

    memory, memories = recorded[: counts[0]], []
    parts = (each.split(counts) for each in (gates, *gates.chunk(2, 1), new, held, outputs))
    with products_of(0):  # they are small, and of many shapes
        for time, (gate, reset, keep, candidate, recalled, output) in enumerate(zip(*parts, strict=True)):
            if counts[time] < memory.shape[0]:
                memory = memory[: counts[time]]
            if time and (restarts := firsts[time]) is not None:
                memory = torch.where(restarts, recorded.narrow(0, sum(counts[:time]), counts[time]), memory)
            memories.append(memory)
            gate.addmm_(memory, to_gates).sigmoid_()
            tanh_(candidate.addcmul_(reset, recalled.addmm_(memory, to_held)))
            torch.lerp(candidate, memory, keep, out=output)
            memory = output if (waiting := waits[time]) is None else torch.where(waiting, memory, output)
    return outputs, gates, new, held, torch.cat(memories)


@torch.library.custom_op("convoy::gru_gradient", mutates_args=())
def _sums_gradient(
    gradient: Tensor, kept: list[Tensor], weight: Tensor, first: Tensor, acting: Tensor, counts: list[int]
) -> Tensor:
    """[R, 4M] the gradients of what goes into the candidate, the reset gate and the keep gate, and of `held`."""
    gates, new, held, memories = kept
    size, firsts, waits = weight.shape[1], _by_step(first, counts), _by_step(~acting, counts)
    reset, keep = gates.chunk(2, 1)
    slopes = new.new_empty(len(new), 4, size)  # of each output in those four; the loop makes them gradients
    of_new, of_reset, of_keep, of_held = slopes.unbind(1)
    torch.ops.aten.tanh_backward.grad_input(1 - keep, new, grad_input=of_new)
    torch.ops.aten.sigmoid_backward.grad_input(of_new * held, reset, grad_input=of_reset)
    torch.ops.aten.sigmoid_backward.grad_input(memories - new, keep, grad_input=of_keep)
    torch.mul(of_new, reset, out=of_held)

    carried = new.new_zeros(counts[0], size)  # the gradient of the memory after a step
    parts = (each.split(counts) for each in (gradient, slopes, slopes.flatten(1)[:, size:], keep))
    with products_of(0):  # they are small, and of many shapes
        for time, (given, slope, by_memory, kept_share) in reversed(list(enumerate(zip(*parts, strict=True)))):
            own = carried[: counts[time]]
            passed = None if (waiting := waits[time]) is None else own * waiting
            slope.mul_((own if passed is None else own.sub_(passed)).add_(given).unsqueeze(1))
            own.mul_(kept_share).addmm_(by_memory, weight)
            if passed is not None:
                own.add_(passed)
            if (restarts := firsts[time]) is not None:
                own.masked_fill_(restarts, 0)
    return slopes.flatten(1)


def _remember_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    features, in_weight, _, weight, _, _, first, acting, ctx.counts = inputs
    ctx.save_for_backward(features, in_weight, weight, first, acting, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, gradient: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    inputs, in_weight, weight, first, acting, *kept = ctx.saved_tensors
    sums, size = _sums_gradient(gradient, kept, weight, first, acting, ctx.counts), weight.shape[1]
    by_input, by_memory, totals = sums[:, : 3 * size], sums[:, size:], sums.sum(0)
    # The inputs' weights have the candidate's rows last.
    of_in_weights = (by_input.T @ inputs).roll(-size, 0), totals[: 3 * size].roll(-size)
    return by_input @ in_weight.roll(size, 0), *of_in_weights, by_memory.T @ kept[-1], totals[size:], *[None] * 4


_forward.register_autograd(_backward, setup_context=_remember_for_backward)
_forward.register_fake(lambda x, _, __, w, *___: tuple(x.new_empty(len(x), n * w.shape[1]) for n in (1, 2, 1, 1, 1)))
_sums_gradient.register_fake(lambda gradient, *_: gradient.new_empty(len(gradient), 4 * gradient.shape[1]))
