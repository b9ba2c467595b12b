"""A run or search that is resumed reads its own saved config, so that no later default changes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from convoy.config.differences import differences, flattened
from convoy.config.locations import GROUPS, lasting
from convoy.stored import read
from convoy.stored.read import StoredConfig

# These belong to one command or one machine, so their saved values are never used.
OF_THE_COMMAND = ("mode", "run_dir", "force", "trust", "runs", "group_by", "cluster")
LEARNING_GROUPS = tuple(group for group in GROUPS if group not in ("cluster", "search", "experiment"))


def to_resume(folder: object, force: bool) -> StoredConfig | None:
    """The config of the search or run in `folder`. None if there is none, or it would start anew."""
    path = lasting(Path(str(folder)).expanduser())
    if (stored := read.beginning(path)) is None:
        return None
    has_finished = (read.summary(path) or {}).get("status") == "finished"
    goes_on = (path / read.SEARCH).exists() or any(path.glob("checkpoints/[0-9]*")) or (has_finished and not force)
    return stored if goes_on and all(isinstance(stored.values.get(it), dict) for it in LEARNING_GROUPS) else None


def choices_of(stored: StoredConfig) -> dict[str, str]:
    return {group: str(stored.values[group].get("name")) for group in LEARNING_GROUPS}


def saved_over(new: dict[str, Any], stored: StoredConfig, other_search: bool) -> dict[str, Any]:
    """The saved values in place of those that a `new` run would get. A key that the run lacks keeps its new value."""

    def chosen(saved: Any, today: Any, is_section: bool = False) -> Any:
        if stored.as_read_back(today) == saved:  # where an older format lost something, today's value still has it
            return today
        if not (isinstance(saved, dict) and isinstance(today, dict)):
            return saved
        is_same_part = is_section or ("_target_" in saved and saved["_target_"] == today.get("_target_"))
        kept = {key: chosen(value, today[key]) if key in today else value for key, value in saved.items()}
        return today | kept if is_same_part else kept

    left_out = (*OF_THE_COMMAND, *["search"] * other_search)
    saved = {key: value for key, value in stored.values.items() if key not in left_out}
    # Without the file of a run's choice, `new` has another choice, whose keys must not be mixed in.
    without_file = {group: saved[group] for group, name in choices_of(stored).items() if new[group]["name"] != name}
    return new | {key: chosen(value, new.get(key), is_section=True) for key, value in saved.items()} | without_file


def kept_settings(new: Mapping[str, Any], resumed: Mapping[str, Any]) -> list[str]:
    """As KEY=VALUE, those that learning depends on and that a `new` run would not have."""
    changed = differences(
        flattened(resumed), flattened(new), only=LEARNING_GROUPS, ignoring=["grouping", "algo.family"]
    )
    return [f"{key}={value}" for key, (value, _) in changed.items()]
