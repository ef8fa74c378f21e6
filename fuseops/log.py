"""The `fuseops` logger, which is told of each trace, compile and fallback."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator

logger = logging.getLogger("fuseops")

LONG_COMPILE = 3.0
"""Seconds, after which a user may wonder whether the program has hung."""


def _is_at_terminal() -> bool:
    try:
        return bool(sys.stderr.isatty())
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


def _announce() -> None:
    message = f"a kernel has been compiling for {LONG_COMPILE:g} s; later calls and runs will reuse it"
    logger.info(message)
    if _is_at_terminal():
        print(f"fuseops: {message}", file=sys.stderr)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Around the compiling of one function. A thread announces a long one, if anybody is there to be told."""
    start, timer = time.perf_counter(), threading.Timer(LONG_COMPILE, _announce)
    timer.daemon = True
    if _is_at_terminal() or logger.isEnabledFor(logging.INFO):
        with contextlib.suppress(RuntimeError):  # no thread can start, as at exit
            timer.start()
    try:
        yield
    finally:
        timer.cancel()
    logger.debug("compiled a kernel in %.0f ms", (time.perf_counter() - start) * 1e3)
