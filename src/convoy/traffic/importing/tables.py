"""Finds the table in a CSV file or an Excel workbook, and tells its columns apart."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from convoy.traffic.importing.cells import Cell, is_a_time, period_in, text_of
from convoy_envs.refusal import Refusal

MOST_BYTES, MOST_ROWS, MOST_CELLS, MOST_TITLE_ROWS = 64 * 2**20, 200_000, 2_000_000, 50
_NAMES = {
    "junction": "junction|junction name|junction id|intersection|node|site|knoten|knotenpunkt|kreuzung",
    "from": "from|from street|street|approach|entry|origin|von|zufahrt|strasse",
    "to": "to|to street|exit|destination|nach|ausfahrt",
    "turn": "turn|movement|abbiegerichtung",
    "direction": "direction|richtung",
    "from edge": "from edge|edge|edge id|link|link id",
    "to edge": "to edge",
    "begin": "begin|start|begin time|start time|time from|time|interval|period|beginn|zeit|uhrzeit|intervall",
    "end": "end|end time|time to|until|ende|bis",
    "count": "count|counts|vehicles|veh|volume|flow|total|anzahl|kfz|fahrzeuge",
}
ROLES = {name: role for role, names in _NAMES.items() for name in names.split("|")}
_HOURLY = re.compile(r"(/ ?|\b(per|pro|an) )(h|hr|hour|std|stunde)\b|\bvph\b|\bhourly\b")
_OTHER_RATE = re.compile(r"(/|\bper |\bpro )(?!.*(min|interval))|daily|aadt|dtv")
_SECONDS = re.compile(r"[(\[ ](s|sec|seconds)[)\]]?$")


class Row(NamedTuple):
    name: str  # for messages
    cells: dict[str, Cell]  # by role; the counts under a heading such as 7:00-7:15 are each a row of their own
    is_hourly: bool  # the count is of vehicles an hour
    in_seconds: bool


def rows_in(file: Path) -> tuple[list[Row], list[str]]:
    """The rows below the header of each table, and notes on what means nothing to us."""
    rows: list[Row] = []
    unused, notes, has_header = [], [], False
    for name, table in _workbook(file) if zipfile.is_zipfile(file) else [_text(file)]:
        if len(table) > MOST_ROWS:
            raise Refusal(f"{name} has over {MOST_ROWS:,} rows. Keep only the period that you want to simulate.")
        if (start := _header_of(table)) is not None:
            headings, has_header = [text_of(cell) for cell in table[start]], True
            rows += _rows(name, headings, table, start)
            unused += [it for it in headings if it and not (_role(it) or period_in(it))]
        elif any(text_of(cell) for row in table for cell in row):
            notes.append(f"{name} is not used, since it has no columns named from and count.")
    if not has_header:
        raise Refusal(
            f"{file} has no header row in its first {MOST_TITLE_ROWS}. It needs a column named count, and one named "
            "from or edge, as in: junction, from, to, begin, end, count. "
            "Leave out COUNTS to get a sheet in that form."
        )
    return rows, notes + [f"These columns are not used: {', '.join(dict.fromkeys(unused))}."] * bool(unused)


def _text(file: Path) -> tuple[str, list[list[Cell]]]:
    text = charset_normalizer.from_path(file, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise Refusal(f"{file} is neither text nor an xlsx workbook. Save it as CSV UTF-8 or as xlsx.")

    def split(delimiter: str, strict: bool = False) -> Iterator[list[Cell]]:
        lines = io.StringIO(str(text).lstrip("\ufeff"), newline="")
        return map(list, csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict))

    try:
        delimiter = next(
            (it for it in ",;\t|" if _header_of(list(islice(split(it), MOST_TITLE_ROWS))) is not None), ","
        )
        return str(file), list(islice(split(delimiter, strict=True), MOST_ROWS + 1))
    except csv.Error as error:
        raise Refusal(f"{file} cannot be read as CSV: {error}. Look for a quotation mark that is not closed.") from None


def _workbook(file: Path) -> list[tuple[str, list[list[Cell]]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MOST_BYTES:
            raise Refusal(f"{file} unpacks to over {MOST_BYTES >> 20} MiB. Save only the counts, as CSV.")
        with file.open("rb") as stream:
            sheets = openpyxl.load_workbook(stream, data_only=True).worksheets
    except (KeyError, OSError, SyntaxError, zipfile.BadZipFile):
        raise Refusal(f"{file} is no xlsx workbook, or a damaged one. Save it as xlsx or as CSV.") from None
    return [(name := f"{file}, sheet {sheet.title!r}", _cells_of(sheet, name)) for sheet in sheets]


def _cells_of(sheet: Any, name: str) -> list[list[Cell]]:
    """A label that is merged over several rows holds for each of them."""
    if sheet.max_row * sheet.max_column > MOST_CELLS:
        raise Refusal(f"{name} spans over {MOST_CELLS:,} cells. Copy only the counts into a new workbook.")
    table = [list(row) for row in sheet.iter_rows(values_only=True)]
    for merged in sheet.merged_cells.ranges:
        first, *below = table[merged.min_row - 1 : merged.max_row]
        if not isinstance(label := first[merged.min_col - 1], int | float):
            for row in below:
                row[merged.min_col - 1] = label
    return table


def _header_of(table: Sequence[Sequence[Cell]]) -> int | None:
    """The row with the most headings that we know, since a title may have some too."""
    known = {}
    for index, cells in enumerate(table[:MOST_TITLE_ROWS]):
        headings = list(map(text_of, cells))
        roles, periods = set(map(_role, headings)) - {None}, sum(period_in(it) is not None for it in headings)
        if roles & {"from", "from edge", "direction"} and ("count" in roles or periods):
            known[index] = len(roles) + periods
    return max(known, key=known.__getitem__, default=None)


def _role(heading: str) -> str | None:
    plain = re.sub(r"[(\[].*|[_.:*-]", " ", _SECONDS.sub("", _HOURLY.sub("", heading.casefold().replace("_", " "))))
    return ROLES.get(" ".join(plain.split()), "count" if heading.casefold() == "vph" else None)


def _columns(name: str, headings: Sequence[str], table: Sequence[Sequence[Cell]], start: int) -> dict[str, int]:
    """By role."""
    columns: dict[str, int] = {}
    for index, heading in enumerate(headings):
        role = _role(heading)
        below = (row[index] for row in table[start + 1 :] if row[index:] and text_of(row[index]))
        if role in ("from", "to") and is_a_time(next(below, None)):
            role = "begin" if role == "from" else "end"
        if role in columns:
            raise Refusal(
                f"{name}, row {start + 1}: the columns {headings[columns[role]]!r} and {heading!r} both seem to be "
                f"{role!r}. Rename or delete one."
            )
        columns |= {role: index} if role else {}
    return columns


def _rows(name: str, headings: Sequence[str], table: Sequence[Sequence[Cell]], start: int) -> Iterator[Row]:
    periods = [index for index, heading in enumerate(headings) if period_in(heading)]
    columns = _columns(name, headings, table, start)
    said = {role: headings[index].casefold().replace("_", " ") for role, index in columns.items()}
    is_hourly, in_seconds = bool(_HOURLY.search(said.get("count", ""))), bool(_SECONDS.search(said.get("begin", "")))
    if not is_hourly and _OTHER_RATE.search(said.get("count", "")):
        raise Refusal(
            f"{name}, row {start + 1}: {said['count']!r} has another unit than vehicles in the interval or an hour."
        )
    if "end" in said.get("begin", "") and "end" not in columns:
        raise Refusal(f"{name}, row {start + 1}: {said['begin']!r} seems to give ends. Add a column named begin.")
    if "begin" in columns:  # a file in seconds shows it by numbers that no clock has
        times = (
            text_of(row[columns[it]]) for row in table for it in {"begin", "end"} & set(columns) if row[columns[it] :]
        )
        in_seconds |= any(re.fullmatch(r"\d+(\.0+)?", it) and float(it) > 2400 for it in times)
    for number, row in enumerate(table[start + 1 :], start + 2):
        texts, where = list(map(text_of, row)), f"{name}, row {number}"
        if any(texts[len(headings) :]):
            raise Refusal(f"{where} has more cells than the header. Put a cell that has a comma in quotation marks.")
        if texts[: len(headings)] == list(headings):  # the header again, on a new page
            continue
        padded = [*row, *[None] * len(headings)]
        cells = {role: padded[index] for role, index in columns.items()}
        for index in periods:
            own = {"begin": headings[index], "end": None, "count": padded[index]}
            yield Row(f"{where} under {headings[index]}", cells | own, False, False)
        if not periods:
            yield Row(where, cells, is_hourly, in_seconds)
