"""The table of results, as CSV and as LaTeX."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convoy.reports.comparison import Contest
from convoy.reports.statistics import Estimate
from convoy.reports.text import for_latex, for_spreadsheet, interval, number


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
    """A `tabular` that needs no package."""
    lines = [r"\begin{tabular}{lrrrr}", r"\hline", r"Group & Runs & IQM & 95\% interval & Mean \\"]
    for contest in contests:
        arrow = r"$\uparrow$" if contest.goal == "max" else r"$\downarrow$"
        heading = rf"\textbf{{{for_latex(contest.title)}}}, {for_latex(contest.metric)} {arrow}"
        lines += [r"\hline", rf"\multicolumn{{5}}{{l}}{{{heading}}} \\"]
        lines.append(small_print(", ".join(filter(None, ["Of each run's best checkpoint", contest.summed]))))
        for row in rows_of(contest):
            name = rf"\textit{{{for_latex(row.name)}}}" if row.is_baseline else for_latex(row.name)
            runs = f"{row.runs} ({row.diverged} diverged)" if row.diverged else str(row.runs)
            cells = runs, number(row.iqm.value), interval(row.iqm), number(row.mean)
            lines.append(" & ".join([name, *(cell.replace("-", "$-$") for cell in cells)]) + r" \\")
            lines += [small_print(row.settings)] if row.settings else []
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def small_print(text: str) -> str:
    return rf"\multicolumn{{5}}{{p{{28em}}}}{{\raggedright\footnotesize {for_latex(text)}}} \\"
