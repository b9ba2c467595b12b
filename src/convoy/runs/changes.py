"""Whether a config continues the experiment that a run's folder holds."""

from typing import Any

from convoy.config.compose import compose
from convoy.config.schema import Config, validate
from convoy_envs.refusal import Refusal

GROUPS = ("env", "wrappers", "grouping", "algo", "model")
# What is learned depends on these. The other keys are budgets, resources and logging, which a resume may change.
DEFINING = ("seed", "init_from", *GROUPS)
HARMLESS = ("env.baselines", "env.gui")


def changes(saved: dict[str, Any], config: Config) -> list[str]:
    """A phrase for each key that makes `config` another experiment than `saved`."""
    before, now = _defining(saved), _defining(config.model_dump(mode="json"))
    if added := now.keys() - before.keys():
        # By the user, or by a later Convoy: a key that has its default is no change.
        before |= {key: value for key, value in _defaults(config).items() if key in added}
    return [
        f"{key} was {before.get(key)} and is now {now.get(key)}"
        for key in before | now
        if before.get(key) != now.get(key) and key not in HARMLESS
    ]


def _defaults(config: Config) -> dict[str, Any]:
    try:
        plain = compose("use_tuned=false", *(f"{group}={getattr(config, group).name}" for group in GROUPS))
    except Refusal:  # these choices have no defaults that stand alone
        return {}
    return _defining(validate(plain).model_dump(mode="json"))


def _defining(config: dict[str, Any]) -> dict[str, Any]:
    return _flattened({key: config.get(key) for key in DEFINING})


def _flattened(node: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in node.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
