"""Switches the lights by sumo-rl's rules: yellow between two greens, and a least green."""

import functools
from dataclasses import dataclass

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.refusal import Refusal
from convoy_envs.sumo.network import GREEN, RED, Indices, Network
from convoy_envs.sumo.simulation import Simulation


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    decision: int
    yellow: int
    min_green: int

    def __post_init__(self) -> None:
        if self.yellow >= self.decision:
            raise Refusal(
                f"A yellow of {self.yellow} s does not end before the next decision, {self.decision} s later. "
                "Lower env.yellow_seconds or raise env.decision_seconds."
            )


class Signals:
    """The lights during one episode. They run the network's own programs until the first `play`."""

    def __init__(self, simulation: Simulation, network: Network, timing: Timing) -> None:
        self._simulation = simulation
        self._network = network
        self._timing = timing
        self._in_control = False
        self.phase = np.zeros(len(network.junctions), np.intp)  # [N] among the junction's own greens
        self._switched_at = np.full(len(network.junctions), simulation.time)  # [N]

    @property
    def seconds_in_phase(self) -> Indices:
        """[N], counted from the start of the yellow that led to it."""
        return self._simulation.time - self._switched_at

    @property
    def may_switch(self) -> Flags:
        return self.seconds_in_phase >= self._timing.yellow + self._timing.min_green

    def play(self, wanted: Indices, until: int) -> None:
        """Simulate up to second `until` with the `wanted` phases, [N]. A switch that comes too early is ignored."""
        simulation, junctions = self._simulation, self._network.junctions
        show = simulation.sumo.trafficlight.setRedYellowGreenState
        if not self._in_control:
            self._in_control = True
            for junction, phase in zip(junctions, self.phase, strict=True):
                show(junction.id, junction.greens[phase])
        switching = (wanted != self.phase) & self.may_switch  # [N]
        if switching.any():
            switches = [(junctions[slot], self.phase[slot], wanted[slot]) for slot in np.flatnonzero(switching)]
            for junction, old, new in switches:
                show(junction.id, yellow_between(junction.greens[old], junction.greens[new]))
            self.phase[switching] = wanted[switching]
            self._switched_at[switching] = simulation.time
            simulation.advance_to(min(simulation.time + self._timing.yellow, until))
            for junction, _, new in switches:
                show(junction.id, junction.greens[new])
        simulation.advance_to(until)

    def play_programs(self, until: int) -> None:
        """Simulate up to second `until` under the network's own programs."""
        if self._in_control:
            raise Refusal("The baseline `fixed` must play from the start of an episode. Call reset() first.")
        self._simulation.advance_to(until)


@functools.cache
def yellow_between(old: str, new: str) -> str:
    """The state in which the lights that are about to turn red show yellow, and the others stay."""
    return "".join("y" if now in GREEN and then in RED else now for now, then in zip(old, new, strict=True))
