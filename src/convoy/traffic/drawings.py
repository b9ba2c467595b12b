"""The shapes of maps and timing diagrams, which the pages draw as SVG."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from convoy.traffic.findings import POLICY, Cells, Evaluation
from convoy_envs.sumo.control.audit import Log

WIDTH, MARGIN, MOST_HEIGHT = 900, 30, 700  # of the map
LABEL_GAP, LINE_HEIGHT = 70, 13
SCALE_METERS = (10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
FULL_COLOUR = 20.0  # seconds a vehicle of gain or loss
GAIN, SAME, LOSS = np.array([(33, 102, 172), (200, 200, 200), (214, 96, 30)])  # told apart without red and green
COLOURS = {"G": "#1a9641", "g": "#8fd19e", "y": "#f5c518", "Y": "#f5c518", "u": "#f08c00"}
RED = "#f3c4c0"


class Road(NamedTuple):
    points: str
    colour: str
    caption: str
    width: float = 6


class Map(NamedTuple):
    height: int
    roads: list[Road]
    signals: list[tuple[Any, ...]]  # label, caption, x and y
    streets: list[tuple[Any, ...]]  # name, x, y and the angle in degrees
    scale: tuple[int, float]  # a round number of metres, and its length


class Band(NamedTuple):
    """Lights that switch together."""

    lights: str
    caption: str
    spans: list[tuple[float, float, str]]  # start and length as shares of the diagram, and colour


class Frame:
    """Fits points, [points, 2] in metres with north up, into a map."""

    def __init__(self, points: np.ndarray) -> None:
        extent = np.ptp(points, axis=0).clip(min=1)
        self._scale = min((WIDTH - 2 * MARGIN) / extent[0], (MOST_HEIGHT - 2 * MARGIN) / extent[1])
        self._height, self._centre = round(extent[1] * self._scale) + 2 * MARGIN, points.min(0) + extent / 2

    def pixels(self, points: Any) -> np.ndarray:
        return (np.array(points) - self._centre) * (self._scale, -self._scale) + (WIDTH / 2, self._height / 2)

    def map(self, roads: list[Road], signals: list[tuple[Any, ...]], named: list[tuple[str, np.ndarray]]) -> Map:
        """`named` has the streets, with their shapes in pixels."""
        meters = max((it for it in SCALE_METERS if it * self._scale <= WIDTH / 4), default=SCALE_METERS[0])
        scale = meters, round(meters * self._scale)
        return Map(self._height + MARGIN, roads, list(_apart(signals)), list(_street_labels(named)), scale)


def line_beside(shape: np.ndarray, pixels: float = 3) -> str:
    """To the right of its road, so that the two directions lie side by side."""
    heading = (shape[-1] - shape[0]) / max(float(np.hypot(*(shape[-1] - shape[0]))), 1e-9)
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in shape + pixels * np.array([-heading[1], heading[0]]))


def gain_map(evaluation: Evaluation, baseline: str) -> Map:
    """Each approach, by the policy's delay less the baseline's."""
    approaches = evaluation.episodes[POLICY][0]["approaches"].items()
    # An approach's first shape ends at its stop line, and the others lead to that one.
    shapes = {(edge, part): np.array(shape) for edge, it in approaches for part, shape in enumerate(it["shapes"])}
    frame = Frame(np.concatenate(list(shapes.values())))
    pixels = {key: frame.pixels(shape) for key, shape in shapes.items()}
    roads = []
    for (edge, _), shape in pixels.items():
        ours, theirs = (evaluation.of_approaches([edge], evaluation.episodes[name]) for name in (POLICY, baseline))
        change, caption = _change(ours, theirs)
        red, green, blue = SAME + ((LOSS if change > 0 else GAIN) - SAME) * min(abs(change) / FULL_COLOUR, 1)
        colour = f"rgb({red:.0f},{green:.0f},{blue:.0f})"
        roads.append(Road(line_beside(shape), colour, f"{evaluation.street(edge)} {edge}: {caption}".strip()))
    ends = {name: [pixels[edge, 0][-1] for edge in it["approaches"]] for name, it in evaluation.signals.items()}
    signals = [(number, name, *np.mean(ends[name], axis=0).round().tolist()) for number, name in enumerate(ends, 1)]
    return frame.map(roads, signals, [(evaluation.street(edge), it) for (edge, part), it in pixels.items() if not part])


def _change(ours: Cells, theirs: Cells) -> tuple[float, str]:
    """Less delay is no gain where fewer vehicles have got there."""
    if not (isinstance(delay := ours["delay, s"], float) and isinstance(other := theirs["delay, s"], float)):
        return 0.0, "no traffic"
    gainer, loser = (ours, theirs) if delay < other else (theirs, ours)
    if float(gainer["held up elsewhere"] or 0) > float(loser["held up elsewhere"] or 0):
        return 0.0, f"not comparable, with {ours['vehicles']} vehicles against {theirs['vehicles']}"
    return delay - other, f"{delay - other:+.1f} s a vehicle"


def _apart(signals: list[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """From the top. A label that would cover another moves down."""
    placed: list[tuple[float, float]] = []
    for name, caption, x, y in sorted(signals, key=lambda it: it[3]):
        y = max([y, *(below + LINE_HEIGHT for beside, below in placed if abs(beside - x) < 9 * len(str(name)))])
        placed.append((x, y))
        yield name, caption, x, y


def _street_labels(named: list[tuple[str, np.ndarray]]) -> Iterator[tuple[str, int, int, int]]:
    """Each name once, along its longest approach, and apart from the others."""
    placed: dict[str, np.ndarray] = {}
    for name, shape in sorted(named, key=lambda it: -np.hypot(*(it[1][-1] - it[1][0]))):
        middle, (across, down) = (shape[0] + shape[-1]) / 2, shape[-1] - shape[0]
        if name and name not in placed and all(np.hypot(*(middle - it)) > LABEL_GAP for it in placed.values()):
            placed[name] = middle
            yield (
                name,
                round(middle[0]),
                round(middle[1]),
                round((np.degrees(np.arctan2(down, across)) + 90) % 180 - 90),
            )


def timing_diagram(signal: dict[str, Any]) -> list[Band]:
    """Of a signal as an evaluation has recorded it."""
    begin, end, log = (signal["diagram"][key] for key in ("begin", "end", "states"))
    bands = []
    for lights in groups_of(log):
        caption = "; ".join(f"{light}: {signal['lights'].get(str(light), 'unused')}" for light in lights)
        bands.append(Band(" ".join(map(str, lights)), caption, coloured(log, lights[0], begin, end)))
    return bands


def groups_of(log: Log) -> list[list[int]]:
    """The lights that switch together."""
    together: dict[tuple[str, ...], list[int]] = {}
    for light, colours in enumerate(zip(*(state for _, state in log), strict=True)):
        together.setdefault(colours, []).append(light)
    return list(together.values())


def coloured(log: Log, light: int, begin: float, end: float) -> list[tuple[float, float, str]]:
    """The spans of a light's `Band`."""
    times = [(min(max(time, begin), end) - begin) / max(end - begin, 1) for time, _ in log] + [1.0]
    spans, index = [], 0
    for colour, same in groupby(state[light] for _, state in log):
        start, index = times[index], index + len(list(same))
        spans.append((start, times[index] - start, COLOURS.get(colour, RED)))
    return spans
