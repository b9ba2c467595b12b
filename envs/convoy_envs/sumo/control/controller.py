"""Turns traffic into observations and actions into greens, in Convoy's own simulations and in a user's."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from convoy_envs.batch_env import EnvSpec, Flags
from convoy_envs.refusal import Refusal, suggest
from convoy_envs.sumo.control.actions import ExtendOrAdvance, PickGreen
from convoy_envs.sumo.control.detectors import DetectorsObservation
from convoy_envs.sumo.control.fallback import Fallback
from convoy_envs.sumo.control.gating import Gating
from convoy_envs.sumo.control.green_shares import GreenShares
from convoy_envs.sumo.control.holds import Holding
from convoy_envs.sumo.control.interlock import Interlock
from convoy_envs.sumo.control.making_way import MakingWay
from convoy_envs.sumo.control.movement_table import MovementTable
from convoy_envs.sumo.control.observations import OBSERVATIONS, Observation, ObservationName
from convoy_envs.sumo.control.plans import SignalPlan
from convoy_envs.sumo.control.recall import HASTE, Recall
from convoy_envs.sumo.control.rule_files import read_rules
from convoy_envs.sumo.control.settings import ControlSettings
from convoy_envs.sumo.control.signals import Clock, Signals
from convoy_envs.sumo.control.turn_recall import TurnRecall
from convoy_envs.sumo.scenario.areas import Areas
from convoy_envs.sumo.scenario.junctions import choose_junctions
from convoy_envs.sumo.scenario.library import Sumo
from convoy_envs.sumo.scenario.movements import Movements
from convoy_envs.sumo.scenario.network import Network
from convoy_envs.sumo.scenario.roads import Roads
from convoy_envs.sumo.scenario.traffic import Traffic


class Control:
    """The signals' rules, actions and observations, read once from a loaded simulation. Lists have N entries."""

    def __init__(self, sumo: Sumo, settings: ControlSettings) -> None:
        self.settings, self.rules = settings, settings.rules()
        _require_classes(settings.priority if isinstance(settings.priority, dict) else ())
        whole_stages = settings.whole_stages and self.rules.own_clearance
        roads = Roads(sumo)
        junctions, self.notes = choose_junctions(sumo, roads, settings.signals, whole_stages)
        self.agents = [junction.id for junction in junctions]
        self.network = Network(sumo, roads, junctions, settings.approach_meters, settings.detector_meters)
        self.movements = Movements(self.network)
        self._shares = GreenShares(self.movements, self.rules.decision)
        overrides = read_rules(settings.rules_file, self.agents)
        self.plans = [SignalPlan(junction, self.rules, overrides.get(junction.id, ())) for junction in junctions]
        self.choices = [(ExtendOrAdvance if settings.keep_order else PickGreen)(plan) for plan in self.plans]
        detectors = None
        if settings.observation == "detectors":
            detectors = DetectorsObservation(self.network, settings.keep_order, sumo, settings.detector_faults)
        self.detectors = detectors
        self.observation = self._observation(detectors)
        decision, patience = self.rules.decision, settings.fallback_seconds
        areas = Areas(self.network)
        self.can_lock_up = settings.own_network and bool(areas.on_a_ring.any())
        self._gating = Gating(areas, self.network, detectors, decision)
        self._making_way = MakingWay(self.network, self.plans, detectors)
        self._interlock = None if detectors else Interlock(self.movements)  # they cannot tell who will turn
        self._fallback = Fallback(self.movements, self._shares, detectors, patience, decision) if patience else None
        recalls = patience and settings.own_network  # results on the maps must compare with published ones
        self._recall = Recall(self.movements, areas, self._shares, detectors, decision) if recalls else None
        may_trap_turns = patience and not self.rules.own_clearance
        self._turn_recall = TurnRecall(self.movements, detectors) if detectors and may_trap_turns else None
        self.notes += [*(note for plan in self.plans for note in plan.notes), *self.observation.notes]
        self.notes += [*self._short_clearances(), *(self._fallback.notes if self._fallback else ())]
        self._entries = list(map(self.observation.entries, range(len(junctions))))

    def spec(self) -> EnvSpec:
        return EnvSpec(
            self.agents,
            observation_spaces=[self.observation.space(slot) for slot in range(len(self.agents))],
            action_spaces=[choice.space for choice in self.choices],
            neighbours=self.network.neighbours(),
        )

    def traffic(self, sumo: Sumo) -> Traffic:
        return Traffic(sumo, self.movements, self._weights, by_vehicle=self.settings.own_network)

    def begin(self, simulation: Clock, seed: int | None) -> Signals:
        """Take over the signals of a simulation that has just started."""
        self._weights = self.settings.weights()
        self.observation.begin(seed)
        for part in (self.movements, self._shares, self._gating, self._fallback, self._recall):
            if part:
                part.begin()
        signals = Signals(simulation, self.plans, self.network)
        self.supervise(signals, self.settings.gating, fallback=True)
        self._holding = Holding(signals)
        return signals

    def supervise(self, signals: Signals, gating: bool, fallback: bool) -> None:
        """What is to overrule the actions for the rest of the episode. A baseline has its own choice."""
        self._gates, self._falls_back = gating, fallback
        signals.on_program[:], signals.recalled = False, {}  # the first decision was prepared for the policy
        signals.haste = HASTE if self._recall and fallback else 0.0

    def look(self, traffic: Traffic, signals: Signals) -> tuple[list[NDArray[np.float32]], list[Flags] | None]:
        """Each signal's observation and action mask. It must be called at every decision, since it notes who waits."""
        if self.rules.max_wait is not None or self.observation.shows_waits or self._gates:
            signals.note_calls(self.observation.calls(traffic))
        if self._recall or self.settings.movements:
            self._shares.follow(signals)
        if self.detectors:
            self.detectors.remember(traffic, self.rules.decision)
        if self._gates:
            signals.first_served, gates = self._making_way.steer(signals, traffic, self._gating.closed(traffic))
        else:  # a baseline's first decision was prepared for the policy
            signals.first_served, gates = {}, []
        self._holding.ask_for(gates)
        if self._fallback and self._falls_back:
            self._fallback.steer(traffic, signals)
            if self._recall:
                self._recall.steer(traffic, signals)
        features = self.observation.features(traffic, signals).astype(np.float32)
        obs = [features[entries] for entries in self._entries]
        if self.rules.plain and not self.settings.movements:  # as in sumo-rl, a switch too early is just ignored
            return obs, None
        by_signal = zip(self.choices, signals.allowed, signals.phase.tolist(), strict=True)
        return obs, [choice.mask(allowed, green) for choice, allowed, green in by_signal]

    def act(self, traffic: Traffic, signals: Signals, actions: list[int]) -> None:
        """Start the changes that the actions ask for, as far as they are allowed, and the holds that go with them."""
        for agent, plan, action in zip(self.agents, self.plans, actions, strict=True):
            if not 0 <= action < (count := 2 if self.rules.keep_order else len(plan.serves)):
                raise ValueError(f"Signal {agent!r}: expected an action from 0 to {count - 1}, got {action}.")
        by_signal = zip(self.choices, actions, signals.phase.tolist(), strict=True)
        wanted = np.array([choice.wanted(action, green) for choice, action, green in by_signal])
        if self._turn_recall and self._falls_back:
            wanted = self._turn_recall.instead_of(wanted, signals)
        greens = signals.nearest_allowed(wanted)
        if self._gates and self._interlock:
            self._holding.add(self._interlock.gates(traffic, signals, greens), greens)
        self._holding.hold(signals.time)
        signals.switch_to(greens)
        self._holding.release(signals.time)

    def _short_clearances(self) -> list[str]:
        if not (short := [(it, plan.junction.id) for plan in self.plans for it in plan.short_clearances]):
            return []
        worst, signal = max(short, key=lambda pair: pair[0].needed - pair[0].given)
        return [
            f"{len(short)} intergreens are shorter than the geometry needs, most of all at signal {signal!r}: {worst}. "
            "They are kept. mode=check lists them, and env.rules_file can lengthen them."
        ]

    def _observation(self, detectors: DetectorsObservation | None) -> Observation:
        settings, name = self.settings, self.settings.observation
        if settings.movements:
            if name not in ("auto", "detectors"):
                raise Refusal(f"env.observation={name} has no form by movement. Use auto or detectors.")
            return MovementTable(self.movements, self._shares, self.plans, detectors, settings.movement_quantities)
        if detectors:
            return detectors
        usual: ObservationName = "junction" if settings.own_network else "approaches"
        return OBSERVATIONS[usual if name == "auto" else name](self.network, settings.keep_order)


def _require_classes(names: Iterable[str]) -> None:
    from sumolib.net.lane import SUMO_VEHICLE_CLASSES

    for name in names:
        if name not in SUMO_VEHICLE_CLASSES:
            raise Refusal(f"env.priority: SUMO has no vehicle class {name!r}. {suggest(name, SUMO_VEHICLE_CLASSES)}")
