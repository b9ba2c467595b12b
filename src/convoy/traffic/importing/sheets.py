"""Turns the rows of a counts sheet into counts."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from convoy.traffic.importing.cells import DAY, date_in, number_in, period_in, second_in, text_of
from convoy.traffic.importing.counts import Count
from convoy.traffic.importing.places import COLUMNS, Places, words_of
from convoy.traffic.importing.tables import Row, rows_in
from convoy_envs.refusal import Refusal, naming
from convoy_envs.sumo.scenario.window import HOUR

NOT_COUNTED = ("", "na", "nan", "null", "none")
TOTALS = ("total", "totals", "subtotal", "sum", "summe", "gesamt")


def from_sheet(file: Path, places: Places) -> tuple[list[Count], list[str]]:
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
            with naming(row.name):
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
