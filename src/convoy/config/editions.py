"""A resumed run keeps the defaults and tuned settings that it began with, whatever later releases have changed."""

from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from convoy.config.locations import GROUPS
from convoy.config.text import escaped
from convoy.stored import read
from convoy.stored.upgrades import section_of

FIRST = 1  # the edition of a tuned setting that names none
_FREE = ("cluster", "stop", "eval", "report", "checkpoint", "limits", "wandb", "callbacks")  # a resume may change these
_CHOOSE_THE_BEST = ("eval.opponents",)  # but does not change these unless it is told to


def edition_of(run_dir: object) -> int | None:
    """The edition of the tuned settings that the run or search in this folder began with, if there is one."""
    begun = read.beginning(Path(str(run_dir)).expanduser())
    return begun.values.get("tuned_edition") if begun else None


def keep_as_begun(defaults: DictConfig, folder: object) -> None:
    """Where today's `defaults` are newer than the run or search in `folder`, put in the values that it has."""
    if (begun := read.beginning(Path(str(folder)).expanduser())) is None:
        return
    defaults.tuned_edition = begun.values.get("tuned_edition", FIRST)
    for key in begun.keys_with_new_defaults():
        group, (section, name) = key.partition(".")[0], section_of(begun.values, key)
        if (group in _FREE and key not in _CHOOSE_THE_BEST) or section is None or name not in section:
            continue
        if group not in GROUPS or begun.values[group].get("name") == OmegaConf.select(defaults, f"{group}.name"):
            OmegaConf.update(defaults, key, escaped(section[name]), merge=False, force_add=True)
