"""Real Ray nodes on this machine, and a user's project that trains on them."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from convoy.config import locations

TESTS = Path(__file__).parents[1]
TOKEN = "a-token-for-the-tests"
HEAD_IP, OTHER_IP = "127.0.0.2", "127.0.0.3"

# It exists only in the project's envs/. Each process that steps it says so, by a relative path.
SHIPPED_ENV = """
import os
from pathlib import Path

from toy_envs.game import Game
from toy_envs.interfaces import Parallel


def make():
    Path(f"seen/{os.getpid()}").write_text(__file__)
    return Parallel(Game())
"""


class Node:
    """`ray start`, kept in the foreground so that all its processes are ours to end."""

    def __init__(self, log: Path, program: list[str], *flags: str) -> None:
        assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"], (
            "Run these tests through tests/bin/loopback-only."
        )
        variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN, "PYTHONPATH": str(TESTS)}
        small = ["--block", f"--object-store-memory={2**27}", "--dashboard-agent-listen-port=0"]
        with log.open("w") as file:
            self.process = psutil.Popen(
                [sys.executable, "-u", *program, *flags, *small],
                env=os.environ | variables,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        while "Ray runtime started" not in log.read_text():
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.2)

    def pids(self) -> set[int]:
        return {process.pid for process in self.process.children(recursive=True)}

    def kill(self) -> None:
        if self.process.poll() is None:
            for process in [self.process, *self.process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()


def start_head(log: Path, temp_dir: str, port: int, cpus: int) -> Node:
    flags = [f"--node-ip-address={HEAD_IP}", f"--port={port}", f"--num-cpus={cpus}", f"--temp-dir={temp_dir}"]
    program = [str(Path(sys.executable).with_name("ray")), "start", "--head"]
    return Node(log, program, *flags, "--include-dashboard=false", "--disable-usage-stats")


def start_other(log: Path, address: str, cpus: int) -> Node:
    flags = [f"--address={address}", f"--node-ip-address={OTHER_IP}", f"--num-cpus={cpus}"]
    return Node(log, [str(TESTS / "bin" / "ray-join")], *flags, "--min-worker-port=21000", "--max-worker-port=21999")


def make_project(folder: Path) -> Path:
    for name in ("envs", "seen"):
        (folder / name).mkdir(parents=True)
    (folder / "conf").symlink_to(TESTS.parent / "conf")
    (folder / "envs" / "shipped_env.py").write_text(SHIPPED_ENV)
    return folder


def enter_project(folder: Path, token: str = TOKEN) -> None:
    """Make this process an installed Convoy that runs in `folder`."""
    os.chdir(folder)
    os.environ["RAY_AUTH_TOKEN"] = token
    locations._INSTALLED = True
