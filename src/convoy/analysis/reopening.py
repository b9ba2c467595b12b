"""Opens a run again: its saved config under what the user has typed, and one of its checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from convoy.config import overrides
from convoy.config.compose import compose
from convoy.config.locations import GROUPS
from convoy.config.schema import Config, resolved, validate
from convoy.runs import console
from convoy.runs.checkpoints import Checkpoint
from convoy.runs.folder import RunFolder
from convoy_envs.refusal import Refusal

TRAINED = ("algo", "model", "grouping")  # the groups that a checkpoint has settled


@dataclass(frozen=True)
class SavedRun:
    folder: RunFolder
    config: Config
    checkpoint: Checkpoint


def reopen(typed: Sequence[str], mode: str) -> SavedRun:
    parsed = overrides.parse(typed)
    if swept := next((override for override in parsed if override.is_sweep_override()), None):
        raise Refusal(f"{swept.input_line} has several values. Give one, or write a list as [a,b].")
    folder = _folder({override.key_or_group: override.value() for override in parsed}, mode)
    config = _saved_config(folder)
    trained = {group: OmegaConf.to_container(config[group]) for group in TRAINED}
    for override in sorted(parsed, key=lambda override: override.key_or_group not in GROUPS):
        _apply(config, override, mode)
        group = override.key_or_group.partition(".")[0]
        if group in TRAINED and OmegaConf.to_container(config[group]) != trained[group]:
            raise Refusal(f"{override.input_line} cannot change a policy that is already trained. Leave it out.")
    config.mode, config.run_dir = mode, None  # the folder's name might read as an interpolation
    checked = validate(config).model_copy(update={"run_dir": folder.path})
    return SavedRun(folder, checked, _checkpoint(folder, checked.eval.checkpoint))


def _folder(typed: dict[str, Any], mode: str) -> RunFolder:
    if typed.get("run_dir") is not None:
        return RunFolder(Path(str(typed["run_dir"])).expanduser())
    checkpoint = Path(str(typed.get("eval.checkpoint"))).expanduser().absolute()
    if checkpoint.parent.name != "checkpoints":
        raise Refusal(f"mode={mode} needs a run that has trained. Add run_dir=DIR.")
    return RunFolder(checkpoint.parents[1])


def _saved_config(folder: RunFolder) -> DictConfig:
    """With today's defaults for the keys that the run did not have yet."""
    saved, defaults = folder.config(), resolved(_defaults())
    if not all(isinstance(saved.get(group), dict) for group in ("env", "wrappers", *TRAINED)):
        raise Refusal(f"{folder.path / 'config.yaml'} is not the config of a run. Check run_dir.")
    for key, default in defaults.items():
        if key in ("cluster", "search") or key not in saved:  # how it was trained no longer matters
            saved[key] = default
        elif isinstance(default, dict) and key not in GROUPS:
            saved[key] = default | saved[key]
    saved["eval"]["episodes"] = saved["eval"]["episodes"] or defaults["eval"]["episodes"]
    if "gui" in saved["env"]:
        saved["env"]["gui"] = False  # a window opens only for those who ask now
    return OmegaConf.create(saved)


@cache
def _defaults() -> DictConfig:
    return compose("use_tuned=false")


def _apply(config: DictConfig, override: Override, mode: str) -> None:
    """A choice that the run has made already changes nothing, so its own command can be repeated."""
    key, line = override.key_or_group, str(override.input_line)
    if key == "experiment":
        console.say(f"Note: mode={mode} starts from the run's own config, so {line} is not applied.")
    elif key not in GROUPS:
        overrides.apply(config, override)
    elif key not in ("cluster", "search") and config[key].name != override.value():
        config[key] = resolved(compose(line))[key]


def _checkpoint(folder: RunFolder, choice: str) -> Checkpoint:
    checkpoints = folder.checkpoints
    if choice in ("best", "latest"):
        return (checkpoints.latest("policy") if choice == "latest" else None) or checkpoints.best()
    numbered = [path for path in checkpoints.folders() if choice.isdecimal() and int(path.name) == int(choice)]
    for path in (*numbered, Path(choice).expanduser().absolute(), folder.path / choice):
        if checkpoint := Checkpoint.at(path):
            if not checkpoint.is_whole("policy"):
                raise Refusal(f"The checkpoint {path} is damaged. Choose another with eval.checkpoint.")
            return checkpoint
    iterations = ", ".join(str(int(path.name)) for path in checkpoints.folders()) or "none"
    raise Refusal(
        f"eval.checkpoint={choice} is no checkpoint. Give best, latest, a checkpoint's folder, "
        f"or an iteration that this run has kept: {iterations}."
    )
