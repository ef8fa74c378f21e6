"""Whether `np.errstate` asks for floating-point checks, which only NumPy's own loops make."""

from __future__ import annotations

import functools

import numpy as np
from numpy._core.umath import _extobj_contextvar

from fuseops.trace.replay.recorder import Recorder

current = _extobj_contextvar.get
"""An object that stands for the settings in force. `np.geterr` costs more than a whole replayed call."""


def is_checked() -> bool:
    """Whether `np.errstate` now asks for floating-point checks, which kernels do not make."""
    return _is_checked(current())


def guard(recorder: Recorder) -> None:
    """A replay serves under any settings that ask for no checks, or else under those of its trace."""
    now, then = recorder.constant(current), recorder.constant(current())
    if not is_checked():
        recorder.guard(f"{now}() is {then} or not {recorder.constant(is_checked)}()")
    elif {"call", "log"}.isdisjoint(np.geterr().values()):
        recorder.guard(f"{now}() is {then} or {recorder.constant(np.geterr)}() == {recorder.constant(np.geterr())}")
    else:
        recorder.disable_replay("np.errstate has NumPy report floating-point errors to a callback")


@functools.lru_cache(maxsize=16)
def _is_checked(settings: object) -> bool:
    return not {"raise", "call", "log"}.isdisjoint(np.geterr().values())
