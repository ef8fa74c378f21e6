"""Keeps alive the objects that native code points to."""

from __future__ import annotations

import ctypes
from typing import TypeVar

Thing = TypeVar("Thing")


def immortal(thing: Thing) -> Thing:
    """The object, with a reference that is never dropped. A global would not do, since reloading a module drops it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing
