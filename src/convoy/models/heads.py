"""From an agent's features to its action, which is [..., n, K + C]: K discrete and then C continuous actions."""

import copy
import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from convoy.data.batches import concat
from convoy.data.layout import PolicyLayout
from convoy.models.layers import linear

ILLEGAL = -1e9  # finite, so that an absent agent with no legal option gives no NaN
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Head(nn.Module):
    """An action distribution. Its scores [..., n, F + C] are one for each option, and the continuous actions' means.

    Your own head takes `features` and `policy`, then its YAML keys, and is named in `algo.head`. It sees all n
    agents at once, so they can act in order. One that is not acting has no legal option.
    """

    usual_exploration = 1.0  # for an evaluation that is not greedy
    acts_in_order = False  # if true, `forward` also gets `acting` [..., n], and a team must have one policy

    def __init__(self, features: int, policy: PolicyLayout, gain: float = 0.01) -> None:
        super().__init__()
        self.choices, self.options, self.continuous = len(policy.choices), sum(policy.choices), policy.continuous
        # Neighbouring choices of one size are handled together: (how many, their size).
        self._blocks = [(len(list(run)), size) for size, run in groupby(policy.choices)]
        self.output = linear(features, self.options + self.continuous, gain)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(features)  # [..., n, F + C]

    def act(self, scores: Tensor, mask: Tensor, exploration: float) -> tuple[Tensor, Tensor]:
        """An action and its log-probability [..., n]. An `exploration` of 0 is greedy.

        If it has a fourth parameter, `noise`, then training passes each copy's own random numbers to explore with:
        [..., n, over F + C], uniform between 0 and 1. Results then do not depend on the number of runners.
        """
        raise NotImplementedError

    def evaluate_actions(self, scores: Tensor, mask: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `action` and the policy's entropy, both [..., n]. Policy gradients need it."""
        raise NotImplementedError

    def side_by_side(self, heads: Sequence[Any]) -> "Head":
        """One head for the agents of all `heads`, which have the same shape as this one."""
        return self

    def best(self, scores: Tensor, mask: Tensor) -> Tensor:
        """[..., n, K] the legal option with the highest score, in each choice."""
        blocks = [block.argmax(-1) for block in self._by_block(scores, mask)]
        return concat(blocks) if blocks else mask.long()

    def probabilities(self, scores: Tensor, mask: Tensor) -> Tensor:
        """[..., n, F] the softmax over each choice's legal options."""
        blocks = [block.exp().flatten(-2) for block in self._log_softmax(scores, mask)]
        return concat(blocks) if blocks else scores[..., :0]

    def chances(self, scores: Tensor, mask: Tensor, exploration: float) -> Tensor:
        """[..., n, F] the distribution that the policy has learned over one choice."""
        return self.probabilities(scores, mask)

    def _by_block(self, scores: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        """The options' scores as [..., n, choices, size] for each block."""
        scores = scores[..., : self.options] if self.continuous else scores
        scores = scores if mask is None else torch.where(mask, scores, ILLEGAL)
        parts = scores.split([count * size for count, size in self._blocks], -1) if len(self._blocks) > 1 else [scores]
        return [part.unflatten(-1, block) for part, block in zip(parts, self._blocks, strict=False)]

    def _log_softmax(self, scores: Tensor, mask: Tensor) -> list[Tensor]:
        return [block.log_softmax(-1) for block in self._by_block(scores, mask)]

    def _normal(self, noise: Tensor) -> Tensor:
        """[..., n, C] standard normal numbers from the continuous actions' share of uniform `noise`."""
        return math.sqrt(2) * (2 * noise[..., self.options : self.options + self.continuous] - 1).erfinv()

    def _pick(self, blocks: list[Tensor], action: Tensor) -> Tensor:
        """[..., n] the sum of the chosen options' entries."""
        chosen = action[..., : self.choices, None].long().split([count for count, _ in self._blocks], dim=-2)
        first, *others = (block.gather(-1, index).sum((-2, -1)) for block, index in zip(blocks, chosen, strict=True))
        return sum(others, start=first)


class StochasticHead(Head):
    """A categorical distribution for each choice, and a normal one for each continuous action."""

    real_continuous: Tensor

    def __init__(self, features: int, policy: PolicyLayout) -> None:
        super().__init__(features, policy, gain=0.01)  # so that the first policy is close to uniform
        self.log_std = nn.Parameter(torch.full((self.continuous,), -0.5))
        self.register_buffer("real_continuous", torch.from_numpy(policy.real_continuous), persistent=False)  # [n, C]

    def act(
        self, scores: Tensor, mask: Tensor, exploration: float, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if noise is None and exploration:
            noise = torch.rand_like(scores).clamp(min=1e-7)
        # The highest of log-probabilities with Gumbel noise is a draw from them.
        if self.choices == 1 and not self.continuous:  # the usual case, in half the calls
            block = torch.where(mask, scores, ILLEGAL).log_softmax(-1)
            drawn = block if noise is None else block - noise[..., : self.options].log().neg_().log_()
            chosen = drawn.argmax(-1, keepdim=True)
            return chosen.float(), block.gather(-1, chosen).squeeze(-1)
        parts, log_probs = [], []
        gumbel = [] if noise is None else self._by_block(noise[..., : self.options].log().neg_().log_())
        for place, block in enumerate(self._log_softmax(scores, mask)):
            drawn = block - gumbel[place] if gumbel else block
            chosen = drawn.argmax(-1, keepdim=True)  # [..., n, choices, 1]
            parts.append(chosen.squeeze(-1).float())
            log_probs.append(block.gather(-1, chosen).sum((-2, -1)))
        if self.continuous:
            continuous = scores[..., self.options :]
            if noise is not None:
                continuous = continuous + self.log_std.exp() * self._normal(noise)
            parts.append(continuous)
            log_probs.append(self._log_density(scores, parts[-1]))
        return concat(parts), sum(log_probs[1:], start=log_probs[0])

    def side_by_side(self, heads: Sequence[Any]) -> Head:
        if len(heads) == 1 or not self.continuous:
            return self
        together = copy.copy(self)
        vars(together).update(  # these hide the parameter and the buffer, which the copy shares
            log_std=torch.cat([head.log_std.expand_as(head.real_continuous) for head in heads]),
            real_continuous=torch.cat([head.real_continuous for head in heads]),
        )
        return together

    def evaluate_actions(self, scores: Tensor, mask: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        blocks = self._log_softmax(scores, mask)
        entropies = [-(block.exp() * block).sum((-2, -1)) for block in blocks]
        if self.continuous:
            per_agent = ((self.log_std + 0.5 + LOG_ROOT_TWO_PI) * self.real_continuous).sum(-1)  # [n]
            entropies.append(per_agent.expand(scores.shape[:-1]))
        return self._log_prob(blocks, scores, action), sum(entropies[1:], start=entropies[0])

    def _log_prob(self, blocks: list[Tensor], scores: Tensor, action: Tensor) -> Tensor:
        if not self.continuous:
            return self._pick(blocks, action)
        log_prob = self._log_density(scores, action[..., self.choices :])
        return log_prob + self._pick(blocks, action) if blocks else log_prob

    def _log_density(self, scores: Tensor, continuous: Tensor) -> Tensor:
        error = torch.where(self.real_continuous, continuous - scores[..., self.options :], 0.0)
        density = -0.5 * (error / self.log_std.exp()).square() - self.log_std - LOG_ROOT_TWO_PI  # [..., n, C]
        return (density * self.real_continuous).sum(-1)


class ValueHead(Head):
    """Scores are action values. With several choices, an action's value is the mean over its options."""

    usual_exploration = 0.05

    def __init__(self, features: int, policy: PolicyLayout) -> None:
        super().__init__(features, policy, gain=0.1)

    def act(
        self, scores: Tensor, mask: Tensor, exploration: float, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Epsilon-greedy. Q-learning has no use for the log-probability, which is 0."""
        if noise is None and exploration:
            noise = torch.rand(*scores.shape[:-1], scores.shape[-1] + 1, device=scores.device)
        if noise is not None:
            scores = torch.where(noise[..., -1:] < exploration, noise[..., : scores.shape[-1]], scores)
        return self.best(scores, mask).float(), scores.new_zeros(scores.shape[:-1])

    def chances(self, scores: Tensor, mask: Tensor, exploration: float) -> Tensor:
        """Values are no distribution, so this is the one that `act` draws from."""
        best = torch.zeros_like(scores).scatter_(-1, self.best(scores, mask), 1 - exploration)
        return best + exploration * mask / mask.sum(-1, keepdim=True).clamp(min=1)

    def value(self, scores: Tensor, action: Tensor) -> Tensor:
        """[..., n]"""
        return self._pick(self._by_block(scores), action) / self.choices

    def soft_maximum(self, scores: Tensor, mask: Tensor) -> Tensor:
        """[..., n] the log-sum-exp of the legal options' values, as a mean over the choices."""
        return concat([block.logsumexp(-1) for block in self._by_block(scores, mask)]).mean(-1)


HEADS = {"stochastic": StochasticHead, "value": ValueHead}
