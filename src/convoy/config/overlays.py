"""Tuned settings and experiments: YAML files whose values lie over the groups' defaults.

An overlay applies if the config matches its `when`, and may hold further overlays in `variants`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from convoy.config.editions import FIRST
from convoy.config.locations import GROUPS, choices
from convoy_envs.refusal import Refusal, suggest


@dataclass(frozen=True)
class Overlay:
    conditions: dict[str, Any]  # config key -> a value, a pattern, or a list of them
    values: dict[str, Any]
    since: int = FIRST  # the edition of the tuned settings that brought it

    def matches(self, config: DictConfig) -> bool:
        return all(
            any(
                fnmatchcase(str(OmegaConf.select(config, key)), str(pattern))
                for pattern in (wanted if isinstance(wanted, list) else [wanted])
            )
            for key, wanted in self.conditions.items()
        )

    def is_about(self, group: str) -> bool:
        """Whether it was written for a certain choice in `group`."""
        return any(key.startswith(f"{group}.") for key in self.conditions)


def tuned_overlays(edition: int | None = None) -> list[Overlay]:
    every = (overlay for file in choices("tuned").values() for overlay in _unfold(_read(file), {}))
    return [overlay for overlay in every if edition is None or overlay.since <= edition]


def read_experiment(name: str, heirs: tuple[str, ...] = ()) -> tuple[dict[str, str], list[Overlay]]:
    """An experiment's choices of group and its overlays, after those of the experiments that it builds on."""
    files = choices("experiment")
    if name not in files or name in heirs:
        raise Refusal(f"Experiment {heirs[-1]} cannot build on {name}. {suggest(name, files.keys() - set(heirs))}")
    node = _read(files[name])
    groups: dict[str, str] = {}
    overlays: list[Overlay] = []
    for entry in node.pop("defaults", None) or ():
        if isinstance(entry, dict):
            for key, choice in entry.items():
                if (group := key.rpartition("/")[2]) not in GROUPS or str(choice) not in choices(group):
                    raise Refusal(f"{files[name]}: `{key}: {choice}` names no choice. Write `override /algo: qmix`.")
                groups[group] = str(choice)
        elif entry != "_self_":
            inherited_groups, inherited = read_experiment(Path(str(entry)).stem, (*heirs, name))
            groups |= inherited_groups
            overlays += inherited
    return groups, [*overlays, *_unfold(node, {})]


def _read(file: Path) -> dict[str, Any]:
    try:
        node = OmegaConf.to_container(OmegaConf.load(file))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise Refusal(f"{file} is not valid YAML in UTF-8: {error}") from None
    if not isinstance(node, dict):
        raise Refusal(f"{file} must hold keys with values, not a list.")
    return {str(key): value for key, value in node.items()}


def _unfold(node: dict[str, Any], inherited: dict[str, Any], since: int = FIRST) -> Iterator[Overlay]:
    conditions = inherited | node.pop("when", {})
    variants = node.pop("variants", [])
    if not isinstance(since := node.pop("since", since), int):
        raise Refusal(f"`since: {since}` must be a whole number: the tuned_edition from which these settings apply.")
    yield Overlay(conditions, node, since)
    for variant in variants:
        yield from _unfold(variant, conditions, since)
