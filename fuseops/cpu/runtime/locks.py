"""How native code waits for another thread."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from fuseops.codegen.code import Code
from fuseops.scalar.value import Operand

PAUSE = {"x86_64": "pause", "amd64": "pause", "aarch64": "isb", "arm64": "isb"}.get(platform.machine().lower(), "")
"""The instruction for each round of a spin."""
YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"
"""The function that offers the core to another thread."""


@contextmanager
def holding(code: Code, lock: Operand) -> Iterator[None]:
    """Around a few instructions that one thread at a time may run. `lock` is the address of a word that begins as 0.

    They must not return, or call what may wait for Python. Then no fork finds the lock taken by a Python thread.
    """
    with code.repeat(lambda: code.atomic("xchg", lock, 1) != 0):
        code.invoke(YIELD)
    yield
    code.atomic("xchg", lock, 0)
