"""Where a random town's junctions lie, and which roads join them: a bent grid, with the irregularities of real ones."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice, pairwise, product
from string import ascii_uppercase

import numpy as np
from numpy.random import Generator

SHORTEST_LINK = 20.0  # metres between two signals, beyond their widths
ROW, COLUMN, SIDE = "row", "column", "side"  # how the names of streets begin


@dataclass
class Layout:
    places: dict[str, np.ndarray] = field(default_factory=dict)  # by node, [2]
    signal_of: dict[str, str] = field(default_factory=dict)  # by node; those of a joined junction share one
    roads: dict[tuple[str, str], str] = field(default_factory=dict)  # the street of each, from a node to another

    def meters(self, start: str, end: str) -> float:
        return float(np.linalg.norm(self.places[end] - self.places[start]))

    def link(self, one: str, other: str, street: str) -> None:
        self.roads[one, other] = self.roads[other, one] = street


def grid(random: Generator, signals: int, widest: float, is_one_way: bool) -> Layout:
    """B3 is the signal in the second column and the fourth row. A prime number of signals makes a corridor."""
    divisors = [rows for rows in range(1, math.isqrt(signals) + 1) if signals % rows == 0]
    rows = int(random.choice(divisors + divisors[1:])) if signals < 25 else divisors[-1]
    columns, shortest = signals // rows, SHORTEST_LINK + 2 * widest
    letters = product(ascii_uppercase, repeat=math.ceil(math.log(columns + 0.5, 26)))
    names = [[f"{''.join(it)}{row}" for row in range(rows)] for it in islice(letters, columns)]
    xs, ys = (_positions(random, count, shortest) for count in (columns, rows))
    layout, bend = Layout(), random.choice([0.0, 0.05, 0.08]) * min(np.diff(xs).min(), np.diff(ys).min())
    layout.signal_of = {name: name for column in names for name in column}
    at = [["", *(f"west{it}" for it in range(rows)), ""]]  # the nodes, by column and row, with the town's edges
    at += [[f"south{column}", *own, f"north{column}"] for column, own in enumerate(names)]
    at += [["", *(f"east{it}" for it in range(rows)), ""]]
    lines = {f"{ROW}{row}": [(x, row + 1) for x in range(len(xs))] for row in range(rows)}
    lines |= {f"{COLUMN}{column}": [(column + 1, y) for y in range(len(ys))] for column in range(columns)}
    for number, (street, cells) in enumerate(lines.items()):
        layout.places |= {at[x][y]: random.normal((xs[x], ys[y]), bend) for x, y in cells}
        for way in ((-1) ** number,) if is_one_way else (1, -1):
            layout.roads |= dict.fromkeys(pairwise(at[x][y] for x, y in cells[::way]), street)
    return layout


def _positions(random: Generator, signals: int, shortest: float) -> np.ndarray:
    """[signals + 2] along one axis, with the town's edges."""
    usual = np.exp(random.uniform(np.log(1.5 * shortest), np.log(400)))
    gaps = np.maximum(usual * random.lognormal(0, random.choice([0, 0.3, 0.6]), signals - 1), shortest)
    first, last = random.uniform(90, 350, 2)
    return np.cumsum([0, first, *np.minimum(gaps, 600), last])


def vary_arms(layout: Layout, random: Generator) -> None:
    """Some junctions of a two-way town lose an arm, and some gain a fifth."""
    arms, tees = Counter(start for start, _ in layout.roads), random.uniform(0, 0.35)
    for link, street in [it for it in layout.roads.items() if it[0][0] < it[0][1]]:
        # The rows and the first column stay whole, which keeps the town connected.
        is_spare = min(arms[node] for node in link) == 1 or (street.startswith(COLUMN) and street != f"{COLUMN}0")
        if is_spare and 3 not in (arms[node] for node in link) and random.random() < tees:
            del layout.roads[link], layout.roads[link[::-1]]
            arms.subtract(link)
    for node in layout.signal_of:
        if arms[node] == 4 and random.random() < 0.06:
            angle, name = np.pi / 4 + np.pi / 2 * random.integers(4), f"fifth{node}"
            layout.places[name] = layout.places[node] + random.uniform(90, 150) * np.array(
                [np.cos(angle), np.sin(angle)]
            )
            layout.link(name, node, name)


def add_side_streets(layout: Layout, random: Generator, narrow: set[str]) -> None:
    """They meet the `narrow` streets between the signals, and give way there."""
    chance = random.choice([0, 0, 0.25, 0.5])
    for start, end in sorted({(min(road), max(road)) for road, street in layout.roads.items() if street in narrow}):
        if (meters := layout.meters(start, end)) > 130 and random.random() < chance:
            node, step = f"{start}x{end}", (layout.places[end] - layout.places[start]) / meters
            layout.places[node] = layout.places[start] + random.uniform(50, meters - 50) * step
            layout.places[side := SIDE + node] = layout.places[node] + random.choice([-60, 60]) * step[::-1] * (1, -1)
            for one, other in ((start, end), (end, start)):
                if street := layout.roads.pop((one, other), None):
                    layout.roads[one, node] = layout.roads[node, other] = street
            layout.link(side, node, side)


def join_junctions(layout: Layout, random: Generator, widest: float, drives_left: bool) -> None:
    """Some signals get two junctions, with lights between them: a dual carriageway's, or a staggered crossroads'."""
    chance, places = random.choice([0, 0.4, 0.8]), layout.places
    for node in list(layout.signal_of):
        own = {road: street for road, street in layout.roads.items() if node in road}
        far_end = {road: road[road[0] == node] for road in own}
        east = [it for it, street in own.items() if street.startswith(ROW) and places[far_end[it]][0] > places[node][0]]
        across = [road for road, street in own.items() if street.startswith(COLUMN)]
        gap = widest + random.uniform(8, 30)
        has_room = len(own) == 8 and len(across) == 4 and east and layout.meters(*east[0]) > gap + 2 * widest + 30
        if not has_room or random.random() >= chance:
            continue
        if random.random() < 0.6:
            moved = [(start, end) for start, end in across if (places[end][1] > places[start][1]) != drives_left]
        else:
            moved = [road for road in across if places[far_end[road]][1] > places[node][1]]
        places[twin := f"{node}b"], layout.signal_of[twin] = places[node] + (gap, 0), node
        for start, end in (*east, *moved):
            layout.roads[(twin, end) if start == node else (start, twin)] = layout.roads.pop((start, end))
        layout.link(node, twin, own[east[0]])
