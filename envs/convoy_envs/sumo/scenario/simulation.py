"""The one simulation that libsumo holds in a process: starting, advancing and ending it."""

import contextlib
import math
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import ClassVar

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario import gui
from convoy_envs.sumo.scenario.files import elements
from convoy_envs.sumo.scenario.library import Sumo, import_libsumo, stderr_held_back
from convoy_envs.sumo.scenario.sumocfg import Options

SEED_LIMIT = 2**31  # SUMO's seed is a signed 32-bit integer
UNSORTED = "should be sorted by departure time"


class SumoError(RuntimeError):
    """The simulation is not there to be used. Unlike libsumo's own exceptions, this can be pickled."""


class Simulation:
    """Runs a scenario again and again. Its files are in `scratch`, which is deleted when it is closed or dropped."""

    # Remembered apart from libsumo, which holds nothing between two episodes.
    _owner: ClassVar[weakref.finalize | None] = None

    def __init__(self) -> None:
        self._libsumo = import_libsumo()
        self._require_free(taken=Simulation._owner is not None and Simulation._owner.alive)
        self.sumo: Sumo = self._libsumo  # or the connection to a window
        traci = sys.modules["traci.exceptions"]
        self._errors = tuple(
            getattr(owner, name) for owner in (self._libsumo, traci) for name in ("TraCIException", "FatalTraCIError")
        )
        self.time = 0
        self.scratch = Path(tempfile.mkdtemp(prefix="convoy-sumo-"))
        self.trip_file = self.scratch / "convoy-trips.xml"  # complete once `stop` has returned
        self._warnings_file = self.scratch / "convoy-warnings.txt"
        self.every_second: Callable[[], None] | None = None  # until the run ends
        self._release = Simulation._owner = weakref.finalize(self, _release, self._libsumo, self.trip_file)
        self.load(Options())

    def load(self, options: Options) -> None:
        """Take these for the runs from now on."""
        self.files = {name: list(map(self._without_commas, paths)) for name, paths in options.files.items()}
        self.starts_from_a_state = "load-state" in self.files
        self._values = {
            "waiting-time-memory": "1000",  # as in sumo-rl, whose diff-waiting-time depends on it
            **options.values,
            "tripinfo-output": str(self.trip_file),
            "tripinfo-output.write-unfinished": "true",
            "tripinfo-output.write-undeparted": "true",
            # Validation would read schemas from SUMO_HOME, which may be another version's.
            "xml-validation": "never",
            "xml-validation.routes": "never",
            "no-step-log": "true",
            "no-warnings": "true",
            "error-log": str(self._warnings_file),  # which gets them all the same
        }

    def diverted_outputs(self) -> dict[str, str]:
        """Option values under which the scenario's detectors write to `scratch`, and leave the user's files alone."""
        # SUMO puts the prefix after a file's own folder, so it first climbs to the root from any.
        return {"output-prefix": f"{Path(*['..'] * 64, *self.scratch.parts[1:])}{os.sep}"}

    def own_outputs(self) -> list[Path]:
        """What the scenario's detectors have written there."""
        nodes = elements(self.files.get("additional-files", ()))
        names = {Path(name).name for node in nodes for key in ("file", "output", "dest") if (name := node.get(key))}
        return [file for name in sorted(names) if (file := self.scratch / name).is_file()]

    @property
    def version(self) -> str:
        return metadata.version("libsumo")

    def start(
        self, seed: int, additional: Sequence[Path] = (), values: Mapping[str, str] | None = None, window: bool = False
    ) -> None:
        """Begin the scenario anew with more `additional` files and option `values`, ending the previous run."""
        self.require_open()
        self.stop()
        self._require_free()
        files = {**self.files, "additional-files": [*self.files.get("additional-files", ()), *additional]}
        options = {name: ",".join(map(str, paths)) for name, paths in files.items() if paths}
        options |= {**self._values, **(values or {}), **(gui.OPTIONS if window else {}), "seed": str(seed)}
        arguments = [f"--{name}={value}" for name, value in options.items() if value]
        try:
            with stderr_held_back() as complaints:
                if window:
                    self.sumo = gui.open_window(arguments)
                else:
                    self.sumo.start(["sumo", *arguments])
            self.time = math.ceil(self.sumo.simulation.getTime())
        except self._errors as error:
            raise self._refusal("SUMO could not load the scenario", *complaints, str(error)) from None

    def advance_to(self, time: int) -> None:
        begin = self.time
        while self.time < time:
            until = self.time + 1 if self.every_second else time
            try:
                self.sumo.simulationStep(float(until))
            except self._errors as error:
                raise self._refusal(f"SUMO stopped between seconds {begin} and {time}", str(error)) from None
            self.time = until
            if self.every_second:
                self.every_second()

    def statistic(self, name: str) -> int:
        return int(self.sumo.simulation.getParameter("", f"stats.{name}"))

    def vehicle_classes(self) -> dict[str, str]:
        """By type of vehicle."""
        return {name: self.sumo.vehicletype.getVehicleClass(name) for name in self.sumo.vehicletype.getIDList()}

    def read_warnings(self) -> list[str]:
        """The first of each kind with its count, most frequent first. One that would falsify the metrics is refused."""
        kinds: dict[str, list[str]] = {}
        for line in self._warnings_file.read_text(errors="replace").splitlines():
            if line.startswith("Warning: "):
                kinds.setdefault(re.sub(r"'[^']*'|-?\d[\d.:]*", "", line), []).append(line.removeprefix("Warning: "))
        by_count = sorted(kinds.values(), key=len, reverse=True)
        warnings = [lines[0] + f" ({len(lines)} like this)" * (len(lines) > 1) for lines in by_count]
        if dropped := next((warning for warning in warnings if UNSORTED in warning), None):
            raise Refusal(
                f"SUMO drops part of the demand: {dropped} Put each route file in the order of departure, "
                "as SUMO's tools/route/sort_routes.py does."
            )
        return warnings

    def require_open(self) -> None:
        if not self._release.alive:
            raise SumoError("This SUMO environment is closed. Build a new one.")

    def require_running(self) -> None:
        if self.sumo is self._libsumo and not _is_running(self._libsumo, self.trip_file):
            raise SumoError(
                "This environment's simulation is gone: it was closed, or other code in this process started "
                "libsumo, which holds only one simulation."
            )

    def stop(self) -> None:
        self.every_second = None
        if self.sumo is not self._libsumo:
            connection, self.sumo = self.sumo, self._libsumo
            with contextlib.suppress(*self._errors):  # the user may have closed the window
                connection.close()
        elif _is_running(self._libsumo, self.trip_file):
            self._libsumo.close()

    def close(self) -> None:
        self.stop()
        self._release()

    def _require_free(self, taken: bool = False) -> None:
        """Refuse if a simulation is running.

        libsumo would silently replace it, and both owners would step the new one.
        """
        if taken or self._libsumo.isLoaded():
            raise Refusal(
                "A SUMO simulation is already running in this process, and libsumo holds only one. Close the other "
                "first (env.close(), or libsumo.close() if you started it), or build this one in another process."
            )

    def _refusal(self, what: str, *messages: str) -> Refusal:
        """Passes on SUMO's own words: its errors are about the scenario's files."""
        self.stop()
        return Refusal("\n".join([f"{what}:", *(line for line in messages if line not in ("", "Process Error"))]))

    def _without_commas(self, path: Path) -> Path:
        """SUMO splits the names of input files at commas, and has no way to escape one."""
        if "," not in str(path):
            return path
        if not path.is_file():
            raise Refusal(f"The scenario names {path}, and there is no such file.")
        return Path(shutil.copyfile(path, Path(tempfile.mkdtemp(dir=self.scratch)) / path.name.replace(",", "_")))


def _is_running(sumo: Sumo, trip_file: Path) -> bool:
    """Whether the loaded simulation is the one that writes `trip_file`, and not somebody else's."""
    return bool(sumo.isLoaded()) and sumo.simulation.getOption("tripinfo-output") == str(trip_file)


def _release(sumo: Sumo, trip_file: Path) -> None:
    if _is_running(sumo, trip_file):
        sumo.close()
    shutil.rmtree(trip_file.parent, ignore_errors=True)
