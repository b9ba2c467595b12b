"""An observation from what a real controller has: loops, area detectors and push buttons. Axes are `network.py`'s."""

from typing import ClassVar

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.observations import ApproachesObservation
from convoy_envs.sumo.control.signals import Calls, Signals
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.network import Floats, Groups, Network
from convoy_envs.sumo.scenario.traffic import Traffic

AT_THE_STOP_LINE = 5.0  # metres; an area that ends further back can miss the first in the queue
GAP = 10.0  # seconds after which a loop has forgotten a vehicle


class DetectorsObservation(ApproachesObservation):
    """From the scenario's detectors on the approaches. If it has none, each lane gets an area of `detector_meters`."""

    needs_detectors = False
    shows_waits = True
    LANE_QUANTITIES = ("detected", "standing", "recent")
    glossary: ClassVar[dict[str, str]] = {
        **{name: ApproachesObservation.glossary[name] for name in ("is_current", "may_switch", "clock", "padding")},
        "detected": "vehicles on the lane's area detectors and loops / 10",
        "standing": "those on its area detectors that stand / 10",
        "recent": f"for each of its loops, 1 - the seconds since a vehicle was on it / {GAP:g}, at least 0; / 10",
        "pedestrians": "crossings whose button is pressed / 10",
        "wait": "the longest that a call for one of the phase's lights has stood, in minutes",
    }

    def __init__(self, network: Network, keep_order: bool, sumo: Sumo, faults: float) -> None:
        super().__init__(network, keep_order)
        self._faults = faults
        self._loops, self._loops_on = self._on_approaches(sumo.inductionloop)
        self._areas, self._areas_on = self._on_approaches(sumo.lanearea)
        self._generated = not (self._loops or self._areas)
        self._watched = np.full(len(network.lanes), self._generated)  # [L] someone who waits there is detected
        for name in self._areas:
            if (lane := sumo.lanearea.getLaneID(name)) in network.lanes:
                index, end = network.lanes.index(lane), sumo.lanearea.getPosition(name) + sumo.lanearea.getLength(name)
                self._watched[index] |= end >= network.lengths[index] - AT_THE_STOP_LINE
        self.notes = [
            f"The scenario has no detectors on the approaches, so each lane gets one of {network.detector_meters:g} m."
            if self._generated
            else f"The signals see {len(self._loops)} loops and {len(self._areas)} area detectors. "
            f"{(~self._watched).sum()} of their {len(self._watched)} lanes have no area at the stop line, "
            "and count as always having someone waiting."
        ]
        self.begin(None)

    def begin(self, seed: int | None) -> None:
        """The detectors of a lane, or a button, may be broken for the episode: as often stuck on as off."""
        draws = np.random.default_rng(seed).random(len(self.network.lanes) + len(self.network.crossings))
        faults = 0.0 if seed is None else self._faults
        self._works, self._stuck_on = draws >= faults, draws < faults / 2  # [L + C]

    def calls(self, traffic: Traffic) -> Calls:
        """Who waits.

        A lane that may be undetected always calls, since a controller cannot tell which detectors are broken.
        """
        seen, unsure = self._by_lane(traffic), ~self._watched | (self._faults > 0)
        return Calls(
            unsure | (seen["standing"] > 0), unsure | (seen["detected"] > 0), self._faults + traffic.pedestrians > 0
        )

    def readings(self, traffic: Traffic) -> list[Floats]:
        """Each of the `LANE_QUANTITIES` in vehicles, [L]."""
        if self._generated:
            detected, standing = traffic.before_the_line, traffic.standing_before_the_line
            recent = np.zeros_like(detected)
        else:
            loop, area = traffic.sumo.inductionloop, traffic.sumo.lanearea
            gaps = np.array([loop.getTimeSinceDetection(name) for name in self._loops])
            detected = self._areas_on.sum(np.array([area.getLastStepVehicleNumber(name) for name in self._areas]))
            detected += self._loops_on.sum(gaps == 0)
            standing = self._areas_on.sum(np.array([area.getLastStepHaltingNumber(name) for name in self._areas]))
            recent = self._loops_on.sum((1 - gaps / GAP).clip(min=0))
        lanes = slice(len(self.network.lanes))
        return [np.where(self._works[lanes], it, self._stuck_on[lanes]) for it in (detected, standing, recent)]

    def buttons(self, traffic: Traffic) -> Flags:
        """[C] which are pressed."""
        buttons = slice(len(self.network.lanes), None)
        return np.where(self._works[buttons], traffic.pedestrians > 0, self._stuck_on[buttons])

    def _by_lane(self, traffic: Traffic) -> dict[str, Floats]:
        return {name: it / self.VEHICLES for name, it in zip(self.LANE_QUANTITIES, self.readings(traffic), strict=True)}

    def _by_phase(self, traffic: Traffic, signals: Signals) -> dict[str, Floats]:
        pressed = self.network.walks.sum(self.buttons(traffic))
        return {"pedestrians": pressed / self.VEHICLES, "wait": signals.waits_by_phase() / 60}

    @property
    def _phase_quantities(self) -> tuple[str, ...]:
        return (*super()._phase_quantities, "wait")

    def _on_approaches(self, domain: Sumo) -> tuple[list[str], Groups]:
        """The detectors of one kind that lie on an approach, and which of them belong to each lane."""
        network = self.network
        lane_of = {name: domain.getLaneID(name) for name in domain.getIDList()}
        approaches = [
            {lane, *(network.upstream[feeder] for feeder in feeders)}
            for lane, feeders in zip(network.lanes, network.feeders.members, strict=True)
        ]
        names = [name for name, lane in lane_of.items() if any(lane in approach for approach in approaches)]
        return names, Groups([[i for i, name in enumerate(names) if lane_of[name] in lanes] for lanes in approaches])
