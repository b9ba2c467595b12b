"""What a reader must know before trusting the numbers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convoy.reports.comparison import Contest, Entrant, Environment
from convoy.reports.records import Record
from convoy.reports.verdict import flattered

ENOUGH_SEEDS = 5
BUDGET_KEYS = ("stop.env_steps", "stop.seconds", "stop.iterations", "stop.return")
STEPS_TOLERANCE = 1.1  # batches of different sizes overshoot one budget by different amounts
MOST_NAMES = 4


class LeftOut(NamedTuple):
    run: str
    status: str
    reason: str


def warnings_about(environments: Sequence[Environment], pooled: Contest | None) -> list[str]:
    found = [f"{env.contest.title}: {warning}" for env in environments for warning in _within(env)]
    scored = [run for env in environments for run in env.scores]
    if len(commits := {str(run.summary.get("git_commit") or "none")[:10] for run in scored}) > 1:
        found.append(f"The commits differ: {_some(sorted(commits))}.")
    if dirty := sum(bool(run.summary.get("git_dirty")) for run in scored):
        found.append(f"{dirty} of the {len(scored)} runs were made with changes that no commit holds.")
    contests = [env.contest for env in environments if env.contest.strata]
    if len(contests) > 1:
        groups = {who.name for contest in contests for who in contest.strata if not who.is_baseline}
        if absent := sorted(name for name in groups if not pooled or Entrant(name) not in pooled.strata):
            found.append(f"Not pooled, for want of a score in every environment: {_some(absent)}.")
        if pooled and any(len(set(map(len, strata))) > 1 for strata in pooled.strata.values()):
            found.append("The number of seeds differs by environment, so some weigh more in the pooled score.")
    return found


def left_out(runs: Sequence[Record], environments: Sequence[Environment]) -> list[LeftOut]:
    metric_of = {run: env.contest.metric for env in environments for run in env.runs}
    scored, rows = {run for env in environments for run in env.scores}, []
    for run in (run for run in runs if run not in scored):
        if run.status == "finished":
            rows.append(LeftOut(run.name, "no score", f"No final evaluation gives its {metric_of[run]!r}."))
        elif run.status == "running":
            rows.append(LeftOut(run.name, "unfinished", "It is still running, or was killed."))
        elif run.status == "interrupted":
            rows.append(LeftOut(run.name, "unfinished", "It was interrupted. Its own command resumes it."))
        else:
            rows.append(LeftOut(run.name, run.status, str(run.summary.get("error", ""))))
    return rows


def _within(env: Environment) -> Iterator[str]:
    groups, runs = env.scored, list(env.scores)
    if few := [f"{name} has {len(group)}" for name, group in groups.items() if len(group) < ENOUGH_SEEDS]:
        yield f"too few seeds ({_some(few)}). With fewer than {ENOUGH_SEEDS}, intervals are too narrow."
    if repeated := [name for name, group in groups.items() if len({str(r.config["seed"]) for r in group}) < len(group)]:
        yield f"a seed counts more than once in {_some(repeated)}."
    if blown := [f"{count} of {who.name}" for who, count in env.contest.diverged.items() if count]:
        yield f"runs diverged ({_some(blown)}). Each counts with the worst score of any run or baseline."
    if lost := [name for name, group in env.groups.items() if any(run.status == "failed" for run in group)]:
        yield f"runs of {_some(lost)} failed, and have no score. Repeat them, since the rest may be the lucky ones."
    if len({bool(run.config.get("shared_reward")) for run in runs}) > 1:
        yield "shared_reward differs, so the returns are different sums and do not compare."
    results = [(name, run.summary.get("eval")) for name, group in groups.items() for run in group]
    results += [baseline for run in runs for baseline in run.baselines.items()]
    flattering = {metric: clause for run in runs for metric, clause in run.plugin.flattering_metrics.items()}
    for clause, names in flattered(results, flattering).items():
        yield f"{clause} under {_some(sorted(set(names)))}, whose figures are therefore too good."
    configs = [run.config for run in runs if not run.is_stored]
    budgets = {" ".join(f"{k}={it[k]}" for k in BUDGET_KEYS if it.get(k) is not None) for it in configs}
    finished = [run for run in runs if run.status == "finished"]
    steps = [count for run in finished if isinstance(count := run.summary.get("env_steps"), int)]
    if len(budgets) > 1:
        yield f"the budgets differ: {_some(sorted(budgets))}."
    elif steps and max(steps) > STEPS_TOLERANCE * min(steps):
        yield f"the budgets differ in env steps, from {min(steps):,} to {max(steps):,}."


def _some(names: Sequence[str]) -> str:
    return "; ".join(names[:MOST_NAMES]) + f"; and {len(names) - MOST_NAMES} more" * (len(names) > MOST_NAMES)
