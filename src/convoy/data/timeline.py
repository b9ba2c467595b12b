"""Reads a rollout as decisions and the rewards that follow them.

X is whoever has a value: the N agents or the G teams. Time is discounted once per decision, so in a turn-based
game each agent is discounted over its own turns.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from convoy.data.rollout import Rollout
from convoy.data.teams import Teams


class Timeline(NamedTuple):
    reward: Tensor  # [T, E, X]
    decides: Tensor  # bool [T + 1, E, X] has a value at this observation
    ends: Tensor  # bool [T, E, X] no decision follows this step
    bootstraps: Tensor  # bool [T, E, X] it is truncated, so the next value counts
    handover: Tensor  # bool [T, E, X] what follows this step is another episode's, or another agent's
    idle: Tensor | float = 0.0  # [T, E, X] the time that passes after this step for one who has ended, in decisions


def own_timeline(rollout: Rollout) -> Timeline:
    """Each agent by itself, with its own rewards."""
    obs, steps = rollout.frames, rollout.steps
    ends = steps.terminated | steps.truncated
    arrives = obs.alive[1:] & (ends | ~obs.alive[:-1])
    # For the dead, time passes as for the living: a whole step if all act at once, and a share if they take turns.
    pace = obs.acting[1:].sum(-1, keepdim=True).clamp(min=1) / obs.alive[1:].sum(-1, keepdim=True).clamp(min=1)
    handover = arrives | steps.episode_end[..., None]
    return Timeline(steps.reward, obs.acting, ends, steps.truncated, handover, pace * ~obs.alive[1:])


def team_timeline(rollout: Rollout, teams: Teams) -> Timeline:
    """Each team as one, which decides at every step and lasts as long as the episode."""
    steps = rollout.steps
    reward = teams.total(steps.reward)
    ends = steps.episode_end[..., None].expand_as(reward)
    decides = ~torch.cat([steps.carried, steps.carried[-1:]])[..., None].expand(-1, -1, reward.shape[-1])
    return Timeline(reward, decides, ends, ends & (teams.total(steps.truncated) > 0), ends)


def member_timeline(rollout: Rollout, teams: Teams) -> Timeline:
    """Each agent with its team's rewards.

    Dead agents keep a value, so their last action gets credit for later rewards.
    """
    team = Timeline(*map(teams.spread, team_timeline(rollout, teams)[:-1]))
    watches = ~rollout.frames.alive  # [T + 1, E, N]
    watches[:-1] &= ~rollout.steps.carried[..., None]
    return team._replace(decides=rollout.frames.acting | watches)


def closed(timeline: Timeline) -> Tensor:
    """[T, E, X] whether a decision made at this step has its whole reward within the rollout."""
    closings = (timeline.ends | timeline.decides[1:]).cumsum(0)
    return closings[-1] > torch.cat([torch.zeros_like(closings[:1]), closings[:-1]])
