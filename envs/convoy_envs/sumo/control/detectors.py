"""An observation from what a real controller has: loops, area detectors and push buttons. Axes are `network.py`'s."""

from collections import deque
from collections.abc import Container
from typing import ClassVar
from xml.etree.ElementTree import Element

import numpy as np

from convoy_envs.batch_env import Flags
from convoy_envs.sumo.control.observations import ApproachesObservation
from convoy_envs.sumo.control.signals import Calls, Signals
from convoy_envs.sumo.scenario.files import elements, input_files
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.network import Floats, Groups, Network
from convoy_envs.sumo.scenario.traffic import CAR_METERS, Traffic
from convoy_envs.sumo.scenario.window import seconds_in

AT_THE_STOP_LINE = 5.0  # metres; an area that ends further back can miss the first in the queue
GAP = 10.0  # seconds after which a loop has forgotten a vehicle
PASSING_SECONDS = 5.0  # a longer gap between vehicles shows that no queue is leaving
LOOP_METERS = 5.0  # a loop is occupied for about a car's length
BROKEN_SECONDS = 300  # without anything new
MEAN_SECONDS, CYCLE_SECONDS = 20, 90
LOOP_TAGS, AREA_TAGS = ("inductionLoop", "e1Detector"), ("laneAreaDetector", "e2Detector")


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
        declared = {
            it.attrib["id"]: it for it in elements(input_files(sumo, "additional-files"), *LOOP_TAGS, *AREA_TAGS)
        }
        self._loops, self._loops_on = self._on_approaches(loop := sumo.inductionloop, declared)
        self._areas, self._areas_on = self._on_approaches(sumo.lanearea, declared)
        self._generated = not (self._loops or self._areas)
        self._watched = np.full(len(network.lanes), self._generated)  # [L] someone who waits there is detected
        for name in self._areas:
            lane, gap = _end_of(sumo, declared[name])
            if lane in network.lanes and gap <= AT_THE_STOP_LINE and not _is_selective(declared[name]):
                self._watched[network.index[lane]] = True
        for_all = [[not _is_selective(declared[name]) for name in names] for names in (self._loops, self._areas)]
        meters = self._areas_on.sum(np.array(list(map(sumo.lanearea.getLength, self._areas))) * for_all[1])
        meters += LOOP_METERS * self._loops_on.sum(np.array(for_all[0]))
        self._covered = (
            np.minimum(network.detector_meters, network.lengths) if self._generated else meters
        ) / CAR_METERS
        self.room = (self._covered > 0) * np.maximum(network.lengths / CAR_METERS, self._covered)  # [L] vehicles
        before_the_line = [network.meters_from_start[loop.getLaneID(it)] - loop.getPosition(it) for it in self._loops]
        periods = (declared[it].get("period") or declared[it].get("freq") for it in self._loops)
        self._periods = np.array([seconds_in(it) if it else np.inf for it in periods])  # after which SUMO counts anew
        self._sumos_begin = seconds_in(sumo.simulation.getOption("begin"))
        self.loop_meters = self._loops_on.max(np.array(before_the_line))  # [L] of the farthest
        self.is_blind = (self._loops_on.sum(np.ones(len(self._loops))) == 0) & (self._covered == 0)  # [L]
        self.misses_cars = self._covered == 0  # [L] it is blind, or its detectors are only for buses or the like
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
        self._densities: deque[Floats] = deque([np.zeros(len(self.network.lanes))])  # running means, each [L]
        self._reported = np.zeros((len(self.LANE_QUANTITIES), len(self.network.lanes)))
        self.unchanged = np.zeros(len(self.network.lanes))  # [L] seconds since its detectors reported anything new
        self._changes = np.zeros(len(self.network.lanes))  # [L] how often they have
        self._totals, self._period = np.zeros((2, len(self._loops)))  # vehicles in the current period, and its number

    def remember(self, traffic: Traffic, decision: int) -> None:
        """It must be called once at every decision."""
        before, self._reported = self._reported, np.array(self.readings(traffic))
        self.unchanged = (self._reported == before).all(0) * (self.unchanged + decision)
        self._changes += self.unchanged == 0
        density = np.minimum(self._reported[0] / np.maximum(self._covered, 1e-9), 1)
        self._densities.append(self._densities[-1] + (density - self._densities[-1]) * min(decision / MEAN_SECONDS, 1))
        while len(self._densities) > max(CYCLE_SECONDS / decision, 1):
            self._densities.popleft()

    @property
    def detected(self) -> Floats:
        """[L]"""
        return self._reported[0]

    @property
    def may_hide_a_queue(self) -> Flags:
        """[L] It has no area at the stop line, and either no detector for cars or one that traffic is passing."""
        return ~self._watched & (self.misses_cars | self.saw_someone_within(PASSING_SECONDS))

    def saw_someone_within(self, seconds: float) -> Flags:
        """[L]"""
        return (self.detected > 0) | (self._reported[2] > 1 - seconds / GAP)

    @property
    def stalled(self) -> Floats:
        """[L] for how long nothing has moved on a lane that is occupied."""
        return self.unchanged * (self.detected > 0) * self.is_believed

    @property
    def estimates(self) -> tuple[Floats, Floats]:
        """The vehicles on each whole lane, and those that stand. Each is [L].

        Every red fills a detector at the stop line. So the rest of the lane counts as full as the detector has at
        least been over about a cycle.
        """
        unseen = (self.room - self._covered) * np.min(self._densities, 0)
        return (self._reported[0] + unseen) * self.is_believed, (self._reported[1] + unseen) * self.is_believed

    @property
    def is_believed(self) -> Flags:
        """[L] A detector that is stuck on looks like a vehicle that never moves, and must not hold others up."""
        return (self._changes > 1) & (self.unchanged < BROKEN_SECONDS)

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

    def count(self, traffic: Traffic) -> Floats:
        """[L] the vehicles that have come onto a lane's busiest loop since the last call.

        Where several of a loop's periods have ended since then, the last stands for them all.
        """
        loop, before, earlier = traffic.sumo.inductionloop, self._totals, self._period
        self._totals = np.array([loop.getIntervalVehicleNumber(name) for name in self._loops], np.float64)
        self._period = (traffic.sumo.simulation.getTime() - self._sumos_begin) // self._periods
        for it in np.flatnonzero(ended := self._period - earlier):
            before[it] -= ended[it] * loop.getLastIntervalVehicleNumber(self._loops[it])
        return self._loops_on.max(self._totals - before) * self._works[: len(self.network.lanes)]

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

    def _on_approaches(self, domain: Sumo, declared: Container[str]) -> tuple[list[str], Groups]:
        """The detectors of one kind that lie on an approach, and which of them belong to each lane.

        Those that are not `declared` in a file are the inner parts of an actuated program.
        """
        network = self.network
        lane_of = {name: domain.getLaneID(name) for name in domain.getIDList() if name in declared}
        approaches = [
            {lane, *(network.upstream[feeder] for feeder in feeders)}
            for lane, feeders in zip(network.lanes, network.feeders.members, strict=True)
        ]
        names = [name for name, lane in lane_of.items() if any(lane in approach for approach in approaches)]
        return names, Groups([[i for i, name in enumerate(names) if lane_of[name] in lanes] for lanes in approaches])


def _is_selective(detector: Element) -> bool:
    """Whether it misses some vehicles, as one for buses does."""
    return any(detector.get(key) for key in ("vTypes", "nextEdges")) or detector.get("detectPersons", "none") != "none"


def _end_of(sumo: Sumo, area: Element) -> tuple[str, float]:
    """The lane on which an area detector ends, and how far before that lane's end. TraCI tells only where it begins."""
    lane = (area.get("lanes") or area.attrib["lane"]).split()[-1]
    length = sumo.lane.getLength(lane)
    if "endPos" in area.attrib or "lanes" in area.attrib:
        end = float(area.get("endPos", length))
        return lane, -end if end < 0 else length - end
    start = float(area.get("pos", 0))
    gap = (-start if start < 0 else length - start) - float(area.get("length", length))
    return lane, gap if gap > -AT_THE_STOP_LINE else np.inf  # beyond the line, it also counts those who have passed
