"""A copy of the code and the configs, from which a job runs however long it waits and however often it is requeued.

It is laid out as a checkout, even if Convoy is installed, so that it looks for nothing outside itself.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import convoy_envs
from convoy.config.locations import conf_dirs, conf_files, config_flags_applied, project_root, source_root
from convoy.launch.exits import exit_status
from convoy.launch.slurm import commands
from convoy.runs.provenance import FROZEN, git_state
from convoy_envs.refusal import Refusal

_SKIPPED = shutil.ignore_patterns(".*", "__pycache__", "*~", "#*#")  # editors' and Python's own files


def take(snapshot: Path) -> None:
    """It appears whole or not at all."""
    partial = snapshot.with_name(f"{snapshot.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    for place, original in _files().items():
        (partial / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(original, partial / place)
    (partial / FROZEN).write_text(json.dumps(git_state()), encoding="utf-8")
    if (snapshot / FROZEN).is_file():  # of an earlier job with the same number
        shutil.rmtree(snapshot)
    partial.rename(snapshot)


def taken_at(snapshot: Path) -> datetime:
    return datetime.fromtimestamp((snapshot / FROZEN).stat().st_mtime)


def take_if_unchanged(snapshot: Path, since: float) -> None:
    """Take a snapshot, unless a file has changed since the job was submitted. Plain sbatch records only that time."""
    take(snapshot)  # first, so that no edit slips in between the check and the copy
    if changed := _changed(since):
        shutil.rmtree(snapshot)
        names = ", ".join(map(str, changed[:5])) + (f" and {len(changed) - 5} more" if len(changed) > 5 else "")
        raise Refusal(
            f"{names} changed while this job was waiting, so it would not run what was submitted. "
            "Submit it again, with jobs/submit if you will go on editing: that copies the code at once."
        )


def _changed(since: float) -> list[Path]:
    # A missing module or choice fails loudly, but a missing file of tuned settings would not, so check its folder.
    watched = [*_files().values(), *(folder / "tuned" for folder in conf_dirs())]
    # Unlike mtime, ctime also moves when an older file is put in a file's place.
    return sorted(path for path in watched if path.exists() and path.stat().st_ctime >= since)


def _files() -> dict[Path, Path]:
    """The originals, by their places in a snapshot. A later folder's file replaces an earlier one's."""
    root = project_root()
    code = (root / "src", "src") if source_root() == root / "src" else (source_root() / "convoy", "src/convoy")
    folders = [code, (Path(convoy_envs.__file__).parent, "envs/convoy_envs"), (root / "envs", "envs")]
    files = {place / file.relative_to(folder): file for folder, place in folders for file in _walk(folder)}
    for folder in reversed(conf_dirs()):
        files |= {"conf" / file.relative_to(folder): file for file in conf_files(folder)}
    # The wheel's configs are in conf/ now. A link may lead nowhere.
    return {
        place: file for place, file in files.items() if not place.is_relative_to("src/convoy/conf") and file.exists()
    }


def _walk(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top, followlinks=True):
        skipped = _SKIPPED(folder, folders + files)
        folders[:] = set(folders) - skipped
        yield from (Path(folder, name) for name in set(files) - skipped)


def _main(arguments: Sequence[str]) -> None:
    with config_flags_applied(arguments) as rest:  # of the job's arguments, only these say what is to be copied
        match rest:
            case ["--as-submitted", folder, *_]:
                take_if_unchanged(Path(folder), since=int(commands.own_job("SubmitTime")) + 1)  # it has no fraction
            case [folder, *_]:
                take(Path(folder))
            case _:
                raise Refusal(
                    "Usage: python -m convoy.launch.slurm.snapshot [--as-submitted] NEW_FOLDER [JOB'S ARGUMENTS]"
                )


if __name__ == "__main__":
    sys.exit(exit_status(lambda: _main(sys.argv[1:])))
