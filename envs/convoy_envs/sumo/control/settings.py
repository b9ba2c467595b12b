"""The keys of `env=sumo` that affect control. conf/env/sumo.yaml explains them, and has their defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, TypeAdapter, ValidationError

from convoy_envs.refusal import Refusal, suggest
from convoy_envs.sumo.control.observations import ObservationName
from convoy_envs.sumo.control.plans import USUAL_MAX_WAIT, SignalRules
from convoy_envs.sumo.scenario.people import Priority, Weights
from convoy_envs.sumo.scenario.scenarios import GENERATED

Seconds: TypeAlias = Annotated[int, Field(ge=1)]
SHORT_DECISION = 2  # seconds; about the headway in a leaving queue


@dataclass(frozen=True, kw_only=True)
class ControlSettings:
    map: str
    sumocfg: Path | None
    net: Path | None
    signals: list[Annotated[str, Field(coerce_numbers_to_str=True)]] | None

    observation: ObservationName
    movements: bool
    movement_quantities: Literal[35, 62]
    priority: dict[str, Annotated[float, Field(ge=0)]] | Literal["auto", "people", "occupancy"] | None
    detector_meters: Annotated[float, Field(ge=1)]
    detector_faults: Annotated[float, Field(ge=0, le=1)]
    approach_meters: Annotated[float, Field(ge=0)]

    decision_seconds: Seconds | Literal["short"] | None
    own_clearance: bool | None
    yellow_seconds: Seconds | None
    min_green_seconds: Seconds
    max_green_seconds: Seconds | None
    max_red_seconds: Seconds | None
    max_wait_seconds: Seconds | Literal["auto"] | None
    rules_file: Path | None
    whole_stages: bool
    keep_order: bool
    gating: bool
    fallback_seconds: Seconds | None

    @classmethod
    def checked(cls, keys: Mapping[str, Any], prefix: str) -> Self:
        """From a value for every key. A refusal puts `prefix` before the key that it names."""
        names = [field.name for field in fields(cls)]
        for key in keys.keys() - names:
            raise Refusal(f"{prefix}{key} is no key that can be set here. {suggest(key, names)}")
        if missing := [name for name in names if name not in keys]:
            raise Refusal(f"{prefix}{missing[0]} is missing. conf/env/sumo.yaml has every key with its default.")
        try:
            return TypeAdapter(cls).validate_python(keys)
        except ValidationError as error:
            cause = error.errors()[0]
            raise Refusal(f"{prefix}{cause['loc'][0]} cannot be {cause['input']!r}: {cause['msg']}.") from None

    def with_keys(self, keys: Mapping[str, Any], prefix: str) -> Self:
        return self.checked(vars(self) | dict(keys), prefix)

    @property
    def own_network(self) -> bool:
        """Whether it gets the rules of a real network, as a generated one does too."""
        return bool(self.sumocfg or self.net) or self.map == GENERATED

    def weights(self) -> Weights:
        """New ones, for an episode. The published results of the maps count vehicles."""
        usual: Priority = "people" if self.own_network else None
        return Weights(usual if self.priority == "auto" else self.priority)

    def rules(self) -> SignalRules:
        """Where a key is null, a map has the timing of its published results."""
        is_grid = not self.own_network and self.map == "4x4"
        usual_decision = 5 if self.own_network or is_grid else 10
        short_decision = SHORT_DECISION if self.own_network else None
        decision = short_decision if self.decision_seconds == "short" else self.decision_seconds
        usual_yellow = 2 if is_grid else 3
        own_clearance = self.own_network if self.own_clearance is None else self.own_clearance
        usual_wait = USUAL_MAX_WAIT if self.own_network else None
        return SignalRules(
            decision=decision or usual_decision,
            own_clearance=own_clearance,
            yellow=self.yellow_seconds or (None if own_clearance else usual_yellow),
            min_green=self.min_green_seconds,
            max_green=self.max_green_seconds,
            max_red=self.max_red_seconds,
            keep_order=self.keep_order,
            max_wait=usual_wait if self.max_wait_seconds == "auto" else self.max_wait_seconds,
            wait_may_rise=self.max_wait_seconds == "auto",
        )
