"""A reference policy that trails the learner. A pull towards it damps the cycles of self-play.

It is the magnet of magnetic mirror descent (Sokota et al. 2023). Since it moves, the equilibrium stays where it is.
As a running mean of the weights it is also steadier than the learner, so it is the policy that a run saves.
"""

import torch
from torch import Tensor, nn

from convoy.config.algorithms import OnPolicyConfig
from convoy.data.batches import TrainBatch
from convoy.models.policies import Actors

FARTHEST = 5.0  # a log-ratio beyond it would swamp the standardised advantages
LONGEST_LAG = 0.15  # of the run so far, by which it trails the learner


class Reference(nn.Module):
    """`actors` are a target network of the learner's."""

    def __init__(self, actors: Actors, config: OnPolicyConfig) -> None:
        super().__init__()
        self.actors, self.config = actors, config

    def rate(self, env_steps: int) -> float:
        """The share of the way to the learner that it moves after an iteration."""
        span = min(self.config.reference_steps, LONGEST_LAG * env_steps)
        return self.config.batch_size / max(span, self.config.batch_size)

    def pull(self, batch: TrainBatch, log_prob: Tensor, env_steps: int) -> tuple[TrainBatch, Tensor]:
        """`batch` with the pull in its advantages, and the KL divergence. `log_prob` [T, E, N] is the reference's.

        Taken off the advantages, each action's log-ratio gives that divergence's gradient, whatever the distribution.
        """
        ratio = torch.where(batch.decided, (batch.log_prob - log_prob).clamp(-FARTHEST, FARTHEST), 0.0)
        pulled = batch._replace(advantage=batch.advantage - self.config.pull(env_steps) * ratio)
        return pulled, ratio.sum() / batch.decided.sum()
