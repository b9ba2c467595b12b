"""Each patch still has its effect on the installed library, and ends with its block.

Whole runs under them are in test_local_ray.py, tests/gpu and tests/multinode.
"""

import os
import signal
import sys
from types import SimpleNamespace

import torch

from convoy.cluster import patches
from convoy.config.locations import source_root


def test_no_other_file_patches_a_library():
    files = [file.name for file in source_root().rglob("*.py") if "unittest" in file.read_text()]
    assert files == ["patches.py"]


def test_ray_takes_the_loopback_address():
    from ray._private import services

    with patches.ray_on_loopback():
        assert services.get_node_ip_address() == "127.0.0.1"


def test_a_ray_node_starts_no_api_server():
    from ray._private.node import Node

    original, node = Node.start_api_server, SimpleNamespace()
    with patches.ray_without_api_server():
        Node.start_api_server(node, include_dashboard=False, raise_on_failure=True)
    assert (vars(node), Node.start_api_server) == ({}, original)


def test_rays_processes_get_a_session_of_their_own():
    from ray._private import services

    with patches.ray_in_its_own_session():
        process = services.start_ray_process(
            [sys.executable, "-c", "input()"], "raylet", False, pipe_stdin=True
        ).process
    with process:
        assert os.getsid(process.pid) == process.pid
        process.communicate(b"\n")


def test_ray_and_tune_leave_our_signal_handlers_alone():
    from ray._private import utils
    from ray.tune import tune

    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1
    before = list(map(signal.getsignal, numbers))
    with patches.ray_without_sigterm_handler(), patches.tune_without_signal_handlers():
        utils.set_sigterm_handler(print)
        assert not tune._setup_signal_catching().is_set()
        assert list(map(signal.getsignal, numbers)) == before


def test_rllibs_learners_get_our_device_and_backend():
    from ray.rllib.core.learner import learner_group
    from ray.rllib.core.learner.torch import torch_learner

    with patches.rllib_learner_device(torch.device("cuda", 3)), patches.rllib_learner_backend("gloo"):
        assert torch_learner.get_device(None, 1) == torch.device("cuda", 3)
        assert learner_group._get_backend_config(torch_learner.TorchLearner).backend == "gloo"
    assert learner_group._get_backend_config(torch_learner.TorchLearner).backend is None
