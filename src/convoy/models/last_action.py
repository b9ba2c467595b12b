"""`model.last_action`: an agent's previous action as an input.

It travels at the end of the agent's memory, so sampling, the replay, `convoy.load` and the export all carry it.
"""

import torch
from torch import Tensor, nn

from convoy.config.schema import ModelConfig
from convoy.data.layout import PolicyLayout
from convoy.models.action_features import ActionFeatures
from convoy.models.layers import linear


def memory_size(policy: PolicyLayout, model: ModelConfig) -> int:
    """M: the GRU's units, and then the last action's F + C features."""
    return model.memory + model.last_action * (sum(policy.choices) + policy.continuous)


class LastAction(nn.Module):
    def __init__(self, policy: PolicyLayout, width: int) -> None:
        super().__init__()
        self.features = ActionFeatures(policy)
        self.size = sum(policy.choices) + policy.continuous
        self.embed = linear(self.size, width, gain=1.0)

    def forward(self, memory: Tensor) -> Tensor:
        """From [..., n, M], what to add to the encoded observation. Before the first action, the features are 0."""
        return self.embed(memory[..., -self.size :])

    def noted(self, memory: Tensor, action: Tensor, real_continuous: Tensor | bool) -> Tensor:
        """`memory` with `action` [..., n, K + C] in place of the one before."""
        continuous = action[..., self.features.choices :] * real_continuous
        return torch.cat([memory[..., : -self.size], self.features.one_hot(action), continuous], dim=-1)
