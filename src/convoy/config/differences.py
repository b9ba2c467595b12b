"""Compares configs. A resume, a sweep, a search and a report differ only in the keys that they look at."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

KeyPath: TypeAlias = tuple[Any, ...]  # the keys that lead to a value; 0 and "0" are different keys
Flat: TypeAlias = dict[KeyPath, Any]


def flattened(node: Mapping[Any, Any], path: KeyPath = ()) -> Flat:
    flat: Flat = {}
    for key, value in node.items():
        flat |= flattened(value, (*path, key)) if isinstance(value, dict) else {(*path, key): value}
    return flat


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def by_dotted_key(node: Mapping[Any, Any]) -> dict[str, Any]:
    return {dotted(path): value for path, value in flattened(node).items()}


def within(key: str, sections: Iterable[str]) -> bool:
    """Whether a dotted key is one of `sections`, or lies inside one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def unequal(first: Any, second: Any) -> bool:
    return first != second and repr(first) != repr(second)  # NaN equals NaN


def differences(
    before: Flat, now: Flat, only: Collection[str] | None = None, ignoring: Collection[str] = ()
) -> dict[str, tuple[Any, Any]]:
    """Both values of each dotted key that differs. A missing key counts as null."""
    pairs = ((dotted(path), before.get(path), now.get(path)) for path in before | now)
    return {
        key: (old, new)
        for key, old, new in pairs
        if unequal(old, new) and (only is None or within(key, only)) and not within(key, ignoring)
    }


def differing_keys(
    before: Mapping[str, Any],
    now: Mapping[str, Any],
    only: Collection[str] | None = None,
    ignoring: Collection[str] = (),
) -> list[str]:
    return list(differences(flattened(before), flattened(now), only, ignoring))
