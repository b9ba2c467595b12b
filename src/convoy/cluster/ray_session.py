"""Starts Ray on this machine, joins a cluster, or does without: whichever a run needs."""

import functools
import logging
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from convoy.cluster.signals import interruptible, keeping_handlers
from convoy.config.cluster import ClusterConfig
from convoy.config.locations import project_root
from convoy_envs.refusal import Refusal

OBJECT_STORE_BYTES = 2**30  # pages are taken only as they are used; Ray's default reserves 30% of the memory


@contextmanager
def ray_session(cluster: ClusterConfig, runners: int) -> Iterator[None]:
    """Inside it, an RLlib Algorithm with these resources can be built."""
    import ray

    needs = {"CPU": runners + cluster.learners, "GPU": cluster.learners * cluster.gpus_per_learner}
    with ExitStack() as stack:
        if not ray.is_initialized():  # else it is the caller's, to keep
            if not cluster.address:
                stack.enter_context(_on_loopback())
            if cluster.address or needs["CPU"]:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir=_short_temp_dir()))
                stack.callback(ray.shutdown)
                with keeping_handlers():
                    _join(cluster.address) if cluster.address else _start(int(needs["CPU"]), folder)
        if needs["CPU"]:
            _wait_for(needs, cluster.wait_seconds if cluster.address else 0)
        yield


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray otherwise finds its own address by connecting to a public one, even if no cluster runs."""
    from ray._private import ray_constants

    with (
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
    ):
        yield


@functools.cache
def _token() -> str:
    return secrets.token_hex(32)  # one per process, since Ray reads it once


def _start(cpus: int, folder: str) -> None:
    import ray
    from ray._private import node, services

    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=_token())
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, PYTHONPATH=os.pathsep.join(filter(None, sys.path))))
        # The API server asks cloud metadata addresses where it runs, even with the dashboard and statistics off.
        stack.enter_context(patch.object(node.Node, "start_api_server", lambda *_, **__: None))
        if sys.platform == "linux":
            # A signal to our process group must leave Ray up for the checkpoint. Linux still ends it when we end.
            apart = functools.partial(services.ConsolePopen, start_new_session=True)
            stack.enter_context(patch.object(services, "ConsolePopen", apart))
        ray.init(
            address="local",  # never a neighbour's cluster
            num_cpus=cpus,
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            _temp_dir=folder,
        )


def _join(address: str) -> None:
    import ray

    envs = project_root() / "envs"
    shipped: dict[str, Any] = {"working_dir": str(envs)} if envs.is_dir() else {}
    ray.init(address=address, runtime_env=shipped, logging_level=logging.ERROR)


def _wait_for(needs: dict[str, float], seconds: float) -> None:
    """Ray itself would wait for ever."""
    import ray

    deadline = time.monotonic() + seconds
    while True:
        total = ray.cluster_resources()
        short = [
            f"{need:g} {kind}s, and it has {total.get(kind, 0):g}"
            for kind, need in needs.items()
            if need > total.get(kind, 0)
        ]
        if not short:
            return
        if time.monotonic() >= deadline:
            raise Refusal(
                f"The run asks the Ray cluster for {'; '.join(short)}. Lower cluster.runners or cluster.learners, "
                "or raise cluster.wait_seconds if the cluster is scaling up."
            )
        with interruptible():
            time.sleep(1)


def _short_temp_dir() -> str | None:
    """Ray's sockets lie deep in its folder, and a socket's path has at most 107 bytes."""
    return "/tmp" if len(tempfile.gettempdir()) > 20 and os.name == "posix" else None
