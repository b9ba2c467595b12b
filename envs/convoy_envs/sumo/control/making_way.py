"""Makes way for a vehicle that has had its green in vain, because others take every gap or fill its exit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.control.lights import GO, PRIORITY, ranks
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.control.signals import Signals
from convoy_envs.sumo.scenario.areas import Gate, gates_of
from convoy_envs.sumo.scenario.junctions import Link
from convoy_envs.sumo.scenario.network import Network
from convoy_envs.sumo.scenario.traffic import Traffic

STUCK_SECONDS = 90


class MakingWay:
    """Each junction serves one such vehicle at a time, the one that has stood longest. Axes are `network.py`'s."""

    def __init__(self, network: Network, plans: Sequence[SignalPlan], detectors: DetectorsObservation | None) -> None:
        self._network, self._plans, self._detectors = network, plans, detectors
        self._slots = {junction.id: slot for slot, junction in enumerate(network.junctions)}

    def steer(self, signals: Signals, traffic: Traffic, gates: list[Gate]) -> tuple[dict[int, int], list[Gate]]:
        """By slot, the light of a stuck vehicle whose exit has room; and the `gates` and its rivals, to be held."""
        network, first_served = self._network, dict[int, int]()
        favoured: dict[int, list[Link]] = defaultdict(list)
        for stuck in self._stuck(signals, traffic):
            onward: tuple[int, list[Link]] | None = stuck
            taken = set(favoured)
            while onward and onward[0] not in taken and onward[1][0] not in favoured[onward[0]]:
                (slot, links), onward = onward, None
                favoured[slot] += links
                if self._detectors:
                    break
                exit_lane = network.index[links[0].target]
                if has_room := traffic.room[exit_lane] >= 1:
                    first_served.setdefault(slot, links[0].light)
                is_inner = exit_lane in network.incoming.members[slot]
                if not has_room or (is_inner and traffic.vehicle_ids[exit_lane]):  # the queue there must move first
                    onward = self._head_of_the_queue(links[0].target, traffic)
        lanes = {network.index[link.source] for links in favoured.values() for link in links}
        rivals = (gate for slot, links in favoured.items() for gate in self._rivals(slot, [it.light for it in links]))
        return first_served, [gate for gate in (*gates, *rivals) if lanes.isdisjoint(gate.lanes)]

    def _stuck(self, signals: Signals, traffic: Traffic) -> Iterator[tuple[int, list[Link]]]:
        """Each such lane's junction and links, the longest wait first."""
        stood = self._detectors.stalled if self._detectors else traffic.stalled_at_the_line  # [L]
        for lane in np.argsort(-stood, kind="stable")[: (stood >= STUCK_SECONDS).sum()].tolist():
            slot = next(it for it, lanes in enumerate(self._network.incoming.members) if lane in lanes)
            links, since = self._links_of(slot, lane, traffic), stood[lane] - self._plans[slot].rules.decision
            if any(signals.waited(slot, link.light) < since for link in links):
                yield slot, links

    def _head_of_the_queue(self, lane: str, traffic: Traffic) -> tuple[int, list[Link]] | None:
        """At the next signal of the first vehicle on a full lane, if that is one of ours."""
        ahead = traffic.sumo.vehicle.getNextTLS(traffic.sumo.lane.getLastStepVehicleIDs(lane)[-1])
        if not ahead or (slot := self._slots.get(ahead[0][0])) is None:
            return None
        for source in self._network.lanes_of_lights[slot].members[ahead[0][1]]:
            if traffic.vehicle_ids[source] and (links := self._links_of(slot, source, traffic)):
                return slot, links
        return None

    def _links_of(self, slot: int, lane: int, traffic: Traffic) -> list[Link]:
        """The one that its first vehicle waits for, or all of the lane's if detectors cannot tell."""
        junction = self._network.junctions[slot]
        own = [link for link in junction.links if link.source == self._network.lanes[lane]]
        if not self._detectors:
            ahead = traffic.sumo.vehicle.getNextLinks(traffic.vehicle_ids[lane][-1])
            own = [link for link in own if ahead and link.target == ahead[0][0]]
        return [link for link in own if link.light in self._plans[slot].served_lights]

    def _rivals(self, slot: int, lights: list[int]) -> Iterator[Gate]:
        """The lights that lead onto the same road or that it must always yield to, and those that feed them."""
        junction = self._network.junctions[slot]
        rank = np.array([ranks(green) for green in junction.greens])  # [G, K]
        yielding = [light for light in lights if rank[:, light].max() == GO]
        preferred = (junction.foes()[yielding] & ((rank[:, yielding] == GO).T @ (rank == PRIORITY))).any(0)  # [K]
        roads = {link.target.rpartition("_")[0] for link in junction.links if link.light in lights}
        preferred[[link.light for link in junction.links if link.target.rpartition("_")[0] in roads]] = True
        preferred[[outer for outer, inner in junction.feeding if preferred[inner]]] = True
        return (gate for gate in gates_of(self._network, slot) if preferred[gate.light])
