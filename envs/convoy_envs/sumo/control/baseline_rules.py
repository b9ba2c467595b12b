"""The baselines that take the policy's place: rules that score each green phase, [P]."""

from collections.abc import Callable

import numpy as np

from convoy_envs.sumo.control.controller import Control
from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.scenario.network import Floats, Indices, Network
from convoy_envs.sumo.scenario.traffic import Traffic


def max_pressure(network: Network, traffic: Traffic, signals: Signals) -> Floats:
    return _pressure(network, traffic.vehicles_with_exits, signals) + network.walks.sum(traffic.pedestrians)


def max_pressure_queues(network: Network, traffic: Traffic, signals: Signals) -> Floats:
    return _pressure(network, traffic.halted_with_exits, signals) + network.walks.sum(traffic.pedestrians)


def greedy(network: Network, traffic: Traffic, signals: Signals) -> Floats:
    """The queue that a phase would serve. The current one wins a tie, since a change costs a yellow."""
    queue = network.served.sum(traffic.approach_halted) + network.walks.sum(traffic.pedestrians)
    queue[network.first_phase + signals.phase] += 1e-6
    return queue


def _pressure(network: Network, load: Floats, signals: Signals) -> Floats:
    """The `load`, [L + O], before a phase's moves, less that after them. A move that is held counts for nothing."""
    sources, targets = network.move_sources, network.move_targets
    return sources.by_list((load[sources.flat] - load[targets.flat]) * ~signals.held_lanes[sources.flat])


RULES: dict[str, Callable[[Network, Traffic, Signals], Floats]] = {
    "greedy": greedy,
    "max_pressure": max_pressure,
    "max_pressure_queues": max_pressure_queues,
    "gated_max_pressure": max_pressure,
}
GATED = ("gated_max_pressure",)


def follow_rule(name: str, control: Control, traffic: Traffic, signals: Signals) -> Indices:
    """[N] each signal's allowed action with the highest score."""
    control.supervise(signals, gating=name in GATED, fallback=False)
    scores = np.split(RULES[name](control.network, traffic, signals), control.network.first_phase[1:])
    by_signal = zip(control.choices, scores, signals.allowed, signals.phase.tolist(), strict=True)
    return np.array([choice.best(score, allowed, green) for choice, score, allowed, green in by_signal])
