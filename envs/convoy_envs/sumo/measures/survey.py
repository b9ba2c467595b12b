"""What an evaluation finds beyond the means: the audit, and figures by approach, junction and class of vehicle."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from convoy_envs.sumo.control import audit
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.measures.approach_delays import ApproachDelays
from convoy_envs.sumo.measures.trips import Trips
from convoy_envs.sumo.scenario.network import Network
from convoy_envs.sumo.scenario.simulation import Simulation

SIGNAL_LOG = "convoy-signals.xml"  # in the simulation's scratch folder
DIAGRAM_SECONDS = 300
SAMPLE_SECONDS = 5  # between two looks at every vehicle
MOST_BREACHES = 20  # that are listed for a signal; all are counted


class Wait(NamedTuple):
    """Someone's, at a light, as it stood at `second`."""

    light: int
    second: int
    seconds: float
    on_foot: bool


class Survey:
    """Watches every second of one episode from `start` on. An approach is here an incoming edge, with all its lanes."""

    def __init__(self, simulation: Simulation, network: Network, plans: Sequence[SignalPlan], start: int) -> None:
        self._simulation, self._network, self._start = simulation, network, start
        self._plans, sumo = {plan.junction.id: plan for plan in plans}, simulation.sumo
        self.on_own_programs: set[str] = set()  # the signals that run the scenario's programs, untouched
        self._lanes: dict[str, set[str]] = defaultdict(set)  # by approach, with those upstream
        for lane, feeders in zip(network.lanes, network.feeders.members, strict=True):
            self._lanes[sumo.lane.getEdgeID(lane)] |= {lane, *(network.upstream[feeder] for feeder in feeders)}
        self._edges = {edge: set(map(sumo.lane.getEdgeID, lanes)) for edge, lanes in self._lanes.items()}
        self._places = {
            edge: {
                "street": sumo.edge.getStreetName(edge),
                "shapes": [sumo.lane.getShape(f"{it}_0") for it in (edge, *sorted(edges - {edge}))],
            }
            for edge, edges in self._edges.items()
        }
        self._approaches = {
            it.id: list(dict.fromkeys(map(sumo.lane.getEdgeID, it.incoming))) for it in network.junctions
        }
        self._longest_queue: Counter[str] = Counter()  # by approach
        self._longest_wait: dict[str, float] = defaultdict(float)  # by approach, and by kerb
        self._kerbs = {
            it.id: {kerb for crossing in it.crossings for kerb in crossing.kerbs} for it in network.junctions
        }
        self._walkers: dict[str, set[str]] = defaultdict(set)  # by junction
        self._walkers_standing: Counter[str] = Counter()  # seconds, by junction
        self._least_limit = min(plan.max_wait or np.inf for plan in plans)
        self._long_waits: dict[str, dict[str, list[Wait]]] = defaultdict(lambda: defaultdict(list))  # by signal, whose
        # SUMO's log begins with the controller's first state, which hides what a saved state was showing.
        in_use = network.junctions if simulation.starts_from_a_state else ()
        self._before = {it.id: [(simulation.time, sumo.trafficlight.getRedYellowGreenState(it.id))] for it in in_use}
        self.delays = ApproachDelays(sumo, network, self._edges, start if start > simulation.time else -np.inf)
        simulation.every_second = self._watch

    def _watch(self) -> None:
        sumo, time, longest = self._simulation.sumo, self._simulation.time, self._longest_wait
        if time <= self._start:
            return
        for edge, lanes in self._lanes.items():
            halted = {lane: count for lane in lanes if (count := sumo.lane.getLastStepHaltingNumber(lane))}
            self._longest_queue[edge] = max(self._longest_queue[edge], sum(halted.values()))
            for lane in halted:
                if sumo.lane.getWaitingTime(lane) > min(longest[edge], self._least_limit):  # the sum over its vehicles
                    waits = list(map(sumo.vehicle.getWaitingTime, names := sumo.lane.getLastStepVehicleIDs(lane)))
                    longest[edge] = max(longest[edge], *waits)
                    if waits[-1] > self._least_limit and lane in self._network.index:
                        for signal, light, *_ in sumo.vehicle.getNextTLS(names[-1])[:1]:
                            self._long_waits[signal][names[-1]].append(Wait(light, time, waits[-1], on_foot=False))
        for junction in self._network.junctions:
            for kerb in self._kerbs[junction.id]:
                for person in sumo.edge.getLastStepPersonIDs(kerb):
                    longest[kerb] = max(longest[kerb], wait := sumo.person.getWaitingTime(person))
                    self._walkers[junction.id].add(person)
                    self._walkers_standing[junction.id] += wait > 0
                    for crossing in junction.crossings if wait > self._least_limit else ():
                        if crossing.edge == sumo.person.getNextEdge(person):
                            self._long_waits[junction.id][person].append(Wait(crossing.light, time, wait, on_foot=True))
        self.delays.count_passing()
        if time % SAMPLE_SECONDS == 0:
            self.delays.sample()

    def finish(self, trips: Trips) -> tuple[dict[str, float], dict[str, Any]]:
        """Metrics, and all that the traffic report needs. The simulation must have stopped."""
        simulation, end = self._simulation, self._simulation.time
        logs = audit.read_logs(simulation.scratch / SIGNAL_LOG)
        approaches = {edge: self._of_approach(edge) for edge in self._edges}
        signals = {
            name: self._of_signal(plan, [*self._before.get(name, ()), *logs[name]], end)
            for name, plan in self._plans.items()
        }
        metrics = {
            "max_wait": max(self._longest_wait.values(), default=0),
            "max_red": max(signal["max_red"] for signal in signals.values()),
            "breaches": sum(sum(signal["breaches"].values()) for signal in signals.values()),
        }
        metrics |= {
            f"delay/approach/{edge}": it["lost"] / it["vehicles"] for edge, it in approaches.items() if it["vehicles"]
        }
        return metrics, {"signals": signals, "approaches": approaches, "classes": trips.by_class()}

    def _of_approach(self, edge: str) -> dict[str, Any]:
        metrics = {"vehicles": len(self.delays.vehicles[edge]), "lost": self.delays.lost[edge]}
        worst = {"longest_queue": self._longest_queue[edge], "longest_wait": self._longest_wait[edge]}
        return metrics | worst | self._places[edge]

    def _waiting_breaches(self, plan: SignalPlan, log: audit.Log) -> Iterator[audit.Breach]:
        """No green helps a vehicle whose exit is full, so only its time at red counts. All of a walker's does."""
        is_own = plan.junction.id in self.on_own_programs
        if plan.max_wait is None or (is_own and plan.rules.wait_may_rise):  # that default is not the city's
            return
        for waits in self._long_waits[plan.junction.id].values():
            seconds, wait = max(
                (
                    it.seconds
                    if it.on_foot
                    else min(it.seconds, audit.seconds_without_green(log, it.light, it.second)),
                    it,
                )
                for it in waits[::-5]
            )
            if seconds > plan.max_wait and wait.light in plan.served_lights:
                yield audit.Breach(wait.second, "longest wait", [wait.light], seconds, plan.max_wait)

    def _of_signal(self, plan: SignalPlan, log: audit.Log, end: int) -> dict[str, Any]:
        name, limit = plan.junction.id, plan.rules.max_red or np.inf
        reds = audit.longest_reds(log, end)[plan.served_lights]
        found = list(
            audit.breaches(plan.lights_of_its_program if name in self.on_own_programs else plan.lights, log, end)
        )
        found += self._waiting_breaches(plan, log)
        found += [
            audit.Breach(end, "longest red", [light], red, limit)
            for light, red in zip(plan.served_lights.tolist(), reds.tolist(), strict=True)
            if red > limit
        ]
        shown_from = self._start + max(end - self._start - DIAGRAM_SECONDS, 0) // 2
        first = max(index for index, (time, _) in enumerate(log) if time <= shown_from or not index)
        return {
            "approaches": self._approaches[name],
            "lights": self._names_of_lights(plan),
            "max_red": float(reds.max()),
            "breaches": Counter(breach.rule for breach in found),
            "first_breaches": [breach._asdict() for breach in found[:MOST_BREACHES]],
            "pedestrians": len(self._walkers[name]),
            "pedestrians_standing": self._walkers_standing[name],
            "pedestrians_longest_wait": max((self._longest_wait[kerb] for kerb in self._kerbs[name]), default=0),
            "diagram": {
                "begin": shown_from,
                "end": min(shown_from + DIAGRAM_SECONDS, end),
                "states": [entry for entry in log[first:] if entry[0] < shown_from + DIAGRAM_SECONDS],
            },
        }

    def _names_of_lights(self, plan: SignalPlan) -> dict[int, str]:
        names = {link.light: f"{link.source} to {link.target}" for link in plan.junction.links}
        return names | {crossing.light: f"crossing {crossing.edge}" for crossing in plan.junction.crossings}
