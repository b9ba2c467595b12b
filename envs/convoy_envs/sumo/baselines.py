"""Classical controllers that choose each junction's phase, [N], from the traffic."""

from collections.abc import Callable

import numpy as np

from convoy_envs.sumo.network import Floats, Indices, Network
from convoy_envs.sumo.traffic import Traffic


def max_pressure(network: Network, traffic: Traffic) -> Indices:
    return _highest_pressure(network, traffic.vehicles_with_exits)


def max_pressure_queues(network: Network, traffic: Traffic) -> Indices:
    return _highest_pressure(network, traffic.halted_with_exits)


def _highest_pressure(network: Network, load: Floats) -> Indices:
    """The phase whose moves have most `load`, [L + O], before them and least after. The first wins a tie."""
    pressure = network.move_sources.sum(load) - network.move_targets.sum(load)  # [P]
    return np.array([phases.argmax() for phases in np.split(pressure, network.first_phase[1:])])


RULES: dict[str, Callable[[Network, Traffic], Indices]] = {
    "max_pressure": max_pressure,
    "max_pressure_queues": max_pressure_queues,
}
