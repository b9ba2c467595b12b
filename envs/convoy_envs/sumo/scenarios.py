"""The maps that ship in sumo-rl, read from its package."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from convoy_envs.refusal import Refusal, suggest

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


@dataclass(frozen=True)
class Scenario:
    """A network, its traffic, and the timing that published results on it use."""

    net: Path
    routes: Path
    begin: int  # second of the day
    seconds: int  # length of the evaluated window
    decision_seconds: int
    yellow_seconds: int


def shipped_scenario(name: str) -> Scenario:
    if name not in MAPS:
        raise Refusal(f"env.map={name} is not a known map. {suggest(name, MAPS)}")
    if name == "4x4":
        folder = _maps_folder() / "4x4-Lucas"
        net, routes = folder / "4x4.net.xml", folder / "4x4c1c2c1c2.rou.xml"
        return Scenario(net, routes, begin=0, seconds=3600, decision_seconds=5, yellow_seconds=2)
    folder = _maps_folder() / "RESCO" / name
    options = {node.tag: node.get("value", "") for node in ElementTree.parse(folder / f"{name}.sumocfg").iter()}
    net, routes = folder / options["net-file"], folder / options["route-files"]
    begin, end = int(options["begin"]), int(options["end"])
    return Scenario(net, routes, begin, seconds=end - begin, decision_seconds=10, yellow_seconds=3)


def _maps_folder() -> Path:
    # Found, not imported: importing sumo-rl loads pandas, and raises unless SUMO_HOME is set.
    package = importlib.util.find_spec("sumo_rl")
    if package is None or package.origin is None:
        raise Refusal("env=sumo reads its maps from sumo-rl, which is missing. Run: pip install sumo-rl==1.4.5")
    return Path(package.origin).parent / "nets"
