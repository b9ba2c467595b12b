"""PPO's default RLModule, made to obey the action mask at the end of its observation."""

from typing import Any

import torch
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.columns import Columns

ILLEGAL = -1e9  # finite, so that entropy and KL stay so


class MaskedPPOModule(DefaultPPOTorchRLModule):
    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._masked(super()._forward(batch, **kwargs), batch)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._masked(super()._forward_train(batch, **kwargs), batch)

    def _masked(self, output: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        options, scores = self.model_config["masked_options"], output[Columns.ACTION_DIST_INPUTS]
        logits = scores[..., :options].masked_fill(batch[Columns.OBS][..., -options:] == 0, ILLEGAL)
        return output | {Columns.ACTION_DIST_INPUTS: torch.cat([logits, scores[..., options:]], dim=-1)}
