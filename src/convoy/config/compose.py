"""Builds a config from its layers: group defaults < tuned settings < experiment < what the user typed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convoy.config import overrides
from convoy.config.editions import keep_as_begun
from convoy.config.families import families_of
from convoy.config.locations import GROUPS, choices, conf_dirs
from convoy.config.overlays import Overlay, read_experiment, tuned_for
from convoy.config.schema import validate
from convoy_envs.refusal import Refusal, suggest


def compose(*typed: str, begun_in: Path | None = None) -> DictConfig:
    """The checked config for these command-line overrides, such as `compose("env=drone", "algo.lr=1e-3")`.

    It keeps the defaults of the run or search in `begun_in`, or else of the one in its own `run_dir`.
    """
    typed_groups, typed_values = _sort(overrides.parse(typed))
    name = typed_groups.pop("experiment", None)
    intended, experiment = read_experiment(name) if name else ({}, [])
    defaults = _load(intended | typed_groups)
    # An overlay's values for an environment or an algorithm are dropped only if they were meant for another one.
    overruled = {
        group
        for group, choice in typed_groups.items()
        if group not in ("env", "algo") or intended.get(group, choice) != choice
    }

    def layered(overlays: Sequence[Overlay]) -> DictConfig:
        config = defaults.copy()
        for overlay in overlays:
            dropped = {group for group in overruled if not overlay.is_about(group)}
            try:
                config.merge_with({key: value for key, value in overlay.values.items() if key not in dropped})
            except (OmegaConfBaseException, TypeError) as error:
                raise Refusal(f"Cannot apply {overlay.file}: {str(error).splitlines()[0]}") from None
        for override in typed_values:
            overrides.apply(config, override)
        return config

    unconditional = [overlay for overlay in experiment if not overlay.conditions]
    draft = layered(unconditional)
    run_dir = OmegaConf.select(draft, "run_dir", throw_on_resolution_failure=False)
    if folders := [folder for folder in (run_dir, begun_in) if folder is not None]:
        for folder in folders:
            keep_as_begun(defaults, folder)
        draft = layered(unconditional)
    families = families_of(draft)
    config = layered([*tuned_for(draft), *(overlay for overlay in experiment if overlay.matches(draft, families))])
    validate(config)
    return config


def search_path() -> ConfigSearchPath:
    """Hydra's search path over our folders. Building it leaves a Hydra application that calls us undisturbed."""
    if version.getbase() is None:
        version.setbase("1.3")
    *earlier, main = conf_dirs()
    path = create_config_search_path(str(main))
    for folder in earlier:
        path.prepend("user", f"file://{folder}", anchor=SearchPathQuery(provider="main"))
    return path


def _sort(typed: Sequence[Override]) -> tuple[dict[str, str], list[Override]]:
    """The choices of group, and the values."""
    groups: dict[str, str] = {}
    values = []
    for override in typed:
        key = override.key_or_group
        if override.is_sweep_override():
            raise Refusal(f"{override.input_line} has several values. Add -m to sweep, or write a list as [a,b].")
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
            groups.pop(key, None)
        elif str(choice) in choices(key):
            groups[key] = str(choice)
        else:
            raise Refusal(f"There is no {key}={choice}. {suggest(choice, choices(key))}")
    return groups, values


def _load(groups: Mapping[str, str]) -> DictConfig:
    """Hydra's composition for these choices. Each group gets its choice as `name`."""
    lines = [f"{group}='{choice}'" for group, choice in groups.items()]
    try:
        loaded = ConfigLoaderImpl(search_path()).load_configuration("config", lines, RunMode.RUN, from_shell=False)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError, ValueError) as error:
        asked = " ".join(lines) or "the defaults"
        raise Refusal(f"Cannot load the config files for {asked} (YAML in UTF-8): {error}") from None
    config = OmegaConf.masked_copy(loaded, [str(key) for key in loaded if key != "hydra"])
    OmegaConf.set_struct(config, False)
    for group in filter(config.__contains__, GROUPS[:-1]):  # a config.yaml of the user's own may be older than a group
        config[group] = {"name": loaded.hydra.runtime.choices[group], **OmegaConf.to_container(config[group])}  # type: ignore[dict-item]
    return config
