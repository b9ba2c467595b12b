"""Stopping on a signal without losing work.

A signal is noted, and acted on only where the code says that it is safe: between iterations, and inside
`interruptible()`, which covers what can take long and leaves the learner untouched.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# SLURM warns of the time limit with USR1, or with USR2 under submitit. Windows has neither.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class Interrupted(KeyboardInterrupt):
    """A signal has stopped the run. As a KeyboardInterrupt it passes `except Exception`, and wakes Ray's waits."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@dataclass
class _State:
    received: int | None = None
    interruptible: bool = False


_state = _State()


def raise_if_signalled() -> None:
    if _state.received is not None:
        raise Interrupted(_state.received)


@contextmanager
def interruptible() -> Iterator[None]:
    before, _state.interruptible = _state.interruptible, True
    try:
        raise_if_signalled()
        yield
    except BaseException:
        raise_if_signalled()  # the signal is the cause, whatever a library or a dying child made of it
        raise
    finally:
        _state.interruptible = before


@contextmanager
def handling_signals() -> Iterator[None]:
    """Take over the stop signals for a run, and give them back afterwards."""
    _state.received = None
    try:
        with keeping_handlers():
            for number in _ours():
                signal.signal(number, _note)
            yield
    finally:
        _state.received = None


@contextmanager
def keeping_handlers() -> Iterator[None]:
    """Undo what the code inside does to the stop signals' handlers. `ray.init` replaces SIGTERM's."""
    handlers = {number: signal.getsignal(number) for number in _ours()}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _ours() -> list[int]:
    return STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []


def _note(number: int, _frame: object) -> None:
    _state.received = _state.received or number
    if _state.interruptible:
        _state.interruptible = False  # a second signal must not cut the clean-up short
        raise_if_signalled()
