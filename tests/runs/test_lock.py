"""The run folder's lock on a file system without flock, with holders that are real processes."""

import errno
import fcntl
import os
import signal
import socket
import time
from contextlib import contextmanager

import pytest

import convoy
from convoy.runs import lock
from convoy.runs.folder import RunFolder
from runs.tools import FORKS, PATIENCE

LEASE_SECONDS = 2.0


def without_flock(set_attribute, number=errno.ENOSYS):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    set_attribute(fcntl, "flock", flock)
    set_attribute(lock, "LEASE_SECONDS", LEASE_SECONDS)


def hold(folder, host, holding):
    without_flock(setattr)
    socket.gethostname = lambda: host
    with RunFolder(folder).locked():
        holding.set()
        time.sleep(PATIENCE)


@contextmanager
def holder(folder, host):
    """It is killed on leaving."""
    holding = FORKS.Event()
    process = FORKS.Process(target=hold, args=(folder, host, holding))
    process.start()
    try:
        assert holding.wait(PATIENCE)
        yield process
    finally:
        process.kill()
        process.join()


@pytest.mark.parametrize(
    ("host", "number"),
    [(socket.gethostname(), errno.ENOSYS), ("another-node", errno.ENOLCK)],
    ids=["same host", "another host on NFS"],
)
def test_a_living_run_is_protected_and_a_killed_one_can_be_resumed(host, number, tmp_path, monkeypatch):
    without_flock(monkeypatch.setattr, number)
    with (
        holder(tmp_path, host),
        pytest.raises(convoy.Refusal, match="Another process is running"),
        RunFolder(tmp_path).locked(),
    ):
        pass
    with RunFolder(tmp_path).locked():
        pass


def test_a_run_that_wakes_to_find_its_folder_taken_ends(tmp_path, monkeypatch):
    without_flock(monkeypatch.setattr)
    with holder(tmp_path, "another-node") as sleeper:
        os.kill(sleeper.pid, signal.SIGSTOP)
        with RunFolder(tmp_path).locked():
            os.kill(sleeper.pid, signal.SIGCONT)
            sleeper.join(PATIENCE / 2)
            assert sleeper.exitcode == 1
