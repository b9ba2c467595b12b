"""The loss of Q-learning, and of an off-policy actor's critic."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from convoy.algorithms.losses import Mean
from convoy.config.algorithms import TDConfig


class QBatch(NamedTuple):
    """D decisions: of teams if there is a mixer, else of agents. Rewards are standardised.

    For a loss that takes `mean`, D is [L, B, X], and the entries that do not count are 0.
    """

    value: Tensor  # [D] of the actions taken
    target: Tensor  # [D] their TD(lambda) returns


class SquaredError(nn.Module):
    """From a `QBatch` of D decisions to `loss`, which is minimised, and any other metrics to log.

    Your own loss takes `config`, then its YAML keys. It can leave out the last parameter of `forward`.
    """

    def __init__(self, config: TDConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, batch: QBatch, env_steps: int, mean: Mean = torch.mean) -> dict[str, Tensor]:
        error = batch.value - batch.target
        return {"loss": mean(error.square()), "td_error": mean(error.abs()), "q_value": mean(batch.value)}
