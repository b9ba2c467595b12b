"""`report.scores`: a folder's runs together with stored ones, each method's score beside the published figure."""

import csv
import io
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convoy.reports.labels import Labels, label
from convoy.reports.methods import methods_of
from convoy.reports.records import Record
from convoy.reports.scores import DIVERGED, FILE, PAPER, PUBLISHED, Score, file_of, read_scores, score_of
from convoy.reports.tasks import Task, task_of
from convoy.reports.text import for_latex, for_spreadsheet

NOTE = (
    "A score is the mean return over seeds, with its standard deviation. 'Best of N' is the paper's protocol: the "
    "highest such mean among N evaluations during training. It is optimistic, since the episodes that choose it also "
    "measure it. 'Final' is the best checkpoint's return on new episodes. Published figures and their margins are as "
    "their sources give them."
)


class Line(NamedTuple):
    """A method on a task. One that has only a published figure has no seeds."""

    task: str
    method: str
    published: list[Score]  # for the same algorithm
    protocol: str = ""
    seeds: int = 0
    diverged: int = 0
    mean: float | None = None
    deviation: float | None = None
    env_steps: int | None = None  # the mean over seeds, as are the seconds
    seconds: int | None = None

    @property
    def ours(self) -> str:
        return _with_margin(self.mean, self.deviation, 3)

    def theirs(self, sources: Sequence[str]) -> str:
        figures = (f"{_with_margin(it.value, it.margin, 2)} [{sources.index(it.source) + 1}]" for it in self.published)
        return "; ".join(figures)


class Scoreboard:
    """Later rows replace earlier ones: first comes the folder's own file, then the `given` ones, then the `runs`."""

    def __init__(self, root: Path, given: Sequence[str], runs: Sequence[Record]) -> None:
        self._rows: dict[Hashable, tuple[Score, Record]] = {}
        self._by_id: dict[str, Hashable] = {}
        self._spellings: dict[Task, Task] = {}
        for file in [root / FILE] * (root / FILE).exists() + [file_of(it) for it in given]:
            for score in read_scores(file):
                self._add(score, score.as_run(file))
        self._tasks = {run: self._spelled(task) for run in runs if (task := task_of(run))}
        self._methods, self._others = methods_of(list(self._tasks)), [run for run in runs if run not in self._tasks]
        for run in sorted(self._tasks, key=_ended_at):
            if fresh := score_of(run, self._tasks[run], self._methods[run]):
                self._add(fresh, run)

    @property
    def scores(self) -> list[Score]:
        return [score for score, _ in self._rows.values()]

    @property
    def stored_runs(self) -> list[Record]:
        """Those that join the folder's runs in the statistics: on the same tasks, and with a final evaluation."""
        tasks = set(self._tasks.values())
        runs = [(it, run) for it, run in self._rows.values() if run.is_stored and it.status != PUBLISHED]
        return [run for it, run in runs if it.task in tasks and (it.value is not None or it.status == DIVERGED)]

    def labels(self) -> Labels:
        """A task is an environment, and a method a group."""
        usual, rows = label(self._others, None), self._rows.values()
        tasks = {run: score.task for score, run in rows} | self._tasks
        methods = {run: it.name for run, it in self._methods.items()} | {run: it.method for it, run in rows}
        return Labels(usual.environment | {run: it.name for run, it in tasks.items()}, usual.group | methods)

    def warnings(self) -> Iterator[str]:
        for task in dict.fromkeys(self._tasks.values()):
            if near := sorted({it.task.name for it in self.scores if it.task.map == task.map and it.task != task}):
                yield f"{task.name} is not compared with {' or '.join(near)}, whose rules differ."
        if self._others:
            yield f"{FILE} holds only foraging and the warehouse, so {len(self._others)} of the runs are not in it."

    def lines(self, labels: Labels) -> list[Line]:
        """The tasks of the folder's runs come first."""
        by_task: dict[Task, list[tuple[Score, Record]]] = defaultdict(list)
        for score, run in self._rows.values():
            by_task[score.task].append((score, run))
        tasks = sorted(by_task, key=lambda task: (task not in self._tasks.values(), task.name))
        return [line for task in tasks for line in _lines(by_task[task], labels)]

    def _spelled(self, task: Task) -> Task:
        return self._spellings.setdefault(task, task)

    def _add(self, score: Score, run: Record) -> None:
        """A run that was given more steps has another method, so its id finds its earlier row."""
        score = replace(score, task=self._spelled(score.task))
        id = f"{score.source} {score.seed}" if score.status != PUBLISHED and score.source.startswith("run ") else ""
        for key in (score.key, self._by_id.get(id)):
            if (old := self._rows.get(key)) and (key == score.key or old[0].source == score.source):
                score = replace(score, others=self._rows.pop(key)[0].others | score.others)
        self._rows[score.key] = score, run
        if id:
            self._by_id[id] = score.key


def _ended_at(run: Record) -> float:
    file = run.path / "summary.json"
    return file.stat().st_mtime if file.exists() else 0.0


def _lines(rows: Sequence[tuple[Score, Record]], labels: Labels) -> list[Line]:
    """Of one task."""
    task, names = labels.environment[rows[0][1]], {score.method: labels.group[run] for score, run in rows}
    published: dict[str, list[Score]] = defaultdict(list)
    runs: dict[tuple[str, str], list[Score]] = defaultdict(list)
    for score, _ in rows:
        (published[score.method] if score.status == PUBLISHED else runs[score.method, score.protocol]).append(score)
    seen = [it for own in runs.values() for run in own for it in (run.value, *run.evaluations) if it is not None]
    lines, left = [], dict(published)
    for (method, protocol), own in runs.items():
        figures = [it for name in dict.fromkeys([method, method.split()[0]]) for it in published.get(name, ())]
        left = {name: it for name, it in left.items() if it[0] not in figures}
        returns = _returns(own, min(seen, default=0.0))  # [seeds, evaluations]
        best = returns[:, returns.mean(0).argmax()]
        scored = f"best of {returns.shape[1]}" if protocol == PAPER else "final"
        counts = len(own), sum(it.status == DIVERGED for it in own)
        result = float(best.mean()), float(best.std(ddof=1)) if len(own) > 1 else None
        costs = _mean([it.env_steps for it in own]), _mean([it.seconds for it in own])
        lines.append(Line(task, names[method], figures, scored, *counts, *result, *costs))
    lines += [Line(task, names[method], figures) for method, figures in left.items()]
    return sorted(lines, key=lambda line: line.method)


def _returns(runs: Sequence[Score], worst: float) -> np.ndarray:
    """[seeds, evaluations], aligned by the evaluations' numbers. A run that diverged goes on with the `worst`."""
    if runs[0].protocol != PAPER:
        return np.array([[worst if it.status == DIVERGED else it.value] for it in runs])
    sound = [len(it.evaluations) for it in runs if it.status != DIVERGED]
    count = min(sound, default=max(len(it.evaluations) for it in runs) or 1)
    return np.array([[*it.evaluations, *[worst] * count][:count] for it in runs])


def _mean(values: Sequence[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return round(sum(known) / len(known)) if known else None


def _with_margin(value: float | None, margin: float | None, digits: int) -> str:
    if value is None:
        return ""
    digits = 1 if abs(value) >= 10 else digits
    return f"{value:.{digits}f}" + ("" if margin is None else f" ±{margin:.{digits}f}")


def sources_of(lines: Sequence[Line]) -> list[str]:
    return list(dict.fromkeys(figure.source for line in lines for figure in line.published))


def as_csv(lines: Sequence[Line]) -> str:
    """A method that has several published figures has a row for each."""
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([*Line._fields[:2], *Line._fields[3:], "published", "published_margin", "source"])
    for line in lines:
        for figure in [(it.value, it.margin, it.source) for it in line.published] or [(None, None, "")]:
            cells = *line[:2], *line[3:], *figure
            writer.writerow([for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in cells])
    return text.getvalue()


def as_latex(lines: Sequence[Line]) -> str:
    """A `tabular` that needs no package."""
    sources = sources_of(lines)
    rows = [r"\begin{tabular}{llrrr}", r"\hline", r"Method & Protocol & Seeds & Score & Published \\"]
    for place, line in enumerate(lines):
        if place == 0 or line.task != lines[place - 1].task:
            rows += [r"\hline", rf"\multicolumn{{5}}{{l}}{{\textbf{{{for_latex(line.task)}}}}} \\"]
        seeds = f"{line.seeds} ({line.diverged} diverged)" if line.diverged else str(line.seeds or "")
        figures = (it.replace("-", "$-$").replace("±", r"$\pm$") for it in (line.ours, line.theirs(sources)))
        rows.append(" & ".join([for_latex(line.method), line.protocol, seeds, *figures]) + r" \\")
    notes = [NOTE, *(f"[{number}] {source}" for number, source in enumerate(sources, 1))]
    return "\n".join([*rows, r"\hline", *map(_small_print, notes), r"\end{tabular}", ""])


def _small_print(text: str) -> str:
    return rf"\multicolumn{{5}}{{p{{28em}}}}{{\raggedright\footnotesize {for_latex(text)}}} \\"
