"""Defers `print` and logging, so that they take no break and a replay can make them too.

Python needs a real string from each field of an f-string. Where the bytecode shows that the string goes straight to
such a call, the field gives a marker instead, and its value is formatted when the message is written.
"""

from __future__ import annotations

import io
import logging
import re
import secrets
import sys
import types
from typing import Any

from fuseops.proxies import bytecode, classify, structures, trees
from fuseops.proxies.fields import fields_of_call
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import LOG_LEVELS, PROXIES, Guarded, Lazy, Number
from fuseops.trace import deferred
from fuseops.trace.journal.stores import Change
from fuseops.trace.python import sinks
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary

MAX_ELEMENTS = 1000
"""An array in a message is copied, since it may be written later. NumPy prints only the corners of a larger one."""

_OF_MODULE = [getattr(logging, name) for name in LOG_LEVELS]
_OF_LOGGER = [getattr(logging.Logger, name) for name in LOG_LEVELS]
_FILES = (io.TextIOWrapper, io.StringIO)
_MARK = secrets.token_hex(16)
_FIELD = re.compile(rf"{_MARK}(\d+);")


def is_writer(function: Any) -> bool:
    """Whether this is `print`, or a function or a method of `logging` that writes a message."""
    is_method = type(function) is types.MethodType
    known = _OF_LOGGER if is_method else (print, *_OF_MODULE)
    return any((function.__func__ if is_method else function) is each for each in known)


def as_loaded(tracer: Tracer, value: Any) -> Any:
    """What the function gets for a value that it is loading. A writer that it is about to call is given its fields."""
    if type(value) is not Guarded or value.proxy_parts is not None or not is_writer(value.proxy_value):
        return value
    frame = bytecode.user_frame()
    if tracer.code.may_catch or not (offsets := fields_of_call(frame.f_code, frame.f_lasti)):
        return value
    fields: list[tuple[Any, str]] = []
    tracer.code.fields.update({(frame, offset): fields for offset in offsets})

    def call(*args: Any, **kwargs: Any) -> Any:
        for offset in offsets:
            tracer.code.fields.pop((frame, offset), None)
        return write(tracer, value, args, kwargs, fields)

    return call


def field(tracer: Tracer, value: Lazy | Number, spec: str, frame: types.FrameType) -> str | None:
    """The marker for a field of a message, or None if the frame is formatting anything else."""
    fields = tracer.code.fields.get((frame, frame.f_lasti))
    if fields is None or not tracer.may_defer or _is_refused(scalar := deferred.scalar_of(value) or value):
        return None
    if spec.endswith(("c", "n")):  # which may raise for some values, or read the locale
        return None
    format(scalar.proxy_sample(), spec)  # raises what the real one would
    fields.append((_snapshot(scalar), spec))
    return f"{_MARK}{len(fields) - 1};"


def write(
    tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any], fields: list[tuple[Any, str]]
) -> Any:
    """Call a writer, now or later."""
    function = callee.proxy_value
    is_traced = not (tracer.phase.is_eager or tracer.phase.is_forwarding or tracer.phase.failure)
    is_watched = is_traced and not _has_passive_sink(tracer, callee, args, kwargs)
    if is_watched or not _may_defer(tracer, function, args, kwargs):
        args = tuple(_filled(each, fields) for each in args)
        kwargs = {name: _filled(each, fields) for name, each in kwargs.items()}
        if tracer.phase.is_forwarding or tracer.phase.failure:
            return tracer.call(callee, args, kwargs)
        reason = f"{function.__qualname__}() is not fused"
        if is_watched:
            reason += ", since its file or handler may run your code, or raise"
            tracer.prefer_plain(reason, (args, kwargs))
            if tracer.has_pending_work:
                tracer.interrupt(reason)
        return boundary.outside(tracer, callee, args, kwargs, reason)
    is_method = type(function) is types.MethodType
    known = tracer.journal.attribute(callee.proxy_known, "__func__") if is_method else callee.proxy_known
    tracer.recorder.guard_identity(known.source, known.value)
    pieces = tuple(
        _pieces(arg, fields) if type(arg) is str else ((structures.mapped(_snapshot, arg), None),) for arg in args
    )
    tracer.defer_message(
        Change(_write, tracer.journal.constant(boundary.from_user_line()), (callee, pieces, kwargs), is_output=True)
    )
    return None


def _has_passive_sink(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    journal, function = tracer.journal, callee.proxy_value
    if function is not print:
        level = logging.getLevelNamesMapping().get(function.__name__.upper(), sys.maxsize)
        return bool(journal.ask(sinks.can_log, callee.proxy_known, journal.constant(level)))
    file = kwargs.get("file")
    text = "".join(each for each in trees.walk((args, kwargs)) if type(each) is str and not each.isascii())
    known = file.proxy_known if type(file) is Guarded else journal.constant(file)
    return bool(journal.ask(sinks.can_print, known, journal.constant(text)))


def _may_defer(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A message waits only if writing it runs no code of the function's, and could not raise for the arguments."""
    if not tracer.may_defer or tracer.code.may_catch:
        return False
    if function is not print:
        is_plain = type(classify.receiver_of(function)) in (logging.Logger, logging.RootLogger, type(None))
        has_level = function.__name__ != "log" or (len(args) > 1 and type(trees.sample(args[0])) is int)
        if not (is_plain and has_level and args) or kwargs:
            return False
    for name, value in kwargs.items():
        allowed = {"sep": (str,), "end": (str,), "flush": (bool,), "file": _FILES}.get(name, ())
        if type(trees.specimen(value)) not in allowed or (type(value) is str and _MARK in value):
            return False
    return not any(map(_is_refused, trees.walk(args)))


def _is_refused(part: Any) -> bool:
    if type(part) is Lazy:
        return part.proxy_layout.size > MAX_ELEMENTS or part.dtype.kind not in "biuf"
    return type(part) not in (Number, tuple, list, dict) and (type(part) in PROXIES or not classify.is_inert(part))


def _snapshot(value: Any) -> Any:
    return value.copy("K") if type(value) is Lazy and not value.proxy_is_scalar else value


def _filled(value: Any, fields: list[tuple[Any, str]]) -> Any:
    return _FIELD.sub(lambda found: format(*fields[int(found[1])]), value) if type(value) is str else value


def _pieces(text: str, fields: list[tuple[Any, str]]) -> tuple[tuple[Any, str | None], ...]:
    """The values and the formats of a string's parts. A whole argument has no format."""
    parts = _FIELD.split(text)
    if len(parts) == 1:
        return ((text, None),)
    return tuple(fields[int(part)] if index % 2 else (part, "") for index, part in enumerate(parts) if part)


def _write(from_line: Function, writer: Function, pieces: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    args = [each[0][0] if each[0][1] is None else "".join([format(*piece) for piece in each]) for each in pieces]
    from_line(writer, args, kwargs)
