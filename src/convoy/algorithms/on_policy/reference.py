"""A reference policy that trails the learner. A pull towards it damps the cycles of self-play.

It is the magnet of magnetic mirror descent (Sokota et al. 2023). Since it moves, the equilibrium stays where it is.
As a running mean of the weights it is also steadier than the learner, so it is the policy that a run saves.
"""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from convoy.data.batches import TrainBatch
from convoy.models.policies import Actors

FARTHEST = 5.0  # a log-ratio beyond it would swamp the standardised advantages


class Reference(nn.Module):
    def __init__(self, actors: Actors) -> None:
        super().__init__()
        self.actors = copy.deepcopy(actors).requires_grad_(False)

    @torch.no_grad()
    def distance(self, batch: TrainBatch, in_parts: Callable[..., Tensor]) -> Tensor:
        """[T, E, N] how much likelier each action was than under the reference, as a logarithm.

        Taken off the advantages, it gives the gradient of the KL divergence, whatever the distribution.
        """
        ratio = batch.log_prob - in_parts(self.actors.log_prob_by_step, batch.frames, batch.action)
        return torch.where(batch.decided, ratio.clamp(-FARTHEST, FARTHEST), 0.0)

    @torch.no_grad()
    def follow(self, actors: Actors, share: float) -> None:
        for own, theirs in zip(self.actors.parameters(), actors.parameters(), strict=True):
            own.lerp_(theirs, share)
        for statistic, newer in zip(self.actors.buffers(), actors.buffers(), strict=True):
            statistic.copy_(newer)
