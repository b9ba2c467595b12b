"""The signalled junctions of a network, and index arrays for computing over all of them at once.

Axes: N junctions, L incoming lanes of all junctions, O lanes that only lead away, P green phases of all junctions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convoy_envs.sumo.library import Sumo

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
GREEN = "Gg"  # with and without priority
RED = "rs"  # stop, and stop before turning


@dataclass(frozen=True)
class Link:
    """A way through a junction, governed by character `light` of the signal's state."""

    light: int
    source: str
    target: str


@dataclass(frozen=True)
class Junction:
    """One agent. Its action is an index into `greens`."""

    id: str
    greens: tuple[str, ...]  # SUMO's state string of each green phase
    links: tuple[Link, ...]

    @property
    def incoming(self) -> list[str]:
        return _distinct(link.source for link in self.links)

    @property
    def outgoing(self) -> list[str]:
        return _distinct(link.target for link in self.links)

    def moves(self, green: str) -> list[tuple[str, str]]:
        """The (source, target) lanes that a phase lets traffic pass between."""
        return _distinct((link.source, link.target) for link in self.links if green[link.light] in GREEN)


class Groups:
    """Lists of indices, for summing an array over each list in one call."""

    def __init__(self, members: Sequence[Sequence[int]]) -> None:
        self.members = members
        self._flat = np.array([index for group in members for index in group], np.intp)
        self._owner = np.repeat(np.arange(len(members)), [len(group) for group in members])

    def sum(self, values: Floats) -> Floats:
        return np.bincount(self._owner, values[self._flat], len(self.members)).astype(np.float64, copy=False)


class Network:
    """Read once from a loaded simulation. An index into [L] is also one into [L + O]."""

    def __init__(self, sumo: Sumo) -> None:
        self.junctions = junctions = [_read_junction(sumo, name) for name in sumo.trafficlight.getIDList()]
        self.lanes = _distinct(lane for junction in junctions for lane in junction.incoming)  # [L]
        every_lane = _distinct([*self.lanes, *(lane for junction in junctions for lane in junction.outgoing)])
        self.exits = every_lane[len(self.lanes) :]  # [O]
        self.lengths = np.array([sumo.lane.getLength(lane) for lane in self.lanes])  # [L]
        self.speed_limits = np.array([sumo.lane.getMaxSpeed(lane) for lane in self.lanes])  # [L]

        index = {lane: position for position, lane in enumerate(every_lane)}
        self.incoming = Groups([[index[lane] for lane in junction.incoming] for junction in junctions])  # [L] -> [N]
        self.outgoing = Groups([[index[lane] for lane in junction.outgoing] for junction in junctions])  # [L+O] -> [N]

        self.phase_counts = np.array([len(junction.greens) for junction in junctions])  # [N]
        self.first_phase = np.cumsum(self.phase_counts) - self.phase_counts  # [N] indices into [P]
        moves = [junction.moves(green) for junction in junctions for green in junction.greens]
        # [L + O] -> [P]. A lane counts once for each move in the first two, and once in all in `served`.
        self.move_sources = Groups([[index[source] for source, _ in phase] for phase in moves])
        self.move_targets = Groups([[index[target] for _, target in phase] for phase in moves])
        self.served = Groups([_distinct(sources) for sources in self.move_sources.members])

    def phases_of(self, junction: int) -> Indices:
        """Its indices into [P]."""
        return self.first_phase[junction] + np.arange(self.phase_counts[junction])


def _read_junction(sumo: Sumo, name: str) -> Junction:
    active = sumo.trafficlight.getProgram(name)
    program = next(logic for logic in sumo.trafficlight.getAllProgramLogics(name) if logic.programID == active)
    # sumo-rl's rule: a green phase is one with no yellow that is not all red.
    greens = tuple(phase.state for phase in program.phases if "y" not in phase.state and phase.state.strip(RED))
    links = tuple(
        Link(light, source, target)
        for light, governed in enumerate(sumo.trafficlight.getControlledLinks(name))
        for source, target, _ in governed
    )
    return Junction(name, greens, links)


def _distinct(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))
