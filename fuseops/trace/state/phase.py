"""How far a trace has got, and the exceptions that end one early."""

from __future__ import annotations

from typing import NamedTuple

from fuseops.faults import Fault
from fuseops.trace.breaks import Break


class Restart(BaseException):
    """Abandons a restartable trace, so that the plain function runs. `strict` lets that pass if it is `allowed`."""

    def __init__(self, why: Break, allowed: bool = False, fault: Fault | None = None) -> None:
        self.why, self.allowed, self.fault = why, allowed, fault


class Retrace(BaseException):
    """Abandons a restartable trace for one that knows better."""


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

    def committed(self) -> Phase:
        """After an effect that cannot be taken back."""
        return self._replace(is_restartable=False) if self.is_restartable else self

    def eager(self) -> Phase:
        return self._replace(is_restartable=False, is_eager=True)

    def closed(self) -> Phase:
        return Phase(is_restartable=False, is_eager=True, is_closed=True, is_forwarding=True)

    def forwarding(self, is_outside: bool) -> Phase:
        """On the way into untraced code, or back from it."""
        return Phase(self.is_restartable, self.is_eager, self.is_closed, is_outside or self.is_closed, self.failure)

    def failed(self, failure: BaseException | None) -> Phase:
        return self._replace(failure=failure)
