"""The heads of SAC and DDPG, which learn by following the gradient of a Q critic."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from convoy.data.layout import PolicyLayout
from convoy.models.action_features import ActionFeatures
from convoy.models.heads import LOG_ROOT_TWO_PI, Head
from convoy.models.layers import linear
from convoy_envs.refusal import Refusal

LOG_STD_RANGE = (-5.0, 1.0)


class Draw(NamedTuple):
    """An action, in the forms through which a gradient reaches the policy."""

    action: Tensor  # [..., n, K + C], whose continuous actions carry gradients
    probabilities: Tensor  # [..., n, F] of the options, or a one-hot draw that carries their gradient
    entropy: Tensor  # [..., n] exact for the choices, and estimated from this draw for the continuous actions


class OffPolicyHead(Head):
    """A subclass writes `draw`. Its continuous actions pass through tanh, so they need bounds."""

    real_continuous: Tensor

    def __init__(self, features: int, policy: PolicyLayout) -> None:
        super().__init__(features, policy, gain=0.01)
        if unbounded := [part.codec.space for part in policy.parts if not part.codec.is_bounded]:
            raise Refusal(f"SAC and DDPG need bounds, and {unbounded[0]} lacks some. Give it bounds, or use algo=ppo.")
        self.register_buffer("real_continuous", torch.from_numpy(policy.real_continuous), persistent=False)  # [n, C]

    def draw(self, scores: Tensor, mask: Tensor, noise: Tensor | None) -> Draw:
        """From the policy itself. `noise` is as for `act`; without it, the action is the greedy one."""
        raise NotImplementedError

    def uniform_noise(self, scores: Tensor) -> Tensor:
        return torch.rand(*scores.shape[:-1], self.options + self.continuous + 1, device=scores.device).clamp(min=1e-7)

    def uniform_action(self, mask: Tensor) -> Tensor:
        """Any legal one."""
        noise = self.uniform_noise(mask)
        return self._joined(noise[..., : self.options], mask, 2 * noise[..., self.options : -1] - 1)

    def _joined(self, scores: Tensor, mask: Tensor, continuous: Tensor) -> Tensor:
        """The legal options with the highest `scores`, and then `continuous`."""
        return torch.cat([self.best(scores, mask).float(), continuous], dim=-1)

    def _gumbel(self, noise: Tensor) -> Tensor:
        """[..., n, F]. With these added to the logits, the highest is a draw from their softmax."""
        return -(-noise[..., : self.options].log()).log()

    def _softmax(self, scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The options' probabilities [..., n, F], and their entropy [..., n]."""
        probabilities = self.probabilities(scores, mask)
        return probabilities, -(probabilities * probabilities.clamp(min=1e-30).log()).sum(-1)


class SquashedHead(OffPolicyHead):
    """SAC's: categorical for discrete actions, and else the tanh of a normal draw whose deviation is learned too."""

    def __init__(self, features: int, policy: PolicyLayout) -> None:
        super().__init__(features, policy)
        self.output = linear(features, self.options + 2 * self.continuous, gain=0.01)  # means, then deviations

    def act(
        self, scores: Tensor, mask: Tensor, exploration: float, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """A replay has no use for the log-probability, which is 0."""
        if noise is None and exploration:
            noise = self.uniform_noise(scores)
        return self._action(scores, mask, noise)[0], scores.new_zeros(scores.shape[:-1])

    def draw(self, scores: Tensor, mask: Tensor, noise: Tensor | None) -> Draw:
        action, log_density = self._action(scores, mask, noise)
        probabilities, entropy = self._softmax(scores, mask)
        return Draw(action, probabilities, entropy - torch.where(self.real_continuous, log_density, 0.0).sum(-1))

    def _action(self, scores: Tensor, mask: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """With the log-density [..., n, C] of its continuous actions."""
        logits, mean, log_std = scores.split([self.options, self.continuous, self.continuous], dim=-1)
        if noise is None:
            return self._joined(logits, mask, mean.tanh()), torch.zeros_like(mean)
        low, high = LOG_STD_RANGE
        log_std = low + (high - low) * (log_std + 1.5).sigmoid()  # it starts near 0
        normal = self._normal(noise)
        drawn = mean + log_std.exp() * normal
        log_slope = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))  # of tanh, also far from 0
        log_density = -0.5 * normal.square() - log_std - LOG_ROOT_TWO_PI - log_slope
        return self._joined(logits + self._gumbel(noise), mask, drawn.tanh()), log_density


class DeterministicHead(OffPolicyHead):
    """DDPG's. `exploration` is the deviation of the noise on a continuous action.

    gumbel: choices are drawn from their softmax, and learn by the straight-through Gumbel-softmax (Jang et al. 2017).
        Without it, they are random with the chance `exploration`, and learn through the softmax itself.
    replayed_others: an actor improves its action against the others' replayed ones, and else against new ones.
    """

    usual_exploration = 0.1

    def __init__(
        self, features: int, policy: PolicyLayout, *, gumbel: bool = True, replayed_others: bool = True
    ) -> None:
        super().__init__(features, policy)
        self.gumbel, self.replayed_others = gumbel, replayed_others
        self.action_features = ActionFeatures(policy)

    def act(
        self, scores: Tensor, mask: Tensor, exploration: float, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if noise is None and exploration:
            noise = self.uniform_noise(scores)
        logits, continuous = scores[..., : self.options], scores[..., self.options :].tanh()
        if noise is not None:
            if self.gumbel:
                logits = logits + self._gumbel(noise)
            else:
                logits = torch.where(noise[..., -1:] < exploration, noise[..., : self.options], logits)
            continuous = (continuous + exploration * self._normal(noise)).clamp(-1, 1)
        return self._joined(logits, mask, continuous), scores.new_zeros(scores.shape[:-1])

    def draw(self, scores: Tensor, mask: Tensor, noise: Tensor | None) -> Draw:
        """A choice has no gradient, so that of a softmax stands in for it."""
        if not (self.gumbel and self.options):
            return Draw(self.act(scores, mask, 0.0)[0], *self._softmax(scores, mask))
        gumbel = self._gumbel(self.uniform_noise(scores) if noise is None else noise)
        perturbed = scores + nn.functional.pad(gumbel, (0, self.continuous))
        action, soft = self.act(perturbed, mask, 0.0)[0], self.probabilities(perturbed, mask)
        hard = self.action_features.one_hot(action)
        return Draw(action, hard + (soft - soft.detach()), self._softmax(scores, mask)[1])
