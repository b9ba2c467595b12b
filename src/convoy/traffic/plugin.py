"""What `env=sumo` adds to plans, evaluations and reports."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from convoy.config.components import locate
from convoy.config.schema import Config
from convoy.plugin import EnvPlugin
from convoy_envs.batch_env import EnvSpec


class TrafficPlugin(EnvPlugin):
    scenario_keys = ("sumocfg", "net", "map")
    # A vehicle that jumps its queue hides the delay that it would have had.
    flattering_metrics = MappingProxyType({"teleports": "vehicles teleported"})
    packages = ("sumo-rl", "libsumo")

    def notes(self, config: Config, spec: EnvSpec) -> list[str]:
        policy = locate(config.model.policy.target, "model.policy._target_")
        if not spec.many_tasks or getattr(policy, "fits_any_shape", False):
            return []
        return [f"model={config.model.name} carries little from one network to another. Use model=any_junction."]

    def keys_replaced_by(self, given: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
        """A network that is given takes the place of the saved one, and of the routes that came with a saved `net`."""
        if all(given.get(key) is None for key in (*self.scenario_keys, "networks")):
            return {}
        stale = ["sumocfg", "net", "networks"]
        if saved.get("net") and "net" not in given:
            stale.append("routes")
        return {key: None for key in stale if key in saved and key not in given}

    def after_evaluation(self, run_dir: Path, folder: Path) -> None:
        from convoy.traffic.report import conclude  # only an evaluation needs the templates

        conclude(run_dir, folder, self.flattering_metrics)
