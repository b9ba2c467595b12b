"""Processes of their own for simulators that allow one copy per process."""

import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import loky
import psutil

from convoy.cluster.quiet import quieten_libraries
from convoy.cluster.signals import STOP_SIGNALS


@contextmanager
def separate_processes(count: int) -> Iterator[Executor]:
    """A pool that starts on first use. Unlike the standard library's, it does not run the user's script again."""
    pool = loky.ProcessPoolExecutor(count, initializer=_serve, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"})
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _serve(parent: int) -> None:
    """The parent decides what a signal means, and its end is ours."""
    quieten_libraries()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    def follow_parent() -> None:
        try:
            psutil.Process(parent).wait()
        finally:
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
