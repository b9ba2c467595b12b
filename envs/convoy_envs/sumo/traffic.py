"""What the lanes hold at one moment. Axes are those of `network.py`."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from convoy_envs.sumo.library import Sumo
from convoy_envs.sumo.network import Floats, Network


class Traffic:
    """Good until the simulation advances. A value is read from SUMO when it is first wanted, and only once."""

    def __init__(self, sumo: Sumo, network: Network) -> None:
        self.sumo = sumo
        self._network = network

    @cached_property
    def vehicles(self) -> Floats:
        """[L]"""
        return _read(self.sumo.lane.getLastStepVehicleNumber, self._network.lanes)

    @cached_property
    def halted(self) -> Floats:
        """[L] vehicles slower than 0.1 m/s."""
        return _read(self.sumo.lane.getLastStepHaltingNumber, self._network.lanes)

    @cached_property
    def near(self) -> Floats:
        """[L] vehicles on the detector before the stop line."""
        return _read(self.sumo.lanearea.getLastStepVehicleNumber, self._network.detectors)

    @cached_property
    def approach_vehicles(self) -> Floats:
        """[L] An approach is an incoming lane with its share of the lanes upstream."""
        return self._with_upstream(self.vehicles, self._upstream_vehicles)

    @cached_property
    def approach_halted(self) -> Floats:
        """[L]"""
        return self._with_upstream(self.halted, _read(self.sumo.lane.getLastStepHaltingNumber, self._network.upstream))

    @cached_property
    def approach_slowness(self) -> Floats:
        """[L] seconds lost each second by all its vehicles: 1 for one that stands, 0 at the speed limit."""
        network = self._network
        return self._with_upstream(
            self.vehicles * self._lost_share(network.lanes, network.speed_limits),
            self._upstream_vehicles * self._lost_share(network.upstream, network.upstream_limits),
        )

    @cached_property
    def pedestrians(self) -> Floats:
        """[C] people at either kerb who are about to cross."""
        at_kerb, next_edge = self.sumo.edge.getLastStepPersonIDs, self.sumo.person.getNextEdge
        counts = [
            sum(next_edge(person) == crossing.edge for kerb in crossing.kerbs for person in at_kerb(kerb))
            for crossing in self._network.crossings
        ]
        return np.array(counts, np.float64)

    @cached_property
    def vehicle_lengths(self) -> Floats:
        """[L] the mean, or 0 on an empty lane."""
        return _read(self.sumo.lane.getLastStepLength, self._network.lanes)

    @cached_property
    def vehicle_ids(self) -> list[Sequence[str]]:
        """[L]"""
        return list(map(self.sumo.lane.getLastStepVehicleIDs, self._network.lanes))

    @cached_property
    def vehicles_with_exits(self) -> Floats:
        """[L + O]"""
        return np.concatenate([self.vehicles, _read(self.sumo.lane.getLastStepVehicleNumber, self._network.exits)])

    @cached_property
    def halted_with_exits(self) -> Floats:
        """[L + O]"""
        return np.concatenate([self.halted, _read(self.sumo.lane.getLastStepHaltingNumber, self._network.exits)])

    @cached_property
    def _upstream_vehicles(self) -> Floats:
        """[U]"""
        return _read(self.sumo.lane.getLastStepVehicleNumber, self._network.upstream)

    def _with_upstream(self, own: Floats, upstream: Floats) -> Floats:
        """From [L] and [U] to [L]."""
        return own + self._network.feeders.sum(upstream * self._network.upstream_shares)

    def _lost_share(self, lanes: Sequence[str], limits: Floats) -> Floats:
        return np.maximum(1 - _read(self.sumo.lane.getLastStepMeanSpeed, lanes) / limits, 0)


def _read(getter: Callable[[str], float], lanes: Sequence[str]) -> Floats:
    return np.fromiter(map(getter, lanes), np.float64, len(lanes))
