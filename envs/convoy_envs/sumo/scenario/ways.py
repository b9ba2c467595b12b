"""The ways through a junction, each with the light that governs it and who takes it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from convoy_envs.sumo.scenario.library import Sumo

Mode: TypeAlias = Literal["car", "tram", "bicycle", "pedestrian"]
ROAD_VEHICLES = {"passenger", "bus", "truck", "taxi", "delivery"}


class Way(NamedTuple):
    light: int
    mode: Mode
    shape: tuple[tuple[float, float], ...]  # in metres, from the stop line or the kerb on
    speed_limit: float


def way_along(sumo: Sumo, light: int, lanes: Sequence[str]) -> Way:
    shape = tuple(point for lane in lanes for point in sumo.lane.getShape(lane))
    return Way(light, mode_of(sumo, lanes[0]), shape, sumo.lane.getMaxSpeed(lanes[0]))


def mode_of(sumo: Sumo, lane: str) -> Mode:
    """Of those who have the lane to themselves; a lane that is shared with cars is theirs."""
    allowed = set(sumo.lane.getAllowed(lane))
    if not allowed or allowed & ROAD_VEHICLES:
        return "car"
    if any(name == "tram" or name.startswith("rail") for name in allowed):
        return "tram"
    return "bicycle" if "bicycle" in allowed else "pedestrian" if "pedestrian" in allowed else "car"


def path_inside(sumo: Sumo, lane: str) -> Iterator[str]:
    """A link's lanes within its junction, from the first. A turn that waits inside has two."""
    while lane:
        yield lane
        lane = sumo.lane.getLinks(lane)[0][4]
