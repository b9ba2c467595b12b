"""The RLlib Algorithm that runs every one of Convoy's trainers: sample on the runners, update on the learners."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ray
import torch
from gymnasium import spaces
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from convoy.adapters.calls import EnvCall
from convoy.cluster.signals import interruptible
from convoy.data.episodes import Episode
from convoy.data.rollout import Rollout
from convoy.planning.engine import Iteration
from convoy.planning.plan import Plan
from convoy.rllib import relay
from convoy.rllib.learner import ConvoyLearner, ConvoyModule
from convoy.rllib.logdir import WithoutLogdir
from convoy.rllib.placement import placing_learners
from convoy.rllib.runners import MOST_LOST_ROUNDS, ConvoyEnvRunner, ConvoyEnvRunnerGroup
from convoy.rllib.transfers import envs_of_learners
from convoy.runs.console import say
from convoy.sampling.league import League
from convoy.sampling.worker import RolloutWorker
from convoy_envs.trees import map_tree


class ConvoyConfig(AlgorithmConfig):
    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or ConvoyAlgorithm)
        self.plan: Plan | None = None
        self.env_runner_cls = ConvoyEnvRunner
        placeholder: spaces.Space[Any] = spaces.Discrete(1)  # RLlib wants spaces; the plan has the real ones
        self.observation_space = self.action_space = placeholder
        self._is_online = False  # RLlib then builds no runner group, and needs no Ray; `setup` adds ours
        self._dont_auto_sync_env_runner_states = True
        self.validate_env_runners_after_construction = False  # runners start while the learners do
        self.log_sys_usage = False

    def following(self, plan: Plan) -> "ConvoyConfig":
        self.plan, cluster = plan, plan.config.cluster
        self.env_runners(num_env_runners=plan.shares.runners)
        self.learners(num_learners=cluster.learners, num_gpus_per_learner=cluster.gpus_per_learner)
        return self

    def get_default_learner_class(self) -> type:
        return ConvoyLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(ConvoyModule, self.observation_space, self.action_space, model_config={"plan": self.plan})

    def build_learner_group(self, **arguments: Any) -> Any:
        assert self.plan is not None
        with placing_learners(self.plan.config.cluster):
            return super().build_learner_group(**arguments)


class _Batch(NamedTuple):
    update: Callable[..., Any]  # the learners' method that takes these shares
    shares: Sequence[Any]  # by learner
    num_envs: int
    episodes: list[Episode]
    metrics: dict[str, float]


class ConvoyAlgorithm(WithoutLogdir, Algorithm):
    """After `train()`, `latest` holds the iteration's episodes and metrics."""

    @classmethod
    def get_default_config(cls) -> ConvoyConfig:
        return ConvoyConfig()

    def setup(self, config: ConvoyConfig) -> None:
        runners = ConvoyEnvRunnerGroup(self.config) if self.config.num_env_runners else None
        super().setup(config)
        if runners:
            runners.wait_until_up()
        self.env_runner_group = runners
        device = self.on_first_learner(lambda learner: learner.trainer.device) if self.learner_group.is_local else "cpu"
        self._local_worker = None if runners else RolloutWorker(self.config.plan, device=device)
        self._older_weights: dict[str, torch.Tensor] = {}
        self._env_calls: Sequence[EnvCall] = ()
        self.league = League(self.config.plan.config.opponents, self.config.plan.layout())
        self.env_steps = 0
        self.mid_update = False

    def training_step(self) -> None:
        started, plan = time.perf_counter(), self.config.plan
        weights = self.league.with_opponents(self.on_first_learner(ConvoyLearner.sampling_weights), self.env_steps)
        for _ in range(MOST_LOST_ROUNDS):
            with interruptible():
                batch = self._sample_here(weights) if self._local_worker else self._collect(weights)
            sampled = time.perf_counter()
            self.mid_update = True
            metrics = self.on_learners(batch.update, [(share, self.env_steps) for share in batch.shares])[0]
            self.mid_update = False
            if metrics is not None:
                break
            say("A rollout was lost with its node, so the batch is sampled again.")
        else:
            raise RuntimeError(f"A rollout was lost before the learners had it, {MOST_LOST_ROUNDS} times in a row.")
        taken = batch.num_envs * plan.shares.steps
        if plan.config.algo.whole_episodes:
            taken = sum(episode.length for episode in batch.episodes) or taken  # a dataset reports no episodes
        self.env_steps += taken
        metrics |= {"time/sample": sampled - started, "time/update": time.perf_counter() - sampled}
        self.latest = Iteration(taken, batch.episodes, metrics | batch.metrics | self.league.record(batch.episodes))

    def _sample_here(self, weights: dict[str, torch.Tensor]) -> _Batch:
        assert self._local_worker is not None
        if self.config.plan.config.algo.lag:  # it overlaps nothing here, but gives the result that runners give
            weights, self._older_weights = self._older_weights or weights, map_tree(torch.clone, weights)
        rollout, episodes = self._local_worker.sample(weights, self.env_steps, self._env_calls)
        return _Batch(ConvoyLearner.update, self.shares_of(rollout), rollout.num_envs, episodes, {})

    def _collect(self, weights: dict[str, torch.Tensor]) -> _Batch:
        assert self.env_runner_group is not None
        algo = self.config.plan.config.algo
        collected = self.env_runner_group.collect(weights, self.env_steps, algo.lag * algo.batch_size)
        refs, reports = zip(*collected, strict=True)
        busy, idle = sum(it.busy_seconds for it in reports), sum(it.idle_seconds for it in reports)
        metrics = {"runners": len(reports), "time/runners_busy": busy / (busy + idle)}
        shares, episodes = [refs] * max(self.config.num_learners, 1), [one for it in reports for one in it.episodes]
        return _Batch(ConvoyLearner.update_from, shares, sum(it.num_envs for it in reports), episodes, metrics)

    def call_envs(self, calls: Sequence[EnvCall]) -> list[Any]:
        """`calls` are all of the run so far. Each copy gets those that it lacks, and the last one's results return."""
        self._env_calls, runners = calls, self._local_worker or self.env_runner_group
        assert runners is not None
        with interruptible():
            return runners.catch_up(self.env_steps, calls)

    def shares_of(self, rollout: Rollout) -> list[Rollout]:
        """One for each learner."""
        learners = self.config.num_learners
        return list(map(rollout.columns, envs_of_learners(rollout.num_envs, learners))) if learners > 1 else [rollout]

    def on_learners(self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]] = ()) -> list[Any]:
        """Call `function` on one learner for each tuple in `arguments`, or on all learners if there is none.

        It raises at the first failure. RLlib would wait for every learner, while the others wait for the failed one.
        """
        group = self.learner_group
        arguments = arguments or [()] * max(self.config.num_learners, 1)
        if group.is_local:
            return [function(group._learner, *own) for own in arguments]
        calls = [relay.call(learner, function, *own) for learner, own in zip(group._workers, arguments, strict=False)]
        results = {}
        for rank, answer in relay.answers(calls):
            if isinstance(answer, ray.exceptions.RayError):
                raise RuntimeError(f"Learner {rank} was lost, and the run cannot go on without it. {answer}")
            results[rank] = answer
        return [results[rank] for rank in sorted(results)]

    def on_first_learner(self, function: Callable[[ConvoyLearner], Any]) -> Any:
        """For what is the same on all."""
        return self.on_learners(function, [()])[0]

    def get_auto_filled_metrics(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}  # RLlib's hold a deep copy of the config, at each iteration

    def restore_env_runners(self, env_runner_group: Any) -> list[int]:
        return []  # our runner group restarts them itself, and they need no state

    def cleanup(self) -> None:
        if self.learner_group.is_remote:  # do not wait, since some may be blocked on one that failed
            self.learner_group._backend_executor.shutdown(graceful_termination=False)
        super().cleanup()
        if self._local_worker:
            self._local_worker.close()
