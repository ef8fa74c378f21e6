"""Keeps signal handlers out of llvmlite. An exception between two of its steps can free an object twice."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def shielded(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """It runs on a thread of its own, where no handler does. If the caller is interrupted, it finishes alone."""

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        future = Future[Result]()

        def work() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        try:
            (thread := threading.Thread(target=work, name="fuseops compiler")).start()
        except RuntimeError:  # the process is at its limit of threads, or is exiting
            return function(*args, **kwargs)
        future.exception()
        thread.join()
        return future.result()

    return call
