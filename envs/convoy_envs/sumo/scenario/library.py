"""Finds SUMO: libsumo, imported without its side effects, and the programs."""

import contextlib
import importlib
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from convoy_envs.refusal import Refusal

Sumo: TypeAlias = Any  # the libsumo module, which has no annotations


def import_libsumo() -> Sumo:
    if "libsumo" in sys.modules:
        return sys.modules["libsumo"]
    # If SUMO_HOME is unset, this points it at the complete SUMO. libsumo would pick a folder with no programs.
    importlib.import_module("sumo")
    # libsumo prints a warning about pyarrow, which matters only to Parquet output.
    with contextlib.redirect_stdout(io.StringIO()):
        traci = importlib.import_module("traci")
        libsumo = importlib.import_module("libsumo")
    # libsumo plants its own exception class in traci, so `except traci.exceptions.TraCIException` would stop
    # catching the errors of a user's own connection.
    traci.exceptions.TraCIException = traci.TraCIException
    return libsumo


@contextlib.contextmanager
def stderr_held_back() -> Iterator[list[str]]:
    """If the block raises, what it wrote to standard error is in the list; otherwise it is let through.

    libsumo writes the cause of most loading errors there, from C++, and raises a bare "Process Error".
    """
    lines: list[str] = []
    with tempfile.TemporaryFile() as held:
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(original, 2)
            os.close(original)
            held.seek(0)
            lines += held.read().decode(errors="replace").splitlines()
    sys.stderr.writelines(f"{line}\n" for line in lines)


def run_tool(name: str, *arguments: object, failure: str, folder: Path | None = None) -> None:
    """Run one of SUMO's programs or scripts in `folder`. If it fails, refuse with `failure` and its last words."""
    command = [sys.executable, str(tool(name))] if name.endswith(".py") else [executable(name)]
    done = subprocess.run(
        [*command, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"SUMO_HOME": importlib.import_module("sumo").SUMO_HOME},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise Refusal("\n".join([f"{failure}:", *done.stderr.strip().splitlines()[-4:]]))


def tool(name: str) -> Path:
    """One of SUMO's scripts."""
    return Path(importlib.import_module("sumo").SUMO_HOME) / "tools" / name


def executable(name: str) -> str:
    """A program of the eclipse-sumo wheel, which has libsumo's version whatever else is installed."""
    return str(Path(importlib.import_module("sumo").SUMO_HOME) / "bin" / name)
