"""The losses of A2C (Mnih et al. 2016) and PPO (Schulman et al. 2017)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from convoy.algorithms.losses import Mean
from convoy.config.algorithms import A2CConfig, PPOConfig
from convoy_envs.refusal import Refusal


class PPOBatch(NamedTuple):
    """D decisions of the policies that learn, and V values. V is larger if dead agents keep a value.

    For a loss that takes the means, D and V are both [L, B, N], and the entries that do not count are 0.
    """

    log_prob: Tensor  # [D] of the action taken, under the current weights
    old_log_prob: Tensor  # [D] under the weights that took it
    entropy: Tensor  # [D]
    advantage: Tensor  # [D] standardised within each policy
    value: Tensor  # [V] normalised
    value_target: Tensor  # [V] normalised


class PolicyGradientLoss(nn.Module):
    """Returns `loss`, which is minimised, and any other metrics to log.

    Your own loss takes `config`, then its YAML keys. It can leave out the last two parameters of `forward`.
    """

    def __init__(self, config: A2CConfig) -> None:
        super().__init__()
        self.config = config

    def forward(
        self, batch: PPOBatch, env_steps: int, mean: Mean = torch.mean, value_mean: Mean = torch.mean
    ) -> dict[str, Tensor]:
        config, terms = self.config, self.policy_terms(batch, env_steps, mean)
        errors = nn.functional.huber_loss(batch.value, batch.value_target, reduction="none", delta=config.huber_delta)
        value_loss, entropy = value_mean(errors), mean(batch.entropy)
        loss = terms["policy_loss"] + config.value_weight * value_loss - config.entropy(env_steps) * entropy
        return {"loss": loss, **terms, "value_loss": value_loss, "entropy": entropy}

    def policy_terms(self, batch: PPOBatch, env_steps: int, mean: Mean) -> dict[str, Tensor]:
        return {"policy_loss": -mean(batch.log_prob * batch.advantage)}


class ClippedLoss(PolicyGradientLoss):
    """PPO's clipped objective, on a `PPOBatch` of D decisions. Each term that it returns is one number."""

    config: PPOConfig

    def policy_terms(self, batch: PPOBatch, env_steps: int, mean: Mean) -> dict[str, Tensor]:
        clip, log_ratio = self.config.clip(env_steps), batch.log_prob - batch.old_log_prob
        ratio = log_ratio.exp()
        policy_loss = -mean(torch.minimum(ratio * batch.advantage, ratio.clamp(1 - clip, 1 + clip) * batch.advantage))
        with torch.no_grad():
            kl = mean(ratio - 1 - log_ratio)  # unbiased, and never negative
            clip_fraction = mean(((ratio - 1).abs() > clip).float())
        return {"policy_loss": policy_loss, "kl": kl, "clip_fraction": clip_fraction}


class FreshAdvantageLoss(ClippedLoss):
    """At each step, the advantage is the return less the critic's present value, as in EPyMARL."""

    def __init__(self, config: PPOConfig) -> None:
        super().__init__(config)
        changes_them = config.normalise_advantages or config.lag or any(weight for _, weight in config.pull.root)
        if changes_them or config.target != "convoy.algorithms.on_policy.ppo.PPO":
            raise Refusal(
                "FreshAdvantageLoss replaces the advantages, so it needs plain PPO with "
                "algo.normalise_advantages=false algo.lag=0 algo.pull=0. "
                f"Or use algo.loss._target_={__name__}.ClippedLoss."
            )

    def policy_terms(self, batch: PPOBatch, env_steps: int, mean: Mean) -> dict[str, Tensor]:
        fresh = batch._replace(advantage=batch.value_target - batch.value.detach())
        return super().policy_terms(fresh, env_steps, mean)
