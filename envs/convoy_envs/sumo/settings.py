"""All keys of `env=sumo`. conf/env/sumo.yaml explains them, and has their defaults."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from convoy_envs.sumo.control.settings import ControlSettings, Seconds
from convoy_envs.sumo.measures.rewards import RewardName
from convoy_envs.sumo.scenario.demands import Demands, Scale
from convoy_envs.sumo.scenario.scenarios import GENERATED, choose_scenario


@dataclass(frozen=True, kw_only=True)
class SumoSettings(ControlSettings):
    """Adds the keys that say which traffic is simulated, for how long, and how it is rewarded."""

    routes: Path | list[Path] | None
    demands: list[Path] | None
    demand_scale: Scale | tuple[Scale, Scale] | None
    networks: list[Path] | None
    generated_signals: int | tuple[int, int]
    generated_rules: dict[str, list[Any]] | None

    begin_seconds: Annotated[int, Field(ge=0)] | None
    episode_seconds: Seconds | None
    eval_seconds: Seconds | None
    warmup_seconds: Annotated[int, Field(ge=0)]
    lockup_seconds: Seconds | None

    reward: RewardName
    gui: bool

    @property
    def many_networks(self) -> bool:
        return self.networks is not None or (self.map == GENERATED and not (self.sumocfg or self.net))

    def read_demands(self) -> Demands:
        """Those of the one network that these settings name."""
        routes = [self.routes] if isinstance(self.routes, Path) else self.routes or []
        if self.net and self.demands and not routes:
            routes = self.demands[:1]
        options = choose_scenario(self.map, self.sumocfg, self.net, routes)
        return Demands(options, self.demands, self.demand_scale, self.begin_seconds)
