"""The one error that means "this cannot work as asked"."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Refusal(ValueError):
    """Names a cause and its fix. The command line shows it without a traceback and exits with 2."""


@contextmanager
def naming(where: str, instead_of: str = "") -> Iterator[None]:
    """Puts `where` before any refusal, in the place of an opening `instead_of`."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{where}: {str(refusal).removeprefix(instead_of)}") from None


def suggest(wrong: object, valid: Iterable[object]) -> str:
    """A sentence that offers the valid name nearest to `wrong`, or all of them if none is near."""
    names = [str(name) for name in valid]
    nearest = difflib.get_close_matches(str(wrong), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
