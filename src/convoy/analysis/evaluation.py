"""Plays whole episodes on given seeds, with a checkpoint's policy or with a baseline."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convoy.adapters.build import EnvRecipe
from convoy.adapters.random_actions import random_controller
from convoy.algorithms.episodes import Episode, Scorekeeper
from convoy.cluster.processes import separate_processes
from convoy.cluster.resources import cores
from convoy.cluster.signals import interruptible
from convoy.cluster.watchdog import watchdog
from convoy.plan import Plan
from convoy.runs.scores import result_of
from convoy.seeds import borrowed_globals
from convoy_envs.batch_env import BatchEnv, Controller

Contender = Path | str  # a checkpoint's folder, or a baseline's name

MOST_PROCESSES = 16


@dataclass(frozen=True)
class Match:
    """One contender on a batch of seeds, in a form that another process can play."""

    recipe: EnvRecipe
    contender: Contender
    seeds: Sequence[int]
    greedy: bool
    max_steps: int
    hang_seconds: float | None
    folder: Path | None  # for the environment's own files

    def play(self) -> list[Episode]:
        """The first episode of each seed."""
        recipe = self.recipe.unwrapped() if isinstance(self.contender, str) else self.recipe
        with (
            watchdog(self.hang_seconds) as heartbeat,
            borrowed_globals(self.seeds),
            closing(recipe.for_evaluation(len(self.seeds), self.folder)) as env,
        ):
            control = self.controller(env)
            scorekeeper = Scorekeeper(env.copies, len(env.spec.agents))
            episodes: dict[int, Episode] = {}
            step = env.reset(self.seeds)
            for _ in range(self.max_steps):
                heartbeat()
                step = env.step(control(step))
                episodes = scorekeeper.record(step) | episodes
                if len(episodes) == env.copies:
                    break
        return [episodes.get(copy) or scorekeeper.close(copy, {"cut_short": 1.0}) for copy in range(env.copies)]

    def controller(self, env: BatchEnv) -> Controller:
        if isinstance(self.contender, str):
            return (
                random_controller(env.spec, self.seeds) if self.contender == "random" else env.baseline(self.contender)
            )
        import torch  # not for baselines, so that their processes start sooner

        from convoy.analysis.saved import open_policy

        torch.default_generator.manual_seed(self.seeds[0])
        return open_policy(self.contender, trust=True).controller(env.copies, self.greedy)


class Evaluator:
    def __init__(self, plan: Plan, pool: Executor | None) -> None:
        self.plan, self._pool = plan, pool

    def compare(
        self, contenders: Mapping[str, Contender], seeds: Sequence[int], folder: Path | None = None
    ) -> dict[str, dict[str, Any]]:
        """Each contender's result on the same seeds. A policy's episodes may leave files in `folder`."""
        plan, config = self.plan, self.plan.config
        size = 1 if self._pool else plan.shares.copies
        settings = config.eval.greedy, config.eval.max_steps, config.limits.hang_seconds
        matches = [
            (
                name,
                Match(
                    plan.recipe, who, seeds[start : start + size], *settings, None if isinstance(who, str) else folder
                ),
            )
            for name, who in contenders.items()
            for start in range(0, len(seeds), size)
        ]
        episodes: dict[str, list[Episode]] = {name: [] for name in contenders}
        with interruptible():
            played = (self._pool.map if self._pool else map)(Match.play, [match for _, match in matches])
            for (name, _), batch in zip(matches, played, strict=True):
                episodes[name] += batch
        return {name: result_of(played, plan.spec.agents, plan.grouping) for name, played in episodes.items()}


@contextmanager
def evaluating(plan: Plan) -> Iterator[Evaluator]:
    """A simulator that allows one copy per process is evaluated in processes of its own."""
    if not plan.recipe.one_per_process:
        yield Evaluator(plan, None)
        return
    with separate_processes(min(cores(), MOST_PROCESSES)) as pool:
        yield Evaluator(plan, pool)
