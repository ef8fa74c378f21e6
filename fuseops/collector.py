"""Keeps Python's cycle collector out of a compilation, whose many objects live to its end. That halves its time."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

_is_paused = False


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Of pauses that overlap, the first to begin decides when they end."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)  # the thread that paused is not in the child
