"""PPO. With a central critic it is CC-PPO: nothing else differs."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from convoy.algorithms.base import Trainer, averaged
from convoy.algorithms.ppo_loss import PPOBatch
from convoy.algorithms.returns import lambda_returns
from convoy.algorithms.rollout import Rollout, cut
from convoy.config.algorithms import PPOConfig
from convoy.config.components import build
from convoy.config.schema import ModelConfig
from convoy.models.normalisers import Moments
from convoy.spaces.frames import Frames
from convoy.spaces.layout import Layout
from convoy_envs.trees import map_tree


class Lesson(NamedTuple):
    """A rollout with its targets. The leading axes are [T, E], or [L, B] once it is cut into sequences."""

    frames: Frames  # normalised
    action: tuple[Tensor, ...]
    log_prob: Tensor  # [..., N]
    advantage: Tensor  # [..., N]
    value_target: Tensor  # [..., N]
    valued: Tensor  # bool [..., N] where the targets hold


class PPO(Trainer):
    head = "stochastic"
    config: PPOConfig

    def __init__(self, layout: Layout, model: ModelConfig, config: PPOConfig) -> None:
        super().__init__(layout, model, config)
        self.critic = build(config.critic.model_dump(), "algo.critic", layout, model)
        self.critic.values_the_absent = config.reward == "team"
        self.loss = build(config.loss.model_dump(), "algo.loss", config)
        self.return_moments = nn.ModuleList(Moments() for _ in layout.policies)

    @property
    def uses_state(self) -> bool:
        return getattr(self.critic, "uses_state", True)

    def learn(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        lesson, figures = self.lesson(rollout)
        lr = self.config.lr(env_steps)
        logs = [self.optimiser.step(self.loss_terms(part, env_steps), lr) for part in self._minibatches(lesson)]
        return averaged(logs) | figures

    @torch.no_grad()
    def lesson(self, rollout: Rollout) -> tuple[Lesson, dict[str, float]]:
        """Advantages and value targets by GAE, with the critic's explained variance."""
        frames, steps = self.normalised(rollout.frames), rollout.steps
        before, at_cut = frames.at(slice(-1)), frames.at(-1)
        value = torch.cat([self._values_of_steps(before, steps.action), self._value(at_cut)[None]])  # [T + 1, E, N]
        last_value = rollout.at_last(self._value(self.normalised(rollout.last)))
        returns, valued = lambda_returns(
            self.timeline(rollout), value, last_value, self.config.gamma, self.config.gae_lambda
        )
        valued = valued & self.trains

        error = returns - value[:-1]  # [T, E, N]
        advantages, targets = [], []
        for actor, moments in zip(self.actors, self.return_moments, strict=True):
            own_returns, own_valued = returns[..., actor.span], valued[..., actor.span]
            if self.config.normalise_values:
                moments.update(own_returns.flatten(), own_valued.flatten(), self.peers.total)  # type: ignore[operator]
            targets.append(moments(own_returns))
            advantages.append(standardised(error[..., actor.span], own_valued & before.acting[..., actor.span]))
        lesson = Lesson(before, steps.action, steps.log_prob, torch.cat(advantages, -1), torch.cat(targets, -1), valued)
        if valued.sum() < 2:
            return lesson, {}
        return lesson, {"explained_variance": 1 - (error[valued].var() / returns[valued].var().clamp(min=1e-8)).item()}

    def loss_terms(self, lesson: Lesson, env_steps: int) -> dict[str, Tensor]:
        """The loss on sequences [L, B]; nothing if they hold no decision."""
        frames = lesson.frames
        decisions = (lesson.valued & frames.acting).flatten().nonzero().squeeze(1)
        if not len(decisions):
            return {}
        log_prob, entropy = self.actors.judge(frames, lesson.action)  # each [L, B, N]
        valued = lesson.valued.flatten().nonzero().squeeze(1)
        batch = PPOBatch(
            *(_take(values, decisions) for values in (log_prob, lesson.log_prob, entropy, lesson.advantage)),
            *(_take(values, valued) for values in (self.critic(frames, lesson.action), lesson.value_target)),
        )
        terms: dict[str, Tensor] = self.loss(batch, env_steps)
        return terms

    def _minibatches(self, lesson: Lesson) -> Iterator[Lesson]:
        steps = len(lesson.valued)
        lesson = cut(lesson, steps, min(self.config.sequence_length, steps) if self.actors.model.memory else 1)
        sequences, count = lesson.valued.shape[1], self.config.minibatches
        for _ in range(self.config.epochs):
            # Too few sequences are repeated, so that every learner takes the same number of steps.
            order = (torch.randperm(max(sequences, count)) % sequences).to(self.device)
            for index in order.tensor_split(count):
                yield map_tree(lambda leaf, index=index: _columns(leaf, index), lesson)

    def _values_of_steps(self, frames: Frames, action: tuple[Tensor, ...]) -> Tensor:
        """[T, E, N], in parts no larger than a minibatch."""
        parts = torch.arange(len(frames.alive), device=self.device).tensor_split(self.config.minibatches)
        return torch.cat([self._value(*map_tree(lambda leaf, t=t: leaf[t], (frames, action))) for t in parts if len(t)])

    def _value(self, frames: Frames, action: tuple[Tensor, ...] | None = None) -> Tensor:
        """[..., N] in the rewards' own units. Where no action was taken, the policies draw one."""
        if not frames.alive.numel():
            return frames.alive.float()
        if action is None:
            by_policy = zip(self.actors, frames.obs, frames.action_mask, frames.memory, strict=True)
            action = tuple(
                actor.head.act(actor(obs, memory)[0], mask, 1.0)[0] for actor, obs, mask, memory in by_policy
            )
        value = self.critic(frames, action)
        by_moments = zip(self.actors, self.return_moments, strict=True)
        return torch.cat([moments.restore(value[..., actor.span]) for actor, moments in by_moments], dim=-1)  # type: ignore[operator]


def standardised(values: Tensor, real: Tensor) -> Tensor:
    """`values` with mean 0 and deviation 1 where `real`, and 0 elsewhere."""
    count = real.sum().clamp(min=1)
    centred = torch.where(real, values - torch.where(real, values, 0.0).sum() / count, 0.0)
    return centred / ((centred.square().sum() / count).sqrt() + 1e-8)


def _take(values: Tensor, index: Tensor) -> Tensor:
    return values.flatten().index_select(0, index)


def _columns(leaf: Tensor, index: Tensor) -> Tensor:
    # Selecting along the first axis is several times faster.
    return leaf[0].index_select(0, index)[None] if len(leaf) == 1 else leaf.index_select(1, index)
