"""Opens the policies of a checkpoint, whichever algorithm wrote it."""

from pathlib import Path

from convoy.engine import SavedPolicy
from convoy.runs.policy_files import SavedActors


def open_policy(checkpoint: Path, trust: bool) -> SavedPolicy:
    return SavedActors(checkpoint, trust)
