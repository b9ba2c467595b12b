"""Finds the turn or the link that a row of counts is about. Every cell that the row gives has to fit it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import TypeAlias

from convoy.traffic.streets import COMPASS, Arm, Movement, Streets, street_of
from convoy_envs.refusal import Refusal, suggest

Place: TypeAlias = tuple[str, ...]  # a link's edge, or the two edges of a turn
Fit: TypeAlias = Callable[[Movement], int]  # 0 for not at all; of those that fit, only the best count
COLUMNS = ("junction", "from edge", "to edge", "from", "to", "direction", "turn")
MOST_LISTED = 8
_SPELLINGS = {"st": "street", "rd": "road", "ave": "avenue", "av": "avenue", "blvd": "boulevard", "dr": "drive"}
_TURNS = {
    "left": "left|l|left turn|links",
    "through": "through|thru|t|straight|straight on|ahead|geradeaus|gerade",
    "right": "right|r|right turn|rechts",
    "u-turn": "u turn|u|uturn|wenden|wender",
}
_SIDES = ("n nord", "ne nordost", "e ost", "se suedost", "s sued", "sw suedwest", "w", "nw nordwest")
SIDES = {word: 45 * index for index, name in enumerate(COMPASS) for word in (name, *_SIDES[index].split())}
# Northbound traffic comes from the south.
HEADINGS = {word: SIDES[it] for it in COMPASS[::2] for word in (f"{it}bound", f"{it[0]}b")}


@cache
def words_of(text: str) -> tuple[str, ...]:
    """The same for the usual spellings of a name."""
    plain = (
        unicodedata.normalize("NFKC", text)
        .casefold()
        .translate({ord(a): b for a, b in zip("äöü", ("ae", "oe", "ue"), strict=True)})
    )
    plain = "".join(it for it in unicodedata.normalize("NFKD", plain) if not unicodedata.combining(it))
    words = re.findall(
        r"[^\W_]+", re.sub(r"str\b", "strasse", re.sub(r"\b(north|south)[ -](east|west)\b", r"\1\2", plain))
    )
    return tuple(_SPELLINGS.get(word, word) for word in words)


def key_of(text: str) -> str:
    return "".join(words_of(text))


TURNS = {key_of(word): turn for turn, words in _TURNS.items() for word in words.split("|")}


class Places:
    def __init__(self, streets: Streets) -> None:
        self._streets = streets
        self._movements = [it for it in streets.movements if it.for_cars]
        self._at = {node: set(map(key_of, streets.at(node))) for node in {it.node for it in self._movements}}
        self._by_edges = {edges: it for edges, it in streets.turns.items() if it.for_cars}
        self._by_source = {it.source.edge: it for it in self._movements}
        self._found: dict[tuple[str, ...], Place] = {}

    def has(self, place: Place) -> bool:
        return place in self._by_edges if len(place) > 1 else place[0] in self._streets.car_edges

    def find(self, cells: Mapping[str, str]) -> Place:
        """`cells` has the text in each of `COLUMNS`."""
        if (key := tuple(cells[column] for column in COLUMNS)) not in self._found:
            self._found[key] = self._find(cells)
        return self._found[key]

    def in_words(self, place: Place) -> tuple[str, str, str]:
        """Its junction, from where, and to where."""
        if not (movement := self._by_edges.get((place[0], place[-1])) or self._by_source.get(place[0])):
            return "", street_of(self._streets.net.getEdge(place[0])), ""
        return self._name(movement.node), str(movement.source), str(movement.target) if len(place) > 1 else ""

    def _find(self, cells: Mapping[str, str]) -> Place:
        given = [column for column in COLUMNS if cells[column]]
        if not ({"from", "from edge"} & set(given) or key_of(cells["direction"]) in HEADINGS):
            raise Refusal("it does not say where the traffic comes from. Fill in from, in every row.")
        if given == ["from edge"] and self.has(place := (cells["from edge"],)):  # it may end at no junction
            return place
        fitting = self._movements
        for column in given:
            fits = list(map(self._fit(column, cells[column]), fitting))
            if not (best := max(fits, default=0)):
                where = " there" * (fitting is not self._movements)
                raise Refusal(
                    f"nothing{where} fits {column} {cells[column]!r}. {self._advice(column, cells[column], fitting)}"
                )
            fitting = [movement for movement, fit in zip(fitting, fits, strict=True) if fit == best]
        is_turn = bool(
            cells["to"] or cells["to edge"] or {key_of(cells["turn"]), key_of(cells["direction"])} & TURNS.keys()
        )
        places = list(dict.fromkeys((it.source.edge, it.target.edge)[: 1 + is_turn] for it in fitting))
        if len(places) > 1:
            options = [", ".join([*filter(None, self.in_words(it)), f"edge {' to '.join(it)}"]) for it in places]
            raise Refusal(
                f"it could mean {len(places)} places: {_listed(options, '; ')}. "
                "Add the junction, the side as in 'Main Street (north)', the turn, or the edges."
            )
        return places[0]

    def _fit(self, column: str, text: str) -> Fit:
        if column == "junction":
            return self._of_junction(text)
        if column in ("direction", "turn"):
            if (key := key_of(text)) in HEADINGS:
                return lambda it: _faces(it.source, HEADINGS[key] + 180)
            return lambda it: TURNS.get(key) == it.turn
        is_source, fit = column.startswith("from"), _of_id if column.endswith("edge") else _of_arm
        return lambda it: fit(it.source if is_source else it.target, text, is_source)

    def _of_junction(self, text: str) -> Fit:
        """By its name in the picture, its id, or streets that meet there."""
        streets = set(map(key_of, re.split(r"[/&+@,]|\s(?:and|und|at|x|-)\s", text, flags=re.IGNORECASE)))
        fits: dict[str, int] = defaultdict(int)
        for node, own in self._at.items():
            name = self._streets.names.get(node, "")
            ways = streets <= own, node.casefold() == text.casefold(), key_of(name) == key_of(text), name == text
            fits[node] = max(rank * way for rank, way in enumerate(ways, 1))
        return lambda it: fits[it.node]

    def _advice(self, column: str, text: str, movements: Sequence[Movement]) -> str:
        if column == "junction":
            names = (" / ".join(self._streets.at(node)) for node in self._streets.names)
            options = [*self._streets.names.values(), *filter(None, names)]
        elif column in ("direction", "turn"):
            options = [*(it.turn for it in movements), *(f"{it}bound" for it in COMPASS[::2] if column == "direction")]
        else:
            arms = [it.source if column.startswith("from") else it.target for it in movements]
            options = [arm.edge if column.endswith("edge") else str(arm) for arm in arms]
        if len(options := list(dict.fromkeys(options))) <= MOST_LISTED:
            return f"Choose from: {_listed(options, ', ')}."
        advice = suggest(text, options)
        return advice if advice.endswith("?") else "Leave out COUNTS to get a picture and a sheet with the names."

    def _name(self, node: str) -> str:
        return self._streets.names.get(node) or " / ".join(self._streets.at(node)) or node


def _of_id(arm: Arm, text: str, _is_source: bool) -> int:
    return (arm.edge == text) + (arm.edge.casefold() == text.casefold())


def _of_arm(arm: Arm, text: str, is_source: bool) -> int:
    """A street, a side, both, or an edge's id."""
    if not (words := words_of(text)):
        return 0
    street = key_of(arm.street)
    fits = [4 * (street == "".join(words)), 3 * bool(_of_id(arm, text, is_source))]
    for side, name in ((words[-1], words[:-1]), (words[0], words[1:])):
        if "".join(name) in ("", street):
            fits.append(_faces(arm, SIDES[side]) if side in SIDES else 0)
            fits.append(_faces(arm, HEADINGS[side] + 180 * is_source) if side in HEADINGS else 0)
    return max(fits)


def _faces(arm: Arm, bearing: float) -> int:
    """2 if that is its side, and 1 if it is near: people call an arm to the north-northeast the northern one."""
    return (SIDES[arm.side] == bearing % 360) + (abs((arm.bearing - bearing + 180) % 360 - 180) < 45)


def _listed(options: Iterable[str], separator: str) -> str:
    first = list(options)
    return separator.join(first[:MOST_LISTED]) + f"{separator}and more" * (len(first) > MOST_LISTED)
