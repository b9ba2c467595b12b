"""Schema of the `algo` choices that run one of RLlib's own algorithms."""

from typing import Any, Literal, TypeAlias

from pydantic import field_validator

from convoy.config.algorithms import AlgoConfig

ActionKind: TypeAlias = Literal["discrete", "multi_discrete", "box", "unbounded_box", "mixed"]


class StockConfig(AlgoConfig):
    config_class: str  # an AlgorithmConfig
    actions: list[ActionKind]  # that the algorithm can take
    masked_module: str | None  # an RLModule that obeys action masks
    ignore_masks: bool
    settings: dict[str, Any]  # RLlib's own names, checked once it is imported

    @field_validator("settings")
    @classmethod
    def _model_config_has_keys(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(settings.get("model_config", {}), dict):
            raise ValueError("algo.settings.model_config is a section. Use algo.settings.model_config.KEY=VALUE.")
        return settings
