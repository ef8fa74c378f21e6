"""Lets Python's signal handlers run during a long launch, so that Ctrl-C and time limits can stop it.

Python tells only a thread that holds the GIL whether a signal has come. So the launch takes the GIL back at intervals,
by the clock. Handlers run only in the main thread, and a launch in any other never stops.
"""

from __future__ import annotations

import os
import threading
from typing import NamedTuple

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import Word, fields
from fuseops.cpu.schedule import tuning
from fuseops.scalar.value import Value, larger, smaller

_TIMESPEC_GET, _TIME_UTC = "_timespec64_get" if os.name == "nt" else "timespec_get", 1
_NEVER = -1


class Timer(NamedTuple):
    """When a launch that has released the GIL is to check for signals. Times are in nanoseconds."""

    thread_state: Word
    last_check: Word
    interval: Word = tuning.MIN_SIGNAL_NANOSECONDS


_main_thread = capi.named("main thread", capi.forever(8))


def _note_main_thread() -> None:
    """Store the main thread's id. After a fork, some versions of Python leave the parent's in `native_id`."""
    main = threading.main_thread()
    capi.word_at(_main_thread).value = (
        threading.get_native_id() if threading.current_thread() is main else main.native_id or 0
    )


_note_main_thread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_main_thread)


def now(code: Code) -> Value:
    """Nanoseconds by C's clock, which needs no GIL. It may be set back, so compare times with `has_passed`."""
    reading = code.stack(16)
    code.invoke(_TIMESPEC_GET, reading, _TIME_UTC)
    return code.load(reading) * 10**9 + code.load(reading, 8, "i4").astype("i8")


def has_passed(interval: Value, start: Value, end: Value) -> Value:
    """Whether more than `interval` lies between two times. A clock that was set back counts as a long time."""
    return (end - start).astype("u8") > interval.astype("u8")


def is_due(code: Code, address: Value) -> None:
    """The native function that gives 1 if it is time to check for signals."""
    timer = fields(Timer, address)
    with code.when(~has_passed(code.load(timer.interval), code.load(timer.last_check), now(code))):
        code.finish(0)
    thread = code.invoke(capi.python("PyThread_get_thread_native_id"))
    with code.when(thread.astype("u4") == code.load(_main_thread).astype("u4")):  # a long has 32 bits on Windows
        code.finish(1)
    code.store(timer.interval, 0, _NEVER)
    code.finish(0)


def take_gil(code: Code, address: Value) -> None:
    """The first half of a check. The longer that other threads keep the GIL, the later the next check comes."""
    timer, start = fields(Timer, address), now(code)
    code.invoke(capi.python("PyEval_RestoreThread"), code.load(timer.thread_state))
    interval = (now(code) - start) * tuning.WORK_PER_GIL_WAIT
    code.store(
        timer.interval, 0, smaller(larger(interval, tuning.MIN_SIGNAL_NANOSECONDS), tuning.MAX_SIGNAL_NANOSECONDS)
    )


def run_handlers(code: Code, address: Value) -> Value:
    """The second half, which releases the GIL. Gives whether a handler raised; the thread keeps the exception."""
    raised = code.invoke(capi.python("PyErr_CheckSignals")).astype("i4") != 0
    code.invoke(capi.python("PyEval_SaveThread"))
    code.store(fields(Timer, address).last_check, 0, now(code))
    return raised


def poll(code: Code, timer: Value) -> None:
    """The native function that checks for signals if that is due, and gives 1 if a handler raised."""
    with code.when(code.invoke("is_due", timer) == 0):
        code.finish(0)
    take_gil(code, timer)
    code.finish(run_handlers(code, timer).astype("i8"))


def pause(code: Code, address: Value) -> None:
    """For code that begins with the GIL and a zero `thread_state`.

    The first time, it releases the GIL. After that it gives 1 if a signal handler raises.
    """
    timer = fields(Timer, address)
    with code.when(code.load(timer.thread_state) != 0):
        code.finish(code.invoke("poll", address))
    code.store(timer.interval, 0, Timer._field_defaults["interval"])
    code.store(timer.last_check, 0, now(code))
    code.store(timer.thread_state, 0, code.invoke(capi.python("PyEval_SaveThread")))
    code.finish(0)


def take_back(code: Code, address: Value) -> None:
    """Takes the GIL, if `pause` has released it."""
    with code.when((state := code.load(fields(Timer, address).thread_state)) != 0):
        code.invoke(capi.python("PyEval_RestoreThread"), state)
    code.finish()
