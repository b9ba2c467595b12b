"""Opens a run again: its saved config under what the user has typed, and one of its checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from convoy.config import overrides
from convoy.config.compose import compose
from convoy.config.locations import GROUPS, lasting
from convoy.config.resuming import OF_THE_COMMAND
from convoy.config.schema import Config, resolved, validate
from convoy.config.text import escaped
from convoy.errors import note
from convoy.plugin import plugin_of
from convoy.runs import console
from convoy.runs.checkpoints import Checkpoint
from convoy.runs.folder import RunFolder
from convoy.stored import read
from convoy_envs.refusal import Refusal

TRAINED = ("algo", "model", "grouping")  # the groups that a checkpoint has settled


@dataclass(frozen=True)
class SavedRun:
    folder: RunFolder
    config: Config

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return self.folder.checkpoints.named(self.config.eval.checkpoint, "eval.checkpoint")


def reopen(typed: Sequence[str], mode: str) -> SavedRun:
    parsed = overrides.parse(typed)
    if swept := next((override for override in parsed if override.is_sweep_override()), None):
        raise overrides.several_values(swept, "Give one")
    folder = _folder({override.key_or_group: override.value() for override in parsed}, mode)
    config = _saved_config(folder)
    trained = {group: OmegaConf.to_container(config[group]) for group in TRAINED}
    typed_keys = {
        it.key_or_group.removeprefix("env."): it.value() for it in parsed if it.key_or_group.startswith("env.")
    }
    for key, value in replaced_by(typed_keys, config.env).items():
        config.env[key] = value
    for override in sorted(parsed, key=lambda override: override.key_or_group not in GROUPS):
        _apply(config, override, mode)
        group = override.key_or_group.partition(".")[0]
        if group in TRAINED and OmegaConf.to_container(config[group]) != trained[group]:
            raise Refusal(f"{override.input_line} cannot change a policy that is already trained. Leave it out.")
    config.mode, config.run_dir = mode, None  # the folder's name might read as an interpolation
    checked = validate(config).model_copy(update={"run_dir": folder.path})
    return SavedRun(folder, checked)


def replaced_by(given: Mapping[str, Any], saved: Mapping[Any, Any]) -> dict[str, Any]:
    """What else changes in a run's `saved` keys of `env` when these are `given`, as its plug-in tells."""
    return plugin_of({**saved, **given}).keys_replaced_by(given, saved) if given else {}


def _folder(typed: dict[str, Any], mode: str) -> RunFolder:
    if typed.get("run_dir") is not None:
        return RunFolder(lasting(Path(str(typed["run_dir"])).expanduser()))
    checkpoint = Path(str(typed.get("eval.checkpoint"))).expanduser().absolute()
    if checkpoint.parent.name != "checkpoints":
        raise Refusal(f"mode={mode} needs a run that has trained. Add run_dir=DIR.")
    return RunFolder(lasting(checkpoint.parents[1]))


def _saved_config(folder: RunFolder) -> DictConfig:
    """The run's saved config, without the settings that applied only to the command that trained it."""
    stored, defaults = read.config(folder.path), resolved(_defaults())
    saved = stored.values
    if not all(isinstance(saved.get(group), dict) for group in ("env", "wrappers", *TRAINED)):
        raise Refusal(f"{folder.path / 'config.yaml'} is not the config of a run. Check run_dir.")
    for doubt in stored.doubts():
        note(doubt)
    for key, default in defaults.items():  # also for keys that someone has deleted from the file
        if key in (*OF_THE_COMMAND, "search") or key not in saved:  # how it was trained no longer matters
            saved[key] = default
        elif isinstance(default, dict) and key not in GROUPS:
            saved[key] = default | saved[key]
    saved["eval"]["episodes"] = saved["eval"]["episodes"] or defaults["eval"]["episodes"]
    saved["eval"]["name"] = None
    if "gui" in saved["env"]:
        saved["env"]["gui"] = False  # a window opens only for those who ask now
    return OmegaConf.create(escaped(saved))


@cache
def _defaults() -> DictConfig:
    return compose("use_tuned=false")


def _apply(config: DictConfig, override: Override, mode: str) -> None:
    """Apply one override.

    Repeating a choice that the run already has changes nothing, so its own command still works.
    """
    key, line = override.key_or_group, str(override.input_line)
    if key == "experiment":
        console.say(f"Note: mode={mode} starts from the run's own config, so {line} is not applied.")
    elif key not in GROUPS:
        overrides.apply(config, override)
    elif key not in ("cluster", "search") and line != "grouping=auto" and config[key].name != override.value():
        config[key] = escaped(resolved(compose(line))[key])
