"""What an environment can add to Convoy's plans, evaluations and reports."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from convoy.config.components import locate
from convoy.config.locations import expose_user_envs
from convoy.config.schema import Config
from convoy_envs.batch_env import EnvSpec
from convoy_envs.refusal import Refusal

ATTRIBUTE = "convoy_plugin"


class EnvPlugin:
    """Subclass it, and put the subclass or its dotted name in `convoy_plugin` of the environment's class or factory."""

    # The keys of `env` that each name a scenario. The first one that is set names the environment in a report.
    scenario_keys: Sequence[str] = ()
    # Metrics that make the other ones too good unless they are 0, each with a clause that says what has happened.
    flattering_metrics: Mapping[str, str] = {}
    # The distributions whose versions a run's summary records.
    packages: Sequence[str] = ()

    def notes(self, config: Config, spec: EnvSpec) -> list[str]:
        """Advice to print with the plan of a training run."""
        return []

    def keys_replaced_by(self, given: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
        """New values for the `saved` keys of `env` that would contradict those `given` to `mode=eval` or `make_env`."""
        return {}

    def after_evaluation(self, run_dir: Path, folder: Path) -> None:
        """Called once a final evaluation is complete. `folder` holds its `summary.json` and the environment's files."""


def plugin_of(env: Mapping[str, Any], trust: bool = True, named: Any = None) -> EnvPlugin:
    """The plug-in of the environment with these keys. Without `trust`, only Convoy's own environments are imported.

    `named` is the `convoy_plugin` of an instance, if one has been built.
    """
    name = str(env.get("factory") or env.get("_target_"))
    if not (trust or name.startswith("convoy_envs.")):
        return EnvPlugin()
    expose_user_envs()
    try:
        maker = locate(name, "env")
    except (Refusal, ImportError):  # whoever builds the environment explains this better
        return EnvPlugin()
    named = getattr(maker, ATTRIBUTE, None) or named or EnvPlugin
    found = locate(named, f"{name}.{ATTRIBUTE}") if isinstance(named, str) else named
    if not (isinstance(found, type) and issubclass(found, EnvPlugin)):
        raise Refusal(f"{name}.{ATTRIBUTE} must be a subclass of convoy.EnvPlugin or its dotted name, not {named!r}.")
    return found()
