"""Schema of the `algo` choices that run one of RLlib's own algorithms."""

from typing import Any, Literal, TypeAlias

from convoy.config.algorithms import AlgoConfig

ActionKind: TypeAlias = Literal["discrete", "multi_discrete", "box", "unbounded_box", "mixed"]


class StockConfig(AlgoConfig):
    config_class: str  # an AlgorithmConfig
    actions: list[ActionKind]  # that the algorithm can take
    recurrent: bool  # whether it can train an LSTM
    masked_module: str | None  # an RLModule that obeys action masks
    ignore_masks: bool
    settings: dict[str, Any]  # RLlib's own names, checked once it is imported
