"""The built-in encoder: any observation to one vector."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from convoy.config.schema import ModelConfig
from convoy.data.observations import Flattening, channels_first, image_shape, is_image
from convoy.models.layers import ReLU, linear, orthogonal
from convoy_envs.trees import Tree, leaf_at, leaf_spaces


class Encoder(nn.Module):
    """Joins an observation's parts, flattened or through a CNN, and projects them to `width` numbers.

    Your own encoder takes the same three arguments, then its YAML keys.
    """

    def __init__(self, space: Space[Any], width: int, model: ModelConfig) -> None:
        super().__init__()
        self.paths = [path for path, _ in leaf_spaces(space)]
        parts = [CNN(leaf) if is_image(leaf, model.images) else Flat(leaf) for _, leaf in leaf_spaces(space)]
        self.parts = nn.ModuleList(parts)
        self.project = linear(sum(part.size for part in parts), width)

    def forward(self, obs: Tree) -> Tensor:
        """Leaves [B, *shape] to [B, width]. Boxes arrive normalised; images and choices as they were observed."""
        features = [part(leaf_at(obs, path)) for part, path in zip(self.parts, self.paths, strict=True)]
        return self.project(features[0] if len(features) == 1 else torch.cat(features, dim=1))


class Flat(nn.Module):
    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.space = space
        self.size, self._flatten = spaces.flatdim(space), Flattening(space)

    def forward(self, values: Tensor) -> Tensor:
        return self._flatten(values)


class CNN(nn.Module):
    """Convolutions that shrink each side of an image until it is at most 8 long, whatever its size."""

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.channels_first = channels_first(space)
        self.divisor = float(space.high.max()) if space.dtype == np.uint8 or 1 < space.high.max() <= 255 else 1.0
        channels, *sides = image_shape(space)
        layers: list[nn.Module] = []
        while not layers or max(sides) > 8:
            high, wide = (4 if side > 48 else 2 if side > 8 else 1 for side in sides)  # strides
            filters = min(16 * 2 ** (len(layers) // 2), 64)
            kernel = (high + 2, wide + 2)  # a stride and one pixel on each side
            layers += [orthogonal(nn.Conv2d(channels, filters, kernel, (high, wide), padding=1)), ReLU()]
            channels, sides = filters, [sides[0] // high, sides[1] // wide]
        self.layers = nn.Sequential(*layers, nn.Flatten())
        self.size = channels * sides[0] * sides[1]

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim == 3:
            images = images[:, None]
        elif not self.channels_first:
            images = images.permute(0, 3, 1, 2)
        return self.layers(images.float() / max(self.divisor, 1.0))  # from [B, channels, height, width]
