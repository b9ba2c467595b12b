"""The base of every config schema, and the types that they share. Defaults live in YAML only."""

import bisect
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, RootModel, field_validator, model_serializer, model_validator

Count: TypeAlias = Annotated[int, Field(ge=1)]
Natural: TypeAlias = Annotated[int, Field(ge=0)]
Positive: TypeAlias = Annotated[float, Field(gt=0)]
NonNegative: TypeAlias = Annotated[float, Field(ge=0)]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A node of the config that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config.get("extra") != "allow":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known:
                    raise UnknownKey(key, known)
        return given

    @field_validator("*", mode="wrap")
    @classmethod
    def _take_no_flag_for_a_number(cls, given: Any, check: Callable[[Any], Any]) -> Any:
        return no_flag_for_a_number(given, check)


def no_flag_for_a_number(given: Any, check: Callable[[Any], Any]) -> Any:
    """Refuse true and false where a number is expected. Python, and so pydantic, would take true for 1."""
    checked = check(given)
    if _has_turned_a_flag(given, checked.root if isinstance(checked, RootModel) else checked):
        raise ValueError("true and false are no numbers")
    return checked


def _has_turned_a_flag(given: Any, checked: Any) -> bool:
    if isinstance(given, list | tuple) and isinstance(checked, list | tuple):
        return any(map(_has_turned_a_flag, given, checked))
    return isinstance(given, bool) and isinstance(checked, int | float | list) and not isinstance(checked, bool)


class UnknownKey(ValueError):
    """Its arguments are the key and the known keys, all without their section."""


class Component(Section):
    """A class by name, with the keyword arguments that its own signature checks."""

    model_config = ConfigDict(extra="allow")

    target: str = Field(alias="_target_")


class Schedule(RootModel[list[tuple[NonNegative, NonNegative]]]):
    """A value that is linear between [env steps, value] points and level outside them. A number is one point."""

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        if isinstance(given, list) and given and all(isinstance(point, list | tuple) for point in given):
            return given
        if isinstance(given, int | float) and 0 <= given < float("inf"):
            return [(0, given)]
        raise ValueError("it must be a number of at least 0, or [env steps, value] points such as [[0,1],[5000,0.1]]")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if any(earlier[0] >= later[0] for earlier, later in pairwise(self.root)):
            raise ValueError("the env steps of its points must rise")
        return self

    @model_serializer
    def _as_typed(self) -> float | list[list[float]]:
        return self.root[0][1] if len(self.root) == 1 else [list(point) for point in self.root]

    def __call__(self, env_steps: Any) -> Any:
        """A float; but compiled code passes a tensor, and gets a tensor unless the value is constant."""
        if hasattr(env_steps, "clamp"):
            value = self.root[0][1]
            for (start, first), (end, second) in zip(self.root, self.root[1:], strict=False):
                value = value + (second - first) * ((env_steps - start) / (end - start)).clamp(0, 1)
            return value
        passed = bisect.bisect(self.root, float(env_steps), key=lambda point: point[0])
        if passed in (0, len(self.root)):
            return self.root[max(passed - 1, 0)][1]
        (start, first), (end, second) = self.root[passed - 1 : passed + 1]
        return first + (second - first) * (env_steps - start) / (end - start)
