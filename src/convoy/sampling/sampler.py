"""Plays a batch of environments with the current policies, and records it as rollouts.

A `TensorEnv` is played on its device, with fixed shapes, and read back once for each rollout.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from convoy.adapters.batching.tensors import by_ended_copy
from convoy.adapters.checks.values import FINITE_FIX
from convoy.algorithms.compiling import Compiler
from convoy.data.batches import ObsBatch, masked, obs_batch
from convoy.data.episodes import Episode, EpisodeTracker
from convoy.data.layout import Layout
from convoy.data.open_decisions import OpenDecisions
from convoy.data.rollout import NO_LAST, POLICY_ID, Rollout, Steps, with_own_last
from convoy.models.player import Decision, Player
from convoy.models.policies import Actors
from convoy.sampling.opponents import Opponents
from convoy.sampling.tapes import ArrayTape, TensorTape, read_together
from convoy_envs.batch_env import BatchEnv, Sight
from convoy_envs.noise import fold, uniform
from convoy_envs.refusal import Refusal
from convoy_envs.tensor_env import TensorEnv, TensorGame
from convoy_envs.trees import leaves, map_tree

NOISE_AT_ONCE = 2**18  # random numbers


class _Outcome(NamedTuple):
    """Of one step. The rewards and the agents' flags are [E, N], in the environment's order."""

    decision: Decision
    reward: Tensor
    unwrapped_reward: Tensor | None
    terminated: Tensor
    truncated: Tensor
    episode_end: Tensor  # [E]
    dense_metrics: dict[str, Tensor]  # [E]
    extras: dict[str, Tensor]


class Sampler:
    """Episodes go on from one rollout to the next. `actors` must be on the environment's device.

    With `whole_episodes` it serves for one rollout, which holds each copy's first episode and then padding.
    """

    def __init__(
        self,
        env: BatchEnv,
        actors: Actors,
        seeds: Sequence[int],
        keep_state: bool = True,
        paid_alike: Sequence[list[int]] = (),
        opponents: Opponents | None = None,
        compiled: Compiler = Compiler(),  # noqa: B008
        whole_episodes: bool = False,
    ) -> None:
        self.env: Any = env
        self.player, self._keep_state = Player(actors, env.copies), keep_state
        self._opponents, self._compiled, self._whole_episodes = opponents, compiled, whole_episodes
        self._is_tensor_env = isinstance(env, TensorEnv)
        self._is_pure = isinstance(env, TensorGame) and type(env).step is TensorGame.step
        self._device = env.device if isinstance(env, TensorEnv) else torch.device("cpu")
        self.layout = actors.layout.to(self._device) if self._is_tensor_env else actors.layout
        self._tracker = EpisodeTracker(env.copies, self.layout.size, paid_alike)
        self._open_decisions = OpenDecisions() if env.spec.turn_based else None
        with torch.set_grad_enabled(not self._is_tensor_env):
            self._step = env.reset(seeds)
            self._obs = map_tree(Tensor.clone, self._obs_after(self._step, self.player.memory))

    def sample(
        self, length: int, exploration: float, heartbeat: Callable[[], None] = lambda: None, keys: Tensor | None = None
    ) -> tuple[Rollout, list[Episode]]:
        """`length` steps of every environment, and the episodes that ended in them. Each step calls `heartbeat`.

        keys: long [E] for the actions' noise. Without them it comes from PyTorch's global generator.
        """
        self.player.actors.eval()
        self.player.freeze()
        keys = torch.randint(2**32, (self.env.copies,)) if keys is None else keys
        # A number would be a constant of compiled code, which each change of a schedule would compile anew.
        is_input = self._compiled.enabled and exploration and self.player.takes_noise
        rate = torch.full((), exploration, device=self._device) if is_input else exploration

        tape = TensorTape if self._is_tensor_env else ArrayTape
        observed, outcomes, lasts = tape(length + 1), tape(length), tape(length)
        observed[0], lasts[0], metrics = self._obs, _without_flags(self._obs), []
        ended: Any = False  # [E] with `whole_episodes`
        with torch.set_grad_enabled(not self._is_tensor_env):
            for time, noise in enumerate(_action_noise(keys.to(self._device), self.layout, length)):
                choosing = self._obs, rate, noise if exploration else None
                if self._is_pure:  # the policy and the game's rules compile together
                    with self._compiled.as_before(time > 1):
                        self.env.game_state, *played = self._compiled(self._transition)(self.env.game_state, *choosing)
                else:
                    played = [*self._play(*choosing)]
                self._obs, outcomes[time], last = played
                observed[time + 1] = self._obs
                if last is not None:
                    lasts[time] = last
                metrics.append({env: dict(own) for env, own in self._step.metrics.items()})
                self._compiled.next_step()
                heartbeat()
                if self._whole_episodes and (ended := played[1].episode_end | ended).all():
                    break
        for time in range(len(metrics), length):
            observed[time + 1], outcomes[time], lasts[time] = self._obs, played[1], _without_flags(self._obs)

        outcome = outcomes.stacked()  # [T, E]
        rollout = self._rollout(observed.stacked(), outcome, lasts.stacked())
        episodes = self._episodes(rollout, outcome, metrics)
        if self._whole_episodes:
            if not ended.all():
                raise Refusal(
                    f"With algo.whole_episodes, an episode must end within algo.batch_size / env.copies = {length} "
                    "steps, and one did not. Set algo.batch_size to env.copies times the longest episode."
                )
            rollout, episodes = rollout.first_episodes(), [episode for episode in episodes if episode.is_first]
        return (self._open_decisions.carry_into(rollout) if self._open_decisions else rollout), episodes

    def _transition(self, state: Any, *choosing: Any) -> tuple[Any, ...]:
        decision, memory = self.player.act(*choosing)
        state, step = self.env.transition(state, self.layout.env_actions(decision.action))
        return state, *self._recorded(step, decision, memory, {})

    def _play(self, obs: ObsBatch, exploration: Any, noise: Tensor | None) -> Sequence[Any]:
        # Between steps in NumPy, frozen MLPs take less time than the call of compiled code.
        is_eager = not (self._is_tensor_env or (self._compiled.enabled and not self.player.frozen))
        with torch.inference_mode() if is_eager else torch.no_grad():
            act = self.player.act if is_eager else self._compiled(self.player.act)
            decision, memory = act(obs, exploration, noise)
        if opponents := self._opponents:
            decision = opponents.overrule(self._step, obs, decision)
        actions = self.layout.env_actions([it if self._is_tensor_env else it.numpy() for it in decision.action])
        self._step = step = self.env.step(opponents.env_actions(self._step, actions) if opponents else actions)
        if opponents:
            opponents.note_endings(step.episode_end)
        return self._recorded(step, decision, memory, {POLICY_ID: opponents.policy_id} if opponents else {})

    def _recorded(
        self, step: Any, decision: Decision, memory: tuple[Tensor, ...], extras: dict[str, Tensor]
    ) -> tuple[ObsBatch, _Outcome, ObsBatch | None]:
        """The observations after `step`, its outcome, and the last observations if an agent may be truncated."""
        rewards, last = (step.reward, step.unwrapped_reward), None
        if self._is_tensor_env and step.last is None:
            raise Refusal(
                f"{type(self.env).__name__} is a TensorEnv, so each step must give Step.last, for all copies."
            )
        if self._is_tensor_env or step.truncated.any():
            last = _without_flags(self._observed(step.last, step, memory))
        if not self._is_tensor_env:  # whose rewards may be whole numbers at one step, and fractions at the next
            rewards = map_tree(lambda reward: reward.astype(np.float64), rewards)
        ends = step.terminated, step.truncated, step.episode_end
        return (
            self._obs_after(step, memory),
            _Outcome(decision, *rewards, *ends, step.dense_metrics or {}, extras),
            last,
        )

    def _obs_after(self, step: Any, memory: tuple[Tensor, ...]) -> ObsBatch:
        obs = self.player.forgetting(self._observed(step.sight, step, memory))
        return map_tree(Tensor.contiguous, obs) if self._compiled.enabled else obs  # other strides would compile anew

    def _observed(self, sight: Sight, step: Any, memory: tuple[Tensor, ...]) -> ObsBatch:
        obs = obs_batch(self.layout, sight, step.alive, step.acting, step.first, memory)
        return obs if self._keep_state else obs._replace(state=None)

    def _rollout(self, obs: ObsBatch, outcome: _Outcome, last: ObsBatch) -> Rollout:
        """last: [T, E], meaningful at the steps that truncate."""
        by_slot, ends = (outcome.reward.float(), outcome.terminated, outcome.truncated), outcome.episode_end
        reward, terminated, truncated = (each[..., self.layout.order] for each in by_slot)  # [T, E, N]
        going_on = (obs.alive[:-1] | truncated) & ~terminated
        acting = going_on & (not self.env.spec.turn_based)  # in a game of turns, we are not told who would be next
        last = last._replace(alive=going_on, acting=acting, first=torch.zeros_like(going_on))
        rows = torch.where(truncated.any(-1), torch.arange(ends.numel(), device=ends.device).view_as(ends), NO_LAST)
        steps = Steps(*outcome.decision, reward, terminated, truncated, ends, rows, torch.zeros_like(ends))
        steps = steps._replace(extras=outcome.extras)
        return with_own_last(obs, steps, map_tree(lambda leaf: leaf.flatten(0, 1), last))

    def _episodes(self, rollout: Rollout, outcome: _Outcome, metrics: list[dict[int, Any]]) -> list[Episode]:
        faults = _faults(rollout, self.layout) if self._is_tensor_env else {}  # the adapters check arrays at each step
        paid = outcome.reward if outcome.unwrapped_reward is None else outcome.unwrapped_reward
        paid, ended, faults, dense = read_together((paid, outcome.episode_end, faults, outcome.dense_metrics))
        for fault in filter(faults.get, faults):
            raise Refusal(f"{type(self.env).__name__} gave {fault}")
        episodes: list[Episode] = []
        for time, by_env in enumerate(metrics):
            if dense:
                by_env = by_ended_copy({name: values[time] for name, values in dense.items()}, ended[time])
            episodes += self._tracker.add(paid[time], ended[time], by_env).values()
        return self._opponents.with_seats(episodes) if self._opponents else episodes


def _without_flags(obs: Any) -> ObsBatch:
    return obs._replace(alive=None, acting=None, first=None)


def _action_noise(keys: Tensor, layout: Layout, length: int) -> Iterator[Tensor]:
    """[E, N, over F + C] for each of `length` steps. Each environment has its own, whichever runner steps it."""
    shape = layout.size, 1 + max(sum(policy.choices) + policy.continuous for policy in layout.policies)
    at_once = max(NOISE_AT_ONCE // (len(keys) * shape[0] * shape[1]), 1) if keys.is_cpu else length
    for times in torch.arange(length, device=keys.device).split(at_once):
        yield from uniform(fold(keys, times[:, None]), *shape)


def _faults(rollout: Rollout, layout: Layout) -> dict[str, Tensor]:
    """Whether each is in the rollout. The check before the run has tested the rest of the contract."""
    obs, seen, stuck = rollout.frames, [], []
    for policy, own, mask in zip(layout.policies, obs.obs, obs.action_mask, strict=True):
        seen += [masked(obs.alive[..., policy.span], leaf) for leaf in leaves(own)]
        if policy.choices:
            stuck += [obs.acting[..., policy.span] & ~options.any(-1) for options in mask.split(policy.choices, -1)]
    numbers = {"a reward": [rollout.steps.reward], "an observation": seen, "a state": leaves(obs.state)}
    faults = {
        f"{name} that is not finite. {FINITE_FIX}": [~part.sum().isfinite() for part in parts]
        for name, parts in numbers.items()
    }
    faults["an action mask with no legal action. Allow one, such as doing nothing."] = [each.any() for each in stuck]
    return {fault: torch.stack(flags).any() for fault, flags in faults.items() if flags}
