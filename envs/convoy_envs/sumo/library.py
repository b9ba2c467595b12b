"""Imports libsumo without its side effects."""

import contextlib
import importlib
import io
import sys
from typing import Any, TypeAlias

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
