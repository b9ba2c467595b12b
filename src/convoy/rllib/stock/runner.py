"""RLlib's multi-agent runner, with Convoy's seeds and watchdog, and with errors that come straight out."""

from collections.abc import Callable
from typing import Any

import torch
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner

from convoy.cluster.signals import interruptible
from convoy.cluster.watchdog import watchdog
from convoy.data.episodes import Episode
from convoy.rllib.relay import Failure
from convoy.rllib.stock.checks import StockPlan
from convoy.rllib.stock.env import TranslatedEnv
from convoy.rllib.stock.settings import quieten_rllib
from convoy.seeds import Stream, derive, seed_globals


class StockRunner(MultiAgentEnvRunner):
    def __init__(self, config: Any, **kwargs: Any) -> None:
        if kwargs.get("worker_index"):
            quieten_rllib()
            torch.set_num_threads(1)
        super().__init__(config, **kwargs)
        self.plan: StockPlan = config.env_config["plan"]
        self.resumed_at = 0  # env steps
        self.sampling = False  # stays true if sampling is cut short
        self._heartbeat: Callable[[], None] = lambda: None
        for env_id, env in enumerate(self._copies()):
            env.env_factory = env.env_factory.at(worker=self.worker_index, first_copy=env_id)

    def sample(self, **arguments: Any) -> Any:
        self.sampling = True
        try:
            with interruptible(), watchdog(self.plan.config.limits.hang_seconds) as self._heartbeat:
                episodes = super().sample(**arguments)
        except Exception as error:
            if self.worker_index:
                Failure.of(error).raise_here()
            raise
        self.sampling = False
        for episode in episodes:
            # A cut leaves a reward pending for an agent that has yet to act, and RLlib's replay then raises KeyError.
            for agent in episode._hanging_rewards_end.keys() - episode._hanging_actions_end.keys():
                del episode._hanging_rewards_end[agent]
        return episodes

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """RLlib would end the process on an exception, and the driver would learn only that it had died."""
        return func(self, *args, **kwargs)

    def collect(self) -> tuple[int, list[Episode]]:
        """The env steps taken and the episodes ended since the last call."""
        envs = self._copies()
        steps, episodes = sum(env.steps for env in envs), [episode for env in envs for episode in env.episodes]
        for env in envs:
            env.steps, env.episodes = 0, []
        return steps, episodes

    def _copies(self) -> list[TranslatedEnv]:
        return [view.unwrapped.batch_env for view in self.env.envs] if self.env else []

    def _try_env_reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """RLlib would seed copies by counting up from the run's seed, so that runs and runners share episodes."""
        if seed is None:
            return self.env.reset()
        run_seed, number = self.plan.config.seed, max(self.worker_index - 1, 0)
        env_ids = self.plan.shares.env_ids(number)
        seeds = [derive(run_seed, Stream.TRAINING_EPISODES, env_id, self.resumed_at) for env_id in env_ids]
        seed_globals(seeds)
        torch.default_generator.manual_seed(derive(run_seed, Stream.ACTIONS, number, self.resumed_at))
        return self.env.reset(seed=seeds)

    def _try_env_step(self, actions: Any) -> Any:
        """RLlib would log an error and raise an empty one in its place."""
        self._heartbeat()
        return self.env.step(actions)
