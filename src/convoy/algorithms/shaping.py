"""Modules for `algo.shaping`, which change the rewards that are learned from. Scores keep the environment's own.

Yours takes `layout` and `model`, then its YAML keys. It gets each new `Rollout` with normalised observations, and the
env steps so far. It returns `reward` [T, E, N], and may add a `loss` for its own weights and other numbers to log.
"""

from torch import Tensor, nn

from convoy.config.schema import ModelConfig
from convoy.config.section import Schedule
from convoy.data.batches import concat, masked
from convoy.data.layout import Layout
from convoy.data.rollout import Rollout
from convoy.models.body import Body

USUAL_WEIGHT = Schedule.model_validate(0.01)  # small, so that any real reward soon outweighs it


class RND(nn.Module):
    """Random network distillation (Burda et al. 2019): an observation earns a bonus while a predictor errs on it.

    `weight` is the mean bonus of a step, as a number or a schedule.
    """

    def __init__(self, layout: Layout, model: ModelConfig, *, weight: Schedule = USUAL_WEIGHT) -> None:
        super().__init__()
        self.weight = weight
        alone = model.model_copy(update={"communication": None, "agent_id": False, "activation": "relu"})

        def networks(*widths: int) -> nn.ModuleList:
            return nn.ModuleList(nn.Sequential(Body(it, alone, [*widths]), nn.Linear(64, 32)) for it in layout.policies)

        self.targets, self.predictors = networks(64, 64).requires_grad_(False), networks(64, 64, 64)

    def forward(self, rollout: Rollout, env_steps: int) -> dict[str, Tensor]:
        after = rollout.frames.at(slice(1, None))
        reached = after.acting & ~after.first  # [T, E, N] by the step before, and not by a reset
        by_policy = zip(self.predictors, self.targets, after.obs, strict=True)
        error = masked(reached, concat([(guess(obs) - goal(obs)).square().mean(-1) for guess, goal, obs in by_policy]))
        loss = error.sum() / reached.sum().clamp(min=1)
        bonus = self.weight(env_steps) * error / (loss + 1e-12)
        return {"reward": rollout.steps.reward + bonus, "loss": loss}
