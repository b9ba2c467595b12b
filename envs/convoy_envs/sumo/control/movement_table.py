"""An observation whose meaning depends on no junction's shape: a table with a row for each movement.

Its columns are the `QUANTITIES`, and then one for each action. Axes are those of `scenario/movements.py`.
"""

from typing import ClassVar

import numpy as np
from gymnasium import spaces

from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.control.observations import Meaning, Observation
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.control.signals import Calls, Signals
from convoy_envs.sumo.scenario.movements import BLOCKING_METERS, GIVE_WAY, GO, STOP, Movements
from convoy_envs.sumo.scenario.network import FARTHEST_METERS, Floats, Indices, Network
from convoy_envs.sumo.scenario.traffic import CAR_METERS, QUEUE_SPEED, Traffic

VEHICLES = 3.0  # counts are given in this unit
FRONT_METERS = 35.0  # of a queue, which can leave in about 10 s
NEAR_METERS = 100.0
MOST_BACKLOG = 20  # over capacity it grows without limit, far beyond what training has seen
DUE_SECONDS = (0, 3, 6, 10, 16, 26)
LONGEST_SECONDS = 300.0  # at which every clock stops
USUAL_SECONDS = 240.0  # over which a running mean forgets

# The shipped policy reads these by their place, so a new one needs a table of its own.
QUANTITIES = {
    "colour": f"under the current green: {STOP} stop, {GIVE_WAY} give way, {GO} go. 0 marks a row of padding",
    "is_crossing": "1 for a crossing, whose people count as queued vehicles",
    "red_for": "minutes since it last had its best colour",
    "until_green": "the least seconds / 10 from a change now until it has that colour",
    "speed_limit": "of its lane, in 15 m/s",
    "length": "of its lane, in 100 m, at most 2",
    "nearness": f"of the previous signal: 100 m / its distance, at most 2, and 0 beyond {FARTHEST_METERS} m",
    "lane_share": "1 / the number of movements from its lane",
    "clock": "seconds / 30 since the change to the current green began",
    "decision": "seconds between decisions / 10",
    "hold": "seconds / 10 from a change now until the next one can begin, as a mean over the other greens",
    "keep_order": "1 under env.keep_order",
    "detector_length": "env.detector_meters / 100 if only detectors report, else 0",
    "queued": f"its vehicles slower than {QUEUE_SPEED:g} m/s within {FARTHEST_METERS} m, as all counts / {VEHICLES:g}",
    "lane_queued": f"those of its whole lane, within {NEAR_METERS:g} m or on its detectors",
    "lane_moving": "the lane's other vehicles there",
    "road_vehicles": "the sum of those two, as a mean over the lanes of its road",
    "usual_moving": f"a running mean of lane_moving, over about {USUAL_SECONDS:g} s",
    "silent": "minutes since the lane's detectors last reported anything new; 0 without detectors",
    # Detectors cannot tell the rest, which are then 0.
    "front": f"its queued vehicles within {FRONT_METERS:g} m",
    "blocking": f"its queued vehicles within {BLOCKING_METERS} m of the previous signal",
    "leading": f"its vehicles within {FRONT_METERS:g} m that have none of another movement ahead in their lane",
    "speed": f"the sum of speed / speed_limit over its vehicles within {FRONT_METERS:g} m",
    **{
        f"due_{seconds}": f"its moving vehicles about {seconds} s from the line at the limit, shared between two such"
        for seconds in DUE_SECONDS
    },
    "inside": "its vehicles that stand inside the junction",
    "stalled": "minutes for which the first vehicle on its lane has stood",
    "backlog": f"vehicles that find no room to enter the network on its road, for each lane; at most {MOST_BACKLOG}",
    "exit_load": f"the mean over the lanes that it leads to of vehicles x {CAR_METERS} m / their length, or 50 m",
    "exit_jam": f"the most over those lanes of standing vehicles x {CAR_METERS} m / their length",
    "pressure": "vehicles on its lane less those on each lane that it leads to, summed, / 20",
}
COLUMNS = {name: column for column, name in enumerate(QUANTITIES)}
BEYOND_THE_LANE = ("clock", "inside", "exit_load", "exit_jam")


class MovementTable(Observation):
    """From every vehicle's place and next turn, or from `detectors` alone. It must be read at every decision."""

    low, high = -np.inf, np.inf
    glossary: ClassVar[dict[str, str]] = QUANTITIES | {"action": "the colour that it has under that action"}

    def __init__(self, network: Network, plans: list[SignalPlan], detectors: DetectorsObservation | None) -> None:
        rules = plans[0].rules
        super().__init__(network, rules.keep_order)
        self.movements = movements = Movements(network)
        self._detectors, self._decision = detectors, rules.decision
        self.notes = detectors.notes if detectors else []
        self._actions = np.full(len(plans), 2) if rules.keep_order else network.phase_counts  # [N]
        self._by_green = np.concatenate([self._under_each_green(slot, plan) for slot, plan in enumerate(plans)])
        self._best = self._by_green[:, :, COLUMNS["colour"]].max(1)  # [M]
        self._limits = self._of_lanes(network.speed_limits) + (movements.source >= len(network.lanes))  # [M] not 0
        self._fan = np.array([len(it.targets) for it in movements.all])  # [M]
        self._road = np.unique(network.roads, return_inverse=True)[1]  # [L]
        same_lane = (np.flatnonzero(movements.source == source) for source in movements.source)
        pairs = [(one, other) for one, others in enumerate(same_lane) for other in others if other != one]
        self._lane_mates = np.array(pairs, np.intp).reshape(-1, 2).T
        self._share = 1 / np.bincount(movements.source)[movements.source]  # [M]
        constants = {
            "is_crossing": self._fan == 0,
            "speed_limit": self._of_lanes(network.speed_limits) / 15,
            "length": np.minimum(self._of_lanes(network.lengths) / 100, 2),
            "nearness": self._of_lanes(np.minimum(100 / network.link_meters, 2)),
            "lane_share": self._share,
            "decision": np.array(rules.decision / 10),
            "keep_order": np.array(rules.keep_order),
            "detector_length": np.array(network.detector_meters / 100 * bool(detectors)),
        }
        for name, values in constants.items():
            self._by_green[:, :, COLUMNS[name]] = values[..., None]
        self.begin(None)

    def begin(self, seed: int | None) -> None:
        if self._detectors:
            self._detectors.begin(seed)
        self._red_for = np.zeros(len(self.movements.all))  # [M] seconds
        self._usual, self._silent, self._reported = np.zeros((3, len(self.network.lanes)))

    def calls(self, traffic: Traffic) -> Calls:
        return self._detectors.calls(traffic) if self._detectors else super().calls(traffic)

    def features(self, traffic: Traffic, signals: Signals) -> Floats:
        junction = self.movements.junction
        table = self._by_green[np.arange(len(junction)), signals.phase[junction]]  # [M, columns]
        waits = table[:, COLUMNS["colour"]] < self._best
        self._red_for = waits * np.minimum(self._red_for + self._decision, LONGEST_SECONDS)
        own, queued, moving = self._detected(traffic) if self._detectors else self._seen(traffic)
        people = self._detectors.buttons(traffic) if self._detectors else traffic.pedestrians
        own["queued"] = own["queued"] + np.concatenate([0 * queued, people])[self.movements.source] / VEHICLES
        self._usual += (moving - self._usual) * min(self._decision / USUAL_SECONDS, 1)
        by_road = (np.bincount(self._road, queued + moving) / np.bincount(self._road))[self._road]
        counts = {"lane_queued": queued, "lane_moving": moving, "road_vehicles": by_road, "usual_moving": self._usual}
        own |= {name: self._of_lanes(count) / VEHICLES for name, count in counts.items()}
        own["red_for"] = self._red_for / 60
        own["clock"] = np.minimum(signals.seconds_in_phase, LONGEST_SECONDS)[junction] / 30
        is_seen = self._of_lanes(signals.held_lanes) == 0
        for name, values in own.items():
            table[:, COLUMNS[name]] = values if name in BEYOND_THE_LANE else values * is_seen
        return table.ravel()

    def entries(self, junction: int) -> Indices:
        columns = np.arange(len(QUANTITIES) + self._actions[junction])
        return self.movements.of(junction)[:, None] * self._by_green.shape[-1] + columns

    def meanings(self, junction: int) -> list[Meaning]:
        """Of the rows."""
        sources = [*self.network.lanes, *(crossing.edge for crossing in self.network.crossings)]
        targets = list(self.network.index)
        own = (self.movements.all[number] for number in self.movements.of(junction))
        return [{"from": sources[it.source], "to": [targets[lane] for lane in it.targets]} for it in own]

    def _seen(self, traffic: Traffic) -> tuple[dict[str, Floats], Floats, Floats]:
        """Quantities by movement, [M], and the queued and the moving vehicles by lane, [L]."""
        network, movements, vehicle = self.network, self.movements, traffic.sumo.vehicle
        names, movement, meters, at_the_entry = traffic.heading(movements)
        speed, weight = np.array(list(map(vehicle.getSpeed, names))), traffic.weights(names)  # [V]
        for standing in np.flatnonzero(speed == 0):
            weight[standing] *= not vehicle.isStopped(names[standing])  # a bus at its stop waits for no green

        def count(share: np.ndarray) -> Floats:
            return np.bincount(movement, share * weight, len(movements.all)) / VEHICLES

        first, rival = np.full((2, len(movements.all)), np.inf)  # metres to its own first vehicle, and to another's
        np.minimum.at(first, movement, meters)
        np.minimum.at(rival, self._lane_mates[0], first[self._lane_mates[1]])
        slow, front, limit = speed < QUEUE_SPEED, meters < FRONT_METERS, self._limits[movement]
        own = {"queued": count(slow), "front": count(slow & front), "speed": count(front * speed / limit)}
        own["blocking"] = count(slow & at_the_entry)
        own["leading"] = count(front & (meters < rival[movement]))
        place = np.interp(meters / limit, (*DUE_SECONDS, 2 * DUE_SECONDS[-1]), np.arange(len(DUE_SECONDS) + 1))
        for index, seconds in enumerate(DUE_SECONDS):
            own[f"due_{seconds}"] = count(~slow * np.maximum(1 - abs(place - index), 0))

        vehicles, lengths = traffic.vehicles_with_exits, network.all_lengths
        load = np.minimum(vehicles * CAR_METERS / np.maximum(lengths, 50), 1)
        own["exit_load"] = movements.targets.sum(load) / np.maximum(self._fan, 1)
        own["exit_jam"] = movements.targets.max(np.minimum(traffic.halted_with_exits * CAR_METERS / lengths, 1))
        own["pressure"] = (self._fan * self._of_lanes(traffic.vehicles) - movements.targets.sum(vehicles)) / 20
        own["stalled"] = self._of_lanes(np.minimum(traffic.stalled, LONGEST_SECONDS)) / 60
        backlog = np.minimum(traffic.backlog / np.bincount(self._road)[self._road], MOST_BACKLOG)
        own["backlog"] = self._of_lanes(backlog) / VEHICLES
        own["inside"] = movements.inner.sum(traffic.halted_inside) / VEHICLES
        near, lane = weight * (meters < NEAR_METERS), movements.source[movement]
        queued, moving = (np.bincount(lane, near * which, len(network.lanes)).astype(float) for which in (slow, ~slow))
        return own, queued, moving

    def _detected(self, traffic: Traffic) -> tuple[dict[str, Floats], Floats, Floats]:
        """The same, as far as detectors tell."""
        assert self._detectors is not None
        detected, queued, recent = self._detectors.readings(traffic)
        moving, reported = np.maximum(detected - queued, 0) + recent, detected + np.pi * queued + np.e * recent
        self._silent = (reported == self._reported) * np.minimum(self._silent + self._decision, LONGEST_SECONDS)
        self._reported = reported
        own = {"queued": self._share * self._of_lanes(queued) / VEHICLES, "silent": self._of_lanes(self._silent) / 60}
        return own, queued, moving

    def _of_lanes(self, values: Floats) -> Floats:
        """From [L] to [M], with 0 for a crossing."""
        return np.concatenate([values, np.zeros(len(self.network.crossings))])[self.movements.source]

    def _under_each_green(self, slot: int, plan: SignalPlan) -> Floats:
        """[the junction's movements, the most greens, columns] what depends on the current green alone."""
        colours = np.array([self.movements.all[number].colours for number in self.movements.of(slot)])  # [m, G]
        table = np.zeros((len(colours), self.network.phase_counts.max(), len(QUANTITIES) + self._actions.max()))
        at_best = (colours == colours.max(1, keepdims=True)).T  # [G, m]
        waits = plan.quickest_waits(at_best)  # [G, G, m]
        for green in range(colours.shape[1]):
            others = [new for new in range(colours.shape[1]) if plan.can_change(green, new)]
            # The quickest round would depend on the order of the greens, which only `keep_order` must keep.
            direct = at_best[others] | self._keep_order
            own, until = table[:, green], np.where(direct, waits[green, others], LONGEST_SECONDS).min(0)
            own[:, COLUMNS["colour"]] = colours[:, green]
            own[:, COLUMNS["until_green"]] = ~at_best[green] * until / 10
            own[:, COLUMNS["hold"]] = plan.holds[green, others].mean() / 10
            shown = colours[:, [green, plan.after(green)]] if self._keep_order else colours
            own[:, len(QUANTITIES) :][:, : shown.shape[1]] = shown
        return table


def table_spaces(movements: int, actions: int) -> tuple[spaces.Box, spaces.Discrete]:
    """Of a junction's observation and action."""
    return spaces.Box(-np.inf, np.inf, (movements, len(QUANTITIES) + actions), np.float32), spaces.Discrete(actions)
