"""Every figure: a report's scores, curves and summaries (Agarwal et al. 2021), and a single run's learning curve."""

import base64
import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from convoy.reports.caveats import STEPS_TOLERANCE
from convoy.reports.comparison import MOST_GROUPS, VERSUS, Contest, Entrant, Environment
from convoy.reports.records import Record
from convoy.reports.statistics import Estimate, Scores, band, normalised, performance_profile
from convoy.reports.text import printable

WIDTHS = {"one_column": 3.25, "two_columns": 6.75}  # inches, as in ICML's style
PANELS = {"steps": "env steps", "seconds": "seconds of training"}  # in the order of a curve's columns
NARROW = 5.0  # inches; below it, panels stand above each other
LETTERS_AN_INCH = 15
POINTS = 120  # of a curve
ENDED = ("finished", "diverged")
GREY = "#555555"
DASHES = ("--", ":", "-.", (0, (8, 2)), (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (4, 5)))
STYLE = {
    "text.parse_math": False,  # names are the user's
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers turn down Type 3 fonts
    "svg.fonttype": "none",  # the browser's fonts cover more scripts than Matplotlib's
    "svg.hashsalt": "convoy",
    "axes.titlesize": "medium",
    "figure.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    "figure.constrained_layout.use": True,
}


@contextmanager
def drawing(size: str | float = 9.5) -> Iterator[None]:
    """Text has the size of a paper's captions if a figure is printed at this `size`."""
    inches = WIDTHS[size] if isinstance(size, str) else size
    sizes = {"figure.figsize": (inches, 1), "font.size": 8 if inches < NARROW else 9}
    with matplotlib.rc_context(STYLE | sizes), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def save(figure: Figure, pdf: Path) -> str:
    """Write the PDF, and return the figure as a data URL."""
    figure.savefig(pdf, metadata={"CreationDate": None})
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


class GroupColours:
    """A group has one colour in all figures, as long as there are enough."""

    def __init__(self, groups: Sequence[str]) -> None:
        self._all = sorted(set(groups))

    def among(self, shown: Sequence[str]) -> dict[str, str]:
        names = self._all if len(self._all) <= MOST_GROUPS else sorted(shown)
        return {name: f"C{index}" for index, name in enumerate(names)}


def draw_scores(contest: Contest, colours: GroupColours) -> Figure | None:
    """A row for each entrant: its runs, their interquartile mean, and its interval. None for a single score."""
    if sum(len(contest.scores(entrant)) for entrant in contest.shown) < 2:
        return None
    labels = [_wrapped(entrant.name, 0.4) for entrant in contest.shown]
    figure = _titled(contest.title, 0.6 + len(labels) * (0.1 + 0.14 * _most_lines(labels)))
    axes = figure.subplots()
    palette = _palette(contest, colours)
    for row, entrant in enumerate(contest.shown):
        colour, scores = palette.get(entrant, GREY), contest.scores(entrant)
        axes.plot(scores, np.full(len(scores), row), ".", color=colour, markersize=4)
        _draw_estimate(axes, row, contest.standings[entrant], colour)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel(_wrapped(f"{contest.metric} ({'higher' if contest.goal == 'max' else 'lower'} is better)", 0.6))
    axes.grid(axis="x")
    return figure


def draw_curves(
    env: Environment, colours: GroupColours, panels: Sequence[str], of_evaluations: bool = False
) -> Figure | None:
    """Over each of `panels`. None unless some run has logged the metric twice."""
    contest = env.contest
    ranked = [entrant.name for entrant in contest.standings if not entrant.is_baseline]
    names = [name for name in dict.fromkeys([*ranked, *env.groups]) if name in env.groups][:MOST_GROUPS]
    curves = {name: found for name in names if (found := _curves(env, name, of_evaluations))}
    if all(len(run.curve(contest.metric, of_evaluations)) < 2 for name in curves for run in env.groups[name]):
        return None
    shape = (len(panels), 1) if width() < NARROW else (1, len(panels))
    figure, palette, legend = _titled(contest.title, _height() * shape[0]), colours.among(names), {}
    for panel, axes in zip(panels, figure.subplots(*shape, sharey=True, squeeze=False).flat, strict=True):
        column = list(PANELS).index(panel)
        for name, runs in curves.items():
            unfinished = all(run.status not in ENDED for run in env.groups[name])
            line = _draw_band(axes, [curve[:, [column, 2]] for curve in runs], palette[name])
            legend[Entrant(name + " (unfinished)" * unfinished)] = line
        legend |= _draw_baselines(
            axes, {it.name: contest.standings[it].value for it in contest.shown if it.is_baseline}
        )
        axes.set_xlabel(PANELS[panel])
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if column == 0 else "{x:,g}")
        axes.set_xlim(left=0)
        axes.grid()
    for axes in figure.axes[: shape[0]]:
        axes.set_ylabel(_upright(f"{contest.metric} in {'evaluation' if of_evaluations else 'training'}"))
    return _with_legend(figure, legend)


def draw_profiles(contest: Contest, colours: GroupColours) -> Figure | None:
    """For each group, the share of its runs that score better than each threshold."""
    palette = _palette(contest, colours)
    if sum(len(contest.scores(who)) for who in palette) < 2:
        return None
    worst, best = contest.extremes
    margin = 0.02 * (best - worst) or 0.5 * contest.sign
    thresholds = np.linspace(worst - margin, best + margin, 2 * POINTS)
    axes, legend = _titled(contest.title, _height()).subplots(), {}
    for who, colour in palette.items():
        strata = [contest.sign * scores for scores in contest.strata[who]]
        legend[who] = _draw_line(axes, thresholds, performance_profile(strata, contest.sign * thresholds), colour)
    axes.set(xlabel=printable(contest.metric), ylabel="share of better runs", xlim=thresholds[[0, -1]])
    axes.grid()
    return _with_legend(axes.figure, legend)  # type: ignore[arg-type]


def draw_improvement(contest: Contest, colours: GroupColours) -> Figure | None:
    """The probability that a run of the best group beats one of each other group."""
    if len(palette := _palette(contest, colours)) < 2:
        return None
    first, *others = palette
    labels = [_wrapped(other.name, 0.4) for other in others]
    figure = _titled(contest.title, 0.7 + len(others) * (0.1 + 0.14 * _most_lines(labels)))
    axes = figure.subplots()
    for row, other in enumerate(others):
        _draw_estimate(axes, row, contest.beats(first, other), palette[other])
    axes.axvline(0.5, color="grey", linestyle=":", linewidth=1)
    axes.set_yticks(range(len(others)), labels)
    axes.set(
        xlim=(-0.02, 1.02),
        ylim=(len(others) - 0.5, -0.5),
        xlabel=_wrapped(f"probability that {first.name} is better", 0.7),
    )
    return figure


def draw_efficiency(pooled: Contest, environments: Sequence[Environment], colours: GroupColours) -> Figure | None:
    """The normalised scores of the evaluations during training, pooled. None unless some group has them everywhere."""
    environments = [env for env in environments if env.contest.strata]
    palette = _palette(pooled, colours)
    curves = {who: [_normalised_curves(env, who) for env in environments] for who in palette}
    if not (curves := {who: by_env for who, by_env in curves.items() if all(by_env)}):
        return None
    if all(len(curve) < 2 for by_env in curves.values() for own in by_env for curve in own):
        return None
    budgets = np.max([[max(it[-1, 0] for it in own) for own in by_env] for by_env in curves.values()], axis=0)
    in_steps = budgets.max() <= STEPS_TOLERANCE * budgets.min()
    axes, legend = _titled(pooled.title, _height()).subplots(), {}
    for who, by_env in curves.items():
        scaled = [
            [it / [1 if in_steps else budget, 1] for it in own] for own, budget in zip(by_env, budgets, strict=True)
        ]
        start, end = (max(it[place, 0] for own in scaled for it in own) for place in (0, -1))
        grid = np.linspace(start, end, POINTS if end > start else 1)
        strata = [np.stack([np.interp(grid, *it.T) for it in own], axis=1) for own in scaled]
        legend[who] = _draw_line(axes, grid, band(*strata), palette[who])
    axes.set(xlabel="env steps" if in_steps else "share of each environment's longest run", ylabel=pooled.metric)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if in_steps else PercentFormatter(1))
    axes.set_xlim(left=0)
    axes.grid()
    return _with_legend(axes.figure, legend)  # type: ignore[arg-type]


def _normalised_curves(env: Environment, who: Entrant) -> list[Scores]:
    """For each scored run that was evaluated during training, [points, 2] env steps and scores."""
    curves = [env.curve(run, of_evaluations=True) for run in env.scored[who.name]]
    return [np.stack([it[:, 0], normalised(it[:, 2], *env.contest.extremes)], axis=1) for it in curves if len(it)]


def _palette(contest: Contest, colours: GroupColours) -> dict[Entrant, str]:
    """The groups to draw, best first."""
    groups = [who for who in contest.shown if not who.is_baseline]
    by_name = colours.among([who.name for who in groups])
    return {who: by_name[who.name] for who in groups}


def draw_run(run_dir: Path, title: str, metric: str, results: Mapping[str, Mapping[str, Any]]) -> None:
    """Write `curve.png`, of `metric` or else of the return. `results` has the policy's and the baselines' scores."""
    run = Record(run_dir.name, run_dir)

    def is_logged(name: str) -> bool:
        return any(len(run.curve(name, of_evaluations)) for of_evaluations in (False, True))

    if metric == "return" and ("versus" in results.get("policy", {}) or is_logged(VERSUS)):
        metric = VERSUS  # the sum over all sides says nothing of their strength
    elif not is_logged(metric):
        metric = "return"
    with drawing():
        axes, legend = _titled(title, 3.0).subplots(), {}
        for label, of_evaluations, style in (("training episodes", False, "C0-"), ("checkpoints", True, "C1o")):
            if len(curve := run.from_the_start(metric, of_evaluations)):
                (legend[Entrant(label)],) = axes.plot(curve[:, 0], curve[:, 2], style, markersize=4)
        scores = {name: result[metric] for name, result in results.items() if result.get(metric) is not None}
        if "policy" in scores:
            legend[Entrant("final evaluation")] = axes.axhline(scores.pop("policy"), color="C1", linewidth=1)
        legend |= _draw_baselines(axes, scores)
        axes.set(xlabel="env steps", ylabel=printable(metric), xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid()
        _with_legend(axes.figure, legend).savefig(run_dir / "curve.png", dpi=120)  # type: ignore[arg-type]


def _draw_estimate(axes: Axes, row: int, estimate: Estimate, colour: str) -> None:
    value, low, high = estimate
    if low is not None and high is not None:
        axes.barh(row, high - low, 0.6, low, color=colour, alpha=0.3)
    axes.vlines(value, row - 0.3, row + 0.3, color="black", linewidth=1.5)


def _draw_baselines(axes: Axes, scores: Mapping[str, float]) -> dict[Entrant, Line2D]:
    return {
        Entrant(name, is_baseline=True): axes.axhline(score, color=GREY, ls=dashes, linewidth=1)
        for (name, score), dashes in zip(scores.items(), cycle(DASHES))
    }


def width() -> float:
    return float(matplotlib.rcParams["figure.figsize"][0])


def _height() -> float:
    """Of a panel with its labels."""
    return min(1.3 + 0.2 * width(), 3.0)


def _titled(title: str, height: float) -> Figure:
    figure = Figure(figsize=(width(), height + 0.16 * _most_lines([title := _wrapped(title)])))
    figure.suptitle(title)
    return figure


def _with_legend(figure: Figure, legend: dict[Entrant, Line2D]) -> Figure:
    labels = [_wrapped(entrant.name, 0.85) for entrant in legend]
    longest = max((len(line) for label in labels for line in label.splitlines()), default=0)
    columns = min(max(int(width() * LETTERS_AN_INCH / (longest + 7)), 1), 4)
    style: Any = {"frameon": False, "handlelength": 2.2, "columnspacing": 1.2}
    figure.legend(legend.values(), labels, loc="outside lower center", ncols=columns, **style)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.17 * _most_lines(labels) * -(-len(labels) // columns))
    return figure


def _curves(env: Environment, group: str, of_evaluations: bool) -> list[Scores]:
    """The curves of the runs that have ended, or of all runs if none has."""
    runs = [run for run in env.groups[group] if run.status in ENDED] or env.groups[group]
    return [curve for run in runs if len(curve := env.curve(run, of_evaluations))]


def _draw_band(axes: Axes, curves: Sequence[Scores], colour: str) -> Line2D:
    """`curves` are [points, 2]. A run that has ended keeps its last value, so the band never loses a seed."""
    start, end = max(curve[0, 0] for curve in curves), max(curve[-1, 0] for curve in curves)
    grid = np.linspace(start, end, POINTS if end > start else 1)
    return _draw_line(axes, grid, band(np.stack([_on_grid(curve, grid) for curve in curves], axis=1)), colour)


def _draw_line(axes: Axes, grid: Scores, estimate: tuple[Scores, Scores, Scores], colour: str) -> Line2D:
    middle, low, high = estimate
    axes.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
    return axes.plot(grid, middle, color=colour, marker="" if len(grid) > 1 else "o")[0]


def _on_grid(curve: Scores, grid: Scores) -> Scores:
    """The mean of the values nearest to each point of the grid, or where there are none, a line between two."""
    values = np.interp(grid, *curve.T)
    if len(grid) > 1:
        half = (grid[1] - grid[0]) / 2
        edges = np.append(grid - half, grid[-1] + half)
        counts, sums = (np.histogram(curve[:, 0], edges, weights=weights)[0] for weights in (None, curve[:, 1]))
        np.divide(sums, counts, out=values, where=counts > 1)
    return values


def _wrapped(text: str, share: float = 1.0) -> str:
    """To fit in this `share` of the figure's width."""
    return textwrap.fill(printable(text), int(share * width() * LETTERS_AN_INCH), max_lines=4, placeholder=" ...")


def _upright(text: str) -> str:
    return _wrapped(text, (_height() - 0.4) / width())


def _most_lines(labels: Sequence[str]) -> int:
    return max((label.count("\n") + 1 for label in labels), default=0)
