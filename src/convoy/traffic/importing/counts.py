"""Reads traffic counts from a sheet or from SUMO's edge data, and checks that they can be simulated."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from convoy.traffic.importing.cells import DAY, clock, date_in, number_in, period_in, second_in, text_of
from convoy.traffic.importing.places import COLUMNS, Place, Places, words_of
from convoy.traffic.importing.tables import MOST_BYTES, Row, rows_in
from convoy.traffic.streets import Streets
from convoy_envs.refusal import Refusal
from convoy_envs.sumo.scenario.files import read_xml
from convoy_envs.sumo.scenario.window import HOUR, seconds_in

MOST_A_LANE = 3000  # vehicles an hour, far beyond what a lane carries
SHORTEST_INTERVAL = 60
MOST_PLACES = 5000  # routeSampler builds a dense table of places by routes
NOT_COUNTED = ("", "na", "nan", "null", "none")
TOTALS = ("total", "totals", "subtotal", "sum", "summe", "gesamt")


class Count(NamedTuple):
    place: Place
    begin: int
    end: int
    vehicles: float
    source: str  # for messages


def read_counts(file: Path, streets: Streets, hours: str | None) -> tuple[list[Count], list[str]]:
    """Sorted by place and time, with notes on what is left out."""
    try:
        if file.stat().st_size > MOST_BYTES:
            raise Refusal(f"{file} is over {MOST_BYTES >> 20} MiB. Keep only the period that you want to simulate.")
        is_xml = file.name.lower().endswith((".xml", ".xml.gz"))
        counts, notes = (_from_edge_data if is_xml else _from_sheet)(file, Places(streets))
    except OSError as error:
        raise Refusal(f"Cannot read the counts {file}: {error.strerror or error}.") from None
    if hours:
        if not (period := period_in(hours)):
            raise Refusal(f"--hours {hours} is no period. Write it as in 7:00-9:00.")
        begin, end = period[0], period[1] or DAY
        touching = [it for it in counts if begin < it.end and it.begin < end]
        counts = [it for it in touching if begin <= it.begin and it.end <= end]
        if len(counts) < len(touching):
            notes.append(f"{len(touching) - len(counts)} counts reach beyond {hours}, and are not used.")
    if not any(round(it.vehicles) for it in counts):
        raise Refusal(
            f"{file} counts no vehicle{f' wholly within {hours}' if hours else '. Fill in the column count'}."
        )
    counts.sort(key=lambda it: it[:3])
    _check(counts, streets)
    return counts, notes + _notes_on_the_period(counts)


def _from_sheet(file: Path, places: Places) -> tuple[list[Count], list[str]]:
    rows, notes = rows_in(file)
    by_place: dict[tuple[str, ...], list[Row]] = defaultdict(list)  # as it is written
    for row in rows:
        by_place[tuple(text_of(row.cells.get(column)) for column in COLUMNS)].append(row)
    counts, totals = [], 0
    for texts, own in by_place.items():
        step = cache(partial(_step, own))
        for row in own:
            if text_of(row.cells["count"]).casefold().replace("/", "") in NOT_COUNTED:
                continue
            if any(word in TOTALS for cell in row.cells.values() for word in words_of(text_of(cell))):
                totals += 1
                continue
            with _naming(row.name):
                place, (begin, end) = places.find(dict(zip(COLUMNS, texts, strict=True))), _interval(row)
                end = begin + step() if end is None else end
                vehicles = number_in(row.cells["count"]) * ((end - begin) / HOUR if row.is_hourly else 1)
                counts.append(Count(place, begin, end, vehicles, row.name))
    return counts, notes + [f"{totals} rows of totals are not used."] * bool(totals)


def _step(rows: Sequence[Row]) -> int:
    """From one of a place's rows to its next, whether they have counts or not."""
    begins = sorted({second_in(cell, row.in_seconds) for row in rows if text_of(cell := row.cells["begin"])})
    if (step := min((second - first for first, second in pairwise(begins)), default=DAY)) > HOUR:
        raise Refusal("it does not say when its interval ends. Add a column named end.")
    return step


def _interval(row: Row) -> tuple[int, int | None]:
    first, last = row.cells.get("begin"), row.cells.get("end")
    if not text_of(first):
        raise Refusal("it does not say when it was counted. Give every row a begin and an end, as in 07:00 and 07:15.")
    begin, end = period_in(text_of(first)) or (second_in(first, row.in_seconds), None)
    if text_of(last):
        end = second_in(last, row.in_seconds)
    if end is None:
        return begin, None
    if end and len({date_in(first), date_in(last)} - {""}) > 1:
        raise Refusal("it begins and ends on different days. Keep one day, and after midnight go on with 24:15.")
    short = -(end - begin) % 300  # as in 7:00 to 7:14, which includes that last minute
    return begin, (end + short * (short in (1, 60) and not begin % 300 and not row.in_seconds)) or DAY


def _from_edge_data(file: Path, places: Places) -> tuple[list[Count], list[str]]:
    """SUMO does not count a vehicle that starts on an edge as having entered it, so the two are added."""
    try:
        intervals = list(read_xml(file.absolute()).iter("interval"))
    except (ParseError, EOFError) as error:
        raise Refusal(f"{file} is not valid XML: {error}.") from None
    counts: list[Count] = []
    left_out = set()
    for interval in intervals:
        for node in interval:
            names = [node.get("id", "")] if node.tag == "edge" else [node.get("from", ""), node.get("to", "")]
            keys = ("entered", "departed") if "entered" in node.attrib else ("count",)
            source = f"{file}, {node.tag} {' to '.join(names)} from second {interval.get('begin')}"
            try:
                begin, end = (round(seconds_in(interval.attrib[key])) for key in ("begin", "end"))
                given = [float(node.attrib[key]) for key in keys if key in node.attrib]
                if not math.isfinite(sum(given)):
                    raise ValueError
            except (KeyError, TypeError, ValueError):
                raise Refusal(f"{source}: its begin, its end or its count is missing, or is no number.") from None
            if interval is intervals[-1] and counts and 0 <= end - begin < SHORTEST_INTERVAL:
                continue  # the rest of a run, after its last whole interval
            if given and places.has(place := tuple(names)):
                counts.append(Count(place, begin, end, sum(given), source))
            elif any(given) and not names[0].startswith(":"):
                left_out.add(" to ".join(names))
    if not counts:
        raise Refusal(
            f"{file} has no count on this network's roads. It needs intervals with <edge id entered> or "
            "<edgeRelation from to count>, whose ids are those of MAP."
        )
    note = f"{len(left_out)} counted places are left out, since cars cannot use them in this network, such as"
    return counts, [f"{note} {', '.join(sorted(left_out)[:3])}."] * bool(left_out)


def _check(counts: Sequence[Count], streets: Streets) -> None:
    if len({count.place for count in counts}) > MOST_PLACES:
        raise Refusal(f"The counts are of over {MOST_PLACES:,} places. Keep a part of the map, with --around.")
    for count in counts:
        with _naming(count.source):
            if not SHORTEST_INTERVAL <= count.end - count.begin <= DAY:
                raise Refusal(
                    f"its interval is from {clock(count.begin)} to {clock(count.end)}. "
                    "It must last from a minute to a day. After midnight, go on with 24:15."
                )
            hourly = count.vehicles * HOUR / (count.end - count.begin)
            if not 0 <= hourly <= MOST_A_LANE * streets.net.getEdge(count.place[0]).getLaneNumber():
                raise Refusal(
                    f"that road cannot carry {hourly:,.0f} vehicles an hour. Check the count and its interval."
                )
    for first, second in pairwise(counts):
        if first.place == second.place and second.begin < first.end:
            raise Refusal(
                f"{second.source} counts the same place at the same time as {first.source.rpartition(', ')[2]}. "
                "Keep one day, and add up its classes of vehicle in one row."
            )
    periods: list[list[int]] = []
    for begin, end in sorted({(it.begin, it.end) for it in counts}):
        if not periods or begin > periods[-1][1]:
            periods.append([begin, end])
        periods[-1][1] = max(periods[-1][1], end)
    if len(periods) > 1 or periods[0][1] - periods[0][0] > DAY:
        names = [f"{clock(begin)}-{clock(end)}" for begin, end in periods[:4]]
        raise Refusal(f"The counts cover {', '.join(names)}. Choose one unbroken period of up to a day, with --hours.")


def _notes_on_the_period(counts: Sequence[Count]) -> list[str]:
    seconds: dict[Place, int] = defaultdict(int)
    for count in counts:
        seconds[count.place] += count.end - count.begin
    whole = max(it.end for it in counts) - min(it.begin for it in counts)
    partly = sum(it < whole for it in seconds.values())
    return [f"{partly} places were counted for only a part of the period, and may lack traffic in the rest."] * bool(
        partly
    )


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{source}: {refusal}") from None
