"""A small canvas for rendering, in an environment's own coordinates."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Colour: TypeAlias = tuple[int, int, int]

PAPER: Colour = (248, 247, 243)
INK: Colour = (45, 48, 56)
GREY: Colour = (200, 200, 200)
# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE: Colour = (0, 114, 178)
ORANGE: Colour = (230, 159, 0)
GREEN: Colour = (0, 158, 115)
RED: Colour = (213, 94, 0)
AGENT_COLOURS = (BLUE, ORANGE, GREEN, RED)


class Canvas:
    """An image of `width` by `height` units, at `scale` pixels a unit. Points are (x, y) from the top left."""

    def __init__(self, width: float, height: float, scale: float) -> None:
        self._scale = scale
        self.pixels: NDArray[np.uint8] = np.full((round(height * scale), round(width * scale), 3), PAPER, np.uint8)

    def grid(self, colour: Colour) -> None:
        """Lines of one pixel between the unit cells. The scale must be a whole number."""
        step = int(self._scale)
        self.pixels[step::step] = self.pixels[:, step::step] = colour

    def box(self, corner: ArrayLike, size: ArrayLike, colour: Colour) -> None:
        self._window(np.asarray(corner), np.add(corner, size))[0][:] = colour

    def disc(self, centre: ArrayLike, radius: float, colour: Colour, hole: float = 0.0) -> None:
        """A disc, or with the radius of a `hole` a ring."""
        window, points = self._window(np.subtract(centre, radius), np.add(centre, radius))
        distance = np.linalg.norm(points - np.asarray(centre), axis=-1)
        window[(hole <= distance) & (distance <= radius)] = colour

    def line(self, start: ArrayLike, end: ArrayLike, width: float, colour: Colour) -> None:
        window, points = self._window(np.minimum(start, end) - width, np.maximum(start, end) + width)
        span, offsets = np.subtract(end, start), points - np.asarray(start)
        along = (offsets @ span / max(span @ span, 1e-12)).clip(0, 1)
        window[np.linalg.norm(offsets - along[..., None] * span, axis=-1) <= width / 2] = colour

    def _window(self, low: NDArray[np.floating], high: NDArray[np.floating]) -> tuple[NDArray[np.uint8], NDArray]:
        """The pixels between two corners, [h, w, 3], and the point at the middle of each, [h, w, 2]."""
        corners = np.rint(np.array([low, high]) * self._scale).astype(int)
        (left, top), (right, bottom) = corners.clip(0, self.pixels.shape[1::-1])
        indices = np.stack(np.meshgrid(np.arange(left, right), np.arange(top, bottom)), axis=-1)
        return self.pixels[top:bottom, left:right], (indices + 0.5) / self._scale
