"""A snapshot of the actors' weights, stacked so that choosing actions takes far fewer calls."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convoy.data.batches import concat
from convoy.models.normalisers import INPUT_LIMIT
from convoy.models.policies import Actors
from convoy.models.stacks import Stack, stacked


class FrozenActors:
    """P plain `policies` of one shape."""

    def __init__(self, actors: Actors, policies: slice) -> None:
        members: list[Any] = list(actors)[policies]
        self.policies, self.agents = policies, slice(members[0].span.start, members[-1].span.stop)
        self.stack = Stack([actor.body for actor in members], [actor.head.output for actor in members])
        self.head = members[0].head.side_by_side([actor.head for actor in members])
        bias, ids = self.stack.layers[0][1], self.stack.ids
        self.first_bias = bias if ids is None else bias + ids  # [P, n or 1, width]
        self.moments = None
        if every := [moments for actor in members for moments in actor.normaliser.moments]:
            self.moments = [stacked(getattr(it, part).view(1, -1) for it in every) for part in ("centre", "scale")]

    def act(
        self, obs: Sequence[Tensor], masks: Sequence[Tensor], exploration: float, noise: Tensor | None
    ) -> tuple[Any, Tensor]:
        """From all policies' raw `obs` [E, n, *shape], our P actions [E, n, K + C] and log-probabilities [E, P * n]."""
        own = obs[self.policies]
        num_envs, size = own[0].shape[:2]
        values = (own[0] if len(own) == 1 else stacked(own)).reshape(len(own), num_envs * size, -1).float()
        if self.moments:
            centre, scale = self.moments
            values = (values - centre).div_(scale).clamp_(-INPUT_LIMIT, INPUT_LIMIT)
        bias = self.first_bias if self.stack.ids is None else self.first_bias.repeat(1, num_envs, 1)
        scores = self.stack.on_rows(values, bias)  # [P, E * n, any]
        if len(own) > 1:
            scores = scores.unflatten(1, (num_envs, size)).transpose(0, 1)
        scores = scores.reshape(num_envs, len(own) * size, -1)
        own_noise = noise if noise is None or noise.shape[1] == scores.shape[1] else noise[:, self.agents]
        action, log_prob = self.head.act(scores, concat(masks[self.policies], axis=1), exploration, own_noise)
        return (action,) if len(own) == 1 else action.chunk(len(own), dim=1), log_prob


@torch.no_grad()
def frozen(actors: Actors) -> list[FrozenActors]:
    """All policies, in order; or none, if one of them is more than a plain MLP or pads its observations."""
    if all(actor.plain and actor.normaliser.real_entries is None for actor in actors):
        return [FrozenActors(actors, policies) for policies, _ in actors.runs]
    return []
