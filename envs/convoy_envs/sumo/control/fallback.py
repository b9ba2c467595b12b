"""Gives a junction back to its own program while nothing moves there, or its detectors say too little."""

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.control.green_shares import GreenShares
from convoy_envs.sumo.control.semi_actuation import SemiActuation
from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.scenario.movements import Movements
from convoy_envs.sumo.scenario.traffic import Traffic

SILENT_SECONDS = 300  # without any report; a quiet road has shorter pauses
STAY_SECONDS = 120  # on the program, once traffic moves again


class Fallback:
    """Axes are those of `network.py`."""

    def __init__(
        self,
        movements: Movements,
        shares: GreenShares,
        detectors: DetectorsObservation | None,
        patience: int,
        decision: int,
    ) -> None:
        self._network = network = movements.network
        self._detectors, self._patience, self._decision = detectors, patience, decision
        unseen = detectors.misses_cars if detectors else np.zeros(len(network.lanes), bool)
        # An actuated program's planned times are no plan for its traffic.
        self._is_blind = shares.goes_mostly_to(unseen) & [it.program.type == "static" for it in network.junctions]
        blind = {slot: network.junctions[slot] for slot in np.flatnonzero(self._is_blind).tolist()}
        names = ", ".join(junction.id for junction in blind.values())
        self.notes = [f"These signals keep their own programs, for too few detectors: {names}."] if blind else []
        cycles = {slot: sum(phase.planned for phase in it.program.phases) for slot, it in blind.items()}
        # Programs of the same length may make a green wave, which only their clocks keep.
        alone = [slot for slot, cycle in cycles.items() if list(cycles.values()).count(cycle) == 1]
        actuated = {slot: SemiActuation(slot, movements, shares, detectors) for slot in alone if detectors}
        self._actuated = {slot: it for slot, it in actuated.items() if it.has_detectors}
        self.begin()

    def begin(self) -> None:
        self._still, self._left = np.zeros((2, len(self._network.junctions)))  # [N] seconds
        self._first = [""] * len(self._network.lanes)  # the vehicle at the front of each
        for it in self._actuated.values():
            it.begin()

    def steer(self, traffic: Traffic, signals: Signals) -> None:
        """It must be called at every decision."""
        signals.on_program = self._on_program(traffic, signals.held_lanes)
        for slot in np.flatnonzero(signals.on_program).tolist():
            if slot in self._actuated:
                signals.program_stays[slot] = self._actuated[slot].goes_on(signals, self._decision)
            else:
                signals.program_stays[slot] = self._stays_by_the_clock(slot, signals)

    def _stays_by_the_clock(self, slot: int, signals: Signals) -> bool:
        """It catches up stage by stage, and waits if it is one ahead."""
        program = self._network.junctions[slot].program
        behind = (program.stage_at(signals.time + self._decision / 2) - signals.phase[slot]) % len(program.stages)
        return bool(behind == 0 or 1 < behind == len(program.stages) - 1)

    def _on_program(self, traffic: Traffic, held: Flags) -> Flags:
        """[N] at this decision. Those who stand on a lane that is `held`, [L], are meant to."""
        if self._detectors:
            moved, waits = self._detectors.unchanged == 0, self._detectors.stalled > 0
        else:
            before, self._first = self._first, [names[-1] if names else "" for names in traffic.vehicle_ids]
            moved = np.array([old not in ("", new) for old, new in zip(before, self._first, strict=True)])
            waits = traffic.stalled_at_the_line > 0
        by_junction = self._network.incoming.sum
        someone_waits = by_junction(waits & ~held) > 0
        is_still = (by_junction(moved) == 0) & (someone_waits | bool(self._detectors))
        self._still = is_still * (self._still + self._decision)
        gives_up = self._still >= np.where(someone_waits, self._patience, max(SILENT_SECONDS, self._patience))
        self._left = np.where(gives_up, STAY_SECONDS, self._left - self._decision)
        return (self._left > 0) | self._is_blind
