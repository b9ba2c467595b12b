"""Renders a page that needs no other file. Users' text is escaped, and the page can run no script."""

from operator import getitem
from pathlib import Path
from typing import Any

import jinja2

from convoy.reports import tables, text


def render(template: Path, **contents: Any) -> str:
    """A template may use those in its own folder, in the one above, and in this one."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*template.parents[:2], Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": text.number, "interval": text.interval, "rows": tables.rows_of, "cell": getitem}
    page = templates.get_template(template.name).render(contents)
    return page.encode(errors="backslashreplace").decode()  # a folder's name need not be UTF-8
