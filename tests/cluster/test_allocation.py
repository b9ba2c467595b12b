"""What a container or a SLURM job leaves to a run. The cgroups are folders laid out as Linux lays them out."""

import pytest

import convoy
from convoy.cluster.allocation import cgroup_memory_left
from convoy.cluster.resources import Shares, share_out
from harness import config_of


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def v2(group, limit, used, stat="anon 0"):
    return {f"{group}/memory.max": limit, f"{group}/memory.current": used, f"{group}/memory.stat": stat}


def v1(group, limit, used, stat="cache 0"):
    return {
        f"{group}/memory.limit_in_bytes": limit,
        f"{group}/memory.usage_in_bytes": used,
        f"{group}/memory.stat": stat,
    }


def test_the_tightest_cgroup_above_the_process_counts_less_what_is_in_use(tmp_path):
    mount = f"30 23 0:26 / {tmp_path}/fs rw shared:4 - cgroup2 cgroup2 rw"
    write(tmp_path, {"cgroup": "0::/job/step/task", "mountinfo": mount})
    write(tmp_path, v2("fs/job/step/task", "max", 100) | v2("fs/job/step", 800, 100) | v2("fs/neighbour", 10, 0))
    write(tmp_path, v2("fs/job", 1000, 900, "anon 550\nfile 350\nshmem 50\nactive_file 100\ninactive_file 200"))
    # The step has 700 left. The job has 100, and 300 in cached files; shared memory does not give way.
    assert cgroup_memory_left(tmp_path) == 400


def test_a_container_on_version_1_sees_its_own_group_as_the_top(tmp_path):
    mounts = [
        f"37 36 0:33 /docker/abc {tmp_path}/cpu rw - cgroup cgroup rw,cpu",
        f"40 36 0:36 /docker/abc {tmp_path}/memory rw - cgroup cgroup rw,memory",
        f"46 36 0:42 / {tmp_path}/unified rw - cgroup2 cgroup2 rw",
    ]
    write(tmp_path, {"cgroup": "4:memory:/docker/abc/run\n1:cpu:/docker/abc\n0::/", "mountinfo": "\n".join(mounts)})
    write(tmp_path, v1("memory", 5000, 600) | v1("memory/run", 1000, 600, "inactive_file 5\ntotal_inactive_file 50"))
    assert cgroup_memory_left(tmp_path) == 450  # 1000 - 600 + 50


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert cgroup_memory_left(tmp_path) is None


def test_only_a_run_on_an_allocated_node_is_held_to_its_cpus(monkeypatch):
    config = config_of("cluster.runners=3", "cluster.learners=1")
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert share_out(config, one_per_process=False).runners == 3
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert share_out(config, one_per_process=False).runners == 3
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    with pytest.raises(convoy.Refusal, match="need 4 CPUs, and SLURM has allocated 3"):
        share_out(config, one_per_process=False)
    assert share_out(config_of("cluster=ray", "cluster.runners=8"), one_per_process=False).runners == 8


def test_sumo_takes_no_more_runners_than_are_allocated(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert share_out(config_of("env=sumo"), one_per_process=True) == Shares(runners=0, num_envs=1, steps=120)
