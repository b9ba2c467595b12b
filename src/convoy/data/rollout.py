"""A stretch of experience from several copies of an environment, and the ways to cut and join it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convoy.data.batches import ObsBatch, masked
from convoy.data.layout import Layout
from convoy_envs.trees import Tree, map_tree

NO_LAST = -1
# The extra fields that Convoy itself adds, when they are needed.
POLICY_ID = "policy_id"  # long [T, E, N] who played the seat: 0 is the learner, k the k-th frozen opponent
BURN_IN = "burn_in"  # bool [T, E] the step only refreshes the memory, and has no loss


class Steps(NamedTuple):
    """Step t leads from observation t to observation t + 1."""

    action: tuple[Tensor, ...]  # by policy, [T, E, n, K + C]
    log_prob: Tensor  # [T, E, N] under the policy that acted
    reward: Tensor  # [T, E, N]
    terminated: Tensor  # bool [T, E, N]
    truncated: Tensor  # bool [T, E, N]
    episode_end: Tensor  # bool [T, E]
    last_row: Tensor  # long [T, E] the row of `Rollout.last` if an agent was truncated, else NO_LAST
    # bool [T, E] no new step: it repeats a decision that the last rollout left open, or pads a whole episode
    carried: Tensor
    extras: dict[str, Tensor] = {}  # noqa: RUF012 - an algorithm's own fields, [T, E, ...]


class Rollout(NamedTuple):
    """T steps [T, E] of E environments, with the observations [T + 1, E] around them. Replayed, the axes are [L, B]."""

    frames: ObsBatch  # [T + 1, E]
    steps: Steps  # [T, E]
    last: ObsBatch  # [K] the moments after truncations, which `frames` skips for the next episode's first

    @property
    def length(self) -> int:
        return self.steps.carried.shape[0]

    @property
    def num_envs(self) -> int:
        return self.steps.carried.shape[1]

    def to(self, device: torch.device) -> "Rollout":
        rollout: Rollout = map_tree(lambda leaf: leaf.to(device), self)
        return rollout

    def with_extras(self, **fields: Tensor) -> "Rollout":
        """Add fields [T, E, ...], which stay with their steps through minibatches, the replay and checkpoints."""
        return self._replace(steps=self.steps._replace(extras=self.steps.extras | fields))

    def columns(self, index: Tensor) -> "Rollout":
        """Some of the copies."""
        index = index.to(self.steps.carried.device)
        obs, steps = map_tree(lambda leaf: leaf.index_select(1, index), (self.frames, self.steps))
        return with_own_last(obs, steps, self.last)

    def sequences(self, length: int, burn_in: int = 0) -> "Rollout":
        """The same steps as columns of `length` steps, each preceded by `burn_in` steps where there are any."""
        length = min(length, self.length)
        obs = cut(self.frames, self.length, length, extra=1, before=burn_in)
        sequences = with_own_last(obs, cut(self.steps, self.length, length, before=burn_in), self.last)
        if not burn_in:
            return sequences
        times, starts = _times(self.length, length, 0, burn_in)
        early = (times < starts).repeat_interleave(self.num_envs, dim=1).to(self.steps.carried.device)  # [L, B]
        return sequences.with_extras(**{BURN_IN: early | sequences.steps.extras.get(BURN_IN, False)})

    def first_episodes(self) -> "Rollout":
        """Each column's first episode. No agent is present in the steps after it, which are `carried`."""
        obs, steps = self.frames, self.steps
        going = torch.nn.functional.pad(steps.episode_end.cumsum(0), (0, 0, 1, 0)) == 0  # [T + 1, E]
        obs = obs._replace(**{name: getattr(obs, name) & going[..., None] for name in ("alive", "acting", "first")})
        names = "reward", "terminated", "truncated", "episode_end"
        cleared: dict[str, Any] = {name: masked(going[:-1], getattr(steps, name)) for name in names}
        steps = steps._replace(
            **cleared, last_row=torch.where(going[:-1], steps.last_row, NO_LAST), carried=~going[:-1]
        )
        return with_own_last(obs, steps, self.last)

    def at_last(self, values: Tensor) -> Tensor:
        """Values [K, X] of the `last` observations, as [T, E, X] at their steps and 0 elsewhere."""
        return torch.cat([values, values.new_zeros(1, values.shape[1])])[self.steps.last_row]  # NO_LAST picks the 0

    def without_padding(self, layout: Layout) -> "Rollout":
        """Zeros in place of whatever absent agents held, so that none of it can reach a loss."""
        acting = self.frames.acting[:-1]
        actions = (
            masked(acting[..., p.span], action) for p, action in zip(layout.policies, self.steps.action, strict=True)
        )
        steps = self.steps._replace(action=tuple(actions), log_prob=masked(acting, self.steps.log_prob))
        return Rollout(self.frames.without_padding(layout), steps, self.last.without_padding(layout))


def join(rollouts: Sequence[Rollout]) -> Rollout:
    """Rollouts of one length, side by side."""
    if len(rollouts) == 1:
        return rollouts[0]
    parts, rows_before = [], 0
    for obs, steps, last in rollouts:
        last_row = torch.where(steps.last_row == NO_LAST, NO_LAST, steps.last_row + rows_before)
        parts.append((obs, steps._replace(last_row=last_row)))
        rows_before += len(last.alive)
    obs, steps = map_tree(lambda *leaves: torch.cat(leaves, dim=1), *parts)
    return Rollout(obs, steps, map_tree(lambda *leaves: torch.cat(leaves), *(rollout.last for rollout in rollouts)))


def cut(tree: Tree, steps: int, length: int, extra: int = 0, before: int = 0) -> Tree:
    """Leaves [steps + extra, E, ...] as [before + length + extra, B, ...]. A short final sequence starts earlier."""
    if length == 1 and not (extra or before):
        return map_tree(lambda leaf: leaf.flatten(0, 1)[None], tree)
    times, _ = _times(steps, length, extra, before)
    return map_tree(lambda leaf: leaf[times.to(leaf.device)].flatten(1, 2), tree)


def _times(steps: int, length: int, extra: int, before: int) -> tuple[Tensor, Tensor]:
    """The times [before + length + extra, S] of one copy's S sequences, and those [S] at which their burn-in ends."""
    starts = torch.arange(0, steps, length).clamp(max=steps - length)
    span = min(before + length, steps)
    return torch.arange(span + extra)[:, None] + (starts - before).clamp(0, steps - span), starts


def with_own_last(obs: ObsBatch, steps: Steps, last: ObsBatch) -> Rollout:
    """A rollout that holds just the `last` observations that its steps point to.

    A GPU would have to stop and tell their number, so there each step gets a row.
    """
    truncating = steps.last_row != NO_LAST
    if not truncating.is_cpu and len(last.alive):
        own_rows = torch.arange(truncating.numel(), device=truncating.device).view_as(truncating)
        own_steps = steps._replace(last_row=torch.where(truncating, own_rows, NO_LAST))
        return Rollout(obs, own_steps, last.at(steps.last_row.flatten().clamp(min=0)))
    if not len(last.alive):
        return Rollout(obs, steps, last)
    renumbered = truncating.flatten().cumsum(0).view_as(truncating) - 1
    own_steps = steps._replace(last_row=torch.where(truncating, renumbered, NO_LAST))
    return Rollout(obs, own_steps, last.at(steps.last_row[truncating]))
