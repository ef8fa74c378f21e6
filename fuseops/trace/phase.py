"""How far a trace has got, and the exceptions that end one early."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from fuseops.faults import Fault
from fuseops.trace.breaks import Break

Result = TypeVar("Result")


class Restart(BaseException):
    """Abandons a restartable trace, so that the plain function runs. `strict` lets that pass if it is `allowed`."""

    def __init__(self, why: Break, allowed: bool = False, fault: Fault | None = None) -> None:
        self.why, self.allowed, self.fault = why, allowed, fault


class Retrace(BaseException):
    """Abandons a restartable trace for one that knows better."""


class _Stage(enum.IntEnum):
    RESTARTABLE = enum.auto()
    COMMITTED = enum.auto()
    EAGER = enum.auto()
    CLOSED = enum.auto()


class Phase:
    """A trace goes from restartable to committed to eager to closed. It may skip a stage, and never goes back."""

    def __init__(self) -> None:
        self._stage, self._is_outside = _Stage.RESTARTABLE, False
        self._failure: BaseException | None = None

    @property
    def is_restartable(self) -> bool:
        """Whether all that the call has changed can be taken back."""
        return self._stage is _Stage.RESTARTABLE

    @property
    def is_eager(self) -> bool:
        """Whether NumPy does the rest, so that nothing is pending and new arrays get no proxy."""
        return self._stage >= _Stage.EAGER

    @property
    def is_forwarding(self) -> bool:
        """Whether proxies only forward to their values, as they do in untraced code and after the trace."""
        return self._is_outside or self._stage is _Stage.CLOSED

    @property
    def failure(self) -> BaseException | None:
        """What ends the call, even if the function catches it."""
        return self._failure

    def commit(self) -> None:
        """Note an effect that cannot be taken back."""
        if self._stage is _Stage.RESTARTABLE:
            self._stage = _Stage.COMMITTED

    def go_eager(self) -> None:
        self._stage = max(self._stage, _Stage.EAGER)

    def close(self) -> None:
        self._stage, self._failure = _Stage.CLOSED, None

    def outside(self, function: Callable[..., Result], /, *args: Any) -> Result:
        """Call untraced code."""
        outer, self._is_outside = self._is_outside, True
        try:
            return function(*args)
        finally:
            self._is_outside = outer

    def fail(self, error: BaseException) -> NoReturn:
        """Raise an exception, and have every later step of the trace raise it again."""
        self._failure = error
        try:
            raise error
        finally:
            del error  # the traceback holds this frame

    def recover(self) -> None:
        """Forget the failure, once the function has unwound and what it left is to be tidied up."""
        self._failure = None
