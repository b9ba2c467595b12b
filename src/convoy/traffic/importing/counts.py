"""A traffic count, from whatever file."""

from typing import NamedTuple

from convoy.traffic.importing.places import Place

SHORTEST_INTERVAL = 60  # seconds


class Count(NamedTuple):
    place: Place
    begin: int
    end: int
    vehicles: float
    source: str  # for messages
