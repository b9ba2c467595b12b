"""The RLlib Algorithm that runs every one of Convoy's trainers: sample on the runners, update on the learners."""

import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from convoy.algorithms.rollout import Rollout, join
from convoy.cluster.signals import interruptible
from convoy.engine import Iteration
from convoy.plan import Plan
from convoy.rllib.learner import DenseLearner, DenseModule
from convoy.rllib.relay import Failure
from convoy.rllib.runner import DenseRunner, Sample

PATIENCE_SECONDS = 120  # for a runner to come back when none is left
MOST_LOST_ROUNDS = 3  # in a row in which every runner died


class ConvoyConfig(AlgorithmConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or ConvoyAlgorithm)
        self.plan: Plan | None = None
        self.env_runner_cls = DenseRunner
        placeholder: spaces.Space[Any] = spaces.Discrete(1)  # RLlib wants spaces; the plan has the real ones
        self.observation_space = self.action_space = placeholder
        self.create_local_env_runner = False
        self.merge_env_runner_states = self.broadcast_env_runner_states = False
        self._dont_auto_sync_env_runner_states = True
        self.log_sys_usage = False
        self.env_runner_health_probe_timeout_s = 0.1  # training goes on while a runner restarts

    def following(self, plan: Plan) -> "ConvoyConfig":
        self.plan, cluster = plan, plan.config.cluster
        self._is_online = plan.shares.runners > 0  # else RLlib builds no runner group, and needs no Ray
        self.env_runners(num_env_runners=plan.shares.runners)
        self.learners(num_learners=cluster.learners, num_gpus_per_learner=cluster.gpus_per_learner)
        return self

    def get_default_learner_class(self) -> type:
        return DenseLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(DenseModule, self.observation_space, self.action_space, model_config={"plan": self.plan})


class ConvoyAlgorithm(Algorithm):
    """After `train()`, `latest` holds the iteration's episodes and figures."""

    @classmethod
    def get_default_config(cls) -> ConvoyConfig:
        return ConvoyConfig()

    def setup(self, config: ConvoyConfig) -> None:
        super().setup(config)
        self.env_steps = 0
        self.mid_update = False
        self._driver_runner = None if self.env_runner_group else DenseRunner(config=self.config)

    def training_step(self) -> None:
        started = time.perf_counter()
        weights = self.on_learners(DenseLearner.actor_weights)[0]
        with interruptible():
            samples = self._sample(weights=weights, env_steps=self.env_steps)
        rollout = join([rollout for rollout, _ in samples])
        sampled = time.perf_counter()

        self.mid_update = True
        batches = [{"rollout": share} for share in self.shares_of(rollout)]
        figures = self.learner_group.update(batches=batches, env_steps=self.env_steps)[0]
        self.mid_update = False

        taken = rollout.copies * self.config.plan.shares.steps
        self.env_steps += taken
        figures |= {"time/sample": sampled - started, "time/update": time.perf_counter() - sampled}
        figures |= {"runners": len(samples)} if self.env_runner_group else {}
        self.latest = Iteration(taken, [episode for _, episodes in samples for episode in episodes], figures)

    def shares_of(self, rollout: Rollout) -> list[Rollout]:
        """One for each learner, split by copy; RLlib would split by time."""
        learners = self.config.num_learners
        if learners <= 1:
            return [rollout]
        copies = torch.arange(max(rollout.copies, learners)) % rollout.copies  # lost runners can leave too few
        return [rollout.columns(index) for index in copies.tensor_split(learners)]

    def on_learners(self, function: Callable[[DenseLearner], Any]) -> list[Any]:
        """Call `function` on each learner. Unlike RLlib, raise what it raises."""
        results = list(self.learner_group.foreach_learner(function))
        for result in results:
            if not result.ok:
                raise result.get()
        return [result.get() for result in results]

    def _sample(self, **arguments: Any) -> list[Sample]:
        if self._driver_runner:
            return [self._driver_runner.sample(**arguments)]
        group = self.env_runner_group
        for _ in range(MOST_LOST_ROUNDS):
            if not group.num_healthy_remote_workers():
                group.probe_unhealthy_env_runners(timeout_seconds=PATIENCE_SECONDS)
            results = group.foreach_env_runner(
                lambda runner: runner.sample_or_failure(**arguments), local_env_runner=False, timeout_seconds=None
            )
            for result in results:
                if isinstance(result, Failure):
                    result.raise_here()
            if results:
                return list(results)
        raise RuntimeError(f"Every runner died or hung, {MOST_LOST_ROUNDS} times in a row. Their output is above.")

    def restore_env_runners(self, env_runner_group: Any) -> list[int]:
        """A restarted runner needs no state from us, so it is only marked healthy."""
        if env_runner_group:
            env_runner_group.probe_unhealthy_env_runners()
        return []

    def cleanup(self) -> None:
        if self._driver_runner:
            self._driver_runner.stop()
        if group := self.env_runner_group:
            # RLlib would wait for a runner that is in the middle of a slow rollout.
            group.foreach_env_runner(lambda runner: runner.stop(), local_env_runner=False, timeout_seconds=3)
            group._worker_manager.clear()
        self.learner_group.shutdown()

    def _setup_logdir(self) -> None:
        self._logdir = tempfile.gettempdir()  # nothing is written there; RLlib would make a folder in ~/ray_results
