"""One runner's share of the environments, with the actors that play them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from convoy.adapters.batching.array_view import ArrayView
from convoy.adapters.calls import EnvCall
from convoy.cluster.watchdog import watchdog
from convoy.data.episodes import Episode
from convoy.data.logs.dataset import Dataset
from convoy.data.rollout import Rollout
from convoy.planning.plan import Plan
from convoy.sampling.league import CHANCES, League
from convoy.sampling.logged import LoggedEnv, LoggedSampler
from convoy.sampling.opponents import Opponents
from convoy.sampling.sampler import Sampler
from convoy.seeds import Stream, derive, seed_globals
from convoy_envs.batch_env import BatchEnv
from convoy_envs.noise import fold
from convoy_envs.tensor_env import TensorEnv

COMPILING_SECONDS = 600  # that the first step may take beyond limits.hang_seconds


class RolloutWorker:
    """`index` is 0 in the driver, and counts from 1 in runners.

    `device` is where a `TensorEnv` runs. Any other environment runs on the CPU, and so do its actors.
    """

    def __init__(self, plan: Plan, index: int = 0, device: torch.device | str = "cpu") -> None:
        self.plan, self._index, self._device = plan, index, torch.device(device)
        self._number = max(index - 1, 0)
        self._env_ids = plan.shares.env_ids(self._number)  # among those of all runners
        self._trainer_class, self.actors = plan.trainer_class(), plan.actors()
        self._league = League(plan.config.opponents, self.actors.layout) if plan.config.opponents.share else None
        self._seating = self._league or self._trainer_class  # both have the hooks for frozen opponents
        self._opponent_count = self._seating.opponent_count(plan.config.algo)
        self.env: BatchEnv | None = None
        self._stage: int | None = None  # of `env.schedule`, which that was built for
        self._calls_made = 0  # on it
        self._sampler: Sampler | None = None
        self._opponents: Opponents | None = None

    def sample(
        self, weights: Mapping[str, Tensor], env_steps: int, calls: Sequence[EnvCall] = ()
    ) -> tuple[Rollout, list[Episode]]:
        """One iteration's share. `weights` has those of the actors, and of any opponents."""
        config, self._env_steps = self.plan.config, env_steps
        self.catch_up(env_steps, calls)
        self.actors.load_state_dict({name: weights[name] for name in self.actors.state_dict()})
        patience = config.limits.hang_seconds
        if patience and self.plan.compiles and not self._sampler:
            patience += COMPILING_SECONDS
        with watchdog(patience) as heartbeat:
            if self._sampler is None or config.algo.whole_episodes:  # type: ignore[attr-defined]
                self._sampler = self._new_sampler(self._seeds(env_steps))
            heartbeat()
            if self._opponents:
                self._opponents.load(weights)
            if self._league:
                self._league.chances = weights[CHANCES]
            # The global generator is for opponents, and for a head that draws its own noise.
            torch.default_generator.manual_seed(derive(config.seed, Stream.ACTIONS, self._number, env_steps))
            keys = fold(torch.tensor(derive(config.seed, Stream.ACTIONS, env_steps)), torch.tensor(self._env_ids))
            exploration = self._trainer_class.exploration(config.algo, env_steps)
            return self._sampler.sample(self.plan.shares.steps, exploration, heartbeat, keys)

    def catch_up(self, env_steps: int, calls: Sequence[EnvCall]) -> list[Any]:
        """Build the environment of this stage, and make the `calls` that it has not had. Returns the last's results."""
        results: list[Any] = []
        stage = sum(start <= env_steps for start in self.plan.env_factory.schedule.starts)
        if stage == self._stage and len(calls) <= self._calls_made:
            return results
        with watchdog(self.plan.config.limits.hang_seconds) as heartbeat:
            if stage != self._stage:
                self.close()
                self.env = self._new_env(env_steps)
                self._stage, self._calls_made, self._sampler = stage, 0, None
            for call in calls[self._calls_made :]:
                heartbeat()
                results = call.on(self.env)
                self._calls_made += 1
        return results

    def close(self) -> None:
        if self.env is not None:
            self.env.close()

    def _seeds(self, env_steps: int) -> list[int]:
        """`env_steps` is in them so that a resumed run, or a replaced runner, does not replay its episodes."""
        return [derive(self.plan.config.seed, Stream.TRAINING_EPISODES, env, env_steps) for env in self._env_ids]

    def _new_env(self, env_steps: int) -> BatchEnv:
        seed_globals(self._seeds(env_steps))
        if (path := self.plan.config.dataset) is not None:
            dataset = Dataset(path, self.plan.spec, self.plan.uses_state)
            return LoggedEnv(len(self._env_ids), dataset, self.plan.config.algo.whole_episodes)  # type: ignore[attr-defined]
        env_factory = self.plan.env_factory.after(env_steps).at(worker=self._index)
        env = env_factory.for_training(len(self._env_ids), self.plan.spec, self.plan.uses_state)
        if not isinstance(env, TensorEnv):
            return env
        return ArrayView(env) if self._opponent_count else env.to(self._device)  # opponents play in NumPy

    def _new_sampler(self, seeds: list[int]) -> Sampler:
        plan, env = self.plan, self.env
        assert env is not None
        device = env.device if isinstance(env, TensorEnv) else "cpu"
        torch.default_generator.manual_seed(seeds[0])  # an environment may draw from it as it resets
        if self._opponent_count:
            fixed = [controller(env, seeds) for controller in plan.fixed_opponents if self._league]
            self._opponents = Opponents(self.actors, self._opponent_count, fixed, len(seeds), self._draw_seats)
        actors, compiler, whole = self.actors.to(device), plan.compiler(device), plan.config.algo.whole_episodes  # type: ignore[attr-defined]
        kind = LoggedSampler if isinstance(env, LoggedEnv) else Sampler
        return kind(env, actors, seeds, plan.uses_state, plan.paid_alike, self._opponents, compiler, whole)

    def _draw_seats(self) -> Tensor:
        return self._seating.draw_seats(self.plan.config.algo, self.actors.layout, self._env_steps)
