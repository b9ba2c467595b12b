"""Plays a batch of environments with the current policies, and records it as rollouts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convoy.algorithms.action_noise import action_noise
from convoy.algorithms.compiling import Compiler
from convoy.algorithms.opponents import Opponents
from convoy.data.batches import ObsBatch, obs_batch
from convoy.data.episodes import Episode, EpisodeTracker
from convoy.data.open_decisions import OpenDecisions
from convoy.data.rollout import NO_LAST, POLICY_ID, Rollout, Steps
from convoy.models.player import Player
from convoy.models.policies import Actors
from convoy_envs.batch_env import BatchEnv, Flags, Step
from convoy_envs.trees import Tree, leaves, map_tree


class Sampler:
    """Episodes go on from one rollout to the next."""

    def __init__(
        self,
        env: BatchEnv,
        actors: Actors,
        seeds: Sequence[int],
        keep_state: bool = True,
        paid_alike: Sequence[list[int]] = (),
        opponents: Opponents | None = None,
        compiled: Compiler = Compiler(),  # noqa: B008
    ) -> None:
        self.env, self.layout, self.keep_state = env, actors.layout, keep_state
        self.player = Player(actors, env.copies, compiled=compiled if compiled.enabled else None)
        self._tracker = EpisodeTracker(env.copies, self.layout.size, paid_alike)
        self._opponents = opponents
        self._open_decisions = OpenDecisions() if env.spec.turn_based else None
        self._step = env.reset(seeds)

    def sample(
        self, length: int, exploration: float, heartbeat: Callable[[], None] = lambda: None, keys: Tensor | None = None
    ) -> tuple[Rollout, list[Episode]]:
        """`length` steps of every copy, and the episodes that ended in them. Each step calls `heartbeat`.

        keys: long [E] for the actions' noise. Without them it comes from PyTorch's global generator.
        """
        player, order, copies = self.player, self.layout.order, self.env.copies
        player.exploration = exploration
        player.actors.eval()
        player.freeze()
        if opponents := self._opponents:
            opponents.freeze()
        frames, steps = _Tape(length + 1), _Tape(length)
        lasts: list[ObsBatch] = []
        episodes: list[Episode] = []
        last_rows = 0
        keys = torch.randint(2**32, (copies,)) if keys is None else keys
        for noise in action_noise(keys, self.layout, length):
            frames.append(now := player.see(self._step))
            decision, extras = player.decide(now, noise if exploration else None), {}
            if opponents:
                decision = opponents.overrule(self._step, now, decision)
                extras[POLICY_ID] = opponents.policy_id
            was_alive, actions = self._step.alive.copy(), player.env_actions(decision)
            self._step = step = self.env.step(opponents.env_actions(self._step, actions) if opponents else actions)
            heartbeat()
            ended = self._tracker.record(step)
            if opponents:
                opponents.label(ended)
            episodes += ended.values()

            last_row = np.full(copies, NO_LAST)
            if step.truncated.any():
                truncating = np.flatnonzero(step.truncated.any(axis=1))
                lasts.append(self._last_frames(step, was_alive).at(torch.from_numpy(truncating)))
                last_row[truncating] = last_rows + np.arange(len(truncating))
                last_rows += len(truncating)
            outcome = (step.reward.astype(np.float32, copy=False), step.terminated, step.truncated)
            by_agent = (values[:, order] for values in outcome)
            steps.append((*decision, *by_agent, step.episode_end, last_row, np.zeros(copies, bool), extras))
        frames.append(now := player.see(self._step))

        last = map_tree(lambda *leaves: torch.cat(leaves), now.at(slice(0)), *lasts)
        rollout = Rollout(frames.tensors(), Steps(*steps.tensors()), last)
        if not self.keep_state:
            rollout = Rollout(rollout.frames._replace(state=None), rollout.steps, last._replace(state=None))
        return (self._open_decisions.carry_into(rollout) if self._open_decisions else rollout), episodes

    def _last_frames(self, step: Step, was_alive: Flags) -> ObsBatch:
        assert step.last is not None
        going_on = (was_alive | step.truncated) & ~step.terminated  # [E, N]
        acting = going_on & (not self.env.spec.turn_based)  # in a game of turns, we are not told who would be next
        return obs_batch(self.layout, step.last, going_on, acting, np.zeros_like(going_on), self.player.memory)


class _Tape:
    """Preallocated rows of a tree of arrays or tensors. NumPy copies small arrays faster than PyTorch."""

    def __init__(self, length: int) -> None:
        self._length, self._row = length, 0
        self._arrays: Tree = None
        self._leaves: list[np.ndarray] = []

    def append(self, tree: Tree) -> None:
        if self._arrays is None:
            self._arrays = map_tree(lambda leaf: np.empty((self._length, *leaf.shape), _array(leaf).dtype), tree)
            self._leaves = leaves(self._arrays)
        for rows, leaf in zip(self._leaves, leaves(tree), strict=True):
            if rows.size:
                rows[self._row] = _array(leaf)
        self._row += 1

    def tensors(self) -> Tree:
        return map_tree(torch.from_numpy, self._arrays)


def _array(leaf: Any) -> np.ndarray:
    return leaf if isinstance(leaf, np.ndarray) else leaf.numpy()
