"""A step that could not be fused, and where in the user's code it is."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from fuseops import faults
from fuseops.proxies import bytecode, installed


class Break(NamedTuple):
    """A step that could not be compiled, and that NumPy or Python did. It has a `reason`, `filename` and `lineno`."""

    reason: str
    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{self.filename}:{self.lineno}: {self.reason}"


def here(reason: str) -> Break:
    """A break at the line of the user's that is running, or that has called into a library whose code is traced."""
    frame = innermost = bytecode.user_frame()
    while installed.has_file(frame.f_code.co_filename) or frame.f_code.co_filename.startswith(faults.PACKAGE):
        if frame.f_back is None:
            break
        frame = frame.f_back
    if type(frame.f_globals) is dict:  # no traced code is the user's
        frame = innermost
    return Break(reason, frame.f_code.co_filename, frame.f_lineno)


def at_start_of(function: Callable[..., Any], reason: str) -> Break:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Break(reason, code.co_filename, code.co_firstlineno) if code else Break(reason, "?", 0)
