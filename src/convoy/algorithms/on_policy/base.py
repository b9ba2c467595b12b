"""What policy gradients share: a critic, and advantages by GAE."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from convoy.algorithms.base import MAIN, averaged
from convoy.algorithms.minibatches import MinibatchTrainer
from convoy.algorithms.on_policy.reference import Reference
from convoy.algorithms.process_group import ProcessGroup
from convoy.algorithms.returns import lambda_returns, steady_value
from convoy.config.algorithms import OnPolicyConfig
from convoy.config.components import build
from convoy.config.schema import ModelConfig
from convoy.data.batches import ObsBatch, TrainBatch, in_parts
from convoy.data.layout import Layout
from convoy.data.rollout import Rollout, Steps
from convoy.data.timeline import Timeline
from convoy.models.normalisers import SumOverLearners
from convoy.models.policies import Actors
from convoy.models.products import products_of
from convoy.models.reward_scale import RewardScale
from convoy.models.value_scales import ValueScales
from convoy_envs.refusal import Refusal

HEAVIEST_SAMPLE = 2.0  # the most that an importance weight multiplies an advantage by


class OnPolicy(MinibatchTrainer):
    """Turns a rollout into a `TrainBatch` [T, E], with a V critic and GAE. A subclass writes `learn_from`."""

    config: OnPolicyConfig
    on_policy = True
    needs_q_critic = False
    iterations: Tensor  # counted only for a target critic

    def __init__(self, layout: Layout, model: ModelConfig, config: OnPolicyConfig) -> None:
        super().__init__(layout, model, config)
        self.critic = build(config.critic.model_dump(), "algo.critic", layout, model)
        if getattr(self.critic, "sees_own_action", False) and not self.needs_q_critic:
            raise Refusal(f"algo.critic: advantages need a V critic, but {config.critic.target} is a Q critic.")
        self.critic.values_the_absent = config.reward == "team"
        self.return_moments = ValueScales(layout)
        self.reward_moments = RewardScale(config.standardise_rewards) if config.standardise_rewards else None
        self.target_critic = self.target_of(self.critic) if config.target_rate else None
        self.register_buffer("iterations", torch.zeros((), dtype=torch.long) if config.target_rate else None)
        if config.critic_lr:
            self.add_optimiser("critic", self.critic, lr=config.critic_lr)
            self._steps_with[MAIN] = ["critic"]
        pulls = any(weight for _, weight in config.pull.root)
        self.trailing = Reference(self.target_of(self.actors), config) if pulls else None
        stand_alone = all(getattr(network, "independent", False) for network in (self.critic, *self.actors))
        self._skips_who_waits = layout.spec.turn_based and config.reward == "own" and stand_alone

    def learn_from(self, batch: TrainBatch, env_steps: int) -> Iterator[dict[str, Tensor]]:
        """Take the iteration's gradient steps on `batch` [T, E], and yield the metrics of each."""
        raise NotImplementedError

    @property
    def uses_state(self) -> bool:
        return getattr(self.critic, "uses_state", True)

    def learn(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        self.seed_shuffling()
        rollout = self.with_afterlife(rollout, env_steps, self.config.epochs)
        batch, metrics = self.train_batch(rollout)
        if self.trailing is not None:
            movers = self.without_those_who_wait(batch.frames)
            with torch.no_grad():
                log_prob = self.in_parts(self.trailing.actors.log_prob_by_step, movers, batch.action)
            batch, metrics["reference_kl"] = self.trailing.pull(batch, log_prob, env_steps)
        return averaged([*self.learn_from(batch, env_steps), metrics])

    def update(self, rollout: Rollout, env_steps: int) -> dict[str, float]:
        metrics = super().update(rollout, env_steps)
        if self.trailing is not None:  # only now, since the normalisers have moved too
            self.move_targets(self.trailing.rate(env_steps), self.trailing.actors)
        if self.config.target_rate and self.iterations.add_(1) % self.config.target_period == 0:
            self.move_targets(self.config.target_rate, self.target_critic)
        return metrics

    @property
    def actors_to_save(self) -> Actors:
        return self.actors if self.trailing is None else self.trailing.actors

    @torch.no_grad()
    def train_batch(self, rollout: Rollout) -> tuple[TrainBatch, dict[str, Tensor]]:
        """Advantages and value targets [T, E, N] by GAE, with the critic's explained variance."""
        all_obs, steps = self.normalised(rollout.frames), rollout.steps
        obs, timeline = all_obs.at(slice(-1)), self.timeline(rollout)
        if self.reward_moments is not None:
            self.reward_moments.follow(timeline, steps.carried, self.peers.total)
            timeline = self.reward_moments.standardised(timeline)
        targets = [] if self.target_critic is None else [self.target_critic]
        ahead, last_value = self._values(targets[0] if targets else self.critic, rollout, all_obs, timeline)
        value = self._values(self.critic, rollout, all_obs, timeline)[0] if targets else ahead
        log_prob = self._first_log_prob(obs, steps)
        # With a lag, older weights sampled this. PPO clips around today's, and the ratio of the two corrects for the
        # rest (Hilton et al. 2022).
        ratio = torch.where(obs.acting, log_prob - steps.log_prob, 0.0).exp() if self.config.lag else None
        returns, valued = self._returns(timeline, ahead, last_value, ratio)
        gae, valued = returns - value[:-1], valued & self.learning_seats(rollout)
        if ratio is not None:  # cut off as in V-trace (Espeholt et al. 2018)
            returns = value[:-1] + ratio.clamp(max=1) * gae

        advantage = self.advantages(obs, steps.action, gae)
        if self.config.normalise_values:
            self.return_moments.follow(returns, valued, self.critic, self.peers.total, *targets)
        if self.config.normalise_advantages:
            advantage = self._standardised(advantage, valued & obs.acting, steps.episode_end)
        if ratio is not None:
            advantage = advantage * ratio.clamp(max=HEAVIEST_SAMPLE)
        target = self.return_moments.normalised(returns)
        batch = TrainBatch(obs, steps.action, log_prob, advantage, target, valued, steps.extras)
        unexplained, variance = (_centred(it, valued, self.peers.total)[1] for it in (returns - value[:-1], returns))
        return batch, {"explained_variance": torch.where(variance > 0, 1 - unexplained / variance, torch.nan)}

    def advantages(self, obs: ObsBatch, action: tuple[Tensor, ...], gae: Tensor) -> Tensor:
        """[T, E, N] in the rewards' own units, before they are standardised."""
        return gae

    def without_those_who_wait(self, obs: ObsBatch) -> ObsBatch:
        """In a game of turns, networks that see one agent at a time need rows only for the players who move."""
        return obs._replace(alive=obs.acting) if self._skips_who_waits else obs

    @torch.no_grad()
    def value(self, obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        unit = 1.0 if self.reward_moments is None else self.reward_moments.unit
        return unit * self._value(self.critic, self.normalised(obs), action)

    def in_rewards_units(self, value: Tensor) -> Tensor:
        """From the critic's normalised values [..., N]."""
        return self.return_moments.restore(value)

    def _values(self, critic: nn.Module, rollout: Rollout, obs: ObsBatch, timeline: Timeline) -> tuple[Tensor, Tensor]:
        """Its values of the normalised `obs` [T + 1, E, N], and those after truncations [T, E, N]."""
        value_of, played = partial(self._value, critic), self.without_those_who_wait(obs.at(slice(-1)))
        value = self.in_parts(partial(self.compiled(self._value), critic), played, rollout.steps.action)
        at_the_cut = torch.zeros_like(value[0]) if self.config.whole_episodes else value_of(obs.at(-1))
        value = torch.cat([value, at_the_cut[None]])
        with products_of(0):  # their number keeps changing
            last_value = rollout.at_last(value_of(self.normalised(rollout.last)))
        if not self.config.normalise_values:
            return value, last_value
        # Until a critic has the returns' scale, one steady value stands for it.
        known, level = self.return_moments.known, self._steady_values(timeline, self.learning_seats(rollout))
        return torch.where(known, value, level), torch.where(known, last_value, level)

    def _returns(
        self, timeline: Timeline, value: Tensor, last_value: Tensor, ratio: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """With where they hold. A `ratio` below 1 shortens the trace."""
        config = self.config
        lam = config.gae_lambda if ratio is None else config.gae_lambda * ratio.roll(-1, 0).clamp(max=1)
        return self.compiled(lambda_returns)(timeline, value, last_value, config.gamma, lam, config.n_steps)

    def _standardised(self, advantage: Tensor, decided: Tensor, episode_end: Tensor) -> Tensor:
        """[T, E, N] with mean 0 and deviation 1 over each policy's decisions."""
        if self.layout.spec.many_tasks:
            advantage = balanced(advantage, decided, episode_end)
        by_policy = [
            standardised(advantage[..., actor.span] / moments.scale, decided[..., actor.span], self.peers.total)  # type: ignore[operator]
            for actor, moments in zip(self.actors, self.return_moments, strict=True)
        ]
        return torch.cat(by_policy, -1)

    def _steady_values(self, timeline: Timeline, learning: Tensor) -> Tensor:
        """[N] the one value for each policy that fits this rollout."""
        counted = timeline.reward, timeline.ends & ~timeline.bootstraps, timeline.decides[:-1]
        sums = self.peers.total(torch.stack([(learning * it).sum((0, 1)).float() for it in counted]))  # [3, N]
        by_policy = [sums[:, it.span].sum(1, keepdim=True).expand(-1, it.size) for it in self.layout.policies]
        reward, ends, decisions = torch.cat(by_policy, dim=1)
        return steady_value(reward / decisions.clamp(min=1), ends / decisions.clamp(min=1), self.config.gamma)

    def _first_log_prob(self, obs: ObsBatch, steps: Steps) -> Tensor:
        """[T, E, N] log-probabilities under the current weights.

        Carried decisions were sampled before the last update, and with `algo.lag` all were.
        """
        if self.config.lag:
            return torch.where(obs.acting, self.in_parts(self.actors.log_prob_by_step, obs, steps.action), 0.0)
        if not self.layout.spec.turn_based:
            return steps.log_prob
        rows = slice(self.layout.size)
        again, _ = self.actors.evaluate_actions(obs.at(rows), tuple(action[rows] for action in steps.action))
        log_prob = steps.log_prob.clone()
        log_prob[rows] = torch.where(steps.carried[rows, :, None] & obs.acting[rows], again, log_prob[rows])
        return log_prob

    def in_parts(self, function: Callable[..., Tensor], obs: ObsBatch, action: tuple[Tensor, ...]) -> Tensor:
        """`function` of both [T, E], in stretches of time no larger than a minibatch."""
        return in_parts(function, (obs, action), 0, -(-len(obs.alive) // self.config.minibatches))

    def _value(self, critic: nn.Module, obs: ObsBatch, action: tuple[Tensor, ...] | None = None) -> Tensor:
        """[..., N] in the rewards' own units. Where no action was taken, the policies draw one."""
        if not obs.alive.numel():
            return obs.alive.float()
        if action is None:
            by_policy = zip(self.actors, obs.obs, obs.action_mask, obs.memory, strict=True)
            action = tuple(
                actor.act(policy_obs, memory, mask, obs.acting[..., actor.span], 1.0)[0]
                for actor, policy_obs, mask, memory in by_policy
            )
        return self.in_rewards_units(critic(obs, action))


def balanced(advantage: Tensor, real: Tensor, episode_end: Tensor) -> Tensor:
    """`advantage` [T, E, N], scaled so that a step of any episode adds as much variance, whatever its agents."""
    episode = episode_end.long().cumsum(0) - episode_end.long()  # [T, E] counted within each copy

    def by_episode(values: Tensor) -> Tensor:
        """[T, E, 1] the sum of `values` [T, E, N] over each step's episode."""
        sums = values.sum(-1)
        return torch.zeros_like(sums).scatter_add(0, episode, sums).gather(0, episode)[..., None]

    advantage = torch.where(real, advantage, 0.0)
    size = (by_episode(advantage.square()) / by_episode(real.float()).clamp(min=1)).sqrt()
    return advantage / size.clamp(min=1e-8) / real.sum(-1, keepdim=True).clamp(min=1).sqrt()


def standardised(values: Tensor, real: Tensor, over_learners: SumOverLearners = ProcessGroup().total) -> Tensor:  # noqa: B008
    """`values` with mean 0 and deviation 1 where `real`, and 0 elsewhere."""
    centred, variance = _centred(values, real, over_learners)
    return centred / (variance.sqrt() + 1e-8)


def _centred(values: Tensor, real: Tensor, over_learners: SumOverLearners) -> tuple[Tensor, Tensor]:
    """`values` less their mean where `real` and 0 elsewhere, and their variance."""
    count = over_learners(real.sum()).clamp(min=1)
    centred = torch.where(real, values - over_learners(torch.where(real, values, 0.0).sum()) / count, 0.0)
    return centred, over_learners(centred.square().sum()) / count
