"""The `hydra.*` overrides of a sweep: its folder and its launcher."""

import secrets
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convoy.config.loading import config_loader
from convoy.config.locations import lasting, outputs_folder
from convoy.launch.jobs import text_override
from convoy_envs.refusal import Refusal, suggest

BUILT_IN = {"basic": "basic", "parallel": "parallel", "joblib": "parallel", "slurm": "slurm", "submitit_slurm": "slurm"}


class SweepSettings:
    def __init__(self, typed: Sequence[Override]) -> None:
        self.launcher: str | None = None
        self.launcher_overrides: list[Override] = []
        self.folder = outputs_folder("sweeps", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")
        for override in typed:
            key = override.key_or_group
            if override.is_sweep_override():
                raise Refusal(f"{override.input_line}: {key} takes one value. Quote a value that has commas.")
            if key == "hydra.sweep.dir":
                self.folder = _as_folder(str(override.value()))
            elif key == "hydra/launcher":
                if (name := str(override.value())) not in BUILT_IN:
                    raise Refusal(f"There is no hydra/launcher={name}. {suggest(name, BUILT_IN)}")
                self.launcher = BUILT_IN[name]
            elif key.startswith("hydra.launcher."):
                self.launcher_overrides.append(override)
            else:
                raise Refusal(f"A sweep takes hydra.sweep.dir, hydra/launcher and hydra.launcher.*, but not {key}.")

    def typed_keys(self) -> set[str]:
        return {override.key_or_group.removeprefix("hydra.launcher.") for override in self.launcher_overrides}

    def launcher_keys(self, launcher: str) -> dict[Any, Any]:
        """That launcher's file in conf/hydra/launcher/, with what was typed."""
        lines = [f"hydra/launcher={launcher}", text_override("hydra.sweep.dir", self.folder)]
        lines += [str(typed.input_line) for typed in self.launcher_overrides]
        try:
            config = config_loader().load_configuration(None, lines, RunMode.MULTIRUN)
            keys = OmegaConf.to_container(config.hydra.launcher, resolve=True)
            assert isinstance(keys, dict)
            return keys
        except (HydraException, OmegaConfBaseException) as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise Refusal(
                f"{cause}: it does not fit hydra/launcher={launcher}. Check the key and the launcher."
            ) from None


def _as_folder(text: str) -> Path:
    setup_globals()  # for ${now:...}
    try:
        return lasting(Path(OmegaConf.create({"dir": text}).dir).expanduser()).resolve()
    except OmegaConfBaseException:
        raise Refusal(f"hydra.sweep.dir={text} is shared by all jobs, so it cannot refer to their keys.") from None
