"""A run keeps the tuned settings that it began with, so that it still resumes once a release has added better ones."""

import json
from contextlib import suppress
from pathlib import Path

import yaml

FIRST = 1  # of a run or a tuned setting that names none


def edition_of(run_dir: object) -> int | None:
    """That of the run or search in this folder, if there is one. A damaged one is refused later, with the cause."""
    folder = Path(str(run_dir)).expanduser()
    with suppress(OSError, yaml.YAMLError, ValueError, LookupError, TypeError):
        if (search := folder / "search.json").exists():
            saved = json.loads(search.read_bytes())["config"]
        else:
            saved = yaml.safe_load((folder / "config.yaml").read_bytes())
        return int(dict(saved).get("tuned_edition", FIRST))
    return None
