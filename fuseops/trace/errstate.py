"""Whether `np.errstate` asks for floating-point checks, which only NumPy's own loops make."""

from __future__ import annotations

import functools

import numpy as np
from numpy._core.umath import _extobj_contextvar

from fuseops.trace.recorder import Recorder

current = _extobj_contextvar.get
"""An object that stands for the settings in force. `np.geterr` costs more than a whole replayed call."""


def is_checked() -> bool:
    return _is_checked(current())


def guard(recorder: Recorder) -> None:
    """A replay serves under any settings that ask for no checks."""
    if is_checked():
        recorder.rule_out("np.errstate asks for NumPy's floating-point checks")
    now, then, checked = map(recorder.constant, (current, current(), is_checked))
    recorder.guard(f"{now}() is {then} or not {checked}()")


@functools.lru_cache(maxsize=16)
def _is_checked(settings: object) -> bool:
    return not {"raise", "call", "log"}.isdisjoint(np.geterr().values())
