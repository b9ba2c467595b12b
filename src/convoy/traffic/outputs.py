"""Writes a command's files into the user's folder, and loses nothing that is there."""

import csv
import filecmp
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from convoy.reports.text import for_spreadsheet
from convoy.runs.console import say
from convoy.runs.files import dated
from convoy_envs.refusal import Refusal


@contextmanager
def publishing(folder: Path, outdated: Sequence[str] = ()) -> Iterator[Path]:
    """Yields an empty folder, whose files then move to `folder`. If filling it fails, `folder` stays as it was.

    The user may have edited the files that they replace, so those move to `earlier/`, as do the `outdated` ones.
    """
    with ExitStack() as stack:
        try:
            if not folder.exists():
                folder.mkdir(parents=True)
                stack.callback(_remove_if_empty, folder)
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".partial-", dir=folder))).absolute()
        except OSError as error:
            raise Refusal(f"Cannot write in {folder}: {error.strerror}. Name another folder with -o.") from None
        yield scratch
        new = {file.name: file for file in scratch.iterdir()}
        old = (folder / name for name in dict.fromkeys([*new, *outdated]) if (folder / name).exists())
        set_aside([it for it in old if it.name not in new or not filecmp.cmp(it, new[it.name], shallow=False)])
        for name, file in new.items():
            file.replace(folder / name)


def set_aside(files: Sequence[Path]) -> None:
    if files:
        (kept := dated(files[0], files[0].parent / "earlier")).mkdir()
        for file in files:
            file.rename(kept / file.name)
        say(f"The earlier {', '.join(sorted(file.name for file in files))} moved to {kept}.")


def write_csv(file: Path, headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(headings)
        writer.writerows([for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
