"""Brings an exception out of a runner. Left to RLlib, it would restart the runner and raise nothing."""

import traceback
from dataclasses import dataclass
from typing import NoReturn

from convoy_envs.refusal import Refusal


class RunnerError(RuntimeError):
    """An exception in a remote runner. The message is its traceback."""


@dataclass(frozen=True)
class Failure:
    """As text, since the user's exception need not survive a pickle."""

    message: str
    is_refusal: bool

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        refused = isinstance(error, Refusal)
        return cls(str(error) if refused else "".join(traceback.format_exception(error)), refused)

    def raise_here(self) -> NoReturn:
        raise Refusal(self.message) if self.is_refusal else RunnerError(f"A runner failed:\n{self.message}")
