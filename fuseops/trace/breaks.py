"""A step that could not be fused, and where in the user's code it is."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from fuseops.proxies import bytecode


class Break(NamedTuple):
    """A step that NumPy or Python did, after the pending work was computed."""

    reason: str
    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{self.filename}:{self.lineno}: {self.reason}"


def here(reason: str) -> Break:
    """A break at the line of the user's that is running."""
    frame = bytecode.user_frame()
    return Break(reason, frame.f_code.co_filename, frame.f_lineno)


def at_start_of(function: Callable[..., Any], reason: str) -> Break:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Break(reason, code.co_filename, code.co_firstlineno) if code else Break(reason, "?", 0)
