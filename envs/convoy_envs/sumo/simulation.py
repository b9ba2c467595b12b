"""The one simulation that libsumo holds in a process: starting, advancing and ending it."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from convoy_envs.refusal import Refusal
from convoy_envs.sumo.library import Sumo, import_libsumo
from convoy_envs.sumo.scenarios import Scenario

SEED_LIMIT = 2**31  # SUMO's seed is a signed 32-bit integer


class SumoError(RuntimeError):
    """An error of SUMO's. libsumo's own exceptions cannot be pickled, so they could not leave a worker."""


class Simulation:
    """Runs a scenario again and again. Its files lie in `scratch`, which goes when it is closed or dropped."""

    def __init__(self, scenario: Scenario) -> None:
        self.sumo = import_libsumo()
        self.time = self._begin = scenario.begin
        self.scratch = Path(tempfile.mkdtemp(prefix="convoy-sumo-"))
        self.trip_file = self.scratch / "trips.xml"  # complete once `stop` has returned
        self._release = weakref.finalize(self, _release, self.sumo, self.trip_file)
        self._options = {
            "net-file": self._without_commas(scenario.net),
            "route-files": self._without_commas(scenario.routes),
            "begin": scenario.begin,
            "time-to-teleport": -1,
            "waiting-time-memory": 1000,  # as in sumo-rl, whose diff-waiting-time depends on it
            "tripinfo-output": self.trip_file,
            "tripinfo-output.write-unfinished": "true",
            "tripinfo-output.write-undeparted": "true",
            "xml-validation": "never",  # it would read schemas from SUMO_HOME, which may be another version's
            "no-step-log": "true",
            "no-warnings": "true",
        }

    def start(self, seed: int, additional_files: Sequence[Path] = ()) -> None:
        """Begin from an empty network, ending this object's previous run if there is one."""
        if not self._release.alive:
            raise SumoError("This SUMO environment is closed. Build a new one.")
        self.stop()
        # libsumo would replace the running simulation without a word, and both owners would step the new one.
        if self.sumo.isLoaded():
            raise Refusal(
                "A SUMO simulation is already running in this process, and libsumo holds only one. Close the other "
                "first (env.close(), or libsumo.close() if you started it), or build this one in another process."
            )
        options = {**self._options, "seed": seed}
        if additional_files:
            options["additional-files"] = ",".join(map(str, additional_files))
        try:
            self.sumo.start(["sumo", *(word for key, value in options.items() for word in (f"--{key}", str(value)))])
        except (self.sumo.TraCIException, self.sumo.FatalTraCIError) as error:
            self.stop()
            raise SumoError(f"SUMO could not load the scenario: {error}") from None
        self.time = self._begin

    def advance_to(self, time: int) -> None:
        if time <= self.time:
            return
        try:
            self.sumo.simulationStep(time)
        except (self.sumo.TraCIException, self.sumo.FatalTraCIError) as error:
            raise SumoError(f"SUMO failed between seconds {self.time} and {time}: {error}") from None
        self.time = time

    def require_running(self) -> None:
        if not _is_running(self.sumo, self.trip_file):
            raise SumoError(
                "This environment's simulation is gone: it was closed, or other code in this process started "
                "libsumo, which holds only one simulation."
            )

    def stop(self) -> None:
        if _is_running(self.sumo, self.trip_file):
            self.sumo.close()

    def close(self) -> None:
        self._release()

    def _without_commas(self, path: Path) -> Path:
        """SUMO splits the names of input files at commas, and has no way to escape one."""
        if "," not in str(path):
            return path
        return Path(shutil.copyfile(path, self.scratch / path.name.replace(",", "_")))


def _is_running(sumo: Sumo, trip_file: Path) -> bool:
    """Whether the loaded simulation is the one that writes `trip_file`, and not somebody else's."""
    return bool(sumo.isLoaded()) and sumo.simulation.getOption("tripinfo-output") == str(trip_file)


def _release(sumo: Sumo, trip_file: Path) -> None:
    if _is_running(sumo, trip_file):
        sumo.close()
    shutil.rmtree(trip_file.parent, ignore_errors=True)
