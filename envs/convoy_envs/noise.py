"""Random numbers as a hash of keys, so that each copy of an environment has its own stream, on any device.

A key is a long below 2**32. There is no generator to advance, so compiled code and CUDA graphs can draw too.
"""

import torch
from torch import Tensor

_LOW_BITS = 2**32 - 1


def fold(keys: Tensor, number: Tensor | int) -> Tensor:
    """New keys, long [E] as the old ones, which are unrelated for each `number`. The two broadcast."""
    return _mix(keys ^ _mix((number + 0x9E3779B9) & _LOW_BITS))


def uniform(keys: Tensor, *shape: int) -> Tensor:
    """float32 [*keys.shape, *shape] between 0 and 1, and never either. The same key gives the same numbers."""
    bits = fold(keys[..., None], torch.arange(torch.Size(shape).numel(), device=keys.device))
    return (((bits >> 9) + 0.5) / 2**23).view(*keys.shape, *shape)


def _mix(bits: Tensor | int) -> Tensor:
    """The multipliers are from Chris Wellons's hash-prospector. They are below 2**31, so no product overflows."""
    for shift, multiplier in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        bits = (bits ^ (bits >> shift)) * multiplier & _LOW_BITS
    return bits ^ (bits >> 15)  # type: ignore[return-value]
