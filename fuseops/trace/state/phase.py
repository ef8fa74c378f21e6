"""How far a trace has got, and the exceptions that end one early."""

from __future__ import annotations

import sys
from typing import NamedTuple

from fuseops.faults import Fault
from fuseops.trace.breaks import Break


class Restart(BaseException):
    """Abandons a restartable trace, so that the plain function runs. `strict` lets that pass if it is `allowed`."""

    def __init__(self, why: Break, allowed: bool = False, fault: Fault | None = None) -> None:
        self.why, self.allowed, self.fault = why, allowed, fault


class Retrace(BaseException):
    """Abandons a restartable trace for one that knows better."""


def is_closing_generator() -> bool:
    """Whether this is a generator's `finally` clause, or the like, that runs because it is being closed."""
    return type(sys.exception()) is GeneratorExit


class Phase(NamedTuple):
    """A trace goes from restartable to committed to eager to closed. It may skip a stage, and never goes back.

    Each method gives the phase that a transition leads to.
    """

    is_restartable: bool = True
    """Whether all that the call has changed can be taken back."""
    is_eager: bool = False
    """Whether NumPy does the rest, so that nothing is pending and new arrays get no proxy."""
    is_closed: bool = False
    is_forwarding: bool = False
    """Whether proxies only forward to their values, as they do in untraced code and after the trace."""
    failure: BaseException | None = None
    """What ends the call, even if the function catches it."""
    is_undone: bool = False
    """Whether all has been taken back, so that what is left of the function must do nothing."""

    def committed(self) -> Phase:
        """After an effect that cannot be taken back."""
        return self._replace(is_restartable=False) if self.is_restartable else self

    def eager(self) -> Phase:
        return self._replace(is_restartable=False, is_eager=True)

    def closed(self) -> Phase:
        return Phase(is_restartable=False, is_eager=True, is_closed=True, is_forwarding=True, is_undone=self.is_undone)

    def forwarding(self, is_outside: bool) -> Phase:
        """On the way into untraced code, or back from it."""
        return self._replace(is_forwarding=is_outside or self.is_closed)

    def undone(self) -> Phase:
        return self._replace(is_undone=True)

    def failed(self, failure: BaseException | None) -> Phase:
        return self._replace(failure=failure)
