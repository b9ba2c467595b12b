"""Stopping on a signal without losing work.

A signal is noted, and acted on only where the code says that it is safe: between iterations, and inside
`interruptible()`, which covers what can take long and leaves the learner untouched.
"""

import os
import select
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

from convoy.errors import Interrupted

# SLURM warns of the time limit with USR1, and some schedulers with USR2. Windows has neither, and no HUP.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
HANG_UP = getattr(signal, "SIGHUP", None)
if HANG_UP and signal.getsignal(HANG_UP) != signal.SIG_IGN:  # under nohup, a run outlives its terminal
    STOP_SIGNALS.append(HANG_UP)
TERM_SECONDS = 25  # schedulers follow SIGTERM with SIGKILL after 30


@dataclass
class _State:
    received: int | None = None
    interruptible: bool = False


_state = _State()


def raise_if_signalled() -> None:
    if _state.received is not None:
        raise Interrupted(_state.received)


def raise_if_interruptible() -> None:
    if _state.interruptible:
        raise_if_signalled()


@contextmanager
def interruptible() -> Iterator[None]:
    before, _state.interruptible = _state.interruptible, True
    try:
        raise_if_signalled()
        with blaming_signals():
            yield
    finally:
        _state.interruptible = before


@contextmanager
def blaming_signals() -> Iterator[None]:
    """Report any error that follows a stop signal as that signal, since libraries and children turn it into others."""
    try:
        yield
    except BaseException:
        raise_if_signalled()
        raise


@contextmanager
def handling_signals() -> Iterator[None]:
    """Take over the stop signals for a run, and give them back afterwards."""
    _state.received = None
    try:
        with keeping_handlers(), _deadline_after_term() if _ours() else nullcontext():
            for number in _ours():
                signal.signal(number, _note)
            yield
    finally:
        _state.received = None


@contextmanager
def keeping_handlers() -> Iterator[None]:
    """Undo what the code inside does to the stop signals' handlers. Ray sets SIGTERM's as it starts and ends."""
    handlers = {number: signal.getsignal(number) for number in _ours()}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def _deadline_after_term() -> Iterator[None]:
    """Exit `TERM_SECONDS` after SIGTERM or SIGHUP in any case: Python runs no handler while it is in C."""
    numbers, wakeup = socket.socketpair()  # Python writes each signal's number to `wakeup` as it arrives
    wakeup.setblocking(False)
    ended = threading.Event()

    def watch() -> None:
        while (received := numbers.recv(1)) and received[0] not in (signal.SIGTERM, HANG_UP):
            pass
        if not ended.wait(TERM_SECONDS):
            message = "with no time to finish. The last whole checkpoint stands."
            with suppress(OSError):
                os.write(2, f"Stopped by {signal.Signals(received[0]).name}, {message}\n".encode())
            os._exit(128 + received[0])

    watcher = threading.Thread(target=watch, daemon=True)
    before = signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
    watcher.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        ended.set()
        wakeup.shutdown(socket.SHUT_WR)
        watcher.join()
        numbers.close()
        wakeup.close()


def _ours() -> list[int]:
    return STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []


def leave_a_closed_terminal() -> None:
    """Redirect output away from a terminal that has closed. Writing to it would raise, and cut the clean-up short."""
    streams = select.poll()
    for stream in (1, 2):
        streams.register(stream, select.POLLHUP)
    for stream, _ in streams.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def _note(number: int, _frame: object) -> None:
    if number == HANG_UP:
        leave_a_closed_terminal()
    if _state.received is None:  # a second signal must not cut the clean-up short
        _state.received = number
        raise_if_interruptible()
