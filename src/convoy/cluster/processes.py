"""Processes of their own for simulators that allow one copy per process."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from multiprocessing import resource_tracker, util
from typing import Any, TypeVar

import loky
import psutil
from loky.backend import resource_tracker as loky_tracker
from loky.backend.synchronize import SemLock

from convoy.cluster.quiet import quieten_libraries
from convoy.cluster.signals import STOP_SIGNALS

Result = TypeVar("Result")
_FINALIZERS: dict[Any, Any] = util._finalizer_registry  # type: ignore[attr-defined]


@contextmanager
def separate_processes(count: int) -> Iterator[Executor]:
    """A pool that starts on first use. Unlike the standard library's, it does not run the user's script again."""
    trackers: list[Any] = [loky_tracker._resource_tracker, resource_tracker._resource_tracker]
    ours = [tracker for tracker in trackers if tracker._fd is None]
    threads, finalizers = set(threading.enumerate()), set(_FINALIZERS)
    pool = loky.ProcessPoolExecutor(count, initializer=_serve, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"})
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)
        _release_semaphores(threads, finalizers)
        for tracker in ours:
            _dismiss(tracker)


def called(function: Callable[..., Result], *arguments: Any, apart: bool) -> Result:
    """`function(*arguments)`, in a process of its own if `apart`."""
    if not apart:
        return function(*arguments)
    with separate_processes(1) as pool:
        return pool.submit(function, *arguments).result()


def _release_semaphores(earlier_threads: set[threading.Thread], earlier_finalizers: set[Any]) -> None:
    """Now, while their tracker is alive. A queue's thread or a traceback would hold on to them for longer."""
    for thread in set(threading.enumerate()) - earlier_threads:
        if thread.name == "QueueFeederThread":
            thread.join(timeout=5)
    for key, finalizer in list(_FINALIZERS.items()):
        if key not in earlier_finalizers and finalizer._callback is SemLock._cleanup:
            finalizer()


def _dismiss(tracker: Any) -> None:
    """End a helper process of the pool, which would outlive the run. It exits when its pipe closes."""
    if tracker._fd is not None and os.name == "posix":
        process = psutil.Process(tracker._pid)
        os.close(tracker._fd)
        tracker._fd = tracker._pid = None
        psutil.wait_procs([process], timeout=2)


def _serve(parent: int) -> None:
    """Set up a worker: it ignores stop signals, and exits when its parent does."""
    quieten_libraries()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    def follow_parent() -> None:
        try:
            psutil.Process(parent).wait()
        finally:
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
