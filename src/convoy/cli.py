"""The command line: help, flags and modes."""

import argparse
import gc
import importlib
import re
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import convoy
from convoy.config.locations import GROUPS, choices, config_flags_applied
from convoy.errors import Refusal
from convoy.launch.exits import exit_status

USAGE = """\
Convoy trains multi-agent policies.

Usage: convoy [KEY=VALUE ...]        in a checkout also: python src/main.py [KEY=VALUE ...]
       convoy env=drone algo=ppo seed=1 stop.seconds=300

  -m, --multirun            sweep over values with commas, as in seed=0,1,2; hydra.sweep.dir=DIR names its folder,
                            hydra/launcher=parallel runs its jobs side by side, and cluster=slurm submits them
  -c, --cfg [job|hydra|all] print the config that would run, with its tuned settings, and run nothing;
                            --resolve fills in its interpolations, and -p, --package KEY prints one part
  -i, --info [TOPIC]        print which files Hydra reads, and from where
  -cn, --config-name NAME   start from NAME.yaml in place of config.yaml
  -cp, --config-path DIR    look for configs in DIR first, in place of ./conf
  -cd, --config-dir DIR     look for further configs in DIR
  -h, --help                print this; --hydra-help prints Hydra's own

Exit status: 0 finished, 2 refused by a check, 1 failed, 128 + N stopped by signal N.
"""
INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_OVERRIDE = re.compile(r"~|[^-].*=")
# These modes start from the config that a run has saved, so nothing is composed for them.
ON_SAVED_RUNS = {"eval": "evaluate"} | {mode: mode for mode in ("diagnose", "export", "report", "tournament")}


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _follow(sys.argv[1:] if arguments is None else arguments))


def _follow(arguments: Sequence[str]) -> int | None:
    with config_flags_applied(arguments) as rest:
        options = _options(rest)
        if options.help:
            print(_help_text())
            return None
        gc.set_threshold(*gc.get_threshold()[:2], 1000)  # full collections would slow down the large imports
        if options.cfg or options.info or options.for_hydra:
            _show(options)
            return None
        return _sweep(options.overrides) if options.multirun else run(options.overrides)


class _RefusingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Refusal(f"{message}. --help lists the flags.")


def _options(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _RefusingParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--package", "-p")
    command = parser.add_mutually_exclusive_group()
    command.add_argument("--run", "-r", action="store_true")
    command.add_argument("--multirun", "-m", action="store_true")
    command.add_argument("--cfg", "-c", nargs="?", const=True, choices=["job", "hydra", "all"])
    command.add_argument("--info", "-i", nargs="?", const="all", choices=INFO_TOPICS)
    for flags in (("--hydra-help",), ("--version",), ("--shell-completion", "-sc")):
        command.add_argument(*flags, dest="for_hydra", action="store_const", const=flags[0])
    parser.add_argument("overrides", nargs="*")
    # The overrides go first, or a --cfg or --info that has no value would take the next override for one.
    options = parser.parse_intermixed_args(sorted(arguments, key=lambda word: not _OVERRIDE.match(word)))
    if options.cfg is True:
        options.cfg, options.resolve = "job", True
    if (options.resolve or options.package) and not (options.cfg or options.help):
        raise Refusal("--resolve and --package change what --cfg prints. Add --cfg job.")
    return options


def _show(options: argparse.Namespace) -> None:
    from convoy.config import showing

    if options.cfg:
        showing.show_config(options.overrides, options.cfg, options.package, options.resolve)
    elif options.info:
        showing.show_info(options.overrides, options.info)
    else:
        showing.ask_hydra([*options.overrides, options.for_hydra])


def run(overrides: Sequence[str]) -> int | None:
    """One job, in the mode that its overrides name."""
    mode = typed_mode(overrides)
    if mode in ON_SAVED_RUNS:
        getattr(importlib.import_module("convoy.launch.modes"), ON_SAVED_RUNS[mode])(overrides)
        return None
    config = convoy.compose(*overrides)
    if config.mode in ON_SAVED_RUNS:
        raise Refusal(f"mode={config.mode} starts from saved runs, so a config file cannot ask for it. Type it.")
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
    from convoy.launch.sweep import sweep

    return sweep(overrides)


def _help_text() -> str:
    """It is read from the config files, so that it lists the user's own choices too."""
    sections = [USAGE]
    for group in GROUPS:
        lines = [f"{group}="]
        if group == "algo":
            lines.append(_row("", "Needs", "Pick it"))
        for name, file in choices(group).items():
            comments = _opening_comments(file)
            notes = dict(comment.partition(": ")[::2] for comment in comments)
            summary = notes.get("Pick it", comments[0] if comments else "")
            lines.append(_row(name, notes.get("Needs", "") if group == "algo" else None, summary))
        sections.append("\n".join(lines) + "\n")
    text = choices("")["config"].read_text(encoding="utf-8-sig", errors="replace")
    sections.append("Other keys, with their defaults:\n" + textwrap.indent(text[max(text.find("mode:"), 0) :], "  "))
    return "\n".join(sections)


def _opening_comments(file: Path) -> list[str]:
    opening = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()[:3]
    return [line.lstrip("# ") for line in opening if line.startswith("#") and "@package" not in line]


def _row(name: str, needs: str | None, summary: str) -> str:
    return f"  {name:<15} {'' if needs is None else f'{needs:<30}'}{summary}".rstrip()
