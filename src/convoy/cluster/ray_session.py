"""Starts Ray on this machine, joins a cluster, or does without: whichever a run needs."""

import functools
import json
import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil

from convoy.cluster import patches
from convoy.cluster.capacity import Bundle, wait_for_room, wait_until
from convoy.cluster.signals import keeping_handlers
from convoy.config import locations
from convoy.config.cluster import ClusterConfig
from convoy_envs.refusal import Refusal

OBJECT_STORE_BYTES = 2**30  # pages are taken only as they are used; Ray's default reserves 30% of the memory
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # `ray job submit` tells its entry point the job's settings here
LOOPBACK = "127.0.0.1"
# The reaper's input closes when the run's process ends, however that happens.
_REAPER = """
import contextlib, os, shutil, signal, sys
sys.stdin.read()
with contextlib.suppress(ProcessLookupError):
    os.killpg(int(sys.argv[1]), signal.SIGKILL)
shutil.rmtree(sys.argv[2], ignore_errors=True)
"""


@contextmanager
def ray_session(cluster: ClusterConfig, runners: int) -> Iterator[None]:
    """Inside it, an RLlib Algorithm with these resources can be built."""
    import ray

    learner: Bundle = {"GPU": cluster.gpus_per_learner} if cluster.gpus_per_learner else {"CPU": 1}
    bundles = [{"CPU": 1.0}] * runners + [learner] * cluster.learners
    with ray_connection(cluster, cpus=len(bundles)):
        if bundles and not ray.util.get_current_placement_group():  # a group has been reserved
            wait_for_room("The run", bundles, cluster.wait_seconds)
        yield


@contextmanager
def ray_connection(cluster: ClusterConfig, cpus: int) -> Iterator[None]:
    """Join `cluster.address`. Without one, start a Ray that has `cpus`, unless they are 0."""
    import ray

    with ExitStack() as stack:
        if ray.is_initialized():
            pass  # it is the caller's, to keep
        elif cluster.address:
            stack.enter_context(_joined(cluster.address, cluster.wait_seconds))
        else:
            stack.enter_context(patches.ray_on_loopback())
            stack.enter_context(variables(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))  # the same, for its other processes
            if cpus:
                stack.enter_context(_started(cpus))
        yield


@contextmanager
def _started(cpus: int) -> Iterator[None]:
    """A cluster of this machine alone, which only this run can enter."""
    from ray._private import worker

    inherited = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    inherited |= _interface_variables(LOOPBACK) if os.name == "posix" else {}
    with (
        variables(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)),
        tempfile.TemporaryDirectory(prefix="ray", dir=_short_temp_dir(), ignore_cleanup_errors=True) as folder,
        _shutting_down(),
    ):
        with ExitStack() as stack:
            stack.enter_context(variables(**inherited))
            stack.enter_context(patches.ray_without_api_server())
            if sys.platform == "linux":
                stack.enter_context(patches.ray_in_its_own_session())
            _init(
                address="local",  # never a neighbour's cluster
                num_cpus=cpus,
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                _temp_dir=folder,
            )
        (raylet,) = worker._global_node.all_processes["raylet"]  # on Linux it leads the group of Ray's agents
        with _reaping(raylet.process.pid, folder) if sys.platform == "linux" else nullcontext():
            yield


@contextmanager
def _reaping(process_group: int, folder: str) -> Iterator[None]:
    """If this process dies inside, kill `process_group` and delete `folder`. Ray's agents and files would stay."""
    command = [sys.executable, "-I", "-S", "-c", _REAPER, str(process_group), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as reaper:
        try:
            yield
        finally:
            reaper.kill()


@contextmanager
def _joined(address: str, wait_seconds: float) -> Iterator[None]:
    import ray
    from ray._private import services

    if address == "auto":
        address = services.get_ray_address_from_environment(None, None) or ""
        if not address:
            raise Refusal("No Ray cluster was found on this machine. Name one with cluster.address=HOST:PORT.")
    wait_until(functools.partial(_silence, address), wait_seconds)
    with _shutting_down():
        try:
            _init(address=address, runtime_env=_runtime_env())
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise Refusal(
                f"Cannot join the Ray cluster at {address}: {str(error).splitlines()[0]} "
                "Run on one of its nodes, with its token in RAY_AUTH_TOKEN."
            ) from None
        yield


def _submitted_job() -> dict[str, Any]:
    """Empty outside a Ray job."""
    return dict(json.loads(os.environ.get(JOB_VARIABLE, "{}")))


def _runtime_env() -> dict[str, Any]:
    """What the workers of a cluster that we join are given: our code, our working directory and a network interface.

    It is merged over the job's own here, since Ray would refuse to merge them if both have a key.
    """
    from ray._common.utils import load_class
    from ray._private.ray_constants import WORKER_PROCESS_SETUP_HOOK_ENV_VAR

    settings = _submitted_job().get("runtime_env") or {}
    env_vars = (settings.get("env_vars") or {}) | locations.config_variables()
    jobs_hook = env_vars.pop(WORKER_PROCESS_SETUP_HOOK_ENV_VAR, None) or settings.get("worker_process_setup_hook")
    envs, here = locations.project_root() / "envs", Path.cwd()
    if settings.get("working_dir"):
        folders = [str(_on_a_worker(folder)) for folder in (*locations.checkout_sources(), envs)]
        env_vars["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, env_vars.get("PYTHONPATH")]))
    elif envs.is_dir():
        settings["working_dir"] = str(envs)

    def prepare_worker() -> None:
        if jobs_hook:
            load_class(jobs_hook)()
        with suppress(OSError):  # relative paths then mean the same, on nodes that have our files
            os.chdir(here)
        _point_learners_at_rays_address()

    return settings | {"env_vars": env_vars, "worker_process_setup_hook": prepare_worker}


def _on_a_worker(folder: Path) -> Path:
    """A worker starts in its own node's copy of the job's files."""
    copy = locations.job_copy_around(folder)
    return folder.resolve().relative_to(copy) if copy else folder


def _interface_variables(ip: str) -> dict[str, str]:
    """What makes learners listen and talk on the interface that has `ip`.

    Gloo otherwise binds what the host name resolves to. NCCL avoids loopback, which is right unless Ray is there.
    """
    names = ["GLOO_SOCKET_IFNAME", *["NCCL_SOCKET_IFNAME"] * (ip == LOOPBACK)]
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == ip for address in addresses):
            return dict.fromkeys(names, interface)
    return {}


def _point_learners_at_rays_address() -> None:
    import ray

    for name, interface in _interface_variables(ray.util.get_node_ip_address()).items():
        os.environ.setdefault(name, interface)


def _init(**settings: Any) -> None:
    import ray

    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()  # it may hold an earlier cluster's token
    # A job's runtime environment is already merged into ours, or names files that our own Ray does not have.
    job = _submitted_job()
    with (
        variables(**{JOB_VARIABLE: json.dumps(job | {"runtime_env": {}})}) if job else nullcontext(),
        keeping_handlers(),
        patches.ray_without_sigterm_handler(),
    ):
        ray.init(logging_level=logging.ERROR, **settings)


@contextmanager
def _shutting_down() -> Iterator[None]:
    """Leave the cluster at the end. If it is ours, return only when its workers and agents are gone too."""
    import ray

    try:
        yield
    finally:
        descendants = []
        for processes in getattr(ray._private.worker._global_node, "all_processes", {}).values():
            with suppress(psutil.Error):
                descendants += psutil.Process(processes[0].process.pid).children(recursive=True)
        with keeping_handlers():
            ray.shutdown()
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)
        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def _silence(address: str) -> str | None:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise Refusal(f"cluster.address must be auto or the head's HOST:PORT, such as 10.0.0.1:6379, not {address}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        return f"No Ray cluster answers at {address} ({error}). Check cluster.address"
    return None


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """Set environment variables inside the block. Other variables that are set meanwhile are kept."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _short_temp_dir() -> str | None:
    """Ray's sockets lie deep in its folder, and a socket's path has at most 107 bytes."""
    return "/tmp" if len(tempfile.gettempdir()) > 20 and os.name == "posix" else None
