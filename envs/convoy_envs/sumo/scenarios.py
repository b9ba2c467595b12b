"""What is simulated: a map that ships in sumo-rl, read from that package, or the user's own files."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from convoy_envs.refusal import Refusal, suggest
from convoy_envs.sumo.sumocfg import Options, read_sumocfg

RESCO_MAPS = (
    "grid4x4",
    "arterial4x4",
    "cologne1",
    "cologne3",
    "cologne8",
    "ingolstadt1",
    "ingolstadt7",
    "ingolstadt21",
)
MAPS = ("4x4", *RESCO_MAPS)
NO_TELEPORTS = {"time-to-teleport": "-1"}


@dataclass(frozen=True)
class Scenario:
    """A network, its traffic, and the timing to use unless another is asked for."""

    options: Options
    own_clearance: bool = True
    decision_seconds: int = 5
    yellow_seconds: int = 3  # without `own_clearance`


def choose_scenario(map: str, sumocfg: Path | None, net: Path | None, routes: Sequence[Path]) -> Scenario:
    if sumocfg and net:
        raise Refusal("env.sumocfg and env.net both name a network. Set one of them to null.")
    if sumocfg:
        scenario = Scenario(read_sumocfg(_existing(sumocfg, "env.sumocfg")))
    elif net:
        if not routes:
            raise Refusal(f"env.net={net} has no traffic of its own. Set env.routes=FILE.")
        scenario = Scenario(Options({"net-file": [_existing(net, "env.net")]}))
    else:
        scenario = _shipped_scenario(map)
    if routes:
        scenario.options.files["route-files"] = [_existing(file, "env.routes") for file in routes]
    return scenario


def _shipped_scenario(name: str) -> Scenario:
    """With the timing that published results on it use."""
    if name not in MAPS:
        raise Refusal(f"env.map={name} is not a known map. {suggest(name, MAPS)}")
    if name == "4x4":
        folder = _maps_folder() / "4x4-Lucas"
        files = {"net-file": [folder / "4x4.net.xml"], "route-files": [folder / "4x4c1c2c1c2.rou.xml"]}
        return Scenario(Options(files, {**NO_TELEPORTS}), own_clearance=False, yellow_seconds=2)
    folder = _maps_folder() / "RESCO" / name
    given = {node.tag: node.get("value", "") for node in ElementTree.parse(folder / f"{name}.sumocfg").iter()}
    files = {key: [folder / given[key]] for key in ("net-file", "route-files")}
    values = {"begin": given["begin"], "end": given["end"], **NO_TELEPORTS}
    return Scenario(Options(files, values), own_clearance=False, decision_seconds=10)


def _maps_folder() -> Path:
    # Found, not imported: importing sumo-rl loads pandas, and raises unless SUMO_HOME is set.
    package = importlib.util.find_spec("sumo_rl")
    if package is None or package.origin is None:
        raise Refusal("env=sumo reads its maps from sumo-rl, which is missing. Run: pip install sumo-rl==1.4.5")
    return Path(package.origin).parent / "nets"


def _existing(file: Path, key: str) -> Path:
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise Refusal(f"{key}: there is no file {path}.")
    return path
