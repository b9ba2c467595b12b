"""PPO (Schulman et al. 2017). With a central critic it is CC-PPO or MAPPO, and with one plain epoch it is A2C.

This is the update, and ppo_loss.py is the objective. Advantages come from `OnPolicy`, as for every policy gradient.
"""

from collections.abc import Iterator

from torch import Tensor

from convoy.algorithms.losses import LossInputs, apply_loss
from convoy.algorithms.on_policy.base import OnPolicy
from convoy.algorithms.on_policy.ppo_loss import PPOBatch
from convoy.config.algorithms import A2CConfig
from convoy.config.components import build
from convoy.config.schema import ModelConfig
from convoy.data.batches import TrainBatch
from convoy.data.layout import Layout


class PPO(OnPolicy):
    config: A2CConfig

    def __init__(self, layout: Layout, model: ModelConfig, config: A2CConfig) -> None:
        super().__init__(layout, model, config)
        self.loss = build(config.loss.model_dump(), "algo.loss", config)

    def learn_from(self, batch: TrainBatch, env_steps: int) -> Iterator[dict[str, Tensor]]:
        for minibatch in self.minibatches(batch):
            yield self.optimise(self.loss_terms(minibatch, env_steps), env_steps)

    def loss_terms(self, batch: TrainBatch, env_steps: int) -> dict[str, Tensor]:
        """The loss on sequences [L, B], together with those of the other learners."""
        return apply_loss(self, self._loss_inputs, (batch,), env_steps)

    def _loss_inputs(self, batch: TrainBatch) -> LossInputs:
        obs = self.without_those_who_wait(batch.frames)
        log_prob, entropy = self.actors.evaluate_actions(obs, batch.action)  # each [L, B, N]
        return loss_inputs(batch, log_prob, entropy, self.critic(obs, batch.action))


def loss_inputs(batch: TrainBatch, log_prob: Tensor, entropy: Tensor, value: Tensor) -> LossInputs:
    fields = {
        "mean": (batch.decided, (log_prob, batch.log_prob, entropy, batch.advantage)),
        "value_mean": (batch.valued, (value, batch.value_target)),
    }
    return LossInputs(PPOBatch, fields, batch.with_extras(log_prob=log_prob, entropy=entropy, value=value))
