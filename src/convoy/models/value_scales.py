"""The units of a critic's outputs, which follow the returns (PopArt; van Hasselt et al. 2016)."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from convoy.data.layout import Layout
from convoy.models.normalisers import RunningMeanStd, SumOverLearners

MEMORY = 20  # updates


class ValueScales(nn.ModuleList):
    """For each policy, the mean and deviation of its recent returns."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(RunningMeanStd(least_variance=1e-60, memory=MEMORY) for _ in layout.policies)
        self.spans = [policy.span for policy in layout.policies]

    @property
    def known(self) -> Tensor:
        """bool [N] whether returns have varied yet. Until then a critic has no scale, and would swamp small rewards."""
        return torch.cat([moments.varies.expand(span.stop - span.start) for moments, span in self._by_policy()])

    def normalised(self, returns: Tensor) -> Tensor:
        """[..., N]"""
        return torch.cat([moments(returns[..., span]) for moments, span in self._by_policy()], dim=-1)

    def restore(self, normalised: Tensor) -> Tensor:
        """[..., N] in the rewards' own units."""
        return torch.cat([moments.restore(normalised[..., span]) for moments, span in self._by_policy()], dim=-1)

    @torch.no_grad()
    def follow(
        self, returns: Tensor, valued: Tensor, critic: nn.Module, over_learners: SumOverLearners, *others: nn.Module
    ) -> None:
        """Take in `returns` [T, E, N] where `valued`, and change the critics' last layers so that their values stay."""
        by_critic: list[list[nn.Linear]] = [getattr(each, "output_layers", list)() for each in (critic, *others)]
        for policy, (moments, span) in enumerate(self._by_policy()):
            was_known, centre, scale = moments.varies, moments.centre.clone(), moments.scale.clone()
            moments.update(returns[..., span].flatten(), valued[..., span].flatten(), over_learners)
            for layer in (layers[policy] for layers in by_critic if layers):
                gain = torch.where(was_known, scale / moments.scale, 1.0)
                layer.weight.mul_(gain)
                layer.bias.mul_(gain).add_(torch.where(was_known, (centre - moments.centre) / moments.scale, 0.0))

    def _by_policy(self) -> Iterator[tuple[RunningMeanStd, slice]]:
        return zip(self, self.spans, strict=True)  # type: ignore[arg-type]
