"""Searches for the plan with the least delay, by CMA-ES (Hansen 2016). Each of its steps has seeds of its own."""

import math
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from convoy.runs.console import say
from convoy.traffic.timing.space import Draft, PlanSpace
from convoy.traffic.timing.trials import CITY, Plan, Trials
from convoy_envs.sumo.scenario.additional import logic_of, programs_as_xml
from convoy_envs.sumo.scenario.programs import Program

START_SEEDS, ROUND_SEEDS = range(1_000_000, 1_000_001), range(2_000_000, 3_000_000)
CHOOSING_SEEDS, FRESH_SEEDS = range(3_000_000, 3_000_003), range(4_000_000, 4_000_008)
LEAST_POPULATION = 12
CYCLES_TRIED = 4  # for the start, beside the city's and Webster's own
CLOSING_SIMULATIONS = 48  # about as much as choosing, the audit and the comparison take
SECONDS_BETWEEN_LINES = 20


class Budget(NamedTuple):
    seconds: float  # in all, with what follows the search
    rounds: int | None
    cores: int


class Search:
    def __init__(self, space: PlanSpace, trials: Trials, budget: Budget) -> None:
        self._space, self._trials, self._budget = space, trials, budget
        self._each = 0.0  # seconds that one more simulation takes

    def finalists(self, webster: Sequence[Program] | None) -> list[Plan]:
        """The best plans that it finds, the best first."""
        space = self._space
        start = self._start(webster)
        path = self._path_from(start)
        # The mean goes on wandering with the luck of the seeds, so its recent average is often better than its last.
        ends = [path[-1], np.mean(path[-len(path) // 4 :], axis=0), path[0]]
        plans = [self.plan_of(space.programs(space.moved(start, step))) for step in ends]
        plans = list(dict.fromkeys([*plans, *([self.plan_of(webster)] if webster else [])]))
        say(f"Choosing among {len(plans)} plans, on {len(CHOOSING_SEEDS)} new seeds.")
        costs = self._trials.costs(plans, CHOOSING_SEEDS)
        return [plans[index] for index in np.argsort(costs)]

    def plan_of(self, programs: Sequence[Program]) -> Plan:
        return programs_as_xml(map(logic_of, (plan.junction.id for plan in self._space.signals), programs))

    def _start(self, webster: Sequence[Program] | None) -> Draft:
        """The best of the city's splits and Webster's, each at its own cycle and at a few others."""
        space = self._space
        sources = {"the city's plan": space.of_the_city()} | ({"Webster's plan": space.of(webster)} if webster else {})
        others = np.linspace(space.cycles[0], space.cycles[-1], CYCLES_TRIED + 1)[1:]
        drafts = [
            (name, draft._replace(cycle=cycle))
            for name, draft in sources.items()
            for cycle in dict.fromkeys(map(space.nearest_cycle, (draft.cycle, *others)))
        ]
        city, *costs = self._costs([CITY, *(self.plan_of(space.programs(it)) for _, it in drafts)], START_SEEDS)
        name, draft = drafts[int(np.argmin(costs))]
        say(f"Starting from {name} at a cycle of {draft.cycle} s: {min(costs):.1f} s a person; today's is {city:.1f}.")
        return draft._replace(greens=space.of(space.programs(draft)).greens)

    def _path_from(self, start: Draft) -> list[np.ndarray]:
        """The optimiser's mean before each round and after the last, as steps from `start`."""
        with warnings.catch_warnings(action="ignore"):  # it complains if it cannot plot
            from cma import CMAEvolutionStrategy

        space, record, budget = self._space, self._trials.record, self._budget
        population = record.once("population", lambda: math.ceil(LEAST_POPULATION / budget.cores) * budget.cores)
        noise, (low, high) = np.random.default_rng(0), space.bounds_of_cycle(start)
        options = {
            "popsize": population,
            "bounds": [[low, -np.inf], [high, np.inf]],  # the last entry holds for all further coordinates
            "CMA_diagonal": True,  # there are too few simulations to learn more
            "CMA_mirrors": 1,  # steps come in opposite pairs, which shows the slope sooner
            "CMA_mirrormethod": 0,
            "randn": lambda *shape: noise.standard_normal(shape),
            "seed": np.nan,
            "verbose": -9,
        }
        optimiser = CMAEvolutionStrategy(np.zeros(space.size), 1.0, options)
        path, said_at = [np.zeros(space.size)], -np.inf
        for number, seed in enumerate(ROUND_SEEDS[: budget.rounds], 1):
            if budget.seconds - record.seconds < (population + CLOSING_SIMULATIONS) * self._each:
                break
            steps = optimiser.ask()
            costs = self._costs([self.plan_of(space.programs(space.moved(start, step))) for step in steps], [seed])
            optimiser.tell(steps, costs)
            path.append(np.array(optimiser.result.xfavorite))
            if not record.replaying and record.seconds - said_at >= SECONDS_BETWEEN_LINES:
                said_at, left = record.seconds, max(budget.seconds - record.seconds, 0)
                say(
                    f"round {number}  best {min(costs):.1f} s a person  median {np.median(costs):.1f} s  "
                    f"cycle {space.nearest_cycle(space.moved(start, path[-1]).cycle)} s  "
                    f"{timedelta(seconds=round(left))} left"
                )
        if len(path) == 1 and budget.rounds != 0:
            needed = (record.seconds + (10 * population + CLOSING_SIMULATIONS) * self._each) / 60
            say(f"There is no time to search. Ten rounds would need --minutes {math.ceil(needed)}.")
        return path

    def _costs(self, plans: Sequence[Plan], seeds: Sequence[int]) -> list[float]:
        before, costs = self._trials.record.seconds, self._trials.costs(plans, seeds)
        self._each = (self._trials.record.seconds - before) / len(set(plans))
        return costs
