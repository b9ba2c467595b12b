"""Writing files and folders so that a crash leaves the old one or the new one, never half of either."""

import itertools
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from convoy.stored.read import AS_YAML
from convoy.stored.upgrades import FORMAT as FORMAT
from convoy_envs.refusal import Refusal


def write_text(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file is on the disk."""
    with path.open("ab") as file:
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Wait until the names in a folder are on the disk, where the system allows it."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, data: dict[str, Any]) -> None:
    write_text(path, to_json(data, indent=2) + "\n")


def to_json(data: Any, indent: int | None = None) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    return json.dumps(_finite(data), indent=indent, ensure_ascii=False, allow_nan=False)


def exactly(node: Any) -> Any:
    """Part of a config for a JSON file, which cannot hold keys other than text, or infinity. Those go in as YAML."""
    if isinstance(node, dict) and all(isinstance(key, str) and key != AS_YAML for key in node):
        return {key: exactly(branch) for key, branch in node.items()}
    if isinstance(node, list):
        return [exactly(branch) for branch in node]
    if node is None or isinstance(node, str | int) or (isinstance(node, float) and math.isfinite(node)):
        return node
    return {AS_YAML: yaml.safe_dump(node, sort_keys=False)}


def _finite(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


@contextmanager
def replacing(folder: Path, keep_in: Path | None = None) -> Iterator[Path]:
    """Yields an empty folder to fill. If that fails, `folder` stays as it was.

    With `keep_in`, the old one moves there, and is named by when it was written.
    """
    try:
        folder.parent.mkdir(exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    except OSError as error:
        raise Refusal(f"Cannot write in {folder.parent}: {error.strerror}. Work on a copy of it.") from None
    try:
        (new := scratch / "new").mkdir()
        yield new
        if folder.exists():
            folder.rename(dated(folder, keep_in) if keep_in else scratch / "old")
        new.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def dated(folder: Path, parent: Path) -> Path:
    parent.mkdir(exist_ok=True)
    stem = f"{datetime.fromtimestamp(folder.stat().st_mtime):%Y-%m-%d_%H-%M-%S}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(parent / name for name in names if not (parent / name).exists())
