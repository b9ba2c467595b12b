"""A reference policy that trails the learner. A pull towards it damps the cycles of self-play.

It is the magnet of magnetic mirror descent (Sokota et al. 2023). Since it moves, the equilibrium stays where it is.
As a running mean of the weights it is also steadier than the learner, so it is the policy that a run saves.
"""

import torch
from torch import Tensor, nn

from convoy.config.algorithms import OnPolicyConfig
from convoy.data.batches import ObsBatch, TrainBatch, in_parts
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

    @torch.no_grad()
    def pull(self, batch: TrainBatch, obs: ObsBatch, env_steps: int) -> tuple[TrainBatch, Tensor]:
        """`batch` [T, E] with the pull in its advantages, and the KL divergence from the reference, which sees `obs`.

        Taken off the advantages, each action's log-ratio gives that divergence's gradient, whatever the distribution.
        """
        steps_at_once = -(-len(obs.alive) // self.config.minibatches)
        ratio = batch.log_prob - in_parts(self.actors.log_prob_by_step, (obs, batch.action), 0, steps_at_once)
        ratio = torch.where(batch.decided, ratio.clamp(-FARTHEST, FARTHEST), 0.0)
        pulled = batch._replace(advantage=batch.advantage - self.config.pull(env_steps) * ratio)
        return pulled, ratio.sum() / batch.decided.sum()
