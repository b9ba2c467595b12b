"""Runs that log to the stand-in for W&B's server, and what a user does with the lines that they print."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import wandb

from runs.tools import PATIENCE, rows, still_running, summary
from wandb_server import KEY, Server, StoredRun

ONLINE = "env=two_step", "wandb.mode=online"


def logged_in(tmp_path: Path) -> Iterator[Server]:
    """For a fixture: a server, and a user of it who has no other login."""
    with closing(Server()) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "NETRC"))]:
            patch.delenv(name)
        for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path))
        settings = {"BASE_URL": server.url, "API_KEY": KEY, "ERROR_REPORTING": "false", "X_DISABLE_STATS": "true"}
        for name, value in (settings | {"SILENT": "true", "X_FILE_STREAM_TRANSMIT_INTERVAL": "0.1"}).items():
            patch.setenv(f"WANDB_{name}", value)
        wandb.teardown()  # a test whose W&B process was killed leaves its key in this one
        yield server


def use_settings(variables: dict[str, str]) -> None:
    """For a `Child`, whose environment is that of the first test to start one."""
    os.environ.pop("WANDB_MODE", None)
    os.environ.update(variables)


def run_sync_line(output: str) -> None:
    """The last one that was printed, in a shell."""
    line = re.findall(r"To upload: (.*)", output)[-1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(line, shell=True, cwd=Path.home(), check=True, env=os.environ | {"PATH": path}, timeout=PATIENCE)


def printed_override(output: str) -> str:
    (override,) = shlex.split(re.search(r"start from it with (.*)", output)[1])
    return override


def stored(server: Server, run_dir: Path) -> StoredRun:
    return server.runs[summary(run_dir)["id"]]


def uploaded(server: Server, run_dir: Path) -> list[tuple]:
    return _metrics([row for row in stored(server, run_dir).history if "iteration" in row])


def on_disk(run_dir: Path) -> list[tuple]:
    return _metrics(rows(run_dir))


def _metrics(lines: list[dict]) -> list[tuple]:
    return [(line["iteration"], line["env_steps"], line["train/return"], line["seconds"]) for line in lines]


def wandb_processes(server: Server) -> list[psutil.Process]:
    """Those that log to this server, whoever their parent is by now."""
    found = psutil.process_iter(["name", "environ"], ad_value={})
    ours = [it for it in found if (it.info["environ"] or {}).get("WANDB_BASE_URL") == server.url]
    return still_running([it for it in ours if "wandb" in it.info["name"]])
