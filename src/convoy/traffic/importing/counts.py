"""A traffic count, from whatever file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from convoy.traffic.importing.places import Place
from convoy_envs.refusal import Refusal

SHORTEST_INTERVAL = 60  # seconds


class Count(NamedTuple):
    place: Place
    begin: int
    end: int
    vehicles: float
    source: str  # for messages


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Puts the row or the element before any refusal."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{source}: {refusal}") from None
