"""Lets a replay go the way of a trace in which the function caught an exception: the step must fail alike."""

from __future__ import annotations

from fuseops import faults
from fuseops.proxies.operators import Function
from fuseops.proxies.storage import Source
from fuseops.trace.replay.recorder import Recorder


def failure_of(function: Function, /, *args: object, **kwargs: object) -> tuple[type, str] | None:
    """The class and the text of what a call raises."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        if faults.is_interruption(error):
            raise
        return type(error), str(error)
    return None


def expect(recorder: Recorder, call: Source, error: Exception) -> None:
    """Have a replay miss unless the call by this name raises the same."""
    recorder.pass_to(failure_of, call)
    recorder.guard(f"{call} == ({recorder.constant(type(error))}, {recorder.constant(str(error))})")
