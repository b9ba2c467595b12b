"""Behaviour cloning: the policies maximise the likelihood of the logged actions."""

import torch
from torch import Tensor

from convoy.algorithms.base import averaged
from convoy.algorithms.minibatches import MinibatchTrainer
from convoy.data.batches import TrainBatch
from convoy.data.rollout import Rollout


class BehaviourCloning(MinibatchTrainer):
    learns_from_sources = ("dataset",)
    on_policy = False
    uses_state = False

    def learn(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        self.seed_shuffling()
        obs, steps = self.normalised(rollout.frames.at(slice(-1))), rollout.steps
        unused, is_new = torch.zeros_like(steps.reward), self.learning_seats(rollout) & ~steps.carried[..., None]
        batch = TrainBatch(obs, steps.action, steps.log_prob, unused, unused, is_new)
        return averaged(self.optimise(self.loss_terms(it), env_steps) for it in self.minibatches(batch))

    def loss_terms(self, batch: TrainBatch) -> dict[str, Tensor]:
        log_prob, entropy = self.compiled(self.actors.evaluate_actions)(batch.frames, batch.action)  # each [L, B, N]
        return {"loss": -self.peers.mean(log_prob, batch.decided), "entropy": self.peers.mean(entropy, batch.decided)}
