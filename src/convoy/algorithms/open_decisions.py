"""Carries the decisions of a turn-based game that a rollout's cut left open into the next rollout.

A decision is open until its agent acts again or ends, since only then is its reward complete. The next rollout
starts with N extra rows: each copy's open decisions in their order, with the rewards between them added up.
"""

import torch

from convoy.algorithms.returns import closed, own_timeline
from convoy.algorithms.rollout import NO_LAST, Rollout, Steps
from convoy.spaces.frames import Frames
from convoy_envs.trees import map_tree


class OpenDecisions:
    def __init__(self) -> None:
        self._rows: tuple[Frames, Steps] | None = None

    def carry_into(self, rollout: Rollout) -> Rollout:
        """`rollout` with the open decisions of the one before in front. Its own are kept for the next."""
        rollout.frames.first[0] = True  # a GRU cannot unroll across the rows that were left out
        # The first rollout gets empty rows, so that all have one length.
        rows = self._rows or _open_rows(rollout, torch.zeros_like(rollout.steps.terminated))
        frames, steps = map_tree(lambda *leaves: torch.cat(leaves), rows, (rollout.frames, rollout.steps))
        rollout = Rollout(frames, steps, rollout.last)
        self._rows = _open_rows(rollout, frames.acting[:-1] & ~closed(own_timeline(rollout)))
        return rollout


def _open_rows(rollout: Rollout, is_open: torch.Tensor) -> tuple[Frames, Steps]:
    """`is_open`: [T, E, N], true at most once for each agent. Returns frames and steps [N, E]."""
    length, copies, agents = is_open.shape
    copy = torch.arange(copies)
    # Agents without an open decision get the time `length`, which is after all rewards.
    time = torch.where(is_open.any(0), is_open.byte().argmax(0), length).T  # [N, E]
    time, agent = time.sort(dim=0, stable=True)
    acting = (agent[..., None] == torch.arange(agents)) & (time < length)[..., None]  # [N, E, N]

    paid_before = torch.nn.functional.pad(rollout.steps.reward.double().cumsum(0), (0, 0, 0, 0, 1, 0))  # [T + 1, E, N]
    until = torch.cat([time[1:], torch.full((1, copies), length)])
    frames = rollout.frames.at(time, copy)._replace(acting=acting, first=torch.ones_like(acting))
    steps = map_tree(lambda leaf: leaf[time.clamp(max=length - 1), copy], rollout.steps)
    return frames, steps._replace(
        reward=(paid_before[until, copy] - paid_before[time, copy]).float(),
        terminated=torch.zeros_like(acting),
        truncated=torch.zeros_like(acting),
        episode_end=torch.zeros_like(time, dtype=torch.bool),
        last_row=torch.full_like(time, NO_LAST),
        carried=torch.ones_like(time, dtype=torch.bool),
    )
