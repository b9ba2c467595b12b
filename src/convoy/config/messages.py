"""What a refusal says about a bad value or an unknown key."""

import difflib
import re
from collections.abc import Sequence

import pydantic

from convoy.config.section import UnknownKey
from convoy.config.usual_keys import our_setting
from convoy_envs.refusal import Refusal, suggest

_NEAR = 0.7  # the least similarity of a misspelt key to ours; `secs` has 0.73 to `seconds`


def explain(error: pydantic.ValidationError, prefix: str = "", skip: int = 0) -> str:
    """A line for each bad value. Keys start with `prefix`, in place of the first `skip` parts of their path."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        key = ".".join(str(part) for part in (prefix, *problem["loc"][skip:]) if part != "")
        given, details = problem["input"], problem.get("ctx", {})
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        if problem["type"] == "missing":
            lines[key] = f"{key} is missing. Add +{key}=VALUE."
        elif isinstance(cause := details.get("error"), UnknownKey):
            name, known = cause.args
            lines[key] = unknown_key(f"{key}.{name}".lstrip("."), known)
        elif problem["type"] == "literal_error" and (options := re.findall(r"'(.*?)'", details["expected"])):
            lines[key] = f"{key}={given!r} is not valid. {suggest(given, options)}"
        elif isinstance(cause, Refusal) or (isinstance(given, dict) and problem["type"] == "value_error"):
            lines[key] = reason  # a check across keys, which names them itself
        else:
            lines[key] = f"{key}={given!r} is not valid: {reason.rstrip('.')}."
    return "\n".join(lines.values())


def unknown_key(key: str, siblings: Sequence[str], everywhere: Sequence[str] = ()) -> str:
    """Say what was probably meant by `key`.

    `siblings` are the names that its section has. `everywhere` are all the config's dotted keys, if they are known.
    """
    section, _, name = key.rpartition(".")
    namesakes = [other for other in everywhere if other.rpartition(".")[2] == name]
    if setting := our_setting(name, everywhere):
        advice = f"Convoy's setting for that is {setting}."
    elif namesakes:
        advice = f"Did you mean {difflib.get_close_matches(key, namesakes, n=1, cutoff=0)[0]!r}?"
    elif near := _spelt_nearly_as(name, [f"{section}.{it}".lstrip(".") for it in siblings], everywhere):
        advice = f"Did you mean {near!r}?"
    elif public := [it for it in siblings if not it.startswith("_")]:
        advice = f"{section or 'The config'} has: {', '.join(public)}."
    else:
        advice = "Remove it. --cfg prints every key."
    return f"Unknown key {key}. {advice}"


def _spelt_nearly_as(name: str, *candidates: Sequence[str]) -> str | None:
    """The dotted key whose last part is nearest to `name`, from the first of the lists that has a near one."""
    for keys in candidates:
        by_name = {key.rpartition(".")[2]: key for key in reversed(keys)}
        if near := difflib.get_close_matches(name, by_name, n=1, cutoff=_NEAR):
            return by_name[near[0]]
    return None
