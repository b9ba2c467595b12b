"""The command `convoy-signals`."""

import argparse
import math
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from convoy.errors import Interrupted
from convoy.launch.exits import exit_status

USUAL_MINUTES = 28


def main() -> int:
    words = sys.argv[1:]
    if "--around" in words[:-1]:  # or a southern latitude would be taken for a flag
        place = words.index("--around")
        words[place : place + 2] = [f"--around={words[place + 1]}"]
    parser, commands = _parsers()
    if not words or words[0] not in commands:
        parser.parse_args(words)  # which prints the help or the fault, and exits
    options = commands[words[0]].parse_intermixed_args(words[1:])
    signal.signal(signal.SIGTERM, _interrupt)
    return exit_status(lambda: options.run(options))


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser("convoy-signals", description="From a map and counts to a timing plan.")
    commands = parser.add_subparsers(required=True)

    about = "Make a SUMO scenario from a map and traffic counts."
    scenario = commands.add_parser("import", help=about, description=about)
    scenario.add_argument("map", type=Path, metavar="MAP", help="an OpenStreetMap extract or a SUMO network")
    counts = "CSV, xlsx, or SUMO's edge data; without it, you get a sheet to fill in"
    scenario.add_argument("counts", type=Path, nargs="?", metavar="COUNTS", help=counts)
    around = "keep only a square of the map, which reaches 500 m or METERS from this point"
    scenario.add_argument("--around", metavar="LAT,LON[,METERS]", help=around)
    scenario.add_argument("--hours", metavar="7:00-9:00", help="use only the counts of this period")
    scenario.add_argument("--left-hand", action="store_true", help="traffic keeps to the left")
    scenario.set_defaults(run=_import)

    about = "Find a coordinated fixed-time plan. The same command goes on with a search that was stopped."
    plan = commands.add_parser("plan", help=about, description=about)
    plan.add_argument("sumocfg", type=Path, metavar="SUMOCFG")
    plan.add_argument("overrides", nargs="*", default=[], metavar="env.KEY=VALUE", help="such as env.rules_file=FILE")
    plan.add_argument("--minutes", type=_minutes, default=USUAL_MINUTES, help="for the whole command (%(default)s)")
    plan.add_argument("--rounds", type=_rounds, help="end the search after this many rounds, if time is left")
    plan.set_defaults(run=_plan)

    for command in (scenario, plan):
        command.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    return parser, commands.choices


def _import(options: argparse.Namespace) -> None:
    from convoy.traffic.importing.scenario import import_scenario

    import_scenario(options.map, options.counts, options.output, options.around, options.hours, options.left_hand)


def _plan(options: argparse.Namespace) -> None:
    from convoy.cluster.resources import cores
    from convoy.traffic.timing.planning import make_plan
    from convoy.traffic.timing.search import Budget

    make_plan(options.sumocfg, options.output, Budget(60 * options.minutes, options.rounds, cores()), options.overrides)


def _minutes(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text} is no number above 0")


def _rounds(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is no whole number")
    return int(text)


def _interrupt(number: int, _frame: object) -> NoReturn:
    raise Interrupted(number)
