"""How a batch is shared among runners, and what this machine can give them."""

import os
import sys
from dataclasses import dataclass

import loky
import psutil

from convoy.cluster.allocation import allocated_cpus, allocated_memory, cgroup_memory_left, require_cpus
from convoy.config.cluster import ClusterConfig
from convoy.config.schema import Config
from convoy_envs.refusal import Refusal

# A runner with fewer steps an iteration would spend its time on messages, and bootstrap most of its returns.
SHORTEST_ROLLOUT = 30
MOST_COPIES = 65_536
COPIES_OF_A_LOG = 32


@dataclass(frozen=True)
class Shares:
    """An iteration takes `steps` steps of each of `num_envs` environments, whatever the number of runners."""

    runners: int  # 0 samples in the driver
    num_envs: int
    steps: int

    def env_ids(self, runner: int) -> range:
        """The numbers of one runner's copies."""
        runners = max(self.runners, 1)
        return range(self.num_envs * runner // runners, self.num_envs * (runner + 1) // runners)


def cores() -> int:
    """What this process may use, within a container's or a SLURM job's limits."""
    visible = int(loky.cpu_count())
    return min(visible, allocated_cpus() or visible)


def spare_cores(cluster: ClusterConfig) -> int:
    """For runners. A SLURM job tells those of all its nodes."""
    return int(os.environ.get("CONVOY_CLUSTER_CPUS") or cores()) - cluster.learners


def free_memory() -> int:
    """Free bytes, within a container's or a SLURM job's limits. At least 1, so that callers can divide by it."""
    allocated = allocated_memory()
    left_in_job = allocated and allocated - psutil.Process().memory_info().rss
    limits = psutil.virtual_memory().available, cgroup_memory_left(), left_in_job
    return max(min(left for left in limits if left is not None), 1)


def local_cpus(cluster: ClusterConfig, runners: int) -> int:
    """What a run keeps busy on this machine. A cluster that it joins does its own counting."""
    if cluster.address or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        return 1
    return max(runners + (0 if cluster.gpus_per_learner else cluster.learners), 1)


def share_out(config: Config, one_per_process: bool) -> Shares:
    batch, wanted, runners = config.algo.batch_size, config.env.copies, config.cluster.fixed_runners
    if config.dataset is not None:  # the driver plays it back, which takes no simulator
        wanted, runners, one_per_process = wanted or COPIES_OF_A_LOG, 0, False
    if one_per_process:
        shares = _one_copy_each(batch, wanted, runners, spare_cores(config.cluster))
    elif wanted is None or wanted > MOST_COPIES:
        raise Refusal(f"env.copies must be a number from 1 to {MOST_COPIES} for this environment, such as 32.")
    else:
        copies = _divisors(batch, wanted)[-1]
        shares = Shares(runners or 0, copies, batch // copies)
    for key, count in (("runners", shares.runners), ("learners", config.cluster.learners)):
        if count > shares.num_envs:
            raise Refusal(
                f"cluster.{key}={count} is more than the {shares.num_envs} copies of the environment, so some would "
                f"be idle. Lower it, or raise env.copies to a divisor of algo.batch_size={batch}."
            )
    needed = local_cpus(config.cluster, shares.runners)
    require_cpus(needed, "The run's runners and learners", "cluster.runners or cluster.learners")
    return shares


def _one_copy_each(batch: int, copies: int | None, runners: int | None, spare: int) -> Shares:
    if runners is None:
        runners = copies or _divisors(batch, max(1, min(spare, batch // SHORTEST_ROLLOUT)))[-1]
        runners = 0 if runners == 1 else runners
    count = max(runners, 1)
    if copies not in (None, count):
        raise Refusal(
            f"This simulator allows one copy per process, so env.copies={copies} needs as many runners. "
            f"Use cluster.runners={copies}, or env.copies=null."
        )
    if batch % count:
        raise Refusal(
            f"algo.batch_size={batch} does not divide among {count} runners of one copy each. Use "
            f"cluster.runners={_divisors(batch, count)[-1]}, or algo.batch_size={-(-batch // count) * count}."
        )
    return Shares(runners, count, batch // count)


def _divisors(number: int, at_most: int) -> list[int]:
    return [divisor for divisor in range(1, min(number, at_most) + 1) if number % divisor == 0]
