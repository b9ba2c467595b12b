"""A GRU over whole sequences as one operation, with its gradient written out.

On a CPU, a cell's many small operations take longer than its products. Here all that does not depend on the step
before is done for all steps at once. R rows are packed by time: step t has the first `counts[t]` sequences.
"""

from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from convoy.models.layers import tanh_
from convoy.models.rows import Rows


def packed(needed: Tensor) -> tuple[Rows, list[int]]:
    """The rows of each sequence up to its last that is `needed` [L, ...], the longest first, and their `counts`."""
    by_time = needed.flatten(1)  # [L, S]
    times = torch.arange(len(by_time))[:, None]
    lengths, order = (by_time * (times + 1)).amax(0).sort(descending=True, stable=True)
    kept = times < lengths
    return Rows((times * len(order) + order)[kept], needed.shape), [count for count in kept.sum(1).tolist() if count]


def unrolled(
    cell: nn.GRUCell, inputs: Tensor, recorded: Tensor, first: Tensor, acting: Tensor, counts: list[int]
) -> Tensor:
    """The outputs [R, M] for `inputs` [R, I].

    The memory is the `recorded` one [R, M] at step 0 and where `first` [R]. It moves only where `acting` [R].
    """
    weights = cell.weight_ih, cell.bias_ih, cell.weight_hh, cell.bias_hh
    return _Unrolled.apply(inputs, *weights, recorded, _by_step(first, counts), _by_step(~acting, counts), counts)


def _by_step(flags: Tensor, counts: list[int]) -> list[Tensor | None]:
    """Each step's `flags` as [count, 1], or None if none is set."""
    times = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    if not (marked := set(times[flags].tolist())):
        return list(repeat(None, len(counts)))
    return [own if time in marked else None for time, own in enumerate(flags[:, None].split(counts))]


class _Unrolled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, *arguments: Any) -> Tensor:
        in_weight, in_bias, weight, bias, recorded, firsts, waits, counts = arguments
        size = weight.shape[1]
        # These three start as their share of the inputs and biases, and are completed in place.
        gates = nn.functional.linear(inputs, in_weight[: 2 * size], (in_bias + bias)[: 2 * size])  # [R, 2M]
        new = nn.functional.linear(inputs, in_weight[2 * size :], in_bias[2 * size :])  # [R, M]
        held, outputs = bias[2 * size :].expand_as(new).contiguous(), torch.empty_like(new)
        to_gates, to_held = (part.T.contiguous() for part in weight.split(2 * size))

        memory, memories = recorded[: counts[0]], []
        parts = (each.split(counts) for each in (gates, *gates.chunk(2, 1), new, held, outputs))
        for time, (gate, reset, keep, candidate, recalled, output) in enumerate(zip(*parts, strict=True)):
            if counts[time] < memory.shape[0]:
                memory = memory[: counts[time]]
            if time and firsts[time] is not None:
                memory = torch.where(firsts[time], recorded.narrow(0, sum(counts[:time]), counts[time]), memory)
            memories.append(memory)
            gate.addmm_(memory, to_gates).sigmoid_()
            tanh_(candidate.addcmul_(reset, recalled.addmm_(memory, to_held)))
            torch.lerp(candidate, memory, keep, out=output)
            memory = output if waits[time] is None else torch.where(waits[time], memory, output)
        if any(context.needs_input_grad):
            context.save_for_backward(inputs, in_weight, weight, gates, new, held, torch.cat(memories))
            context.steps = firsts, waits, counts
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, in_weight, weight, gates, new, held, memories = context.saved_tensors
        firsts, waits, counts = context.steps
        size, (reset, keep) = weight.shape[1], gates.chunk(2, 1)
        # An output's slopes in the sums of the candidate, the reset gate and the keep gate, and in `held`.
        # The loop turns them into gradients. The first three meet the inputs' weights, and the last three the memory's.
        slopes = new.new_empty(len(new), 4, size)
        of_new, of_reset, of_keep, of_held = slopes.unbind(1)
        torch.ops.aten.tanh_backward.grad_input(1 - keep, new, grad_input=of_new)
        torch.ops.aten.sigmoid_backward.grad_input(of_new * held, reset, grad_input=of_reset)
        torch.ops.aten.sigmoid_backward.grad_input(memories - new, keep, grad_input=of_keep)
        torch.mul(of_new, reset, out=of_held)
        by_input, by_memory = slopes.flatten(1)[:, : 3 * size], slopes.flatten(1)[:, size:]

        carried = new.new_zeros(counts[0], size)  # the gradient of the memory after a step
        parts = (each.split(counts) for each in (gradient, slopes, by_memory, keep))
        for time, (given, slope, sums, kept) in reversed(list(enumerate(zip(*parts, strict=True)))):
            own = carried[: counts[time]]
            passed = None if waits[time] is None else own * waits[time]
            own.add_(given) if passed is None else own.sub_(passed).add_(given)
            slope.mul_(own.unsqueeze(1))
            own.mul_(kept).addmm_(sums, weight)
            if passed is not None:
                own.add_(passed)
            if firsts[time] is not None:
                own.masked_fill_(firsts[time], 0)
        totals = slopes.sum(0)  # [4, M]
        of_inputs = by_input @ in_weight.roll(size, 0) if context.needs_input_grad[0] else None
        of_in_weights = (by_input.T @ inputs).roll(-size, 0), totals[:3].roll(-1, 0).flatten()
        return of_inputs, *of_in_weights, by_memory.T @ memories, totals[1:].flatten(), None, None, None, None
