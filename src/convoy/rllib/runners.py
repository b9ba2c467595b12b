"""The remote runners, each an EnvRunner around a `RolloutWorker`.

They are spread over the nodes, and training goes on while a dead one is replaced.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import ray
import torch
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from torch import Tensor

from convoy.adapters.calls import EnvCall
from convoy.cluster.quiet import quieten_libraries
from convoy.data.episodes import Episode
from convoy.rllib import relay
from convoy.rllib.transfers import RolloutRef, as_arrays, as_tensors
from convoy.runs.console import say
from convoy.sampling.worker import RolloutWorker
from convoy_envs.trees import Tree

PATIENCE_SECONDS = 120  # for runners to start, and for one to come back when none is left
MOST_LOST_ROUNDS = 3  # in a row in which every runner died
JITTER_SECONDS = 0.05  # a delay that does not make a runner slow
CLOSING_SECONDS = 3  # for environments to close; a runner may be deep in a slow rollout

Order = tuple[Any, Tree, Sequence[EnvCall]]  # a reference to the plan, the weights, and the callbacks' calls


class Delivery(NamedTuple):
    """What the driver hears of a rollout."""

    num_envs: int
    episodes: list[Episode]
    busy_seconds: float
    idle_seconds: float  # since the runner's rollout before


class ConvoyEnvRunner(EnvRunner):
    """It has no state but the weights. They come with each call, since RLlib's own sync can drop them."""

    def __init__(self, *, config: Any, worker_index: int) -> None:
        super().__init__(config=config, worker_index=worker_index)
        quieten_libraries()
        torch.set_num_threads(1)
        self._worker: RolloutWorker | None = None
        self._finished_at: float | None = None  # its latest rollout

    def sample(self, order: Order, env_steps: int) -> tuple[Delivery, Tree]:
        plan_reference, weights, calls = order
        worker, started = self._worker_for(plan_reference), time.perf_counter()
        rollout, episodes = worker.sample(as_tensors(weights), env_steps, calls)
        waited, self._finished_at = started - (self._finished_at or started), time.perf_counter()
        return Delivery(rollout.num_envs, episodes, self._finished_at - started, waited), as_arrays(rollout)

    def catch_up(self, order: Order, env_steps: int) -> list[Any]:
        plan_reference, _, calls = order
        return self._worker_for(plan_reference).catch_up(env_steps, calls)

    def stop(self) -> None:
        if self._worker:
            self._worker.close()

    def _worker_for(self, plan_reference: Any) -> RolloutWorker:
        self._worker = self._worker or RolloutWorker(ray.get(plan_reference), self.worker_index)
        return self._worker

    # What RLlib asks of every runner.

    def assert_healthy(self) -> None:
        pass

    def get_spaces(self) -> dict[str, Any]:
        return {INPUT_ENV_SPACES: (self.config.observation_space, self.config.action_space)}

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass


class ConvoyEnvRunnerGroup(EnvRunnerGroup):
    def __init__(self, config: Any) -> None:
        # Ray can restart an actor only from small arguments passed by value, so the plan comes with the calls.
        bare = config.copy(copy_frozen=False)
        bare.plan = None
        super().__init__(config=bare, local_env_runner=False)
        self._plan = ray.put(config.plan)
        self._runners = list(self._worker_manager.actors().values())
        self._lost: dict[int, Any] = {}  # by runner, a call that returns once it is back
        self._queues: list[list[Any]] = [[] for _ in self._runners]  # of each, the references of its ordered rollouts
        self._calls: Sequence[EnvCall] = ()  # all so far, which a runner that was replaced makes again
        self._has_begun = False  # the first rollout includes building the environment, so none is late for it

    def _make_worker(self, *, worker_index: int, **_: Any) -> Any:
        # In a Tune trial, the placement group says where.
        placing = {} if ray.util.get_current_placement_group() else {"scheduling_strategy": "SPREAD"}
        actor = ray.remote(num_cpus=1, max_restarts=-1, **placing)(ConvoyEnvRunner)
        return actor.remote(config=self._remote_config, worker_index=worker_index)

    def wait_until_up(self) -> None:
        """Wait for the runners, so that their start does not count as training time. Late ones join when they can."""
        probes = [runner.ping.remote() for runner in self._runners]
        ready, _ = ray.wait(probes, num_returns=len(probes), timeout=PATIENCE_SECONDS)
        ray.get(ready)  # raises why one could not start
        self._lost = {number: probe for number, probe in enumerate(probes) if probe not in ready}

    def collect(self, weights: dict[str, Tensor], env_steps: int, ahead: int = 0) -> list[tuple[RolloutRef, Delivery]]:
        """Each runner's oldest rollout, which stays where it is.

        ahead: if above 0, each runner goes straight on to the rollout that starts so many env steps later.
        """
        order: Any = self._plan, as_arrays(weights), self._calls
        # Put in the store, weights are packed once, and travel once to each node.
        order = ray.put(order) if len(self._runners) > 1 or ahead else order
        for _ in range(MOST_LOST_ROUNDS):
            numbers = self._available()
            for number in numbers:
                queue = self._queues[number]
                for start in (env_steps, env_steps + ahead)[len(queue) : 2 if ahead else 1]:
                    queue.append(relay.call_for_two(self._runners[number], ConvoyEnvRunner.sample, order, start))
            if collected := self._wait_for(numbers):
                return collected
        raise RuntimeError(f"Every runner died or hung, {MOST_LOST_ROUNDS} times in a row. Their output is above.")

    def catch_up(self, env_steps: int, calls: Sequence[EnvCall]) -> list[Any]:
        """As a runner's, for those that are up, in their order."""
        self._calls, order = calls, (self._plan, None, calls)
        started = [
            relay.call(self._runners[number], ConvoyEnvRunner.catch_up, order, env_steps)
            for number in self._available()
        ]
        return [result for answer in map(relay.answer, started) if isinstance(answer, list) for result in answer]

    def _wait_for(self, numbers: list[int]) -> list[tuple[RolloutRef, Delivery]]:
        """Until all have delivered, or half have done their next rollout too. A slow one's then joins a later batch."""
        due = {self._queues[number][0][0]: number for number in numbers}
        further = {reference for number in numbers for reference, _ in self._queues[number][1:]}
        collected: dict[int, tuple[RolloutRef, Delivery]] = {}
        idle = 0
        while due:
            impatient = self._has_begun and bool(collected) and idle >= len(numbers) / 2
            ready, _ = ray.wait(list(due), timeout=impatient * JITTER_SECONDS)
            if impatient and not ready:
                break
            (reference,) = ready or ray.wait([*due, *further])[0]
            report = relay.answer(reference)
            if reference in further:
                further.remove(reference)
                idle += not isinstance(report, ray.exceptions.RayError)
            elif isinstance(report, ray.exceptions.RayError):
                say(f"Runner {due[reference]} was lost ({type(report).__name__}), and will be replaced.")
                self._ask_after(due.pop(reference))
            else:
                number = due.pop(reference)
                collected[number] = RolloutRef(self._queues[number].pop(0)[1], report.num_envs), report
        self._has_begun = True
        return [collected[number] for number in sorted(collected)]

    def stop(self) -> None:
        closing = [runner.stop.remote() for number, runner in enumerate(self._runners) if number not in self._lost]
        ray.wait(closing, num_returns=len(closing), timeout=CLOSING_SECONDS)
        self._worker_manager.clear()

    def _available(self) -> list[int]:
        """The numbers of the runners that are up. It waits only if none is."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            for number, probe in list(self._lost.items()):
                self._look_for(number, probe)
            if len(self._lost) < len(self._runners):
                return [number for number in range(len(self._runners)) if number not in self._lost]
            if time.monotonic() > deadline:
                raise RuntimeError(f"Every runner is lost, and none came back in {PATIENCE_SECONDS} seconds.")
            time.sleep(0.2)

    def _look_for(self, number: int, probe: Any) -> None:
        try:
            ray.get(probe, timeout=0)
        except ray.exceptions.GetTimeoutError:
            return
        except ray.exceptions.RayError:
            self._ask_after(number)
        else:
            del self._lost[number]
            say(f"Runner {number} is back.")

    def _ask_after(self, number: int) -> None:
        self._queues[number].clear()
        self._lost[number] = self._runners[number].ping.remote()
