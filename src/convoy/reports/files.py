"""Writes a report: the page, the table as CSV and LaTeX, the figures as PDF, and marl-eval's JSON."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from convoy.config.schema import ReportConfig
from convoy.reports import figures, published, scores, tables, text
from convoy.reports.caveats import left_out, warnings_about
from convoy.reports.comparison import Contest, Environment, environments, pool
from convoy.reports.labels import label
from convoy.reports.marl_eval import as_marl_eval
from convoy.reports.pages import render
from convoy.reports.records import Record, find_runs
from convoy.runs import console
from convoy.runs.files import replacing, write_json, write_text
from convoy_envs.refusal import Refusal

FIGURES, PUBLISHED = "report_figures", "report_published"


@dataclass(frozen=True)
class PageSection:
    """A part of the page."""

    contest: Contest
    figures: dict[str, str]  # data URLs, by kind
    groups: dict[str, list[Record]]
    scores: dict[Record, float]


def write_report(root: Path, group_by: Sequence[str] | None, settings: ReportConfig, trust: bool = False) -> Path:
    if not root.is_dir():
        raise Refusal(f"runs={root} is no folder. Give the one that holds the runs, such as runs=outputs.")
    if not (runs := find_runs(root, trust)):
        raise Refusal(f"There is no run under {root}. A run's folder holds config.yaml and summary.json.")
    if settings.scores and group_by is not None:
        raise Refusal("With report.scores, runs are grouped by method. Leave out group_by; report.labels renames.")
    readable = [run for run in runs if run.config]
    board = published.Scoreboard(root, settings.scores, readable) if settings.scores else None
    labels = (board.labels() if board else label(readable, group_by)).renamed(settings.labels)
    stored, lines = (board.stored_runs, board.lines(labels)) if board else ([], [])
    runs, envs = [*runs, *stored], environments([*readable, *stored], labels, settings)
    pooled = pool([env.contest for env in envs])
    warnings, excluded = [*(board.warnings() if board else ()), *warnings_about(envs, pooled)], left_out(runs, envs)

    with replacing(root / FIGURES) as folder, figures.drawing(settings.width):
        sections = _sections(envs, pooled, settings.panels, folder)
        contents = {"name": root.name, "runs": len(runs), "sections": sections, "warnings": warnings}
        contents |= {"inches": figures.width()}
        contents |= {"lines": lines, "sources": published.sources_of(lines), "note": published.NOTE}
        page = render(Path(__file__).with_name("page.html.jinja"), left_out=excluded, **contents)
    contests = [section.contest for section in sections if section.contest.strata]
    write_text(root / "report.html", page)
    write_text(root / "report.csv", tables.as_csv(contests))
    write_text(root / "report.tex", tables.as_latex(contests))
    write_json(root / "marl_eval.json", as_marl_eval(environments(readable, labels, settings) if stored else envs))
    if board:
        write_text(root / scores.FILE, scores.as_csv(board.scores))
        write_text(root / f"{PUBLISHED}.csv", published.as_csv(lines))
        write_text(root / f"{PUBLISHED}.tex", published.as_latex(lines))

    for warning in warnings:
        console.say(f"Warning: {text.printable(warning)}")
    for contest in (contest for contest in contests if contest.settings):
        keys = ", ".join(next(iter(contest.settings.values())))
        console.say(text.printable(f"{contest.title}: the groups differ in {keys}."))
    console.say(f"Compared {len(runs) - len(excluded)} of {len(runs)} runs in {root / 'report.html'}")
    more = f"{scores.FILE}, {PUBLISHED}.csv, {PUBLISHED}.tex, " * bool(board)
    console.say(f"Beside it are report.csv, report.tex, {more}marl_eval.json and {FIGURES}/.")
    return root / "report.html"


def _sections(
    envs: Sequence[Environment], pooled: Contest | None, panels: Sequence[str], folder: Path
) -> list[PageSection]:
    colours = figures.GroupColours([name for env in envs for name in env.groups])
    sections = []
    for number, env in enumerate([Environment({}, pooled), *envs] if pooled else envs, start=1):
        stem = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', env.contest.title)[:60].strip('-')}"
        drawn = {
            "scores": figures.draw_scores(env.contest, colours),
            "curves": figures.draw_curves(env, colours, panels),
            "evaluations": figures.draw_curves(env, colours, panels, of_evaluations=True),
        }
        if env.contest is pooled or not pooled:
            drawn["profiles"] = figures.draw_profiles(env.contest, colours)
            drawn["improvement"] = figures.draw_improvement(env.contest, colours)
        if env.contest is pooled:
            drawn["efficiency"] = figures.draw_efficiency(pooled, envs, colours)
        saved = {kind: figures.save(figure, folder / f"{stem}-{kind}.pdf") for kind, figure in drawn.items() if figure}
        sections.append(PageSection(env.contest, saved, env.groups, env.scores))
    return sections
