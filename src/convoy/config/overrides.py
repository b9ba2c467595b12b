"""What the user typed: Hydra's override grammar, applied to a config with errors that name the fix."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, ValueType
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convoy.config.locations import GROUPS
from convoy.config.messages import unknown_key
from convoy.config.text import holds_ids, is_a_path, is_misread
from convoy_envs.refusal import Refusal

_OPEN_SECTIONS = (
    "env.kwargs.",
    "env.metrics.",
    "env.schedule.",
    "algo.settings.",
    "callbacks.",
    "report.labels.",
)  # their keys are the user's to name
# Text in quotes, or a word that stands by itself as a value or an entry.
_BARE_WORD = re.compile(r"""'[^']*'|"[^"]*"|(?<![^\[,: ])(?P<bare>[A-Za-z0-9_.+-]+)(?= *(?:[\],}]|$))""")


def parse(lines: Sequence[str]) -> list[Override]:
    """Hydra's reading of each line, except that paths and ids stay as they were typed."""
    return [_parse(line) for line in lines]


def _parse(line: str) -> Override:
    typed_key, equals, text = line.partition("=")
    key = typed_key.lstrip("+")
    if equals and is_a_path(key):
        text = _with_paths_quoted(text, takes_lists=holds_ids(key))
    elif holds_ids(key):
        text = _with_ids_quoted(text)
    if (override := _read(typed_key + equals + text)) is None:
        raise Refusal(
            f"Cannot read {line!r}. Write KEY=VALUE; a value with special characters needs quotes "
            """that the shell leaves in place, as in "wandb.group='my runs (2)'"."""
        )
    if is_a_path(key) and not text.strip("'\" \t"):
        raise Refusal(f"{key} is empty. Give it a name, or null for its default. Is a shell variable not set?")
    return replace(override, input_line=line)


def several_values(override: Override, instead: str) -> Refusal:
    key, _, text = str(override.input_line).partition("=")
    if is_a_path(override.key_or_group) and not holds_ids(override.key_or_group):
        return Refusal(f"""The comma in {key}={text} makes several values. For one name, quote it: "{key}='{text}'".""")
    return Refusal(
        f"""{key}={text} has several values. {instead}, write a list as [a,b], or quote one text as "{key}='a,b'"."""
    )


@lru_cache(maxsize=1024)
def _read(line: str) -> Override | None:
    """None if the line is not in Hydra's grammar."""
    try:
        return OverridesParser.create().parse_override(line)
    except HydraException:
        return None


def _with_ids_quoted(text: str) -> str:
    def kept(word: re.Match[str]) -> str:
        read = _read(f"key={word[0]}") if word["bare"] else None
        return _in_quotes(word[0]) if read and is_misread(read.value(), word[0]) else word[0]

    return _BARE_WORD.sub(kept, text)


def _with_paths_quoted(text: str, takes_lists: bool) -> str:
    """Quote what Hydra would not read as text. Commas still separate the values of a sweep."""
    read = _read(f"key={text}")
    if takes_lists and text.startswith("[") and text.endswith("]"):
        return _with_ids_quoted(text) if read else f"[{_with_paths_quoted(text[1:-1], takes_lists=False)}]"
    calls_a_sweep = read and read.is_sweep_override() and read.value_type != ValueType.SIMPLE_CHOICE_SWEEP
    if text.startswith(("'", '"')) or calls_a_sweep or _is_read_as_text(text):
        return text
    return ",".join(part if _is_read_as_text(part) else _in_quotes(part.strip()) for part in text.split(","))


def _is_read_as_text(text: str) -> bool:
    read = _read(f"key={text}")
    return read is not None and not read.is_sweep_override() and isinstance(read.value(), str | None)


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def apply(config: DictConfig, override: Override, repeated: bool = False) -> None:
    """Set or delete one key. As in Hydra, a key that does not exist yet needs a `+`.

    It is `repeated` if the config may already have it applied.
    """
    key = override.key_or_group
    section_key, _, name = key.rpartition(".")
    section = OmegaConf.select(config, section_key, throw_on_resolution_failure=False) if section_key else config
    exists = OmegaConf.is_list(section) or (isinstance(section, DictConfig) and name in list(section))
    # A part that is null, such as algo.head, can be given a class.
    exists |= (
        name == "_target_"
        and OmegaConf.select(config, section_key, default=..., throw_on_resolution_failure=False) is None
    )
    if repeated and override.is_delete() and (OmegaConf.is_list(section) or not exists):
        return
    if not (exists or override.is_add() or override.is_force_add() or key.startswith(_OPEN_SECTIONS)):
        raise _unknown(key, config, section)
    try:
        if override.is_delete():
            del section[int(name) if OmegaConf.is_list(section) else name]
        else:
            # Two groupings cannot be merged, so a typed one replaces the old one.
            OmegaConf.update(config, key, override.value(), merge=section_key != "grouping", force_add=True)
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        raise Refusal(f"Cannot apply {override.input_line}: {str(error).splitlines()[0]}") from None


def _unknown(key: str, config: DictConfig, section: Any) -> Refusal:
    keys = [*GROUPS, *_keys(OmegaConf.to_container(config))]
    message = unknown_key(key, list(map(str, section)) if isinstance(section, DictConfig) else [], keys)
    if key.startswith("env.") and "env.kwargs" in keys:
        message += f" An argument of the environment's constructor is +env.kwargs.{key.removeprefix('env.')}."
    return Refusal(message)


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        for name, value in node.items():
            yield f"{prefix}{name}"
            yield from _keys(value, f"{prefix}{name}.")
