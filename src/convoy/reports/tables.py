"""The table of results, as CSV and as LaTeX."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convoy.reports.comparison import Contest, Entrant
from convoy.reports.statistics import Estimate
from convoy.reports.text import for_latex, for_latex_comment, for_spreadsheet, interval, number


class Row(NamedTuple):
    name: str
    is_baseline: bool
    runs: int
    iqm: Estimate
    mean: float
    diverged: int  # of the runs
    settings: str  # in which the groups differ


def rows_of(contest: Contest) -> Iterator[Row]:
    for entrant, estimate in contest.standings.items():
        scores = contest.scores(entrant)
        own = {} if entrant.is_baseline else contest.settings.get(entrant.name, {})
        settings = ", ".join(f"{key}={value}" for key, value in own.items() if value)
        yield Row(*entrant, len(scores), estimate, float(scores.mean()), contest.diverged.get(entrant, 0), settings)


def as_csv(contests: Sequence[Contest]) -> str:
    # Quoted, since some spreadsheets also split at a semicolon.
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    names, figures = ["environment", "metric", "goal", "group", "kind"], ["runs", "iqm", "low", "high", "mean"]
    writer.writerow([*names, *figures, "diverged", "sum", "settings"])
    for contest in contests:
        for row in rows_of(contest):
            words = contest.title, contest.metric, contest.goal, row.name, "baseline" if row.is_baseline else "policy"
            notes = row.diverged, contest.summed, for_spreadsheet(row.settings)
            writer.writerow([*map(for_spreadsheet, words), row.runs, *row.iqm, row.mean, *notes])
    return text.getvalue()


def as_latex(contests: Sequence[Contest]) -> str:
    """A `tabular` of tasks by groups, which needs no package. The comments before it hold what a caption should say."""
    entrants = sorted({who for contest in contests for who in contest.strata}, key=lambda who: (who.is_baseline, who))
    names = [rf"\textit{{{for_latex(who.name)}}}" if who.is_baseline else for_latex(who.name) for who in entrants]
    notes = [
        "The interquartile mean over seeds of each run's best checkpoint, with its 95% interval. Baselines are italic.",
        "The best is bold if its interval overlaps no other. A dagger marks a group in which runs diverged.",
    ]
    lines = [
        rf"\begin{{tabular}}{{l{'c' * len(entrants)}}}",
        r"\hline",
        " & ".join(["Task", *names]) + r" \\",
        r"\hline",
    ]
    for contest in contests:
        arrow = r"$\uparrow$" if contest.goal == "max" else r"$\downarrow$"
        values, bounds = zip(*(_cell(contest, who) for who in entrants), strict=True)
        lines.append(" & ".join([f"{for_latex(contest.title)}, {for_latex(contest.metric)} {arrow}", *values]) + r" \\")
        lines += [" & ".join(["", *bounds]) + r" \\"] * any(bounds)
        notes.append(", ".join(filter(None, [contest.title, contest.summed])))
        for row in rows_of(contest):
            runs = f"{row.runs} run{'s' * (row.runs > 1)}" + f", {row.diverged} diverged" * bool(row.diverged)
            notes.append(", ".join(filter(None, [f"  {row.name}: {runs}", row.settings])))
    return "\n".join([*(f"% {for_latex_comment(note)}" for note in notes), *lines, r"\hline", r"\end{tabular}", ""])


def _cell(contest: Contest, who: Entrant) -> tuple[str, str]:
    """The score, and the interval to stand below it."""
    if (estimate := contest.standings.get(who)) is None:
        return "--", ""
    value, bounds = (text.replace("-", "$-$") for text in (number(estimate.value), interval(estimate)))
    value = rf"\textbf{{{value}}}" if who == contest.clear_winner else value
    return value + r"$^\dagger$" * bool(contest.diverged.get(who)), bounds and rf"{{\scriptsize {bounds}}}"
