"""`curve.png`: the learning curve, with the baselines drawn in."""

from pathlib import Path
from typing import Any

from convoy.runs.metrics import read_metrics


def draw_curve(run_dir: Path, title: str, metric: str, results: dict[str, dict[str, Any]]) -> None:
    """The return, and beside it `metric` if that is another. `results` has the policy's and the baselines'."""
    from matplotlib.figure import Figure  # not pyplot, which would pick a display and keep state
    from matplotlib.ticker import EngFormatter

    names = list(dict.fromkeys(["return", metric]))
    series: dict[str, list[tuple[int, float]]] = {
        f"{part}/{name}": [] for name in names for part in ("train", "selection")
    }
    for row in read_metrics(run_dir):
        for key, points in series.items():
            if row.get(key) is not None:
                points.append((row["env_steps"], row[key]))

    figure = Figure(figsize=(2 + 5 * len(names), 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    legend = {}
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for part, label, style in (("train", "training episodes", "C0-"), ("selection", "checkpoints", "C1o")):
            if points := series[f"{part}/{name}"]:
                (legend[label],) = axes.plot(*zip(*points, strict=True), style, markersize=4)
        for index, (label, result) in enumerate(results.items()):
            if result.get(name) is not None:
                line = ("C1", "-") if label == "policy" else (f"C{index + 1}", "--")
                shown = "final evaluation" if label == "policy" else label
                legend[shown] = axes.axhline(result[name], color=line[0], linestyle=line[1], linewidth=1)
        axes.set_xlabel("env steps")
        axes.set_ylabel(name, parse_math=False)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
    for text in figure.legend(legend.values(), legend, loc="outside right center", frameon=False).get_texts():
        text.set_parse_math(False)
    figure.savefig(run_dir / "curve.png", dpi=120)
