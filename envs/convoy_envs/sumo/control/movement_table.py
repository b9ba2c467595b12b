"""An observation whose meaning depends on no junction's shape: a table with a row for each movement.

Its columns are the `QUANTITIES`, and then one for each action. Axes are those of `scenario/movements.py`.
"""

from typing import ClassVar

import numpy as np
from gymnasium import spaces

from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.control.green_shares import GreenShares
from convoy_envs.sumo.control.observations import Meaning, Observation
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.control.quantities import COLUMNS, DISCHARGE, LONGEST_SECONDS, QUANTITIES, USUAL_SECONDS, VEHICLES
from convoy_envs.sumo.control.sightings import Sightings
from convoy_envs.sumo.control.signals import Calls, Signals
from convoy_envs.sumo.scenario.movements import STOP, Movements
from convoy_envs.sumo.scenario.network import Floats, Groups, Indices
from convoy_envs.sumo.scenario.traffic import Traffic

MOST_COUNTED = 30  # vehicles; a loop that miscounts must not pile up a queue for ever
SEEN_WHILE_HELD = ("clock", "overdue", "bound", "inside", "exit_load", "exit_jam", "is_held", "waited")


class MovementTable(Observation):
    """From every vehicle's place and next turn, or from `detectors` alone. It must be read at every decision."""

    low, high = -np.inf, np.inf
    glossary: ClassVar[dict[str, str]] = QUANTITIES | {"action": "the colour that it has under that action"}

    def __init__(
        self,
        movements: Movements,
        shares: GreenShares,
        plans: list[SignalPlan],
        detectors: DetectorsObservation | None,
        quantities: int,
    ) -> None:
        rules, network = plans[0].rules, movements.network
        super().__init__(network, rules.keep_order)
        self.movements, self._shares = movements, shares
        self._detectors, self._decision, self._quantities = detectors, rules.decision, quantities
        self.shows_waits = quantities > COLUMNS["waited"]
        self._sightings = Sightings(movements, rules.decision, is_whole=quantities == len(QUANTITIES))
        self.notes = detectors.notes if detectors else []
        self._actions = np.full(len(plans), 2) if rules.keep_order else network.phase_counts  # [N]
        self._by_green = np.concatenate([self._under_each_green(slot, plan) for slot, plan in enumerate(plans)])
        self._road = np.unique(network.roads, return_inverse=True)[1]  # [L]
        self._lights = self._served_lights(plans)
        self._lane_share = 1 / np.bincount(movements.source)[movements.source]  # [M]
        for name, values in self._constants().items():
            self._by_green[:, :, COLUMNS[name]] = values[..., None]
        self.begin(None)

    def _constants(self) -> dict[str, np.ndarray]:
        """Each is [M], or one number."""
        network, movements, detectors = self.network, self.movements, self._detectors
        constants = {
            "is_crossing": movements.source >= len(network.lanes),
            "speed_limit": movements.of_lanes(network.speed_limits) / 15,
            "length": np.minimum(movements.of_lanes(network.lengths) / 100, 2),
            "nearness": movements.of_lanes(np.minimum(100 / network.link_meters, 2)),
            "lane_share": self._lane_share,
            "decision": np.array(self._decision / 10),
            "keep_order": np.array(self._keep_order),
            "detector_length": np.array(network.detector_meters / 100 * bool(detectors)),
            "is_inner": movements.is_inner,
            "planned_share": self._shares.planned,
            "is_cycle_lane": movements.of_lanes(network.is_cycle_lane),
            "is_transit_lane": movements.of_lanes(network.is_transit_lane),
        }
        if detectors:
            constants["is_blind"] = movements.of_lanes(detectors.is_blind)
            constants["loop_meters"] = movements.of_lanes(detectors.loop_meters / 50)
        return constants

    def _served_lights(self, plans: list[SignalPlan]) -> Groups:
        """From the K served lights of one signal after another, to [M]."""
        every = [(slot, light) for slot, plan in enumerate(plans) for light in plan.served_lights.tolist()]
        place = {pair: number for number, pair in enumerate(every)}
        pairs = ([(it.junction, light) for light in it.lights] for it in self.movements.all)
        return Groups([[place[pair] for pair in own if pair in place] for own in pairs])

    def begin(self, seed: int | None) -> None:
        if self._detectors:
            self._detectors.begin(seed)
        self._sightings.begin()
        self._red_for, self._flow = np.zeros((2, len(self.movements.all)))  # [M] seconds, and vehicles a second
        self._usual, self._silent, self._reported, self._counted = np.zeros((4, len(self.network.lanes)))

    def calls(self, traffic: Traffic) -> Calls:
        return self._detectors.calls(traffic) if self._detectors else super().calls(traffic)

    def features(self, traffic: Traffic, signals: Signals) -> Floats:
        junction = self.movements.junction
        table = self._by_green[np.arange(len(junction)), signals.phase[junction]]  # [M, columns]
        self._red_for = ~self._shares.is_served * np.minimum(self._red_for + self._decision, LONGEST_SECONDS)
        colours = table[:, COLUMNS["colour"]]
        own, queued, moving = (
            self._detected(traffic, colours) if self._detectors else self._sightings.read(traffic, colours)
        )
        people = self._detectors.buttons(traffic) if self._detectors else traffic.pedestrians
        own["queued"] = own["queued"] + np.concatenate([0 * queued, people])[self.movements.source] / VEHICLES
        fading = min(self._decision / USUAL_SECONDS, 1)
        self._usual += (moving - self._usual) * fading
        by_road = (np.bincount(self._road, queued + moving) / np.bincount(self._road))[self._road]
        counts = {"lane_queued": queued, "lane_moving": moving, "road_vehicles": by_road, "usual_moving": self._usual}
        own |= {name: self.movements.of_lanes(count) / VEHICLES for name, count in counts.items()}
        own["red_for"] = self._red_for / 60
        own["bound"] = signals.bound_for[junction] / 30
        own["clock"] = np.minimum(signals.seconds_in_phase, LONGEST_SECONDS)[junction] / 30
        self._flow += (own["passed"] * VEHICLES / self._decision - self._flow) * fading
        own["usual_flow"] = 10 * self._flow
        own["owed"] = 4 * self._shares.owed
        overdue = signals.green_for - self.network.planned_greens[self.network.first_phase + signals.phase]  # [N]
        own["overdue"] = (overdue[junction] / 30).clip(-2, 2)
        own["is_held"] = self.movements.of_lanes(signals.held_lanes)
        own["waited"] = np.minimum(self._lights.max(signals.waits_by_light()), LONGEST_SECONDS) / 60
        for name, values in own.items():
            table[:, COLUMNS[name]] = values if name in SEEN_WHILE_HELD else values * (1 - own["is_held"])
        return table.ravel()

    def entries(self, junction: int) -> Indices:
        columns = np.r_[: self._quantities, len(QUANTITIES) : len(QUANTITIES) + self._actions[junction]]
        return self.movements.of(junction)[:, None] * self._by_green.shape[-1] + columns

    def explained(self) -> dict[str, str]:
        return {name: it for name, it in self.glossary.items() if COLUMNS.get(name, 0) < self._quantities}

    def meanings(self, junction: int) -> list[Meaning]:
        """Of the rows."""
        sources = [*self.network.lanes, *(crossing.edge for crossing in self.network.crossings)]
        targets = list(self.network.index)
        own = (self.movements.all[number] for number in self.movements.of(junction))
        return [{"from": sources[it.source], "to": [targets[lane] for lane in it.targets]} for it in own]

    def _detected(self, traffic: Traffic, colours: Floats) -> tuple[dict[str, Floats], Floats, Floats]:
        """As `Sightings.read`, as far as detectors tell."""
        assert self._detectors is not None
        detected, queued, recent = self._detectors.readings(traffic)
        moving, reported = np.maximum(detected - queued, 0) + recent, detected + np.pi * queued + np.e * recent
        self._silent = (reported == self._reported) * np.minimum(self._silent + self._decision, LONGEST_SECONDS)
        self._reported = reported
        own = {
            "queued": self._lane_share * self.movements.of_lanes(queued) / VEHICLES,
            "silent": self.movements.of_lanes(self._silent) / 60,
        }
        come, green = self._detectors.count(traffic), self.movements.by_lane(self._lane_share * (colours > STOP))
        self._counted = (self._counted + come - DISCHARGE * self._decision * green).clip(0, MOST_COUNTED)
        own |= {
            "passed": self.movements.of_lanes(come) / VEHICLES,
            "counted": self.movements.of_lanes(self._counted) / VEHICLES,
        }
        return own, queued, moving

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
            changes = np.where(at_best[others] != at_best[green], plan.holds[green, others, None], LONGEST_SECONDS)
            own[:, COLUMNS["commitment"]] = changes.min(0) * (changes.min(0) < LONGEST_SECONDS) / 30
            shown = colours[:, [green, plan.after(green)]] if self._keep_order else colours
            own[:, len(QUANTITIES) :][:, : shown.shape[1]] = shown
        return table


def table_spaces(movements: int, quantities: int, actions: int) -> tuple[spaces.Box, spaces.Discrete]:
    """Of a junction's observation and action."""
    return spaces.Box(-np.inf, np.inf, (movements, quantities + actions), np.float32), spaces.Discrete(actions)
