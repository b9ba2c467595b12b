"""Who scored what: in each environment, and over all of them."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convoy.config.schema import ReportConfig
from convoy.reports.labels import Labels, differing_settings, split
from convoy.reports.records import Record
from convoy.reports.statistics import Estimate, Scores, normalised, pooled_iqm, probability_of_improvement
from convoy_envs.refusal import Refusal, suggest

MOST_GROUPS = 10  # in a figure, or in the table of who beats whom
VERSUS = "versus/return"
SUMS = {True: "with a team's shared reward counted once", False: "summed over the agents"}  # by `shared_reward`


class Entrant(NamedTuple):
    """A group of runs, or a baseline."""

    name: str
    is_baseline: bool = False


@dataclass(frozen=True)
class Contest:
    """The scores of the runs' best checkpoints in one environment, or the normalised ones in several."""

    title: str
    metric: str
    goal: str
    strata: dict[Entrant, list[Scores]]  # by environment, a score for each seed
    diverged: dict[Entrant, int] = field(default_factory=dict)  # how many of each one's scores are such runs'
    summed: str = ""  # which sum the metric is, if it is a return
    settings: dict[str, dict[str, str]] = field(default_factory=dict)  # by group, those in which the groups differ

    @property
    def sign(self) -> int:
        return 1 if self.goal == "max" else -1

    @cached_property
    def standings(self) -> dict[Entrant, Estimate]:
        """The interquartile means, best first."""
        estimates = {entrant: pooled_iqm(strata) for entrant, strata in self.strata.items()}
        return dict(sorted(estimates.items(), key=lambda entry: -self.sign * entry[1].value))

    @cached_property
    def shown(self) -> list[Entrant]:
        """The best groups and the baselines, best first."""
        groups = [entrant for entrant in self.standings if not entrant.is_baseline][:MOST_GROUPS]
        return [entrant for entrant in self.standings if entrant.is_baseline or entrant in groups]

    @cached_property
    def clear_winner(self) -> Entrant | None:
        """The best, if it has others beside it, all have intervals, and its own overlaps none of theirs."""
        (best, ours), *others = self.standings.items()
        bounds = [[self.sign * end for end in it[1:] if end is not None] for it in (ours, *dict(others).values())]
        return best if others and all(bounds) and min(bounds[0]) > max(map(max, bounds[1:])) else None

    @property
    def extremes(self) -> tuple[float, float]:
        """The worst score and the best."""
        seen = np.concatenate([self.scores(entrant) for entrant in self.strata])
        return (seen.min(), seen.max()) if self.goal == "max" else (seen.max(), seen.min())

    def scores(self, entrant: Entrant) -> Scores:
        return np.concatenate(self.strata[entrant])

    def beats(self, first: Entrant, second: Entrant) -> Estimate:
        ours, theirs = ([self.sign * scores for scores in self.strata[entrant]] for entrant in (first, second))
        return probability_of_improvement(ours, theirs)


@dataclass(frozen=True)
class Environment:
    groups: dict[str, list[Record]]  # finished or not
    contest: Contest

    @property
    def runs(self) -> list[Record]:
        return [run for group in self.groups.values() for run in group]

    @cached_property
    def scores(self) -> dict[Record, float]:
        """Of the runs that count."""
        return scores_of(self.runs, self.contest.metric, self.contest.goal)

    @property
    def scored(self) -> dict[str, list[Record]]:
        return _among(self.groups, self.scores)

    def curve(self, run: Record, of_evaluations: bool) -> Scores:
        """As `Record.from_the_start`. Where a run diverged, it falls to the run's score, unless it is worse already."""
        curve, sign = run.from_the_start(self.contest.metric, of_evaluations), self.contest.sign
        is_drawn = run in self.scores and not run.is_stored and (len(curve) or self._has_curves[of_evaluations])
        if not (is_drawn and run.diverged(self.contest.metric)):
            return curve
        steps, seconds, value = curve[-1] if len(curve) else (0, 0, self.scores[run])
        end = max(run.summary.get("env_steps", 0), steps + 1), max(run.summary.get("seconds", 0), seconds + 1e-3)
        return np.vstack([curve, [*end, sign * min(sign * value, sign * self.scores[run])]])

    @cached_property
    def _has_curves(self) -> list[bool]:
        """Of training episodes, and of evaluations."""
        return [any(len(run.curve(self.contest.metric, kind)) for run in self.runs) for kind in (False, True)]


def scores_of(runs: Sequence[Record], metric: str, goal: str) -> dict[Record, float]:
    """A run that diverged gets the worst score of any run or baseline. Leaving it out would flatter its group."""
    scores = {run: score for run in runs if (score := run.score(metric)) is not None}
    baselines = [score for run in runs for name in run.baselines if (score := run.score(metric, name)) is not None]
    if not (seen := [*scores.values(), *baselines]):
        return {}
    return scores | {run: min(seen) if goal == "max" else max(seen) for run in runs if run.diverged(metric)}


def environments(runs: Sequence[Record], labels: Labels, settings: ReportConfig) -> list[Environment]:
    _require_metric(runs, settings.metric)
    found = []
    for title, members in sorted(split(runs, labels.environment.__getitem__).items()):
        metric, goal = _criterion(members, settings)
        groups = dict(sorted(split(members, labels.group.__getitem__).items()))
        scored = _among(groups, by_run := scores_of(members, metric, goal))
        scores = {Entrant(name): [by_run[run] for run in group] for name, group in scored.items()}
        for name in dict.fromkeys(name for run in members for name in run.baselines):
            # Runs with the same seed played a baseline on the same episodes, so count those once.
            by_seed = {str(run.config["seed"]): s for run in members if (s := run.score(metric, name)) is not None}
            scores[Entrant(name, is_baseline=True)] = list(by_seed.values())
        strata = {who: [np.array(values)] for who, values in scores.items() if values}
        diverged = {Entrant(name): sum(run.diverged(metric) for run in group) for name, group in scored.items()}
        sums = {SUMS[bool(run.config.get("shared_reward"))] for run in by_run if "return" in metric.split("/")}
        contest = Contest(title, metric, goal, strata, diverged, ", or ".join(sorted(sums)), differing_settings(scored))
        found.append(Environment(groups, contest))
    return found


def pool(contests: Sequence[Contest]) -> Contest | None:
    """Pool the groups that have a score in every environment. In each, 0 is the worst score seen and 1 the best."""
    contests = [contest for contest in contests if contest.strata]
    if len(contests) < 2:
        return None
    strata: dict[Entrant, list[Scores]] = {
        who: [] for who in contests[0].strata if all(who in contest.strata for contest in contests)
    }
    for contest in contests:
        for entrant, scores in strata.items():
            scores.append(normalised(contest.scores(entrant), *contest.extremes))
    if all(entrant.is_baseline for entrant in strata):
        return None
    diverged = {who: sum(contest.diverged.get(who, 0) for contest in contests) for who in strata}
    return Contest(f"All {len(contests)} environments", "normalised score", "max", strata, diverged)


def _among(groups: dict[str, list[Record]], wanted: Container[Record]) -> dict[str, list[Record]]:
    return {name: kept for name, runs in groups.items() if (kept := [run for run in runs if run in wanted])}


def _criterion(runs: Sequence[Record], settings: ReportConfig) -> tuple[str, str]:
    goals = {run.config.get("checkpoint.metric", "return"): run.config.get("checkpoint.goal", "max") for run in runs}
    metric = settings.metric or (next(iter(goals)) if len(goals) == 1 else "return")
    if (
        not settings.metric
        and all(run.score(metric) is None for run in runs)
        and any(run.score("return") is not None for run in runs)
    ):
        metric = "return"
    goal = settings.goal or goals.get(metric) or ("max" if metric == "return" else None)
    # As in choosing checkpoints: between opponents, the sum of all sides' returns says nothing of who is stronger.
    scored = [run for run in runs if run.score(metric) is not None]
    if not settings.metric and metric == "return" and scored and all(run.score(VERSUS) is not None for run in scored):
        metric = VERSUS
    if goal is None:
        raise Refusal(f"Is a higher {metric} better, or a lower one? Add report.goal=max or report.goal=min.")
    return metric, goal


def _require_metric(runs: Sequence[Record], metric: str | None) -> None:
    results = [result for run in runs if isinstance(result := run.summary.get("eval"), dict)]
    known = dict.fromkeys(name for result in results for name, value in result.items() if isinstance(value, float))
    if metric and known and all(run.score(metric) is None for run in runs):
        raise Refusal(f"report.metric={metric} is in no run's final evaluation. {suggest(metric, known)}")
