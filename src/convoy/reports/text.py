"""Names and numbers as the page, the tables and the figures show them."""

import math

from convoy.reports.statistics import Estimate

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    # Braces keep `[` and `*` from a preceding line break, and `--` from becoming a dash.
    | {character: f"{{{character}}}" for character in "[]*-"}
)


def printable(text: str) -> str:
    """With escapes for line breaks, control characters and bytes that are no UTF-8."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def for_latex(text: str) -> str:
    return printable(text).translate(_LATEX)


def for_latex_comment(text: str) -> str:
    """TeX reads ^^M as the end of a line."""
    return printable(text).replace("^", r"\textasciicircum{}")


def for_spreadsheet(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running it as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def from_spreadsheet(cell: str) -> str:
    """The text of a cell that `for_spreadsheet` has written."""
    cell = cell.strip()
    return cell[1:] if for_spreadsheet(cell[1:]) == cell else cell


def number(value: float) -> str:
    """Four significant digits, and no exponent unless it is tiny."""
    if abs(value) < 1e-3:
        return f"{value + 0.0:.2g}"
    return f"{value:,.{max(0, min(3 - math.floor(math.log10(abs(value))), 4 if abs(value) < 0.1 else 3))}f}"


def interval(estimate: Estimate) -> str:
    return "" if estimate.low is None or estimate.high is None else f"[{number(estimate.low)}, {number(estimate.high)}]"
