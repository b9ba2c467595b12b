"""Chooses the library that multiplies matrices on a CPU.

PyTorch's default is Intel's MKL, which leaves AVX-512 unused on AMD's processors. There oneDNN is twice as quick on
large matrices. But it is slower on small ones, and takes a millisecond to prepare each new shape.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch

IS_AMD = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
LARGE = 2**22  # multiplications in a product

if IS_AMD:  # each prepared shape holds half a megabyte, and 1,024 would be kept
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "320")

_SETTINGS: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


def products_of(multiplications: int) -> AbstractContextManager[None]:
    """Within it, products go to the library that is quicker at this size."""
    return _through_onednn(multiplications >= LARGE and _onednn_helps())


@contextmanager
def _through_onednn(wanted: bool) -> Iterator[None]:
    """PyTorch has no switch for it. Allowing bfloat16 selects oneDNN, which takes that offer only with Intel's AMX."""
    before = _SETTINGS.fp32_precision
    _SETTINGS.fp32_precision = "bf16" if wanted else "none"
    try:
        yield
    finally:
        _SETTINGS.fp32_precision = before


@cache
def _onednn_helps() -> bool:
    """It must also keep all the digits of float32."""
    if not IS_AMD or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    values = torch.linspace(1, 2, 256**2).view(256, 256)
    with _through_onednn(True):
        return torch.equal(values @ torch.eye(256), values)
