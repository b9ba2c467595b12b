"""What Hydra does for us: it finds the files of the choices, and merges them by their defaults lists."""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra import initialize_config_dir, version
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convoy.config.differences import flattened
from convoy.config.files import no_such_choice, texts_of
from convoy.config.locations import GROUPS, choices, conf_dirs, conf_files, config_name
from convoy.config.text import with_names_as_written
from convoy_envs.refusal import Refusal
from convoy_envs.yaml_text import ODD_SPACE, yaml_text

HYDRA_VERSION = "1.3"
_UNREADABLE = (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError)


class ConvoyFolders(SearchPathPlugin):
    """Hydra takes one folder of configs, and this adds our others. It adds nothing to another Hydra application."""

    folders: Sequence[Path] = ()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in self.folders:
            search_path.append("convoy", f"file://{folder}")


@contextmanager
def room_for_hydra() -> Iterator[str]:
    """Yield the folder to start Hydra on. The Hydra of an application that calls us is set aside meanwhile."""
    first, *ConvoyFolders.folders = conf_dirs()
    Plugins.instance().register(ConvoyFolders)
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield str(first)
    finally:
        ConvoyFolders.folders = ()
        GlobalHydra.instance().hydra = theirs


def config_loader() -> ConfigLoader:
    """Hydra's loader over our folders."""
    return _loader_over(tuple(conf_dirs()))


@cache
def _loader_over(folders: tuple[Path, ...]) -> ConfigLoader:
    # Starting Hydra sets these two for the whole process, so an application that calls us keeps its own.
    is_called_by_one = GlobalHydra.instance().is_initialized()
    job_name, version_base = (
        (JobRuntime().get("name"), str(version.getbase())) if is_called_by_one else ("convoy", HYDRA_VERSION)
    )
    with room_for_hydra() as first:
        initialize_config_dir(first, job_name, version_base)
        return GlobalHydra.instance().config_loader()


class GroupDefaults(NamedTuple):
    values: dict[str, Any]  # shared by all callers, so not to be changed
    experiment: str | None  # that the primary config chooses; its values are not among them


def load_defaults(groups: Mapping[str, str]) -> GroupDefaults:
    """The primary config with these choices. Each group gets its choice as `name`."""
    if config_name() not in choices(""):
        raise no_such_choice("", config_name())
    files = [file for folder in conf_dirs() for file in conf_files(folder)]
    return _defaults_from(_contents(files), config_name(), tuple(sorted(as_overrides(groups))))


def as_overrides(groups: Mapping[str, str]) -> list[str]:
    return [f"{group}='{choice}'" for group, choice in groups.items()]


def _contents(files: Iterable[Path]) -> int:
    """A key for caches. Hydra takes a tenth of a second to load, and a sweep or a search composes many times."""
    return hash(tuple((file, file.read_bytes()) for file in files if file.is_file()))


@lru_cache(maxsize=256)
def _defaults_from(contents: int, primary: str, lines: tuple[str, ...]) -> GroupDefaults:
    loaded = _load(primary, list(lines))
    chosen = loaded.hydra.runtime.choices
    if chosen.get("experiment"):
        loaded = _load(primary, [*lines, "~experiment"])
    values: Any = OmegaConf.to_container(loaded)
    values = {key: value for key, value in values.items() if key not in ("hydra", "variants")}
    if re.search(ODD_SPACE, "".join(str(key) for path in flattened(values) for key in path)):
        _refuse_unseen_faults()
    if missing := [group for group in ("env", "algo", "model") if not isinstance(values.get(group), dict)]:
        raise Refusal(
            f"{choices('')[primary]} is read as the primary config, but it chooses no {missing[0]}. A file that "
            "builds on Convoy's has another name than config.yaml, and starts with `defaults: [config, _self_]`."
        )
    for group in filter(chosen.get, GROUPS[:-1]):
        texts = dict(ChainMap(*(texts_of(choices(group)[name]) for name in lineage(group, chosen[group]))))
        values[group] = {"name": chosen[group], **with_names_as_written(values.get(group, {}), texts, group)}
    return GroupDefaults(values, chosen.get("experiment"))


def _load(primary: str, lines: list[str]) -> DictConfig:
    try:
        return config_loader().load_configuration(primary, lines, RunMode.RUN, from_shell=False)
    except _UNREADABLE as error:
        _refuse_unseen_faults()
        asked = " ".join(lines) or f"{primary}.yaml"
        raise Refusal(f"Cannot load the config files for {asked} (YAML in UTF-8): {error}") from None


def _refuse_unseen_faults() -> None:
    """Hydra tells neither the file nor the cause."""
    for folder in conf_dirs():
        for file in conf_files(folder):
            if file.parent.name != "experiment":
                yaml_text(file, only_utf8=True)


def lineage(group: str, name: str) -> list[str]:
    """A choice and those of its group that it builds on, the nearest first. Empty if it has no file."""
    files = choices(group)
    if name not in files:
        return []
    listed = texts_of(files[name]).get("defaults") or ()
    if not any(isinstance(entry, str) and entry != "_self_" for entry in listed):
        return [name]
    return [name, *(base for base in _bases_from(_contents(files.values()), group, name) if base in files)]


@lru_cache(maxsize=256)
def _bases_from(contents: int, group: str, name: str) -> list[str]:
    try:
        merged = config_loader().compute_defaults_list(f"{group}/{name}".lstrip("/"), [], RunMode.RUN).defaults
    except _UNREADABLE:  # it cannot stand by itself; loading the whole config reports any fault
        return []
    paths = (entry.config_path.removesuffix(".yaml").rpartition("/") for entry in reversed(merged))
    return [base for folder, _, base in paths if folder == group and base != name]
