"""Says plainly whether a policy beats its baselines."""

from collections.abc import Iterable, Mapping
from typing import Any

from convoy.runs import console

POLICY = "the policy"


def flattered(results: Iterable[tuple[str, Any]], flattering: Mapping[str, str]) -> dict[str, list[str]]:
    """The controllers that each of an environment's `flattering_metrics` has helped, by the metric's clause."""
    helped: dict[str, list[str]] = {}
    for name, result in results:
        for metric, clause in flattering.items():
            if isinstance(result, dict) and result.get(metric):
                helped.setdefault(clause, []).append(name)
    return helped


def verdict(policy: dict[str, Any], baselines: dict[str, Any], goal: str, flattering: Mapping[str, str]) -> list[str]:
    """The sentences to print about an evaluation's results.

    A policy that a `flattering` metric has helped beats nobody. A baseline that one has helped must still be beaten.
    """
    sign = 1 if goal == "max" else -1
    helped = flattered({POLICY: policy, **baselines}.items(), flattering)
    lines = [
        f"Warning: {clause} under {', '.join(who)}, whose figures are therefore too good."
        for clause, who in helped.items()
    ]
    if not (gaps := {name: it["policy_gap"] for name, it in baselines.items() if it["policy_gap"]}):
        return lines
    best = min(gaps, key=lambda name: sign * gaps[name]["mean"])
    metric, mean, interval = (gaps[best][key] for key in ("metric", "mean", "ci95"))
    if unmeasured := [name for name in baselines if name not in gaps]:
        lines.append(f"Warning: there is no {metric} to compare for {', '.join(unmeasured)}, which may be better.")
    lines.append(f"The policy's {metric} less the best baseline's ({best}): {console.with_margin(mean, interval)}")
    ours, theirs = (" and ".join(clause for clause, who in helped.items() if name in who) for name in (POLICY, best))
    if ours:
        lines.append(f"Since {ours}, the policy does not count as beating {best}.")
    elif sign * mean <= 0:
        lines.append(f"The policy does not beat {best}{f', under which {theirs}' if theirs else ''}.")
    elif interval and interval[0] <= 0 <= interval[1]:
        lines.append("That is within the luck of the episodes. More eval.episodes would tell.")
    return lines
