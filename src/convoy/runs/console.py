"""What the user sees: the plan, the progress and the results."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from datetime import timedelta
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from rich import box, progress
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from convoy.config.schema import StopConfig
from convoy.data.seats import OUTCOMES
from convoy.planning.plan import Plan
from convoy.runs.progress import Progress
from convoy.runs.scores import metrics_of

SECONDS_BETWEEN_LINES = 5  # where there is no terminal
MOST_ROWS = 24


def _console() -> Console:
    # Names come from users, so none of our text is read as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 120
    return console


def say(line: str) -> None:
    console = _console()
    console.print(line, soft_wrap="/" in line or not console.is_terminal)  # a path stays whole, to be copied


def show_plan(plan: Plan, tuned: Mapping[str, Sequence[str]] | None = None) -> None:
    """`tuned` has the tuned settings in effect, by file."""
    config, spec, shares = plan.config, plan.spec, plan.shares
    chosen = " ".join(f"{key}={getattr(config, key).name}" for key in ("env", "wrappers", "grouping", "algo", "model"))
    chosen += f" opponents={config.opponents.name}" * bool(config.opponents.share)
    say(f"{chosen} seed={config.seed}")
    for file, settings in (tuned or {}).items():
        say(f"Tuned settings from {file}: {' '.join(settings)}")

    policy_of, team_of = (
        {slot: name for name, slots in groups.items() for slot in slots}
        for groups in (plan.grouping.policies, plan.grouping.teams)
    )
    rows: dict[tuple[str, ...], list[str]] = {}
    for kind in spec.kinds:
        shown = _brief(kind.observation_space), _brief(kind.action_space)
        for slot in kind.slots:
            frozen = "" if policy_of[slot] in plan.grouping.trained else " (frozen)"
            rows.setdefault((*shown, policy_of[slot] + frozen, team_of[slot]), []).append(str(spec.agents[slot]))
    lines = [
        (", ".join(ids) if len(ids) <= 4 else f"{ids[0]} ... {ids[-1]} ({len(ids)})", *row) for row, ids in rows.items()
    ]
    _show_table(["agents", "observe", "act", "policy", "team"], lines, "left")
    say("")

    cluster, verb = config.cluster, "reads" if config.dataset else "samples"
    sampling = f"{shares.runners} runner{'s' * (shares.runners > 1)}" if shares.runners else "the driver"
    learning = f"{cluster.learners} learner{'s' * (cluster.learners > 1)}" if cluster.learners else "the driver"
    memory = f", in about {plan.memory_bytes / 2**20:,.0f} MiB" if plan.memory_bytes else ""
    memory += f" and {plan.gpu_memory_bytes / 2**20:,.0f} MiB of GPU memory" if plan.gpu_memory_bytes else ""
    say(
        f"An iteration {verb} {shares.num_envs} x {shares.steps} env steps in {sampling}, and updates in {learning} "
        f"on the {'GPU' if cluster.gpus_per_learner else 'CPU'}{memory}."
    )
    for note in plan.notes:
        say(f"Note: {note}")


@contextmanager
def progress_display(stop: StopConfig, start: Progress) -> Iterator[Callable[[Progress], None]]:
    """Yields the function to call after each iteration: it moves a bar on a terminal, and else prints lines."""
    console = _console()
    start = copy(start)  # the loop goes on counting in the one that it has given
    began, share_before = time.monotonic(), start.share_done(stop)
    printed_at = float("-inf")
    text = progress.TextColumn("{task.description}", markup=False)
    bar = progress.Progress(progress.BarColumn(None), text, console=console, disable=not console.is_interactive)
    task = bar.add_task("starting", total=None if share_before is None else 1)

    def show(now: Progress) -> None:
        nonlocal printed_at
        share, ended = now.share_done(stop), now.reached(stop)
        speed = (now.env_steps - start.env_steps) / (now.seconds - start.seconds)
        line = f"{now.env_steps:,} steps  return {_number(now.recent.get('return'))}  {speed:,.0f} steps/s"
        if share is not None and share_before is not None and share > share_before and not ended:
            left = (time.monotonic() - began) * (1 - share) / (share - share_before)
            line += f"  {timedelta(seconds=round(left))} left"
        bar.update(task, completed=share, description=line)
        if bar.disable and (ended or time.monotonic() - printed_at >= SECONDS_BETWEEN_LINES):
            printed_at = time.monotonic()
            say(f"iteration {now.iteration}  {line}")

    with nullcontext() if bar.disable else bar:
        yield show


def show_results(results: dict[str, dict[str, Any]], first: str) -> None:
    """Print a row for the policy and each baseline, with the metric `first` in front.

    Breakdowns are only in the files.
    """
    reported = dict.fromkeys(name for result in results.values() for name in metrics_of(result))
    names = [name for name in reported if "/" not in name or name == first or name.startswith(("return/", "env/"))]
    names.sort(key=lambda name: (name != first, name == "length"))
    if len(results) > 1 and len({result.get("length") for result in results.values()}) == 1:
        names = [name for name in names if name != "length" or name == first]  # it tells nobody apart
    columns = [
        [name, *(with_margin(result.get(name), result["ci95"].get(name)) for result in results.values())]
        for name in names[:MOST_ROWS]
    ]
    episodes = results["policy"]["episodes"]
    say("One episode:" if episodes == 1 else f"Means of {episodes} episodes, with 95% confidence intervals:")
    show_columns(["", *results], columns)
    if len(names) > MOST_ROWS:
        say(f"summary.json has {len(names) - MOST_ROWS} more metrics.")


def show_versus(results: Mapping[str, Any]) -> None:
    """Print a row for each opponent, and under it one for each side that the policy took."""
    rows = []
    for opponent, result in results.items():
        rows += [(opponent, result), *((f"  as {side}", it) for side, it in result["sides"].items())]
    columns = [[name, *(with_margin(it[name], it["ci95"].get(name)) for _, it in rows)] for name in OUTCOMES]
    say("Against opponents:")
    show_columns(["opponent", *(label for label, _ in rows)], columns)


def show_columns(labels: Sequence[str], columns: Sequence[Sequence[str]]) -> None:
    """Each column starts with its heading. Those that do not fit beside the labels go on in a table below."""
    room = _console().width - _width(labels)
    tables: list[list[Sequence[str]]] = []
    for column in columns:
        if not tables or sum(map(_width, [*tables[-1], column])) > room:
            tables.append([])
        tables[-1].append(column)
    for table in tables:
        header, *rows = zip(labels, *table, strict=True)
        _show_table(header, rows, "right")
    say("")


def with_margin(value: float | None, interval: Sequence[float] | None) -> str:
    """Such as `24.61 ±0.38`."""
    radius = (interval[1] - interval[0]) / 2 if interval else 0
    if value is None or radius <= 1e-7 * abs(value):  # the rounding of rewards in float32
        return _number(value)
    decimals = max(0, 1 - math.floor(math.log10(radius)))  # two digits of the margin
    sign = "±" if _console().encoding.startswith("utf") else "+-"
    return f"{value:,.{decimals}f} {sign}{radius:,.{decimals}f}"


def _width(column: Sequence[str]) -> int:
    return max(map(cell_len, column)) + 2  # with the gap between columns


def _show_table(header: Sequence[str], rows: Sequence[Sequence[str]], justify: Any) -> None:
    caption = f"and {len(rows) - MOST_ROWS} more" if len(rows) > MOST_ROWS else None
    table = Table(box=box.SIMPLE_HEAD, caption=caption, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index, name in enumerate(header):
        table.add_column(name, justify=justify if index else "left", overflow="fold")
    for row in rows[:MOST_ROWS]:
        table.add_row(*row)
    say("")
    _console().print(table)


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _brief(space: Space[Any]) -> str:
    if isinstance(space, spaces.Box):
        return f"Box({'x'.join(map(str, space.shape))}{'' if space.dtype == np.float32 else f', {space.dtype}'})"
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return f"{type(space).__name__}({len(space)} parts)"
    return str(space) if len(str(space)) <= 32 else f"{type(space).__name__}{space.shape}"
