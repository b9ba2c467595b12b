"""Tuned settings, experiments and named primary configs: YAML files whose values lie over the groups' defaults.

An overlay applies if the config matches its `when`, and may hold further overlays in `variants`.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from convoy.config.differences import by_dotted_key
from convoy.config.files import read_yaml, refuse_other_endings, texts_of
from convoy.config.loading import lineage
from convoy.config.locations import GROUPS, choices, config_name
from convoy_envs.refusal import Refusal, suggest


@dataclass(frozen=True)
class Overlay:
    conditions: dict[str, Any]  # config key -> a value, a pattern, or a list of them
    values: dict[str, Any]
    file: str = ""

    def matches(self, config: DictConfig, families: Mapping[str, Sequence[str]] = {}) -> bool:
        """Whether the config meets `when`. With `families`, a choice also answers to the names of its family."""
        return all(
            _fits([value_of(config, key), *families.get(key, ())], wanted) for key, wanted in self.conditions.items()
        )

    def is_about(self, group: str) -> bool:
        """Whether it was written for a certain choice in `group`."""
        return any(key.startswith(f"{group}.") for key in self.conditions)


def _fits(values: Sequence[Any], wanted: Any) -> bool:
    """Whether a value matches a pattern, or one in a list, and none matches a `!PATTERN`."""
    patterns = [str(pattern) for pattern in (wanted if isinstance(wanted, list) else [wanted])]
    barred = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    allowed = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"] * bool(barred)
    is_barred, is_allowed = (any(fnmatchcase(str(x), it) for x in values for it in own) for own in (barred, allowed))
    return is_allowed and not is_barred


def families_of(config: DictConfig) -> dict[str, list[str]]:
    """For `env.name` and `algo.name`: the choice, and those whose tuned settings it inherits, the nearest first.

    These are the files that it builds on. An algorithm's end at its `algo.family`, so qmix does not inherit from iql.
    """
    envs, algos = (lineage(group, str(value_of(config, f"{group}.name"))) for group in ("env", "algo"))
    if family := value_of(config, "algo.family"):
        algos = [*takewhile(lambda name: name != family, algos), str(family)]
    return {"env.name": envs, "algo.name": algos}


def tuned_for(config: DictConfig) -> list[Overlay]:
    """The overlays that apply, weakest first. A choice's own file wins over what it inherits from its family."""
    if not value_of(config, "use_tuned"):
        return []
    refuse_other_endings("tuned")
    every = [overlay for file in choices("tuned").values() for overlay in _unfold(read_yaml(file), file, {})]
    families = families_of(config)
    related = [overlay for overlay in every if overlay.matches(config, families)]
    own = [overlay for overlay in every if overlay.matches(config)]
    own_keys = {group: _keys_set_by(group, families[f"{group}.name"][:-1]) for group in ("env", "algo")}
    return [replace(it, values=_without(it.values, own_keys)) for it in related if it not in own] + own


def for_a_dataset(config: DictConfig) -> list[Overlay]:
    """What changes with `dataset`. These are defaults, so they hold without `use_tuned` too."""
    every = (overlay for file in choices("offline").values() for overlay in _unfold(read_yaml(file), file, {}))
    return [it for it in every if it.matches(config, families_of(config))] if value_of(config, "dataset") else []


def _keys_set_by(group: str, names: Sequence[str]) -> dict[str, Any]:
    return {key: value for name in reversed(names) for key, value in texts_of(choices(group)[name]).items()}


def tuned_in_effect(config: DictConfig) -> dict[str, list[str]]:
    """By file, as KEY=VALUE, the tuned settings that a composed config has."""
    found: dict[str, dict[str, str]] = {}
    for overlay in tuned_for(config):
        for key, value in by_dotted_key(overlay.values).items():
            if value_of(config, key) == value:
                text = json.dumps(value, separators=(",", ":"), default=str)
                found.setdefault(overlay.file, {})[key] = text.strip('"')
    return {file: [f"{key}={value}" for key, value in values.items()] for file, values in found.items()}


def read_primary() -> list[Overlay]:
    """The values of the primary config, which win over tuned settings as they win over the groups' defaults.

    As in Hydra they do not if its defaults list starts with `_self_`, which that of config.yaml does.
    """
    overlays: list[Overlay] = []
    for file in (choices("")[name] for name in reversed(lineage("", config_name()))):
        if list(texts_of(file).get("defaults") or ())[:1] != ["_self_"]:
            overlays += _unfold({key: it for key, it in read_yaml(file).items() if key != "defaults"}, file, {})
    return overlays


def read_experiment(name: str, heirs: tuple[str, ...] = ()) -> tuple[dict[str, str], list[Overlay]]:
    """An experiment's choices of group and its overlays, after those of the experiments that it builds on.

    Hydra would merge its values straight into the defaults, which leaves no place for the layers in between.
    """
    files = choices("experiment")
    if name not in files or name in heirs:
        refuse_other_endings("experiment", name)
        raise Refusal(f"Experiment {heirs[-1]} cannot build on {name}. {suggest(name, files.keys() - set(heirs))}")
    node = read_yaml(files[name])
    groups: dict[str, str] = {}
    overlays: list[Overlay] = []
    for entry in _taken(node, "defaults", list, files[name], "a list, with a dash before each entry"):
        if isinstance(entry, dict):
            for key, choice in entry.items():
                if (group := str(key).rpartition("/")[2]) not in GROUPS or str(choice) not in choices(group):
                    raise Refusal(f"{files[name]}: `{key}: {choice}` names no choice. Write `override /algo: qmix`.")
                groups[group] = str(choice)
        elif entry != "_self_":
            inherited_groups, inherited = read_experiment(Path(str(entry)).stem, (*heirs, name))
            groups |= inherited_groups
            overlays += inherited
    return groups, [*overlays, *_unfold(node, files[name], {})]


def _unfold(node: Any, file: Path, inherited: dict[str, Any]) -> Iterator[Overlay]:
    if not isinstance(node, dict):
        raise Refusal(f"{file}: each of `variants` must hold keys with values, such as `- when: ...`, not {node!r}.")
    conditions = inherited | by_dotted_key(_taken(node, "when", dict, file, "keys with values, as {algo.name: ppo}"))
    variants = _taken(node, "variants", list, file, "a list, with a dash before each `when`")
    yield Overlay(conditions, node, "/".join(file.parts[-3:]))
    for variant in variants:
        yield from _unfold(variant, file, conditions)


def _taken(node: dict[str, Any], key: str, kind: type, file: Path, form: str) -> Any:
    """Remove and return an entry.

    An empty one counts as missing, except for `when`, whose lines may have lost their indent.
    """
    value = node.pop(key, kind())
    if not isinstance(value, kind) and (value is not None or key == "when"):
        raise Refusal(f"{file}: `{key}` must be {form}, but it is {'empty' if value is None else repr(value)}.")
    return value or kind()


def value_of(config: DictConfig, key: str) -> Any:
    """A key's value, or None if it is missing or cannot be resolved. Validation reports the cause later."""
    return OmegaConf.select(config, key, throw_on_resolution_failure=False)


def _without(values: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(others.get(key), dict):
            kept[key] = _without(value, others[key])
        elif key not in others:
            kept[key] = value
    return kept
