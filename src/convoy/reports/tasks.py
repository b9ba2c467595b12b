"""The tasks that have published results: a map of foraging or of the warehouse, however its id is spelled."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from convoy.config.differences import within
from convoy.reports.labels import words
from convoy.reports.records import Record
from convoy_envs.refusal import Refusal

ENVS = {  # the choice of `env`, by its target
    "convoy_envs.foraging.Foraging": "foraging",
    "convoy_envs.warehouse.Warehouse": "warehouse",
    "convoy.adapters.sources.from_gymnasium": "gymnasium",
}
RULES = ("env.food_levels", "env.max_steps", "env.kwargs", "env.n_agents", "shared_reward")  # besides the id
FOOD_RULES = ("env.food_levels=paper", "env.food_levels=package")


@dataclass(frozen=True)
class Task:
    name: str = field(compare=False)  # an id, and then the rules as KEY=VALUE
    map: Hashable
    rules: frozenset[str]


class _Map(NamedTuple):
    identity: Hashable
    steps: int  # of an episode, unless `env.max_steps` is set
    has_food_rule: bool


def read_task(name: str) -> Task:
    id, *rules = name.split() or [""]
    found = _read_map(id)
    for rule in rules:
        if not within(rule.partition("=")[0], RULES) or ("food_levels" in rule and rule not in FOOD_RULES):
            raise Refusal(f"{rule} is no rule of a task. After the id come such as {' or '.join(FOOD_RULES)}.")
    if found.has_food_rule and sum(rule in rules for rule in FOOD_RULES) != 1:
        raise Refusal(f"{id} depends on the rule for food levels. After the id, write {' or '.join(FOOD_RULES)}.")
    idle = (f"env.max_steps={found.steps}", *(() if found.has_food_rule else FOOD_RULES))
    rules = sorted(rule for rule in rules if rule not in idle)
    return Task(" ".join([id, *rules]), found.identity, frozenset(rules))


def task_of(run: Record) -> Task | None:
    """None for any other environment."""
    if run.config.get("env._target_") not in ENVS:
        return None
    keys = [key for key, value in run.config.items() if within(key, RULES) and value is not None]
    rules = [words(run, [key]).replace(" ", "") for key in keys if key != "shared_reward" or run.config[key]]
    rules += [FOOD_RULES[1]] * ("env.food_levels" not in keys)  # the package itself
    try:
        return read_task(" ".join([str(run.config.get("env.id")).rpartition(":")[2], *rules]))
    except Refusal:
        return None


def _read_map(id: str) -> _Map:
    from convoy_envs import foraging, warehouse  # they import Numba

    if "Foraging" in id:
        meadow = foraging.read_id(id, "paper")
        return _Map(meadow, foraging.STEPS, not (meadow.coop or meadow.ind))
    if "rware" in id:
        highways, *others = warehouse.read_id(id)
        return _Map((highways.shape, highways.tobytes(), *others), warehouse.STEPS, False)
    raise Refusal(f"{id!r} is no id of foraging or the warehouse, such as Foraging-10x10-3p-3f-v3.")
