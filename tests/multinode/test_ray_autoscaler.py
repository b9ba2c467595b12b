"""A head that has no CPUs, under each generation of Ray's own autoscaler."""

import json
import os
import signal
from functools import partial
from unittest.mock import patch

import pytest
import ray
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE

from multinode.ray_nodes import ACCESS, enter_project, free_port, make_project, short_temp_dir, start_head
from multinode.slow_cloud import BOOT_SECONDS
from runs.tools import FORKS, Child, command, iterations

WAITING = "Waiting for the autoscaler's new nodes"


def autoscaler_config(address, stuck):
    """It may start two nodes of one CPU, and one with a GPU that Ray hands out though nothing can compute on it.

    `stuck` nodes, which are of no use to a run, are always on their way.
    """

    def kind(most, **resources):
        small = {"object_store_memory": 2**27}
        return {"resources": resources | small, "node_config": {}, "min_workers": 0, "max_workers": most}

    provider = {"type": "external", "module": "multinode.slow_cloud.SlowCloud", "gcs_address": address}
    switches = ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple"]
    commands = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    return {
        "cluster_name": "test",
        "provider": provider | dict.fromkeys(switches, True),
        "available_node_types": {
            FAKE_HEAD_NODE_TYPE: kind(0, CPU=0),
            "cpu": kind(2, CPU=1),
            "gpu": kind(1, GPU=1, CPU=1),
            "stuck": kind(stuck, CPU=0) | {"min_workers": stuck, "node_config": {"boot_seconds": 3600}},
        },
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "max_workers": 3 + stuck,
        "idle_timeout_minutes": 10,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{name}_commands": [] for name in commands},
    }


@pytest.fixture
def head(tmp_path, generation, stuck):
    port, config = free_port(), tmp_path / "autoscaler.json"
    config.write_text(json.dumps(autoscaler_config(f"127.0.0.1:{port}", stuck)))
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    variables |= {"RAY_enable_autoscaler_v2": str(generation - 1), "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID}
    flag = f"--autoscaling-config={config}"
    with (
        short_temp_dir() as folder,
        start_head(tmp_path / "head.log", folder, port, 0, flag, ip="127.0.0.1", **variables) as node,
    ):
        yield node


def launch(head, folder, *overrides):
    """It would give up before a node has come, if that time counted."""
    cluster = "cluster=ray", f"cluster.address={head.address}", f"cluster.wait_seconds={BOOT_SECONDS - 1}"
    project = make_project(folder / "project")
    return Child(folder, command(folder / "run", *cluster, *overrides), partial(enter_project, project))


def look_at(address):
    with patch.dict(os.environ, ACCESS), ray.init(address):
        requests = [group["state"] for group in ray.util.placement_group_table().values()]
        return {kind: ray.cluster_resources().get(kind, 0) for kind in ("CPU", "GPU")}, requests


def size_and_requests(head):
    with FORKS.Pool(1) as pool:
        return pool.apply(look_at, [head.address])


@pytest.mark.parametrize(("generation", "stuck"), [(1, 0)])  # the searches below wait for the second
def test_a_run_waits_for_the_node_that_it_has_asked_for(head, tmp_path):
    with launch(head, tmp_path, "cluster.runners=1") as child:
        assert child.exit_status() == 0, child.output
    assert f"The run asks the Ray cluster for 1 CPUs, and it has 0 free of 0. {WAITING}" in child.output
    assert iterations(tmp_path / "run") == [1, 2, 3]
    assert size_and_requests(head) == ({"CPU": 1, "GPU": 0}, ["REMOVED"])


@pytest.mark.parametrize(("generation", "stuck"), [(2, 1)])
def test_more_than_the_cluster_can_ever_have_is_refused_though_other_nodes_are_coming(head, tmp_path):
    with launch(head, tmp_path, "cluster.runners=4", "cluster.wait_seconds=4") as child:
        assert child.exit_status() == 2, child.output
    assert "4 CPUs, and it has 0 free of 0. Lower cluster.runners" in child.output
    assert size_and_requests(head) == ({"CPU": 0, "GPU": 0}, ["REMOVED"])


@pytest.mark.parametrize(("generation", "stuck"), [(2, 0)])
def test_a_search_gets_a_gpu_that_the_head_lacks(head, tmp_path):
    with launch(head, tmp_path, "mode=tune", "cluster.learners=1", "cluster.gpus_per_learner=1") as child:
        child.until((tmp_path / "run/trial-000.log").exists)
        child.signal_group(signal.SIGTERM)
        assert child.exit_status() == 128 + signal.SIGTERM, child.output
    assert f"1 GPUs, and it has 0 free of 0. {WAITING}" in child.output
    assert size_and_requests(head)[0] == {"CPU": 2, "GPU": 1}  # the trial's driver and its learner


@pytest.mark.parametrize(("generation", "stuck"), [(2, 0)])
def test_a_search_gets_nodes_for_its_parallel_trials(head, tmp_path):
    endless = "stop.iterations=1000000", "search.grace=1"
    with launch(head, tmp_path, "mode=tune", "search.parallel=2", *endless) as child:
        child.until(lambda: len(list(tmp_path.glob("run/trial-*.log"))) == 2)  # each trial opens its own
    assert size_and_requests(head)[0] == {"CPU": 2, "GPU": 0}
