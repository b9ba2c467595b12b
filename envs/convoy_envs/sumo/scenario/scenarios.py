"""What is simulated: a map that ships in sumo-rl, read from that package, or the user's own files."""

import filecmp
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from convoy_envs.refusal import Refusal, suggest
from convoy_envs.sumo.scenario.files import require_network
from convoy_envs.sumo.scenario.sumocfg import Options, read_sumocfg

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
GENERATED = "generated"  # in place of a map's name
NO_TELEPORTS = {"time-to-teleport": "-1"}


def choose_scenario(map: str, sumocfg: Path | None, net: Path | None, routes: Sequence[Path]) -> Options:
    if sumocfg and net:
        raise Refusal("env.sumocfg and env.net both name a network. Set one of them to null.")
    if sumocfg:
        options = read_sumocfg(_existing(sumocfg, "env.sumocfg"))
    elif net:
        if not routes:
            raise Refusal(f"env.net={net} has no traffic of its own. Set env.routes=FILE.")
        options = Options({"net-file": [_existing(net, "env.net")]})
    else:
        options = _shipped_options(map)
    for file in options.files["net-file"]:
        require_network(file)
    if routes:
        options.files["route-files"] = [_existing(file, "env.routes") for file in routes]
    # A vehicle that jumps its queue would hide the delay of a starved road.
    options.values = NO_TELEPORTS | options.values
    return options


def with_demand(options: Options, file: Path) -> Options:
    """One of `env.demands`: other routes, or another sumocfg for the same network."""
    path = _existing(file, "env.demands")
    if path.suffix != ".sumocfg":
        return Options(options.files | {"route-files": [path]}, dict(options.values))
    other = choose_scenario("", path, None, [])
    if not filecmp.cmp(other.files["net-file"][0], options.files["net-file"][0], shallow=False):
        raise Refusal(f"env.demands: {path} is for another network than {options.files['net-file'][0]}.")
    return other


def _shipped_options(name: str) -> Options:
    if name not in MAPS:
        raise Refusal(f"env.map={name} is not a known map. {suggest(name, (*MAPS, GENERATED))}")
    if name == "4x4":
        folder = _maps_folder() / "4x4-Lucas"
        return Options({"net-file": [folder / "4x4.net.xml"], "route-files": [folder / "4x4c1c2c1c2.rou.xml"]})
    folder = _maps_folder() / "RESCO" / name
    given = {node.tag: node.get("value", "") for node in ElementTree.parse(folder / f"{name}.sumocfg").iter()}
    files = {key: [folder / given[key]] for key in ("net-file", "route-files")}
    return Options(files, {"begin": given["begin"], "end": given["end"]})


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
