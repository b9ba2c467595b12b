"""What the user typed: Hydra's override grammar, applied to a config with errors that name the fix."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convoy.config.locations import GROUPS
from convoy_envs.refusal import Refusal

_OPEN_SECTIONS = ("env.kwargs.", "env.metrics.", "algo.settings.")  # their keys are the user's to name


def parse(lines: Sequence[str]) -> list[Override]:
    parser = OverridesParser.create()
    overrides = []
    for line in lines:
        try:
            overrides += parser.parse_overrides([line])
        except HydraException:
            raise Refusal(
                f"Cannot read {line!r}. Write KEY=VALUE; a value with special characters needs quotes "
                """that the shell leaves in place, as in "run_dir='my run (2)'"."""
            ) from None
    return overrides


def apply(config: DictConfig, override: Override) -> None:
    """Set or delete one key. As in Hydra, a key that does not exist yet needs a `+`."""
    key = override.key_or_group
    section_key, _, name = key.rpartition(".")
    section = OmegaConf.select(config, section_key, throw_on_resolution_failure=False) if section_key else config
    exists = OmegaConf.is_list(section) or (isinstance(section, DictConfig) and name in list(section))
    if not (exists or override.is_add() or override.is_force_add() or key.startswith(_OPEN_SECTIONS)):
        raise Refusal(f"Unknown key {key}. {_nearest(config, key)}")
    try:
        if override.is_delete():
            del section[int(name) if OmegaConf.is_list(section) else name]
        else:
            # Two groupings do not add up to a third, so a typed one replaces what was there.
            OmegaConf.update(config, key, override.value(), merge=section_key != "grouping", force_add=True)
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        raise Refusal(f"Cannot apply {override.input_line}: {str(error).splitlines()[0]}") from None


def _nearest(config: DictConfig, wrong: str) -> str:
    keys = [*GROUPS, *_keys(OmegaConf.to_container(config))]
    namesakes = [key for key in keys if key.rpartition(".")[2] == wrong.rpartition(".")[2]]
    (nearest,) = difflib.get_close_matches(wrong, namesakes or keys, n=1, cutoff=0)
    if wrong.startswith("env.") and "env.kwargs" in keys:
        return f"Did you mean {nearest!r}, or +env.kwargs.{wrong.removeprefix('env.')} for the constructor?"
    return f"Did you mean {nearest!r}?"


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        for name, value in node.items():
            yield f"{prefix}{name}"
            yield from _keys(value, f"{prefix}{name}.")
