"""`curve.png`: the learning curve, with the baselines drawn in."""

from pathlib import Path
from typing import Any

from convoy.runs.metrics import read_metrics

SERIES = {"train": ("training episodes", "C0-"), "selection": ("checkpoints", "C1o")}


def draw_curve(run_dir: Path, title: str, metric: str, results: dict[str, dict[str, Any]]) -> None:
    """Draw `metric`, or the return if it was never logged. `results` has the policy's and the baselines' scores."""
    from matplotlib.figure import Figure  # not pyplot, which would pick a display and keep state
    from matplotlib.ticker import EngFormatter

    is_competitive = "versus" in results.get("policy", {}) or any(_series(run_dir, "versus/return").values())
    if metric == "return" and is_competitive:  # the sum over all sides says nothing of their strength
        series = _series(run_dir, metric := "versus/return")
    elif not any((series := _series(run_dir, metric)).values()):
        series = _series(run_dir, metric := "return")

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, legend = figure.subplots(), {}
    for part, (label, style) in SERIES.items():
        if series[part]:
            (legend[label],) = axes.plot(*zip(*series[part], strict=True), style, markersize=4)
    for index, (name, result) in enumerate(results.items()):
        if result.get(metric) is not None:
            label, dashes = ("final evaluation", "-") if name == "policy" else (name, "--")
            legend[label] = axes.axhline(result[metric], color=f"C{index + 1}", linestyle=dashes, linewidth=1)
    axes.set_title(title, parse_math=False)
    axes.set_xlabel("env steps")
    axes.set_ylabel(metric, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    for text in figure.legend(legend.values(), legend, loc="outside right center", frameon=False).get_texts():
        text.set_parse_math(False)
    figure.savefig(run_dir / "curve.png", dpi=120)


def _series(run_dir: Path, metric: str) -> dict[str, list[tuple[int, float]]]:
    series: dict[str, list[tuple[int, float]]] = {part: [] for part in SERIES}
    for row in read_metrics(run_dir):
        for part, points in series.items():
            if (value := row.get(f"{part}/{metric}")) is not None:
                points.append((row["env_steps"], value))
    return series
