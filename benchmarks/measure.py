"""Runs a trainer in a fresh process, and measures it from outside."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from convoy.runs.metrics import FILE, read_metrics


class Run(NamedTuple):
    rows: list[dict]  # its metrics.jsonl
    start_up: float  # seconds until its first iteration began
    wall: float  # seconds until it had ended
    memory: float  # GiB: the peak of all its processes' proportional set size
    summary: dict  # its summary.json, if it writes one

    def speed(self, warm_up=1):
        """Env steps a second, after the first `warm_up` iterations."""
        start, end = [{"env_steps": 0, "seconds": 0}, *self.rows][warm_up], self.rows[-1]
        return (end["env_steps"] - start["env_steps"]) / (end["seconds"] - start["seconds"])

    def seconds_to(self, goal):
        """Seconds of training until the latest episodes' mean return first reached `goal`; infinite if never."""
        reached = (row for row in self.rows if row["train/return"] is not None and row["train/return"] >= goal)
        return next((row["seconds"] for row in reached), float("inf"))


@contextmanager
def started(trainer, run_dir=None):
    """`trainer` gives the command that trains into a folder. That is `run_dir`, or one that is removed afterwards.

    Yields the process and the folder. If the process has failed by the end, the benchmark exits with its output.
    """
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "output").open("w+") as output:
        run_dir = Path(run_dir or Path(scratch, "run"))
        command = [str(word) for word in trainer(run_dir)]
        # RLlib leaves a folder in HOME. Compiled code is kept, as it is for users.
        environment = {"XDG_CACHE_HOME": Path.home() / ".cache", **os.environ, "HOME": scratch, "OMP_NUM_THREADS": "1"}
        with psutil.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT) as process:
            try:
                yield process, run_dir
            finally:
                if process.poll() is None:
                    process.terminate()
                elif process.returncode:
                    output.seek(0)
                    sys.exit(f"{' '.join(command)} failed:\n{output.read()}")


def measure(trainer, run_dir=None):
    with started(trainer, run_dir) as (process, run_dir):
        first_row, wall, peak = watch(process, run_dir / FILE)
        rows, summary = list(read_metrics(run_dir)), run_dir / "summary.json"
        start_up = first_row - rows[0]["seconds"]
        return Run(rows, start_up, wall, peak / 2**30, json.loads(summary.read_text()) if summary.exists() else {})


def watch(process, metrics):
    """Seconds until the first line of `metrics` and until the end, and the peak memory in bytes."""
    began, weighed, first_row, peak = time.monotonic(), 0.0, None, 0
    while process.poll() is None:
        now = time.monotonic() - began
        if first_row is None and metrics.exists() and metrics.stat().st_size:
            first_row = now
        if now - weighed >= max(0.25, min(2, now / 50)):  # reading a process's pages slows it down
            weighed = now
            with suppress(psutil.Error):  # a process ended under our hands
                peak = max(peak, sum(it.memory_full_info().pss for it in [process, *process.children(recursive=True)]))
        time.sleep(0.02)
    wall = time.monotonic() - began
    return first_row or wall, wall, peak


def cpu_seconds(trainer, run_dir=None):
    """Of the whole command, with the processes that it starts."""
    before = os.times()
    with started(trainer, run_dir) as (process, _):
        process.wait()
    return sum(os.times()[2:4]) - sum(before[2:4])


def steady_cost(trainer, counter, first, last):
    """CPU seconds for each of `counter`, iteration or env_steps, from `first` to `last`. The run is then stopped.

    So it can have the budget of a real run, by which it decides whether to compile. It must have no runners.
    """
    marks = []
    with started(trainer) as (process, run_dir):
        read = 0
        while len(marks) < 2 and process.poll() is None:
            time.sleep(0.005)
            if not (run_dir / FILE).exists():
                continue
            with (run_dir / FILE).open("rb") as file:
                file.seek(read)
                lines = [line for line in file if line.endswith(b"\n")]
            read += sum(map(len, lines))
            if lines and (count := json.loads(lines[-1])[counter]) >= (last if marks else first):
                marks.append((count, sum(process.cpu_times()[:2])))
    if len(marks) < 2:
        sys.exit(f"The run ended before its {counter} reached {last:,}.")
    (start, before), (end, after) = marks
    return (after - before) / (end - start)


def in_turns(trainers, repeats):
    """Each trainer's runs, by its name. They take turns, so that a slow spell of the machine meets all of them."""
    runs = {name: [] for name in trainers}
    for _ in range(repeats):
        for name, trainer in trainers.items():
            runs[name].append(measure(trainer))
    return runs


def median_and_range(values, digits=0):
    middle, low, high = (f"{value:,.{digits}f}" for value in (statistics.median(values), min(values), max(values)))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def print_head(*titles):
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
