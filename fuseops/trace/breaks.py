"""A step that could not be fused, and where in the user's code it is."""

from __future__ import annotations

from typing import NamedTuple

from fuseops.trace import bytecode


class Break(NamedTuple):
    """A step that NumPy or Python did, after the pending work was computed."""

    reason: str
    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{self.filename}:{self.lineno}: {self.reason}"


def here(reason: str) -> Break:
    frame = bytecode.user_frame()
    return Break(reason, frame.f_code.co_filename, frame.f_lineno)
