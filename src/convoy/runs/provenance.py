"""Which code made a run."""

import json
import platform
import shutil
import subprocess
from collections.abc import Sequence
from importlib import metadata
from typing import Any

from convoy.config.locations import project_root

_PACKAGES = ("convoy-marl", "ray", "torch", "numpy", "gymnasium", "pettingzoo", "hydra-core")
FROZEN = "git.json"  # in the copy of the code that a SLURM job runs from


def provenance(packages: Sequence[str] = ()) -> dict[str, Any]:
    """`packages` are those of the environment."""
    names = (*_PACKAGES, *packages)
    versions = {name: found.version for name in names for found in list(metadata.distributions(name=name))[:1]}
    return {"versions": {"python": platform.python_version(), **versions}, **git_state()}


def git_state() -> dict[str, Any]:
    if (frozen := project_root() / FROZEN).is_file():
        return dict(json.loads(frozen.read_bytes()))
    commit = _git("rev-parse", "HEAD")
    return {
        "git_commit": commit,
        "git_dirty": commit and bool(_git("--no-optional-locks", "status", "--porcelain")),
    }


def _git(*arguments: str) -> str | None:
    """None outside a repository."""
    if not shutil.which("git"):
        return None
    done = subprocess.run(["git", *arguments], cwd=project_root(), capture_output=True, text=True, errors="replace")
    return None if done.returncode else done.stdout.strip()
