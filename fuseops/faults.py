"""Tells whose an exception is: the function's, the compiler's, or that of a signal handler or a time limit."""

from __future__ import annotations

import contextlib
import dis
import os
import signal
import traceback
import types
import warnings
from collections.abc import Iterator

PACKAGE = os.path.dirname(__file__) + os.sep
"""How the names of our own source files begin."""
_RAISE = dis.opmap["RAISE_VARARGS"]
_ABOUT_ARGUMENTS = (TypeError, ValueError, LookupError, ArithmeticError, Warning)
_ASYNCHRONOUS = (KeyboardInterrupt, MemoryError, SystemExit, TimeoutError)
_ABOUT_CODE = (AssertionError, AttributeError, KeyError, NameError, NotImplementedError)
_reported: set[tuple[str, int]] = set()


def is_interruption(error: BaseException) -> bool:
    """Whether an exception is no outcome of the step that it arrived in, so that it must end the call.

    Those are Ctrl-C, a lack of memory, what a signal handler raises, and what another thread raises in this one.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if len(frames) > 1:
        handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
        if any(frame.f_code in handlers for frame in frames) or any(map(_was_handed, frames, frames[1:])):
            return True
    if isinstance(error, KeyboardInterrupt) and frames and type(frames[-1].f_globals) is dict:
        return True  # only traced code, whose globals are no plain dict, can raise one as its own outcome
    is_builtin = type(error).__module__ == "builtins" and not isinstance(error, _ASYNCHRONOUS)
    return not (is_builtin or isinstance(error, _ABOUT_ARGUMENTS) or is_from_raise(error))


def _was_handed(caller: types.FrameType, callee: types.FrameType) -> bool:
    """Whether a frame has its caller's among its arguments, as that of a signal handler does."""
    code = callee.f_code
    arguments = map(callee.f_locals.get, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 1])
    return any(each is caller for x in arguments for each in (x[-1:] if type(x) is tuple else (x,)))


def _origin(error: BaseException) -> types.TracebackType | None:
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    return entry


def is_from_raise(error: BaseException) -> bool:
    """Whether a `raise` statement began an exception, rather than compiled code or the interpreter."""
    origin = _origin(error)
    return origin is not None and origin.tb_frame.f_code.co_code[origin.tb_lasti] == _RAISE


def is_ours(error: BaseException) -> bool:
    """Whether an exception began in the code of fuseops."""
    origin = _origin(error)
    return origin is not None and origin.tb_frame.f_code.co_filename.startswith(PACKAGE)


def is_bug(error: BaseException) -> bool:
    """Whether an exception began in the code of fuseops, and is of a kind that no bad argument causes."""
    return isinstance(error, _ABOUT_CODE) and is_ours(error)


@contextlib.contextmanager
def suppress(*kinds: type[Exception]) -> Iterator[None]:
    """Like `contextlib.suppress`, but an interruption passes whatever its class."""
    try:
        yield
    except kinds as error:
        if is_interruption(error):
            raise


def summary(error: BaseException) -> str:
    """An exception's class and text. `str` would format its other arguments too, and those may be proxies."""
    return ": ".join([type(error).__name__, *(each for each in error.args if type(each) is str)])


def is_debugging() -> bool:
    return os.environ.get("FUSEOPS_DEBUG", "0") not in ("", "0")


class Fault:
    """An exception that a trace met in the compiler's own code. It is a bug if the plain function then succeeds."""

    def __init__(self, error: Exception) -> None:
        if isinstance(error, AttributeError):
            error.obj = None  # from Python 3.12 on, a suggestion is looked for in it, and it may be a proxy
        self._error = traceback.TracebackException.from_exception(error, lookup_lines=False)  # which holds no frames

    def report(self, name: str) -> None:
        """Warn, once for each place in the compiler. Under FUSEOPS_DEBUG, raise."""
        text = "".join(self._error.format_exception_only()).strip()
        if is_debugging():
            raise RuntimeError(f"fuseops failed on {name}, which NumPy runs:\n{''.join(self._error.format())}")
        place = next(frame for frame in reversed(self._error.stack) if frame.filename.startswith(PACKAGE))
        if (key := (place.filename, place.lineno or 0)) not in _reported:
            _reported.add(key)
            message = f"a bug in fuseops left {name} to plain NumPy ({text}). FUSEOPS_DEBUG=1 shows the traceback."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
