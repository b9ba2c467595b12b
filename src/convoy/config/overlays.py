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

from convoy.config.locations import choices
from convoy_envs.refusal import Refusal


@dataclass(frozen=True)
class Overlay:
    conditions: dict[str, Any]  # config key -> a value, a pattern, or a list of them
    values: dict[str, Any]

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


def tuned_overlays() -> list[Overlay]:
    return [overlay for file in choices("tuned").values() for overlay in _unfold(_read(file), {})]


def experiment_overlays(name: str) -> list[Overlay]:
    """An experiment's overlays, after those of the experiments in its defaults list."""
    node = _read(choices("experiment")[name])
    parents = [entry for entry in node.pop("defaults", []) if isinstance(entry, str) and entry != "_self_"]
    return [*(overlay for parent in parents for overlay in experiment_overlays(Path(parent).stem)), *_unfold(node, {})]


def _read(file: Path) -> dict[str, Any]:
    try:
        node = OmegaConf.to_container(OmegaConf.load(file))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise Refusal(f"{file} is not valid YAML in UTF-8: {error}") from None
    if not isinstance(node, dict):
        raise Refusal(f"{file} must hold keys with values, not a list.")
    return {str(key): value for key, value in node.items()}


def _unfold(node: dict[str, Any], inherited: dict[str, Any]) -> Iterator[Overlay]:
    conditions = inherited | node.pop("when", {})
    variants = node.pop("variants", [])
    yield Overlay(conditions, node)
    for variant in variants:
        yield from _unfold(variant, conditions)
