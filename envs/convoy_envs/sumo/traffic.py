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
        return _read(self.sumo.lanearea.getLastStepVehicleNumber, self._network.lanes)

    @cached_property
    def slowness(self) -> Floats:
        """[L] seconds lost each second by all of a lane's vehicles: 1 for one that stands, 0 at the speed limit."""
        speeds = _read(self.sumo.lane.getLastStepMeanSpeed, self._network.lanes)
        return self.vehicles * np.maximum(1 - speeds / self._network.speed_limits, 0)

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


def _read(getter: Callable[[str], float], lanes: Sequence[str]) -> Floats:
    return np.fromiter(map(getter, lanes), np.float64, len(lanes))
