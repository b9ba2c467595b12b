"""Carries the decisions of a turn-based game that a rollout's cut left open into the next rollout, or sequence.

A decision is open until its agent acts again or ends, since only then is its reward complete. The next rollout
starts with N extra rows: each copy's open decisions in their order, with the rewards between them added up.
"""

import torch

from convoy.data.batches import ObsBatch
from convoy.data.rollout import NO_LAST, Rollout, Steps, join
from convoy.data.timeline import closed, own_timeline
from convoy_envs.trees import map_tree


class OpenDecisions:
    def __init__(self) -> None:
        self._rows: tuple[ObsBatch, Steps] | None = None

    def carry_into(self, rollout: Rollout) -> Rollout:
        """Put the previous rollout's open decisions in front of `rollout`, and keep its own for the next one."""
        rollout = _after(self._rows or _empty_rows(rollout), rollout)  # all have one length, the first too
        self._rows = _left_open(rollout)
        return rollout


def sequences_of_turns(rollout: Rollout, length: int) -> Rollout:
    """As `Rollout.sequences`, but each starts with N rows for the decisions that were open when it began."""
    agents = rollout.frames.alive.shape[-1]
    carried = agents if rollout.steps.carried[:agents].all() else 0
    length = min(length, rollout.length - carried)
    sequences = []
    for start in torch.arange(carried, rollout.length, length).clamp(max=rollout.length - length).tolist():
        rows = _left_open(_stretch(rollout, 0, start)) if start else _empty_rows(rollout)
        sequence = _after(rows, _stretch(rollout, start, start + length))
        sequences.append(sequence.columns(torch.arange(rollout.num_envs)))  # with just its own `last` observations
    return join(sequences)


def _stretch(rollout: Rollout, start: int, stop: int) -> Rollout:
    steps = map_tree(lambda leaf: leaf[start:stop], rollout.steps)
    return Rollout(rollout.frames.at(slice(start, stop + 1)), steps, rollout.last)


def _after(rows: tuple[ObsBatch, Steps], rollout: Rollout) -> Rollout:
    obs, steps = map_tree(lambda *leaves: torch.cat(leaves), rows, (rollout.frames, rollout.steps))
    obs.first[len(rows[1].carried)] = True  # a GRU cannot unroll across the rows that were left out
    return Rollout(obs, steps, rollout.last)


def _empty_rows(rollout: Rollout) -> tuple[ObsBatch, Steps]:
    return _open_rows(rollout, torch.zeros_like(rollout.steps.terminated))


def _left_open(rollout: Rollout) -> tuple[ObsBatch, Steps]:
    return _open_rows(rollout, rollout.frames.acting[:-1] & ~closed(own_timeline(rollout)))


def _open_rows(rollout: Rollout, is_open: torch.Tensor) -> tuple[ObsBatch, Steps]:
    """`is_open`: [T, E, N], true at most once for each agent. Returns observations and steps [N, E]."""
    length, num_envs, agents = is_open.shape
    env_id = torch.arange(num_envs, device=is_open.device)
    # Agents without an open decision get the time `length`, which is after all rewards.
    time = torch.where(is_open.any(0), is_open.byte().argmax(0), length).T  # [N, E]
    time, agent = time.sort(dim=0, stable=True)
    acting = (agent[..., None] == torch.arange(agents, device=is_open.device)) & (time < length)[..., None]  # [N, E, N]

    paid_before = torch.nn.functional.pad(rollout.steps.reward.double().cumsum(0), (0, 0, 0, 0, 1, 0))  # [T + 1, E, N]
    until = torch.cat([time[1:], time.new_full((1, num_envs), length)])
    obs = rollout.frames.at(time, env_id)._replace(acting=acting, first=torch.ones_like(acting))
    steps = map_tree(lambda leaf: leaf[time.clamp(max=length - 1), env_id], rollout.steps)
    return obs, steps._replace(
        reward=(paid_before[until, env_id] - paid_before[time, env_id]).float(),
        terminated=torch.zeros_like(acting),
        truncated=torch.zeros_like(acting),
        episode_end=torch.zeros_like(time, dtype=torch.bool),
        last_row=torch.full_like(time, NO_LAST),
        carried=torch.ones_like(time, dtype=torch.bool),
    )
