"""Every replacement of a library's internals. Each holds only inside its `with` block.

In each case the library calls a function, or builds an object, that no subclass or argument of ours can reach.
The libraries are imported on use, since most commands need none of them.
"""

import functools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypeAlias
from unittest.mock import patch

Patch: TypeAlias = AbstractContextManager[Any]


def ray_on_loopback() -> Patch:
    """Ray otherwise finds its own address by connecting to a public one, even if no cluster runs."""
    return patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


def ray_without_api_server() -> Patch:
    """The API server contacts cloud metadata addresses, even with the dashboard and the statistics off."""
    return patch("ray._private.node.Node.start_api_server", lambda *_, **__: None)


def ray_in_its_own_session() -> Patch:
    """A signal to our process group must leave Ray up for the last checkpoint. Linux still ends Ray when we end."""
    from ray._private import services

    return patch.object(services, "ConsolePopen", functools.partial(services.ConsolePopen, start_new_session=True))


def ray_without_sigterm_handler() -> Patch:
    """Ray's handler exits at once, so a SIGTERM during its start would skip our own shutdown."""
    return patch("ray._private.utils.set_sigterm_handler", lambda _: None)


def tune_without_signal_handlers() -> Patch:
    """Tune would take SIGINT, and the SIGUSR1 with which SLURM warns of the time limit."""
    return patch("ray.tune.tune._setup_signal_catching", threading.Event)


def rllib_learner_device(device: Any) -> Patch:
    """For a learner in the driver, RLlib would ask Ray for the device, and Ray need not be running."""
    return patch("ray.rllib.core.learner.torch.torch_learner.get_device", lambda *_: device)


def rllib_learner_backend(backend: str) -> Patch:
    """RLlib has no setting for the backend of `torch.distributed`, and always takes NCCL on GPUs."""
    from ray.rllib.core.learner import learner_group
    from ray.rllib.core.learner.torch.torch_learner import TorchLearner

    chosen = replace(learner_group._get_backend_config(TorchLearner), backend=backend)
    return patch.object(learner_group, "_get_backend_config", lambda _: chosen)


def learners_meeting_at(address: Callable[[], tuple[str, int]]) -> Patch:
    """The first learner calls `address`. Ray would pick a port, which PyTorch then opens on every interface."""
    return patch("ray.train.torch.config.get_address_and_port", address)
