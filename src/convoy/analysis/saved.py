"""Opens the policies of a checkpoint, whichever algorithm wrote it."""

from collections.abc import Callable
from pathlib import Path

from convoy.engine import SavedPolicy
from convoy.rllib.stock import saved as stock
from convoy.runs.files import read_json
from convoy.runs.policy_files import DESCRIPTION, SavedActors
from convoy_envs.refusal import Refusal

LOADERS: dict[str, Callable[[Path, bool], SavedPolicy]] = {"convoy": SavedActors, stock.KIND: stock.SavedModules}


def open_policy(checkpoint: Path, trust: bool) -> SavedPolicy:
    kind = read_json(checkpoint / DESCRIPTION)["kind"]
    if kind not in LOADERS:
        raise Refusal(f"{checkpoint} holds a policy of the unknown kind {kind!r}. Upgrade Convoy.")
    return LOADERS[kind](checkpoint, trust)
