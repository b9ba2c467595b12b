"""Builds a config from its layers: group defaults < tuned settings < a resumed run's own < experiment < typed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convoy.config import overrides, resuming
from convoy.config.differences import differences, dotted, flattened
from convoy.config.files import no_such_choice
from convoy.config.loading import load_defaults
from convoy.config.locations import GROUPS, choices, config_name
from convoy.config.overlays import (
    Overlay,
    families_of,
    for_a_dataset,
    read_experiment,
    read_primary,
    tuned_for,
    value_of,
)
from convoy.config.schema import resolved, validate
from convoy.config.text import escaped
from convoy_envs.refusal import Refusal

_MEMO = "convoy"  # in a config's cache, which its copies keep: how it was composed


def compose(*typed: str, begun_in: Path | None = None) -> DictConfig:
    """The checked config for these command-line overrides, such as `compose("env=drone", "algo.lr=1e-3")`.

    If `run_dir` or `begun_in` holds a run or search, the overrides apply to its saved config.
    """
    command = _Command(typed)
    run_dir, force = value_of(command.draft, "run_dir"), value_of(command.draft, "force")
    saved = (resuming.to_resume(folder, force is True) for folder in (run_dir, begun_in) if folder is not None)
    config = command.resumed(stored) if (stored := next(filter(None, saved), None)) else command.new()
    OmegaConf.get_cache(config)[_MEMO]["choices"] = command.choices
    validate(config)
    return config


def settled(config: DictConfig, found: Mapping[str, Any]) -> DictConfig:
    """`config` with the `found` values in the keys that are `auto`, and with the tuned settings that they bring."""
    result = _with_found(config.copy(), found)
    composed_from = OmegaConf.get_cache(config)[_MEMO].get("command")
    if not composed_from or (command := _Command(*composed_from)).overlays(result) == command.overlays(config):
        return result
    before, after, now = (flattened(resolved(it)) for it in (command.new(), command.new(found), config))
    changed_since = differences(before, now)  # by the program that composed it
    for path, value in after.items():
        if before.get(path) != value and dotted(path) not in changed_since:
            OmegaConf.update(result, dotted(path), escaped(value), merge=False, force_add=True)
    return result


def kept_from_the_run(config: DictConfig) -> list[str]:
    """As KEY=VALUE, the settings that a resumed run has and that its command would not give a new one."""
    return list(OmegaConf.get_cache(config)[_MEMO].get("kept", ()))


def choices_made(config: DictConfig) -> dict[str, str]:
    """By group, the choices that a composed config got from its command, its experiment or its resumed run."""
    return dict(OmegaConf.get_cache(config)[_MEMO]["choices"])


class _Command:
    """What was typed, and the layers that it asks for."""

    def __init__(self, typed: Sequence[str], usual_groups: Mapping[str, str] = {}) -> None:
        self._typed = typed
        typed_groups, self.values = _sort(overrides.parse(typed))
        if "experiment" in typed_groups:
            self._experiment_name: str | None = typed_groups.pop("experiment")
        else:
            self._experiment_name = load_defaults({**usual_groups, **typed_groups}).experiment
        intended, experiment = read_experiment(self._experiment_name) if self._experiment_name else ({}, [])
        self.experiment = [*read_primary(), *experiment]
        # An overlay's values for an environment or an algorithm are dropped only if they were meant for another one.
        self.overruled = {
            group
            for group, choice in typed_groups.items()
            if group not in ("env", "algo") or intended.get(group, choice) != choice
        }
        self._choose({**usual_groups, **intended, **typed_groups})

    def _choose(self, groups: dict[str, str]) -> None:
        self.groups, self.defaults = groups, load_defaults(groups).values
        # The layers that have no `when`. The conditions of the others are tested on this.
        self.draft = self.layered(self.defaults, [overlay for overlay in self.experiment if not overlay.conditions])

    @property
    def choices(self) -> dict[str, str]:
        return self.groups | ({"experiment": self._experiment_name} if self._experiment_name else {})

    def new(self, found: Mapping[str, Any] = {}) -> DictConfig:
        draft = _with_found(self.draft.copy(), found) if found else self.draft
        config = _with_found(self.layered(self.defaults, self.overlays(draft)), found)
        OmegaConf.get_cache(config)[_MEMO]["command"] = self._typed, self.groups
        return config

    def resumed(self, stored: resuming.StoredConfig) -> DictConfig:
        own = resuming.choices_of(stored)
        chosen = {group: self.defaults[group]["name"] for group in own if group in self.defaults}
        # The choices of a named primary config are asked for, as those of an experiment are.
        asked = (chosen if config_name() != "config" else {}) | self.groups
        if asked.get("grouping") == "auto":  # the run has saved what that came to
            del asked["grouping"]
        groups = {group: name for group, name in own.items() if name in choices(group)} | asked
        if any(name != chosen.get(group) for group, name in groups.items() if group in own):
            self._choose(groups)
        new = self.new()
        is_tuned_alike = all(it.key_or_group != "use_tuned" for it in self.values) or (
            new.use_tuned == stored.values.get("use_tuned")
        )
        if not is_tuned_alike or any(asked.get(group, name) != name for group, name in own.items()):
            return new  # another experiment, which the folder refuses unless it is forced
        other_search = "search" in asked and asked["search"] != stored.values.get("search", {}).get("name")
        saved = escaped(resuming.saved_over(resolved(new), stored, other_search))
        config = self.layered(saved, self._matching(OmegaConf.create(saved)), repeated=True)
        OmegaConf.get_cache(config)[_MEMO]["kept"] = resuming.kept_settings(resolved(new), resolved(config))
        return config

    def layered(self, base: dict[str, Any], overlays: Sequence[Overlay], repeated: bool = False) -> DictConfig:
        config = OmegaConf.create(base)
        for overlay in overlays:
            dropped = {group for group in self.overruled if not overlay.is_about(group)}
            try:
                config.merge_with({key: value for key, value in overlay.values.items() if key not in dropped})
            except (OmegaConfBaseException, TypeError) as error:
                raise Refusal(f"Cannot apply {overlay.file}: {str(error).splitlines()[0]}") from None
        for override in self.values:
            overrides.apply(config, override, repeated)
        return config

    def overlays(self, draft: DictConfig) -> list[Overlay]:
        experiment = self._matching(draft)
        if any(it.conditions and "use_tuned" in it.values for it in experiment):  # which the draft leaves out
            draft = draft.copy()
            draft.use_tuned = self.layered(self.defaults, experiment).use_tuned
        return [*tuned_for(draft), *for_a_dataset(draft), *experiment]

    def _matching(self, draft: DictConfig) -> list[Overlay]:
        families = families_of(draft)
        return [overlay for overlay in self.experiment if overlay.matches(draft, families)]


def _with_found(config: DictConfig, found: Mapping[str, Any]) -> DictConfig:
    for key, value in found.items():
        if value_of(config, key) == "auto":
            OmegaConf.update(config, key, escaped(value), merge=False)
    return config


def _sort(typed: Sequence[Override]) -> tuple[dict[str, str], list[Override]]:
    """The choices of group, and the values. `experiment=null` is the choice ""."""
    groups: dict[str, str] = {}
    values = []
    for override in typed:
        key = override.key_or_group
        if override.is_sweep_override():
            raise overrides.several_values(override, "Add -m to sweep")
        if key.startswith(("hydra.", "hydra/")):
            raise Refusal(f"{override.input_line} is for sweeps: add -m. The folder of one run is run_dir=DIR.")
        if key not in GROUPS:
            values.append(override)
            continue
        choice = None if override.is_delete() else override.value()
        if isinstance(choice, list):
            stack = " Stack wrappers with wrappers.stack=[...]." if key == "wrappers" else ""
            raise Refusal(f"{override.input_line}: a run takes one choice of {key}.{stack}")
        if choice is None and key == "experiment":
            groups[key] = ""
        elif str(choice) in choices(key):
            groups[key] = str(choice)
        else:
            raise no_such_choice(key, str(choice))
    return groups, values
