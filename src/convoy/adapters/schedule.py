"""`env.schedule`: keys of the environment that change in stages during training."""

from collections.abc import Mapping
from copy import deepcopy
from itertools import pairwise
from typing import Any

from convoy.adapters.checks.signatures import parameters_of
from convoy.config.components import locate
from convoy.config.differences import KeyPath, dotted, flattened
from convoy_envs.refusal import Refusal, suggest

MOST_STAGES = 100  # the check builds the environment for each


def has_schedule(env: Mapping[str, Any]) -> bool:
    """Somebody else's environment may take an argument of this name, which is then its own."""
    if "schedule" not in env:
        return False
    parameters = parameters_of(locate(env["_target_"], "env._target_")).values()
    return not any(it.name == "schedule" or it.kind is it.VAR_KEYWORD for it in parameters)


class EnvSchedule:
    """`arguments` are the keys that can change. Any other is taken for one of `kwargs`, if the environment has them."""

    def __init__(self, given: Any, arguments: Mapping[str, Any]) -> None:
        if not isinstance(given or {}, Mapping):
            raise Refusal("env.schedule needs a key: write env.schedule.KEY=[[env steps, value], ...].")
        self._points: dict[KeyPath, list[Any]] = {}
        for path, points in flattened(given or {}).items():
            if points is None:
                continue
            if path[0] not in arguments and "kwargs" not in arguments:
                raise Refusal(f"env.schedule.{path[0]} is no key that can change. {suggest(path[0], arguments)}")
            _require_points(points, f"env.schedule.{dotted(path)}")
            self._points[path if path[0] in arguments else ("kwargs", *path)] = points
        self.starts = sorted({steps for points in self._points.values() for steps, _ in points})
        if len(self.starts) > MOST_STAGES:
            raise Refusal(f"env.schedule has over {MOST_STAGES} stages. For gradual change, use a callback.")

    def applied(self, env: Mapping[str, Any], env_steps: int) -> dict[str, Any]:
        """`env` with the latest value of each key."""
        changed = deepcopy(dict(env))
        for (*sections, name), points in self._points.items():
            for value in [value for steps, value in points if steps <= env_steps][-1:]:
                node = changed
                for section in sections:
                    if not isinstance(node.get(section), dict):
                        node[section] = {}
                    node = node[section]
                node[name] = value
        return changed


def _require_points(points: Any, key: str) -> None:
    def is_point(point: Any) -> bool:
        return isinstance(point, list) and len(point) == 2 and type(point[0]) in (int, float) and point[0] >= 0

    if not (isinstance(points, list) and points and all(map(is_point, points))):
        raise Refusal(f"{key}={points} must be [env steps, value] points, such as [[0,1],[50000,2]].")
    if any(earlier[0] >= later[0] for earlier, later in pairwise(points)):
        raise Refusal(f"{key}={points}: the env steps of its points must rise.")
