"""Actions as a network's input."""

import torch
from torch import Tensor, nn

from convoy.data.layout import PolicyLayout


class ActionFeatures(nn.Module):
    """Actions [..., n, K + C] to [..., n, F + C]: one-hot discrete actions, and the real continuous ones."""

    choice_of: Tensor
    option: Tensor
    real_continuous: Tensor

    def __init__(self, policy: PolicyLayout) -> None:
        super().__init__()
        self.choices = len(policy.choices)
        places = [(choice, option) for choice, size in enumerate(policy.choices) for option in range(size)]
        choice_of, option = torch.tensor(places, dtype=torch.long).view(-1, 2).T.contiguous()
        self.register_buffer("choice_of", choice_of, persistent=False)  # [F]
        self.register_buffer("option", option, persistent=False)  # [F] its number within that choice
        self.register_buffer("real_continuous", torch.from_numpy(policy.real_continuous), persistent=False)  # [n, C]

    def forward(self, action: Tensor) -> Tensor:
        if not self.real_continuous.shape[1]:
            return self.one_hot(action)
        return (
            torch.cat([self.one_hot(action), self.continuous(action)], dim=-1)
            if self.choices
            else self.continuous(action)
        )

    def one_hot(self, action: Tensor) -> Tensor:
        return (action.index_select(-1, self.choice_of) == self.option).float()  # [..., n, F]

    def continuous(self, action: Tensor) -> Tensor:
        return torch.where(self.real_continuous, action[..., self.choices :], 0.0)  # [..., n, C]
