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
    near = _spelt_nearly_as(name, siblings)
    # Deeper keys are the arguments of a class, which may be the user's, and there a slip is likelier than a habit.
    if (setting := our_setting(name, everywhere)) and not (near and "." in section):
        advice = f"Convoy's setting for that is {setting}."
    elif namesakes:
        advice = f"Did you mean {difflib.get_close_matches(key, namesakes, n=1, cutoff=0)[0]!r}?"
    elif near:
        advice = f"Did you mean {f'{section}.{near}' if section and everywhere else near!r}?"
    elif elsewhere := _spelt_nearly_as(name, everywhere):
        advice = f"Did you mean {elsewhere!r}?"
    elif public := [it for it in siblings if not it.startswith("_")]:
        advice = f"{section or 'The config'} has: {', '.join(public)}."
    else:
        advice = "Remove it. --cfg prints every key."
    return f"Unknown key {key}. {advice}"


def _spelt_nearly_as(name: str, keys: Sequence[str]) -> str | None:
    """The key whose last part is nearest to `name`, if that is near."""
    by_name = {key.rpartition(".")[2]: key for key in reversed(keys)}
    return next((by_name[it] for it in difflib.get_close_matches(name, by_name, n=1, cutoff=_NEAR)), None)
