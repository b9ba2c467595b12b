"""Small building blocks with orthogonal initialisation."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from convoy.data.batches import may_read
from convoy.models.products import IS_AMD

HIDDEN_GAIN = math.sqrt(2)

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


class Tanh(nn.Tanh):
    """On a CPU it takes a quicker way than PyTorch's where there is one. Each is exact to 5e-7."""

    def forward(self, values: Tensor) -> Tensor:
        if not _takes_the_detour(values):
            return values.tanh()
        return _QuickTanh.apply(values) if values.requires_grad else _quick_tanh(values)


def tanh_(values: Tensor) -> Tensor:
    """The same in place, in eager code and without a gradient."""
    return _quick_tanh(values, out=values) if _takes_the_detour(values) else values.tanh_()


def _takes_the_detour(values: Tensor) -> bool:
    """PyTorch's tanh is Intel's. On AMD's processors it is twice as slow as ours; on Intel's, twice as fast."""
    is_quicker = _is_compiling_for_the_cpu(values) or (IS_AMD and may_read(values) and values.numel() >= 4096)
    return is_quicker and values.dtype == torch.float32


def _quick_tanh(values: Tensor, out: Tensor | None = None) -> Tensor:
    if torch.compiler.is_compiling():
        return _rational_tanh(values)
    halves = torch.add(values, values, out=out).sigmoid_()
    return torch.add(_MINUS_ONE, halves, alpha=2, out=halves)


_MINUS_ONE = torch.tensor(-1.0)


def _rational_tanh(values: Tensor) -> Tensor:
    """A minimax fit up to 8. Compiled into one loop, it is much quicker than `exp`."""
    values = values.clamp(-8, 8)
    square = values * values
    above = 1 + square * (0.129303578 + square * (2.95581095e-3 + square * 1.14751486e-5))
    below = 0.46263612 + square * (2.38357987e-2 + square * (2.39315385e-4 + square * 2.47324378e-7))
    return values * above / (1 + square * below)


class _QuickTanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        result = _quick_tanh(values)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


class ReLU(nn.ReLU):
    def forward(self, values: Tensor) -> Tensor:
        return _ReLUWithoutFlags.apply(values) if _is_compiling_for_the_cpu(values) else values.relu()


class _ReLUWithoutFlags(torch.autograd.Function):
    """Compiled code would keep ReLU's slopes as bools, and on a CPU it stores and loads those one at a time."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        result = values.relu()
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient * (context.saved_tensors[0] * 1e30).clamp(max=1)


def _is_compiling_for_the_cpu(values: Tensor) -> bool:
    return torch.compiler.is_compiling() and values.is_cpu and not torch.compiler.is_exporting()


ACTIVATIONS = {"tanh": Tanh, "relu": ReLU, "elu": nn.ELU, "silu": nn.SiLU}


class Linear(nn.Linear):
    """Compiled for the CPU, it adds its bias in the activation's loop. `addmm` would first copy it to every row."""

    def forward(self, values: Tensor) -> Tensor:
        if _is_compiling_for_the_cpu(values):
            return values @ self.weight.T + self.bias
        return super().forward(values)


class GRUCell(nn.GRUCell):
    """In plain operations. On a GPU, PyTorch's own is a fused kernel, at which compiled code would break each step."""

    def forward(self, values: Tensor, memory: Tensor) -> Tensor:  # type: ignore[override]
        """From `values` [B, inputs] and `memory` [B, M], the new memory."""
        seen = nn.functional.linear(values, self.weight_ih, self.bias_ih).chunk(3, dim=-1)  # each [B, M]
        held = nn.functional.linear(memory, self.weight_hh, self.bias_hh).chunk(3, dim=-1)
        reset, keep = (seen[0] + held[0]).sigmoid_(), (seen[1] + held[1]).sigmoid_()
        return seen[2].addcmul(reset, held[2]).tanh_().lerp(memory, keep)


def precision(in_bfloat16: bool, like: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast("cpu" if like.is_cpu else "cuda", torch.bfloat16) if in_bfloat16 else nullcontext()


def orthogonal(layer: Layer, gain: float = HIDDEN_GAIN) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def linear(inputs: int, outputs: int, gain: float = HIDDEN_GAIN) -> nn.Linear:
    return orthogonal(Linear(inputs, outputs), gain)
