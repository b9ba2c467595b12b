"""Builds the class or function that a YAML node names in `_target_`, checking the node's other keys."""

import inspect
import os.path
import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, get_args

import pydantic

from convoy.config.messages import explain, unknown_key
from convoy.config.section import no_flag_for_a_number
from convoy_envs.refusal import Refusal, suggest

_NO_FLAGS = pydantic.WrapValidator(no_flag_for_a_number)
_ANY_TYPE = pydantic.ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True)


def locate(name: str, key: str) -> Any:
    """Import `module.attribute`, as written at config key `key`. Errors inside that module pass through."""
    module, _, attribute = name.replace(":", ".").rpartition(".")
    if not module or not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise Refusal(f"{key}={name} must have the form module.name, such as my_env.make for envs/my_env.py.")
    try:
        owner = pkgutil.resolve_name(f"{module}:")
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        parent, _, child = module.rpartition(".")
        if error.name != module or not parent or not hasattr(outer := pkgutil.resolve_name(f"{parent}:"), child):
            raise Refusal(
                f"{key}={name}: there is no module {error.name!r}. Put {error.name}.py in envs/, or install it."
            ) from None
        owner = getattr(outer, child)  # module.Class.method
    if not hasattr(owner, attribute):
        public = [entry for entry in dir(owner) if not entry.startswith("_")]
        raise Refusal(f"{key}={name}: {module} has no {attribute!r}. {suggest(attribute, public)}")
    return getattr(owner, attribute)


def checked_arguments(target: Callable[..., Any], given: Mapping[str, Any], key: str, skip: int = 0) -> dict[str, Any]:
    """`given`, checked against the names, types and ranges in `target`'s signature after its first `skip`."""
    parameters = list(inspect.signature(target, eval_str=True).parameters.values())
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    named = {
        p.name: p
        for place, p in enumerate(parameters)
        if p.kind is p.KEYWORD_ONLY or (p.kind is p.POSITIONAL_OR_KEYWORD and place >= skip)
    }
    for name, parameter in named.items():
        if name not in given and parameter.default is parameter.empty:
            raise Refusal(f"{key}.{name} is missing. Add +{key}.{name}=VALUE.")
    checked = dict(given)
    for name, value in given.items():
        if name not in named:
            if not takes_any:
                raise Refusal(unknown_key(f"{key}.{name}", list(named)))
        elif named[name].annotation is not inspect.Parameter.empty:
            try:
                # In a tuple, since a TypeAdapter takes no config for a type that is itself a model.
                boxed: Any = GenericAlias(tuple, Annotated[named[name].annotation, _NO_FLAGS])
                (checked[name],) = pydantic.TypeAdapter(boxed, config=_ANY_TYPE).validate_python((value,))
            except pydantic.ValidationError as error:
                raise Refusal(explain(error, f"{key}.{name}", skip=1)) from None
    return checked


def build(node: Mapping[str, Any], key: str, *arguments: Any) -> Any:
    """Call `node["_target_"]` with `arguments`, then with the node's other keys by name."""
    target = locate(node["_target_"], f"{key}._target_")
    given = {name: value for name, value in node.items() if name != "_target_"}
    return target(*arguments, **checked_arguments(target, given, key, skip=len(arguments)))


def with_absolute_files(node: dict[str, Any]) -> dict[str, Any]:
    """The `env` node with its files made absolute, so that its run opens from any folder.

    Only the keys that `_target_` annotates as a Path are changed, since other text may match a file by chance.
    """
    changed = {name: anchored for name, value in node.items() if (anchored := _absolute(value)) != value}
    if not changed or not isinstance(node.get("_target_"), str):
        return node  # without importing the target
    parameters = inspect.signature(locate(node["_target_"], "env._target_"), eval_str=True).parameters
    files = [name for name, parameter in parameters.items() if _holds_paths(parameter.annotation)]
    return node | {name: changed[name] for name in files if name in changed}


def _absolute(value: Any) -> Any:
    if isinstance(value, list):
        return [_absolute(entry) for entry in value]
    # Unlike Path.exists, this does not raise for text that is too long for a path.
    return str(Path(value).absolute()) if isinstance(value, str) and os.path.lexists(value) else value


def _holds_paths(annotation: Any) -> bool:
    return annotation is Path or any(map(_holds_paths, get_args(annotation)))
