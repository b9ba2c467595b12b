"""Multi-agent reinforcement learning on Ray RLlib, configured with Hydra.

>>> summary = convoy.train(convoy.compose("env=drone", "algo=qmix"))
>>> policy = convoy.load(summary["run_dir"])
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convoy.config.compose import compose
    from convoy.errors import Diverged, Interrupted, Refusal
    from convoy.evaluation.policy import load
    from convoy.plugin import EnvPlugin
    from convoy.training.callbacks import Callback
    from convoy.training.run import check, train

__all__ = ["Callback", "Diverged", "EnvPlugin", "Interrupted", "Refusal", "check", "compose", "load", "train"]

_HOMES = {
    "Callback": "training.callbacks",
    "EnvPlugin": "plugin",
    "check": "training.run",
    "compose": "config.compose",
    "load": "evaluation.policy",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and a mistyped key do not wait for PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module 'convoy' has no attribute {name!r}")
    return getattr(importlib.import_module(f"convoy.{_HOMES.get(name, 'errors')}"), name)
