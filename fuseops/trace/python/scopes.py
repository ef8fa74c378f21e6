"""Copies of Python functions whose globals, cells and defaults are read through the tracer. Nothing is patched."""

from __future__ import annotations

import builtins
import contextlib
import sys
import types
from collections.abc import Iterator
from typing import Any

from fuseops import faults
from fuseops.proxies import bytecode
from fuseops.proxies.proxy import as_loaded, is_rejected
from fuseops.proxies.storage import Known, Source
from fuseops.trace.journal.variables import Globals
from fuseops.trace.replay.recorder import is_fixed
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import eager

MAX_BREAKS_IN_VISIT = 3
"""In a foreign function, a few checks on values are usual. With more, it is plumbing around compiled code."""


_FROZEN_BASE = "__dataclass_builtins_object__"
"""The name by which a frozen dataclass's `__init__` gets `object`, whose own `__setattr__` takes no proxy."""
_AT_HOME = contextlib.nullcontext()


class _Globals(Globals):
    """A read of what the copy has not assigned is a miss, and goes through the journal."""

    def __init__(self, tracer: Tracer, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=vars(builtins) | {"__import__": self._import}, __name__=real.get("__name__"))
        self.tracer, self.real = tracer, real

    def __missing__(self, name: str) -> Any:
        tracer = self.tracer
        if (error := sys.exception()) and is_rejected(error):  # an `except` clause is about to take it
            tracer.abandon(error)
        value, source = tracer.journal.global_variable(self.real, name)
        if value is super:
            tracer.recorder.guard_identity(source, super)
            return self._super
        if not tracer.phase.is_eager:
            held = as_loaded(tracer, tracer.wrap(value, source), sys._getframe(1))
            return tracer.as_loaded(held) if value is print else held
        value = value if tracer.phase.is_forwarding else eager.wrap(tracer, value)
        return as_loaded(tracer, value, sys._getframe(1)) if type(value) is type or value is pow else value

    def _super(self, *args: Any) -> Any:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        return self.tracer.call(super, args)

    def _import(self, name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0) -> Any:
        return self.tracer.wrap(*self.tracer.journal.module(name, self.real, names, level))


def enter(tracer: Tracer, function: types.FunctionType, source: Source, /, *args: Any, **kwargs: Any) -> Any:
    """Call a copy of the function."""
    code = tracer.code
    code.depth += 1
    if code.depth == 1:
        code.outermost = sys._getframe()
    try:
        with visiting(tracer, function) if tracer.foreign.is_foreign(function) else _AT_HOME:
            return copy_of(tracer, function, source)(*args, **kwargs)
    finally:
        code.depth -= 1
        if not code.depth:
            code.outermost = None


@contextlib.contextmanager
def visiting(tracer: Tracer, function: types.FunctionType, always: bool = False) -> Iterator[None]:
    """Around the trace of a foreign function, which is given up if that goes badly. With `always`, on any error."""
    if not tracer.foreign.begin_visit(function):
        yield
        return
    known = len(tracer.breaks)
    try:
        yield
        if len(tracer.breaks) > known + MAX_BREAKS_IN_VISIT:
            tracer.refuse_visit(f"there are more than {MAX_BREAKS_IN_VISIT} breaks")
    except Exception as error:
        is_bad_input = isinstance(error, ValueError) and not always
        if not (tracer.phase.failure or is_bad_input or faults.is_interruption(error)):
            tracer.refuse_visit(f"tracing meets a {type(error).__name__}")
        raise
    finally:
        tracer.foreign.end_visit()


def globals_for(tracer: Tracer, real: dict[str, Any]) -> dict[str, Any]:
    """What the copies of a module's functions have for its globals."""
    known = tracer.journal.variables.globals
    if id(real) not in known:
        known[id(real)] = _Globals(tracer, real)
    return known[id(real)]


def copy_of(tracer: Tracer, function: types.FunctionType, source: Source) -> types.FunctionType:
    """A function whose globals, cells and defaults are read through the tracer, and whose loops may compile."""
    recorder, variables, code = tracer.recorder, tracer.journal.variables, function.__code__
    facts, running = bytecode.scan(code), code
    if facts.has_loop and not (is_fixed(source) or tracer.foreign.is_foreign(function)):
        if (offering := tracer.options.offering_loops(code)) is None:
            tracer.loops.refusal = f"no loop in {code.co_name}() is compiled, because its source is missing"
        running = offering or code
    if facts.compares_identity:
        tracer.identities.note_comparison()
    if function not in tracer.code.entered:
        tracer.parameters.literals.update(map(id, bytecode.scan(running).literals))
    if not is_fixed(source):
        tracer.code.entered[function] = None

    def read(name: str) -> Known:
        return tracer.journal.attribute(Known(function, source), name)

    fixed = recorder.names(source, function)
    recorder.guard_identity(read("__code__").source, code)
    if not fixed:
        recorder.guard_identity(read("__globals__").source, function.__globals__)
    scope = globals_for(tracer, function.__globals__)
    cells = []
    for index, cell in enumerate(function.__closure__ or ()):
        place = recorder.constant(cell) if fixed else f"{read('__closure__').source}[{index}]"
        cells.append(tracer.journal.cell(cell, place, tracer.wrap))
    if _FROZEN_BASE in code.co_freevars:
        base = types.SimpleNamespace(__setattr__=lambda *args: tracer.call(object.__setattr__, args))
        cells[code.co_freevars.index(_FROZEN_BASE)] = types.CellType(base)
    copy = types.FunctionType(running, scope, function.__name__, None, tuple(cells))
    copy.__qualname__ = function.__qualname__
    if function.__defaults__:
        copy.__defaults__ = tuple(tracer.wrap(*read("__defaults__")))
    if function.__kwdefaults__:
        copy.__kwdefaults__ = dict(tracer.wrap(*read("__kwdefaults__")))
    if facts.stored:
        tracer.need_values(f"{function.__qualname__} assigns a global or nonlocal variable")
        variables.expect_stores()
    return copy
