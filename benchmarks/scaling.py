"""Measures the terms of an iteration on SUMO, checks their model against real runs, and estimates larger clusters.

Needs two idle cores. Further arguments are overrides, such as env.map=cologne8. docs/clusters.md has the method.
Exits with 1 if the model misses a run by over a fifth, or if no estimate keeps 64 runners 80% busy.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import convoy
from convoy.cluster.quiet import quieten_libraries
from convoy.cluster.ray_session import ray_session
from convoy.config.schema import validate
from convoy.planning.planner import make_plan
from convoy.rllib.engine import TrainerEngine
from convoy.rllib.learner import ConvoyLearner
from convoy.rllib.transfers import fetch_share
from measure import print_head, print_row

STEPS = 60  # of each runner in an iteration
ROUNDS = 12  # two whole episodes, since a step's cost grows with the traffic
RUNS = ((1, 0), (2, 0), (1, 1))  # runners and lag, as far as two cores go
CLUSTERS = ((16, 1, 0), (16, 1, 1), (64, 1, 0), (64, 2, 1), (64, 4, 1), (256, 8, 1))  # runners, learners and lag


class Terms(NamedTuple):
    """In seconds."""

    sampling: dict[int, float]  # until every runner has answered, with one and with two
    call: float  # of the driver's processor, for each runner
    update: dict[tuple[int, int], float]  # of one learner, with fetching, by its number of rollouts and the lag
    exchange: float  # that a second learner adds to an update

    def iteration(self, runners: int, learners: int, lag: int) -> tuple[float, float]:
        """The seconds of sampling, and of all the rest."""
        rest = runners * self.call + self.update[runners // learners, lag] + (learners - 1) * self.exchange
        return self.sampling[min(runners, 2)], rest

    def seconds(self, runners: int, learners: int, lag: int) -> float:
        return (max if lag else sum)(self.iteration(runners, learners, lag))


@contextmanager
def running(overrides: list[str], runners: int, learners: int = 0, lag: int = 0) -> Iterator[Any]:
    """An Algorithm that has taken its first iteration. It hardly learns, so that the traffic is alike in all."""
    size = f"cluster.runners={runners}", f"algo.batch_size={max(runners, 1) * STEPS}"
    keys = "env=sumo", "algo=ppo", *overrides, *size, f"algo.lag={lag}", "algo.lr=1e-12"
    plan = make_plan(validate(convoy.compose(*keys)))
    # Added after the check, which would ask for a runner for each learner, and so for four cores.
    plan = replace(plan, config=validate(convoy.compose(*keys, f"cluster.learners={learners}")))
    with ray_session(plan.config.cluster, runners), closing(TrainerEngine(plan)) as engine:
        engine.iterate()
        yield engine.algorithm


def timed(function: Callable[..., Any], *arguments: Any, repeats: int = 3) -> float:
    def once() -> float:
        started = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def measure(overrides: list[str]) -> tuple[Terms, dict[tuple[int, int], float]]:
    """The terms, each by itself; and the seconds of an iteration in each of `RUNS`."""
    sampling, update, real = {}, {}, {}
    wanted = {(runners // learners, lag) for runners, learners, lag in CLUSTERS} | set(RUNS)
    for runners, lag in RUNS:
        with running(overrides, runners, lag=lag) as algorithm:
            real[runners, lag] = timed(lambda: [algorithm.train() for _ in range(ROUNDS)], repeats=1) / ROUNDS
            group, weights = algorithm.env_runner_group, algorithm.on_first_learner(ConvoyLearner.actor_weights)
            (ref, _), *_ = group.collect(weights, 0)
            if runners == 1:
                for count in (count for count, its_lag in wanted if its_lag == lag):
                    update[count, lag] = timed(algorithm.on_learners, ConvoyLearner.update_from, [([ref] * count, 0)])
            if not lag:
                wall, processor = time.perf_counter(), time.thread_time()
                for _ in range(ROUNDS):
                    group.collect(weights, 0)
                sampling[runners] = (time.perf_counter() - wall) / ROUNDS
                call = (time.thread_time() - processor) / ROUNDS / runners
                rollout = fetch_share([group.collect(weights, 0)[0][0]], 0, 1)
    with running(overrides, 0, learners=2) as algorithm:
        together = timed(algorithm.on_learners, ConvoyLearner.update, [(rollout, 0)] * 2, repeats=9)
    return Terms(sampling, call, update, together - update[1, 0]), real


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    quieten_libraries()
    terms, real = measure(parser.parse_args().overrides)
    print(f"c is {1e3 * terms.call:.1f} ms, and A is {terms.exchange:.2f} s.")

    print_head("Runners", "Lag", "Predicted env steps/s", "Measured")
    for (runners, lag), seconds in real.items():
        print_row(
            runners, lag, *(f"{runners * STEPS / each:.0f}" for each in (terms.seconds(runners, 1, lag), seconds))
        )
    predicts = all(abs(terms.seconds(runners, 1, lag) / seconds - 1) <= 0.2 for (runners, lag), seconds in real.items())

    print_head("Runners", "Learners", "Lag", "S", "The rest", "Env steps/s", "Runners busy")
    busy = {}
    for cluster in CLUSTERS:
        parts, seconds = terms.iteration(*cluster), terms.seconds(*cluster)
        busy[cluster] = parts[0] / seconds
        speed = cluster[0] * STEPS / seconds
        print_row(*cluster, *(f"{part:.2f} s" for part in parts), f"{speed:,.0f}", f"{busy[cluster]:.0%}")
    return int(not predicts or max(share for cluster, share in busy.items() if cluster[0] == 64) < 0.8)


if __name__ == "__main__":
    sys.exit(main())
