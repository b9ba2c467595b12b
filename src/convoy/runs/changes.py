"""Whether a config continues the experiment that a run's folder holds."""

from convoy.config.compose import compose
from convoy.config.differences import Flat, differences, flattened
from convoy.config.schema import Config, validate
from convoy.stored.read import StoredConfig
from convoy_envs.refusal import Refusal

GROUPS = ("env", "wrappers", "grouping", "algo", "model")
# What is learned and scored depends on these. The other keys are budgets, resources and logging.
DEFINING = ("seed", "init_from", "dataset", "shared_reward", "opponents", *GROUPS)
HARMLESS = ("env.baselines", "env.gui")


def changes(saved: StoredConfig, config: Config) -> list[str]:
    """A phrase for each key that makes `config` another experiment than `saved`."""
    before, now = flattened(saved.values), flattened(saved.as_read_back(config.plain()))
    # A key that the user has added to a YAML file since is no change, as long as it has its default.
    if added := {path for path in now.keys() - before.keys() if path[0] in DEFINING}:
        before |= {path: value for path, value in _defaults(config).items() if path in added}
    changed = differences(before, now, only=DEFINING, ignoring=HARMLESS)
    return [f"{key} was {old} and is now {new}" for key, (old, new) in changed.items()]


def _defaults(config: Config) -> Flat:
    try:
        plain = compose("use_tuned=false", *(f"{group}={getattr(config, group).name}" for group in GROUPS))
    except Refusal:  # these choices have no defaults that stand alone
        return {}
    return flattened(validate(plain).plain())
