"""Reads the numbers and times in a counts sheet as people type them. What could mean two things is refused."""

import datetime
import re
from typing import TypeAlias

from convoy.reports.text import from_spreadsheet
from convoy_envs.refusal import Refusal

Cell: TypeAlias = str | float | datetime.time | datetime.datetime | datetime.timedelta | None
DAY = 86_400
_DATE = re.compile(r"^\d{1,4}[-./]\d{1,2}[-./]\d{1,4}[ t,]+")
_CLOCK = re.compile(r"(\d\d?)(?:[:h](\d\d)(?::(\d\d)(?:\.0+)?)?|\.(00|15|30|45))?\s*(?:([ap])\.?m\.?|(uhr|h))?")
_RANGE = re.compile(r"\s*(?:[-\u2013\u2014]|\bto\b|\bbis\b)\s*")


def text_of(cell: Cell) -> str:
    """A spreadsheet may have taken an id for a number."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else " ".join(from_spreadsheet(str(cell)).split())


def number_in(cell: Cell) -> float:
    if isinstance(cell, int | float) and not isinstance(cell, bool) and cell >= 0:
        return float(cell)
    text = text_of(cell)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        whole, decimal = re.sub(r"\D", "", text), f"{float(text.replace(',', '.')):.2f}"
        raise Refusal(f"the count {text} could be {whole} or about {decimal}. Write it as one of those.")
    if re.fullmatch(r"\d([.,]\d+)?E\+0\d", text):  # a spreadsheet's scientific format
        return float(text.replace(",", "."))
    if match := re.fullmatch(r"(\d+|\d{1,3}([ '\u2019.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", text):
        return float(re.sub(r"\D", "", match[1]) + f".{match[3] or 0}")
    raise Refusal(f"the count {text!r} is no number of vehicles. Write 0 for none, or nothing if it was not counted.")


def second_in(cell: Cell, in_seconds: bool) -> int:
    """Of the day. A plain number is taken only `in_seconds`, since 700 could be seconds or seven o'clock."""
    if isinstance(cell, datetime.timedelta):
        return round(cell.total_seconds())
    if isinstance(cell, datetime.time | datetime.datetime):
        return round(3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6)
    text = text_of(cell)
    if in_seconds and (match := re.fullmatch(r"(\d+)(?:[.,]0+)?", text)):
        return int(match[1])
    if (second := _clock(text)) is None:
        raise Refusal(
            f"{text!r} is no time of day. Write it as 07:15, or as seconds under a heading such as 'begin (s)'."
        )
    return second


def date_in(cell: Cell) -> str:
    return match[0] if (match := _DATE.match(text_of(cell).lower())) else ""


def is_a_time(cell: Cell) -> bool:
    return _clock(text_of(cell)) is not None


def period_in(text: str) -> tuple[int, int] | None:
    """Such as 7:00-7:15."""
    parts = _RANGE.split(_DATE.sub("", text.lower()))
    if len(parts) != 2 or (begin := _clock(parts[0])) is None or (end := _clock(parts[1])) is None:
        return None
    if parts[1].rstrip(".").endswith(("pm", "p.m")) and "m" not in parts[0] and begin + DAY // 2 < end:
        begin += DAY // 2  # as in 4:00-4:15 pm
    return begin, end


def clock(second: float) -> str:
    minutes, seconds = divmod(round(second), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + f":{seconds:02}" * bool(seconds)


def _clock(text: str) -> int | None:
    match = _CLOCK.fullmatch(_DATE.sub("", text.lower()))
    if not match or not any(match.groups()[1:]):
        return None
    hours, minutes, seconds = int(match[1]), int(match[2] or match[4] or 0), int(match[3] or 0)
    if hours > (12 if match[5] else 47) or max(minutes, seconds) > 59:
        return None
    return 3600 * (hours % 12 + 12 * (match[5] == "p") if match[5] else hours) + 60 * minutes + seconds
