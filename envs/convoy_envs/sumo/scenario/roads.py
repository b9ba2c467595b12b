"""A network's lanes and edges as graphs without U-turns, for everything that follows traffic along them."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.ways import mode_of

Item = TypeVar("Item")
TURNAROUNDS = ("t", "T")  # SUMO's directions of a link, in right- and left-hand traffic


class RoadGraph:
    """Of lanes or of edges, by their ids."""

    def __init__(self, meters: dict[str, float], after: dict[str, list[str]]) -> None:
        self.meters, self.after = meters, after
        self.before: dict[str, list[str]] = defaultdict(list)
        for source, targets in after.items():
            for target in targets:
                self.before[target].append(source)

    def paths(
        self, starts: Iterable[str], onward: Callable[[str], Iterable[str]], farthest: float
    ) -> Iterator[tuple[float, tuple[str, ...]]]:
        """The shortest path to each one that begins within `farthest`, after how far away it begins; nearest first."""
        nearest: list[tuple[float, tuple[str, ...]]] = [(0.0, (it,)) for it in sorted(starts) if it in self.meters]
        seen = set()
        while nearest and nearest[0][0] < farthest:
            distance, path = heapq.heappop(nearest)
            if path[-1] not in seen:
                seen.add(path[-1])
                yield distance, path
                for following in onward(path[-1]):
                    heapq.heappush(nearest, (distance + self.meters[path[-1]], (*path, following)))


class Roads:
    """Read once from a loaded simulation. `lanes` has every lane, and `edges` only the edges that cars may use."""

    def __init__(self, sumo: Sumo) -> None:
        lane, signal = sumo.lane, sumo.trafficlight
        self.edge_of = {it: lane.getEdgeID(it) for it in lane.getIDList()}
        self.lanes = RoadGraph(
            {it: lane.getLength(it) for it in self.edge_of},
            {it: [link[0] for link in lane.getLinks(it) if link[6] not in TURNAROUNDS] for it in self.edge_of},
        )
        links = [link for name in signal.getIDList() for links in signal.getControlledLinks(name) for link in links]
        self._before_a_signal, self._after_a_signal = {link[0] for link in links}, {link[1] for link in links}
        self.signalled_turns = {(self.edge_of[source], self.edge_of[target]) for source, target, _ in links}

        self.cycle_lanes = {it for it in self.edge_of if mode_of(sumo, it) == "bicycle"}
        self.car_lanes: dict[str, list[str]] = {}  # by edge
        for it, edge in self.edge_of.items():
            if not it.startswith(":") and "passenger" in (lane.getAllowed(it) or ["passenger"]):
                self.car_lanes.setdefault(edge, []).append(it)
        self.edges = RoadGraph(
            {edge: self.lanes.meters[lanes[0]] for edge, lanes in self.car_lanes.items()},
            {edge: self._edges_after(lanes) for edge, lanes in self.car_lanes.items()},
        )

    def suits(self, lane: str, approach: str) -> bool:
        """Whether an approach's queue can stand on a lane. That of cars never stands on a cycle lane."""
        return lane not in self.cycle_lanes or approach in self.cycle_lanes

    def feeders(self, lane: str, farthest: float) -> dict[str, float]:
        """The lanes that lead to it, back to the previous signal, with how far from its stop line they end."""
        # In the order of the lanes that they lead to, which is also the order in which their traffic is summed.
        paths = self.lanes.paths([lane], self._leading_to, farthest)
        found: dict[str, float] = {}
        for begins, target in sorted((ends + self.lanes.meters[path[-1]], path[-1]) for ends, path in paths):
            for feeder in self._leading_to(target) if begins < farthest else ():
                found.setdefault(feeder, begins)
        return found

    def meters_from_a_signal(self, lane: str, farthest: float) -> float:
        """How far back from its stop line the previous signal is; infinite if there is none within `farthest`."""
        paths = self.lanes.paths(
            [lane], lambda to: (it for it in self._leading_to(to) if self.suits(it, lane)), farthest
        )
        starts = (end + self.lanes.meters[path[-1]] for end, path in paths if path[-1] in self._after_a_signal)
        return min(starts, default=float("inf"))

    def _leading_to(self, lane: str) -> list[str]:
        """The lanes before it, without those in a junction or with a signal."""
        return [it for it in self.lanes.before[lane] if it[0] != ":" and it not in self._before_a_signal]

    def _edges_after(self, lanes: Iterable[str]) -> list[str]:
        edges = distinct(self.edge_of[target] for lane in lanes for target in self.lanes.after[lane])
        return [edge for edge in edges if edge in self.car_lanes]


def distinct(items: Iterable[Item]) -> list[Item]:
    return list(dict.fromkeys(items))
