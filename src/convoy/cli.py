"""The command line: help, flags and modes."""

import argparse
import gc
import importlib
from collections.abc import Sequence

import convoy
from convoy.config.help import help_text
from convoy.launch.exits import FAILED, REFUSED, SIGNALLED, exit_status

__all__ = ["FAILED", "ON_SAVED_RUNS", "REFUSED", "SIGNALLED", "exit_status", "main", "run", "typed_mode"]

# These modes start from the config that a run has saved, so nothing is composed for them.
ON_SAVED_RUNS = {"eval": "evaluate", "export": "export", "report": "report", "tournament": "tournament"}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="convoy", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("--cfg", "-c", nargs="?", const="job")  # Hydra's users write `--cfg job`
    options = parser.parse_intermixed_args(arguments)
    if options.help:
        print(help_text())
        return 0
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # full collections would slow down the large imports
    if options.cfg:
        swallowed = [options.cfg] if "=" in options.cfg else []
        return exit_status(lambda: _print_config([*swallowed, *options.overrides]))
    return exit_status(lambda: _sweep(options.overrides) if options.multirun else run(options.overrides))


def run(overrides: Sequence[str]) -> int | None:
    """One job, in the mode that its overrides name."""
    mode = typed_mode(overrides)
    if mode in ON_SAVED_RUNS:
        getattr(importlib.import_module("convoy.launch.modes"), ON_SAVED_RUNS[mode])(overrides)
        return None
    config = convoy.compose(*overrides)
    if config.mode == "check":
        convoy.check(config)
        print("All checks passed.")
    elif config.cluster.name == "slurm" and not config.cluster.address:  # inside a job it has one
        return _sweep(overrides)
    elif config.mode == "tune":
        from convoy.launch.search.search import search

        return search(overrides)
    else:
        convoy.train(config)
    return None


def typed_mode(overrides: Sequence[str]) -> str | None:
    modes = [value for key, _, value in (line.partition("=") for line in overrides) if key.lstrip("+") == "mode"]
    return modes[-1].strip("'\" ") if modes else None


def _sweep(overrides: Sequence[str]) -> int:
    from convoy.launch.sweeps.sweep import sweep

    return sweep(overrides)


def _print_config(overrides: Sequence[str]) -> None:
    from omegaconf import OmegaConf

    print(OmegaConf.to_yaml(convoy.compose(*overrides), resolve=True), end="")
