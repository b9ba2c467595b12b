"""Starting runs, in this process or in another, and reading what they leave."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import convoy
from convoy import cli

PATIENCE = 240  # seconds; only a test that fails waits this long

# Children are forked from a server that has done the slow imports, and has run nothing.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["convoy.training.run", "convoy.rllib.engine", "torch._dynamo", "matplotlib.figure"])


def command(run_dir: Path, *overrides: str) -> list[str]:
    """An iteration takes 16 steps of 4 copies."""
    return ["experiment=debug", "eval.episodes=0", "cluster.compile=false", f"run_dir={run_dir}", *overrides]


class Listening(convoy.Callback):
    def __init__(self, listener: Callable):
        self.listener = listener

    def on_logged(self, run, row):
        self.listener(row)


def train(run_dir: Path, *overrides: str, listeners: Sequence[Callable] = ()) -> dict:
    return convoy.train(convoy.compose(*command(run_dir, *overrides)), [Listening(it) for it in listeners])


def rows(run_dir: Path) -> list[dict]:
    """The whole lines so far."""
    file = run_dir / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def untimed(run_dir: Path) -> list[dict]:
    return [{k: v for k, v in row.items() if k != "seconds" and not k.startswith("time/")} for row in rows(run_dir)]


def about(row: dict) -> dict:
    """Equal to a row that differs by rounding."""
    return {name: value if value is None else pytest.approx(value, rel=1e-3, abs=1e-4) for name, value in row.items()}


def iterations(run_dir: Path) -> list[int]:
    return [row["iteration"] for row in rows(run_dir)]


def saved(run_dir: Path) -> list[int]:
    """The iterations that have a checkpoint."""
    return sorted(int(path.name) for path in run_dir.glob("checkpoints/*") if path.name.isdecimal())


def summary(run_dir: Path) -> dict:
    return json.loads((run_dir / "summary.json").read_text())


class Child:
    """The command line, in a process group of its own and with a home of its own."""

    def __init__(self, scratch: Path, arguments: Sequence[str], prepare: Callable[[], None] | None = None) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="home", dir=scratch))
        self._log = self.home.with_suffix(".log")
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # even a broken Convoy must not probe the cloud
        self._log.touch()
        variables = {"HOME": str(self.home)}
        self.process = FORKS.Process(target=_run, args=(list(arguments), variables, self._log, prepare))
        self.process.start()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.join()

    @property
    def output(self) -> str:
        return self._log.read_text()

    def until(self, condition: Callable[[], object], pause: float = 0.05) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.process.is_alive(), self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(pause)

    def signal_group(self, number: signal.Signals) -> None:
        os.killpg(self.process.pid, number)

    def exit_status(self) -> int | None:
        self.process.join(PATIENCE)
        return self.process.exitcode

    def family(self) -> list[psutil.Process]:
        driver = psutil.Process(self.process.pid)
        return [driver, *driver.children(recursive=True)]


def still_running(processes: Sequence[psutil.Process]) -> list[psutil.Process]:
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            running += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return running


def _run(arguments: list[str], variables: dict[str, str], log: Path, prepare: Callable[[], None] | None) -> None:
    os.setsid()
    os.environ.update(variables)
    with log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if prepare:
        prepare()
    sys.exit(cli.main(arguments))
