"""Turns a failed validation into lines that speak of config keys."""

import re

import pydantic

from convoy.config.section import UnknownKey
from convoy_envs.refusal import Refusal, suggest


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
            name, suggestion = cause.args
            lines[key] = f"Unknown key {f'{key}.{name}'.lstrip('.')}. {suggestion}"
        elif problem["type"] == "literal_error" and (options := re.findall(r"'(.*?)'", details["expected"])):
            lines[key] = f"{key}={given!r} is not valid. {suggest(given, options)}"
        elif isinstance(cause, Refusal) or (isinstance(given, dict) and problem["type"] == "value_error"):
            lines[key] = reason  # a check across keys, which names them itself
        else:
            lines[key] = f"{key}={given!r} is not valid: {reason.rstrip('.')}."
    return "\n".join(lines.values())
