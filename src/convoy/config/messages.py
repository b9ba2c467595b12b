"""Turns a failed validation into lines that speak of config keys."""

import pydantic


def explain(error: pydantic.ValidationError, prefix: str = "", skip: int = 0) -> str:
    """A line for each bad value. Keys start with `prefix`, in place of the first `skip` parts of their path."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        key = ".".join(str(part) for part in (prefix, *problem["loc"][skip:]) if part != "")
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        if problem["type"] == "missing":
            lines[key] = f"{key} is missing. Add +{key}=VALUE."
        elif isinstance(problem["input"], dict) and problem["type"] == "value_error":
            lines[key] = reason  # a check across keys, which names them itself
        else:
            lines[key] = f"{key}={problem['input']!r} is not valid: {reason.rstrip('.')}."
    return "\n".join(lines.values())
