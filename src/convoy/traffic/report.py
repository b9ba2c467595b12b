"""Writes `traffic/`: one page and its tables as CSV, over all of a run's evaluations."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from convoy.reports.pages import render
from convoy.reports.verdict import verdict
from convoy.runs import console
from convoy.runs.files import replacing
from convoy.stored import read
from convoy.traffic import drawings
from convoy.traffic.findings import POLICY, SHARES, Evaluation, Finding
from convoy.traffic.outputs import write_csv

MOST_WARNINGS = 3  # on the terminal
ROAD_USERS = {
    "passenger": "cars",
    "bus": "buses",
    "tram": "trams",
    "bicycle": "bicycles",
    "truck": "trucks",
    "motorcycle": "motorcycles",
}
COUNTS = {"collisions": "collisions", "unserved": "vehicles that never got in"}  # a mean over the episodes
NOTICEABLE_SHARE, NOTICEABLE_SECONDS, NOTICEABLE_VEHICLES = 0.05, 1.0, 5

Result = Mapping[str, Any]


def conclude(run_dir: Path, folder: Path, flattering: Mapping[str, str]) -> None:
    """Say what the audit of the evaluation in `folder` has found, and bring the report up to date."""
    if POLICY not in (latest := Evaluation.at(folder)).episodes:
        return
    for line in statements(latest):
        console.say(line)
    for line in warnings_of(latest)[:MOST_WARNINGS]:
        console.say(f"SUMO warns under the policy: {line}")
    console.say(f"Traffic report: {write_report(run_dir, flattering)}")


def write_report(run_dir: Path, flattering: Mapping[str, str]) -> Path:
    folders = [run_dir / "eval", *sorted(run_dir.glob("evals/[!.]*"))]
    found = (Evaluation.at(folder) for folder in folders if (folder / read.SUMMARY).exists())
    evaluations = [evaluation for evaluation in found if POLICY in evaluation.episodes]
    tables = [evaluation.tables() for evaluation in evaluations]
    goal = read.config(run_dir).values["checkpoint"]["goal"]
    sections = [
        {
            "evaluation": it,
            "tables": own,
            "statements": [
                *verdict(it.summary["eval"], it.summary["baselines"], it.goal or goal, flattering),
                *statements(it),
            ],
            "warnings": warnings_of(it),
            "reference": "fixed" if "fixed" in it.episodes else next(iter(list(it.episodes)[1:]), None),
        }
        for it, own in zip(evaluations, tables, strict=True)
    ]
    with replacing(destination := run_dir / "traffic") as folder:
        page = render(Path(__file__).with_name("page.html.jinja"), name=run_dir.name, sections=sections, draw=drawings)
        (folder / "report.html").write_text(page, encoding="utf-8")
        for kind in tables[0]:
            rows = [(it.name, row) for it, own in zip(evaluations, tables, strict=True) for row in own[kind]]
            _write_table(folder / f"{kind}.csv", rows)
    return destination / "report.html"


def statements(evaluation: Evaluation) -> Iterator[str]:
    """Who gains and who loses, how often the policy was overruled, and what the audit has found."""
    policy = evaluation.summary["eval"]
    yield from gains_and_losses(policy, evaluation.summary["baselines"])
    if any(map(policy.get, SHARES)):
        yield (
            f"The policy's signals held traffic back for {policy['gated']:.1%} of the time, "
            f"were under recall for {policy.get('recalled', 0):.1%}, "
            f"and ran their own programs for {policy['fallback']:.1%}."
        )
    broken = {name: counts for name in evaluation.episodes if (counts := evaluation.breaches(name))}
    if clean := [name for name in evaluation.episodes if name not in broken]:
        yield f"Audit of SUMO's signal log: every rule was kept by {', '.join(clean)}."
    for name, counts in broken.items():
        yield f"Audit of SUMO's signal log: {name} broke rules: {_listed(counts)}."


def gains_and_losses(policy: Result, baselines: Mapping[str, Result], subject: str = "The policy") -> Iterator[str]:
    """What a mean over all vehicles hides: against the scenario's plan, and the baseline with the least delay."""
    by_people = any((it.get("policy_gap") or {}).get("metric") == "person_delay" for it in baselines.values())
    metric = "person_delay" if by_people else "delay"  # as in the verdict
    measured = {name: result[metric] for name, result in baselines.items() if metric in result}
    for name in dict.fromkeys([*({"fixed"} & measured.keys()), *sorted(measured, key=measured.__getitem__)[:1]]):
        changes = list(_changes(policy, baselines[name]))
        worse, better = (", ".join(text for text, it in changes if it is is_worse) for is_worse in (True, False))
        gains = f" Better: {better}." if better else ""
        if worse:
            yield f"{subject} is not better than {name} for everyone. Worse: {worse}.{gains}"
        else:
            yield f"Nobody is worse off than under {name}.{gains}"


def _changes(policy: Result, baseline: Result) -> Iterator[tuple[str, bool]]:
    """Those that are large enough to notice, each with whether it is for the worse."""
    classes = (key for key in policy if key.startswith("delay/") and key.count("/") == 1)
    times = {key: ROAD_USERS.get(name := key.removeprefix("delay/"), f"{name} vehicles") for key in classes}
    for key, who in (times | {"pedestrian_wait": "pedestrians"} | COUNTS).items():
        if (ours := policy.get(key)) is None or (theirs := baseline.get(key)) is None:
            continue
        least = max(NOTICEABLE_SHARE * theirs, NOTICEABLE_VEHICLES if key in COUNTS else NOTICEABLE_SECONDS)
        if abs(ours - theirs) > least * (key != "collisions"):
            unit = " an episode" if key in COUNTS else " s"
            yield f"{who} ({ours:,.1f} against {theirs:,.1f}{unit})", bool(ours > theirs)


def warnings_of(evaluation: Evaluation) -> list[str]:
    """SUMO's warnings, from the policy's episode that had the most kinds of them."""
    return list(max((episode["warnings"] for episode in evaluation.episodes[POLICY]), key=len))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{rule} ({count:,} times)" for rule, count in counts.most_common())


def _write_table(file: Path, rows: Sequence[tuple[str, Finding]]) -> None:
    headings = dict.fromkeys(heading for _, row in rows for heading in row.figures)
    cells = ((name, row.place, row.controller, *map(row.figures.get, headings)) for name, row in rows)
    write_csv(file, ["evaluation", "place", "controller", *headings], cells)
