"""Running means and deviations, of observations, states, returns and rewards."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from convoy.config.schema import ModelConfig
from convoy.data.layout import PolicyLayout
from convoy.data.observations import is_image
from convoy_envs.trees import Tree, leaf_at, leaf_spaces, map_space

SumOverLearners = Callable[[Tensor], Tensor]

INPUT_LIMIT = 10.0  # deviations; a feature that has hardly varied so far must not swamp the others
_ROWS_AT_ONCE = 2**22  # numbers; bounds the float64 copies


class RunningMeanStd(nn.Module):
    """The mean and deviation of each entry over all values so far; 0 and 1 before the first.

    An entry whose variance is at most `least_variance` counts as constant, and keeps a deviation of 1.
    With a `memory`, all earlier values together weigh at most that many times as much as an update's.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    centre: Tensor  # float32 forms of the above, for use
    scale: Tensor

    def __init__(self, shape: tuple[int, ...] = (), least_variance: float = 1e-16, memory: float | None = None) -> None:
        super().__init__()
        self.least_variance, self.memory = least_variance, memory
        for name in ("count", "mean", "variance"):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("centre", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    @torch.no_grad()
    def update(self, values: Tensor, real: Tensor, over_learners: SumOverLearners) -> None:
        """Take in `values` [B, *shape] where `real`, which broadcasts to them from [B, ...]."""
        sums = self.mean.new_zeros((3, *self.mean.shape))
        rows = max(1, _ROWS_AT_ONCE // max(1, self.mean.numel()))
        for chunk, counted in zip(values.split(rows), real.split(rows), strict=True):
            # Measured from the old mean, so that a large offset costs no precision.
            offset = chunk.to(torch.float64, copy=True).sub_(self.mean).masked_fill_(~counted, 0.0)
            sums += torch.stack([counted.sum(0).expand_as(self.mean), offset.sum(0), offset.mul_(offset).sum(0)])
        sums = over_learners(sums)
        added, total, squares = torch.where(sums.float().isfinite().all(), sums, 0.0)  # the loss will name the term
        if self.memory is not None:
            self.count.copy_(torch.where(added > 0, self.count.minimum(self.memory * added), self.count))
        count = self.count + added
        shift = total / count.clamp(min=1)
        self.variance.copy_(((self.variance * self.count + squares) / count.clamp(min=1) - shift.square()).clamp(min=0))
        self.mean += shift
        self.count.copy_(count)
        self.centre.copy_(self.mean)
        self.scale.copy_(torch.where(self.varies, self.variance.sqrt(), 1.0))

    @property
    def varies(self) -> Tensor:
        return self.variance > self.least_variance

    def forward(self, values: Tensor) -> Tensor:
        return (values.float() - self.centre) / self.scale

    def restore(self, normalised: Tensor) -> Tensor:
        return normalised * self.scale + self.centre


class ObservationNormaliser(nn.Module):
    """Standardises every Box of a policy's observations but images. The structure stays as it is."""

    real_entries: Tensor | None

    def __init__(self, policy: PolicyLayout, model: ModelConfig) -> None:
        super().__init__()
        self.space = policy.observation_space
        boxes = {
            path: leaf.shape
            for path, leaf in leaf_spaces(self.space)
            if model.normalise_observations and isinstance(leaf, spaces.Box) and not is_image(leaf, model.images)
        }
        self.paths = list(boxes)
        self.moments = nn.ModuleList(RunningMeanStd(shape) for shape in boxes.values())
        real = None if policy.real_entries is None else torch.from_numpy(policy.real_entries)
        self.register_buffer("real_entries", real, persistent=False)  # [n, *shape]

    def update(self, obs: Tree, present: Tensor, over_learners: SumOverLearners) -> None:
        """Take in the observations [T, E, n, ...] of the agents that are `present` [T, E, n]."""
        for path, moments in zip(self.paths, self.moments, strict=True):
            values = leaf_at(obs, path)
            real = present.reshape(*present.shape, *[1] * (values.ndim - 3))
            real = real if self.real_entries is None else real & self.real_entries
            moments.update(values.flatten(0, 2), real.flatten(0, 2), over_learners)  # type: ignore[operator]

    def forward(self, obs: Tree) -> Tree:
        by_path = dict(zip(self.paths, self.moments, strict=True))
        paths = (path for path, _ in leaf_spaces(self.space))

        def normalised(_: Any) -> Tensor:
            values = leaf_at(obs, path := next(paths))
            if path in by_path:
                values = by_path[path](values).clamp(-INPUT_LIMIT, INPUT_LIMIT)
            return values if self.real_entries is None else values.masked_fill(~self.real_entries, 0)

        return map_space(normalised, self.space)
