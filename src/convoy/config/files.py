"""Reads the YAML files of conf/ where Hydra does not: experiments and tuned settings, and values as written."""

from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convoy.config.locations import choices, files_of
from convoy.config.text import with_names_as_written
from convoy_envs.refusal import Refusal, suggest
from convoy_envs.yaml_text import yaml_text


def read_yaml(file: Path) -> dict[str, Any]:
    texts = texts_of(file)
    try:
        node: Any = deepcopy(_values_in(yaml_text(file) if texts else "{}"))
    except yaml.YAMLError as error:
        raise Refusal(f"{file} is not valid YAML: {error}") from None
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise Refusal(f"{file}: cannot read {error.full_key}: {cause}. For the text ${{, write \\${{.") from None
    return {str(key): value for key, value in with_names_as_written(node, texts).items()}


def texts_of(file: Path) -> dict[str, Any]:
    """Its keys and values as they are written: only strings, lists and dicts."""
    try:
        texts = _texts_in(yaml_text(file, only_utf8=True))
    except yaml.YAMLError as error:
        raise Refusal(f"{file} is not valid YAML: {error}") from None
    if texts and not isinstance(texts, dict):
        raise Refusal(f"{file} must hold keys with values, such as `seed: 1`, not a list or a single value.")
    return texts or {}


# A command is composed many times, and parsing is most of that.
@lru_cache(maxsize=256)
def _values_in(text: str) -> Any:
    return OmegaConf.to_container(OmegaConf.create(text))


@lru_cache(maxsize=256)
def _texts_in(text: str) -> Any:
    return yaml.load(text, yaml.BaseLoader)


def no_such_choice(group: str, name: str) -> Refusal:
    refuse_other_endings(group, name)
    return Refusal(f"There is no {group or '--config-name'}={name}. {suggest(name, choices(group))}")


def refuse_other_endings(group: str, name: str | None = None) -> None:
    """Refuse a file that is meant as this choice, or as any, but that would not be read."""
    for file in files_of(group):
        stem, _, ending = file.name.partition(".")
        is_meant = ending.lower() in ("yaml", "yml", "yaml.txt") and name in (None, stem, file.name)
        if is_meant and stem not in choices(group):
            raise Refusal(f"{file} is not read, since its name must end in .yaml. Rename it to {stem}.yaml.")
