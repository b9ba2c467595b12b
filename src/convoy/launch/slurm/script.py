"""The batch script of a sweep: the top of jobs/train.sbatch, with the launcher's keys laid over it."""

import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from convoy.config.locations import config_flags, project_root
from convoy.launch.children import python_module
from convoy_envs.refusal import Refusal

END = "# End of the site's settings."
_FALLBACKS = {"job-name": "convoy", "time": 60, "requeue": True}
_FOR_ONE_RUN = ("ntasks", "output", "error", "array")  # a sweep does not take these from jobs/train.sbatch
_SBATCH_NAMES = {"name": "job-name", "timeout_min": "time", "mem_gb": "mem", "tasks_per_node": "ntasks-per-node"}


class BatchScript:
    def __init__(self, launcher: dict[str, Any], typed: Collection[str], sweep_dir: Path) -> None:
        """`launcher` has the keys of conf/hydra/launcher/slurm.yaml, and `typed` names those that the user gave."""
        keys = dict(launcher)
        if keys["nodes"] != 1 or keys["tasks_per_node"] != 1:
            raise Refusal("A sweep's jobs have one node and one task each. Submit larger runs with jobs/train.sbatch.")
        self.parallelism = _take_number(keys, "array_parallelism", least=1)
        self.most_requeues = _take_number(keys, "max_num_timeout", least=0)
        warning = _take_number(keys, "signal_delay_s", least=0)
        self.stderr_to_stdout = keys.pop("stderr_to_stdout")
        self.logs = Path(keys.pop("submitit_folder") or sweep_dir / "slurm").absolute()
        if "%" in str(self.logs):
            raise Refusal(f"SLURM reads the % in {self.logs} as a pattern. Choose a folder without one.")

        site_options, site_setup = _read_site()
        setup, additional = keys.pop("setup") or [], keys.pop("additional_parameters") or {}
        self.setup = [*site_setup, *map(str, setup if isinstance(setup, list) else [setup])]
        if keys["mem_gb"] is not None:
            keys["mem_gb"] = f"{keys['mem_gb']}G"
        chosen = {key: value for key, value in keys.items() if value is not None or key in typed}
        self.options: dict[str, Any] = {
            **_FALLBACKS,
            **{name: value for name, value in site_options.items() if name not in _FOR_ONE_RUN},
            **{_SBATCH_NAMES.get(key, key).replace("_", "-"): value for key, value in chosen.items()},
            "signal": f"B:USR1@{warning}",
            "open-mode": "append",
            **{name.replace("_", "-"): value for name, value in additional.items()},
        }

    def clusters(self) -> str | None:
        """Those that SLURM may choose from. As with sbatch, a variable wins over the script."""
        variable = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
        return variable or self.options.get("clusters") or self.options.get("cluster")

    def text(self, submission: Path, numbers: range, after: str | None) -> str:
        """The script that runs these jobs of a submission, once the job or array `after` has ended."""
        is_array = len(numbers) > 1  # one job needs no array, and some sites allow none
        log = self.logs / ("%A_%a" if is_array else "%j")
        conditions = [self.options.get("dependency"), after and f"afterany:{after}"]
        options = {
            "output": f"{log}.out",
            "error": None if self.stderr_to_stdout else f"{log}.err",
            **self.options,
            "array": f"0-{len(numbers) - 1}%{self.parallelism}" if is_array else None,
            "dependency": ",".join(filter(None, conditions)) or None,
        }
        code = shlex.quote(os.pathsep.join(str(submission / "code" / part) for part in ("src", "envs")))
        job = [*python_module("convoy.launch.slurm.job"), *config_flags()]
        job += ["--of-sweep", str(submission), str(self.most_requeues)]
        lines = [
            "#!/bin/bash",
            *(_directive(name, value) for name, value in options.items() if value is not None and value is not False),
            *self.setup,
            f"export PYTHONPATH={code}${{PYTHONPATH:+:$PYTHONPATH}}",
            f"exec {shlex.join(job)} $(({numbers.start} + ${{SLURM_ARRAY_TASK_ID:-0}}))",
        ]
        return "\n".join(lines) + "\n"


def _take_number(keys: dict[str, Any], key: str, least: int) -> int:
    value = keys.pop(key)
    if not isinstance(value, int) or value < least:
        raise Refusal(f"hydra.launcher.{key}={value} must be a whole number, and at least {least}.")
    return value


def _directive(name: str, value: object) -> str:
    return f"#SBATCH --{name}" if value is True else f"#SBATCH --{name}={shlex.quote(str(value))}"


def _read_site() -> tuple[dict[str, str | bool], list[str]]:
    """The options of sbatch, and the shell commands such as module loads. A new project may have no script."""
    script = project_root() / "jobs" / "train.sbatch"
    if not script.is_file():
        return {}, []
    settings, found, _ = script.read_text(encoding="utf-8").partition(END)
    if not found:
        raise Refusal(f"{script} has lost the line {END!r}. Put it back, after the module loads.")
    options: dict[str, str | bool] = {}
    for line in re.findall(r"^#SBATCH\s(.*)", settings, re.MULTILINE):
        for word in shlex.split(line, comments=True):
            if not word.startswith("--"):
                raise Refusal(f"Sweeps cannot read '#SBATCH {line}' in {script}. Write it as --name=value.")
            name, _, value = word.removeprefix("--").partition("=")
            options[name] = value or True
    return options, [line for line in settings.splitlines() if line and not line.startswith("#")]
