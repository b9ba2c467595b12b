"""Runs a function eagerly or through `torch.compile`, as the plan has decided for `cluster.compile`."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Function = TypeVar("Function", bound=Callable[..., Any])

MOST_VARIANTS = 64  # of one function in a process, which may hold several runs; any further one runs eagerly
GPU_OPTIONS = {"triton.cudagraphs": True}
CPU_OPTIONS = {
    "cpp.use_decompose_tanh": True,  # the usual one is three times as slow as eager PyTorch's
    "cpp.enable_floating_point_contract_flag": "fast",
    "pattern_matcher": False,  # it would undo `models.layers.Linear`
    "size_asserts": False,
    "alignment_asserts": False,
}


class Compiler:
    """`compiler(function)` is the function itself if compiling is off. Each is compiled once for each shape.

    On a GPU the result is also captured as a CUDA graph, since small networks mostly wait for their kernels' launches.
    `options` go to `torch.compile`.
    """

    def __init__(self, enabled: bool = False, device: torch.device | str = "cpu", **options: Any) -> None:
        self.enabled, self.device = enabled, torch.device(device)
        self._captures = self.device.type == "cuda"
        usual: dict[str, Any] = {"dynamic": False, "options": GPU_OPTIONS if self._captures else CPU_OPTIONS}
        self._options = usual | options
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}

    def __call__(self, function: Function) -> Function:
        if not self.enabled:
            return function
        if function not in self._compiled:
            cache_folder()
            torch.compiler.config.recompile_limit = MOST_VARIANTS
            torch.compiler.config.capture_dynamic_output_shape_ops = True  # for models/rows.py
            compiled = torch.compile(function, **self._options)
            self._compiled[function] = _copying_results(compiled) if self._captures else compiled
        return cast(Function, self._compiled[function])

    def input(self, number: int) -> Any:
        """A number would be a constant of the compiled code, which each iteration would have to compile anew."""
        return torch.full((), number, device=self.device) if self.enabled else number

    def varying(self, values: Tensor, axis: int) -> Tensor:
        """`values`, marked so that one compiled variant serves every size of this `axis`."""
        if self.enabled:
            torch._dynamo.maybe_mark_dynamic(values, axis)
        return values

    def as_before(self, repeats: bool) -> AbstractContextManager[Any]:
        """Calls in it skip most checks of their arguments, if these are known to be like those of the last call."""
        return torch.compiler.set_stance(skip_guard_eval_unsafe=True) if self.enabled and repeats else nullcontext()

    def next_step(self) -> None:
        """Say that the earlier calls need no backward pass any more, so that a graph can use their memory again."""
        if self.enabled and self._captures:
            torch.compiler.cudagraph_mark_step_begin()


def missing_compiler(on_gpu: bool) -> str | None:
    """What `torch.compile` needs and this machine lacks."""
    compiler = os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(compiler):
        return f"a C++ compiler ({compiler}, or another in CXX)"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's headers (the package python3-dev)"
    return "the Python package triton" if on_gpu and not find_spec("triton") else None


def cache_folder() -> Path:
    """PyTorch's own choice is in the temporary folder, which a restart or the end of a SLURM job empties."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    if Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_")).name.startswith("torchinductor_"):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "convoy", "compiled")
        with suppress(OSError):  # some sites mount the home folder read-only
            folder.mkdir(parents=True, exist_ok=True)
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    return Path(cache_dir())


def _copying_results(function: Callable[..., Any]) -> Callable[..., Any]:
    """A graph writes its results to the same addresses at each replay."""
    return lambda *arguments, **keywords: tree_map_only(Tensor, Tensor.clone, function(*arguments, **keywords))
