"""Copies of Python functions whose globals, closure cells and defaults are read through the tracer.

Nothing global is patched. A copy's stores stay in its own scopes until `push` hands them to the real ones.
"""

from __future__ import annotations

import builtins
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fuseops.trace.python import bytecode
from fuseops.trace.python.proxies import as_loaded, is_rejected
from fuseops.trace.replay.recorder import Source, is_fixed

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_EMPTY = object()
_PRESET = ("__builtins__", "__name__", "__warningregistry__")


class _Globals(dict[str, Any]):
    """Holds only what the copy stored. Every other read is a miss, and goes to the real globals."""

    def __init__(self, tracer: Tracer, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=vars(builtins) | {"__import__": self._import}, __name__=real.get("__name__"))
        self.tracer, self.real = tracer, real

    def __missing__(self, name: str) -> Any:
        recorder, scope = self.tracer.recorder, self.real
        if (error := sys.exception()) and is_rejected(error):  # an `except` clause is about to take it
            self.tracer.abandon(error)
        if self.tracer.phase.is_eager and name != "super":
            value = self.tracer.load(scope[name] if name in scope else vars(builtins)[name])
            return as_loaded(self.tracer, value, sys._getframe(1)) if type(value) is type or value is pow else value
        if str(scope.get("__name__")).startswith(("fuseops.", "numpy.")):
            value = scope[name] if name in scope else vars(builtins)[name]
            return as_loaded(self.tracer, self.tracer.wrap(value, recorder.fixed(value)), sys._getframe(1))
        if name not in scope:
            recorder.guard(f"{recorder.constant(name)} not in {recorder.constant(scope)}")
            scope = vars(builtins)
        if name not in scope:
            recorder.disable_replay(f"the name {name} is not defined")
        value, source = scope[name], recorder.read(f"{recorder.constant(scope)}[{recorder.constant(name)}]")
        if value is super:
            recorder.guard_identity(source, super)
            return self._super
        return as_loaded(self.tracer, self.tracer.wrap(value, source), sys._getframe(1))

    def _super(self, *args: Any) -> Any:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        return self.tracer.call(super, args)

    def _import(self, name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0) -> Any:
        recorder = self.tracer.recorder
        try:
            module = builtins.__import__(name, self.real, None, names, level)
        except ImportError:
            recorder.disable_replay(f"importing {name} failed")
            raise
        source = recorder.read(f"{recorder.constant(sys.modules)}[{recorder.constant(module.__name__)}]")
        return self.tracer.wrap(module, source)


class _Cell:
    """A real closure cell, its copy, and what each held when they last agreed."""

    def __init__(self, real: types.CellType, place: Source) -> None:
        self.real, self.place, self.copy = real, place, types.CellType()
        self.seen = self.given = _EMPTY

    def pull(self, wrap: Callable[[Any], Any]) -> None:
        if (value := _contents(self.real)) is not self.seen:
            self.seen, self.given = value, _EMPTY if value is _EMPTY else wrap(value)
            _fill(self.copy, self.given)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _EMPTY


def _fill(cell: types.CellType, value: Any) -> None:
    cell.cell_contents = value
    if value is _EMPTY:
        del cell.cell_contents


class Scopes:
    """The copied globals and cells of one trace, which all its functions share as they share the real ones."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._globals: dict[int, _Globals] = {}
        self._cells: dict[int, _Cell] = {}
        self._stores = False
        self.entered: dict[types.FunctionType, None] = {}
        """The user's functions that have been traced."""
        self.literals: set[int] = set()
        """The ids of the constants in the code that has been traced."""

    def enter(self, function: types.FunctionType, source: Source, /, *args: Any, **kwargs: Any) -> Any:
        """Call a copy of the function."""
        tracer = self._tracer
        tracer.depth += 1
        try:
            with tracer.foreign.visit(tracer, function):
                return self._copy(function, source)(*args, **kwargs)
        finally:
            tracer.depth -= 1

    def _copy(self, function: types.FunctionType, source: Source) -> types.FunctionType:
        tracer, recorder, code = self._tracer, self._tracer.recorder, function.__code__
        facts = bytecode.scan(code)
        tracer.identities.are_compared |= facts.compares_identity
        if function not in self.entered:
            self.literals.update(map(id, facts.literals))
        if not is_fixed(source):
            self.entered[function] = None

        def read(name: str) -> Source:
            return recorder.fixed(getattr(function, name)) if is_fixed(source) else recorder.attribute(source, name)

        fixed = recorder.names(source, function)
        recorder.guard_identity(read("__code__"), code)
        if not fixed:
            recorder.guard_identity(read("__globals__"), function.__globals__)
        if id(function.__globals__) not in self._globals:
            self._globals[id(function.__globals__)] = _Globals(tracer, function.__globals__)
        cells = []
        for index, cell in enumerate(function.__closure__ or ()):
            place = recorder.constant(cell) if fixed else f"{recorder.attribute(source, '__closure__')}[{index}]"
            cells.append(self._copy_cell(cell, place))

        copy = types.FunctionType(code, self._globals[id(function.__globals__)], function.__name__, None, tuple(cells))
        copy.__qualname__ = function.__qualname__
        if function.__defaults__:
            copy.__defaults__ = tuple(tracer.wrap(function.__defaults__, read("__defaults__")))
        if function.__kwdefaults__:
            copy.__kwdefaults__ = dict(tracer.wrap(function.__kwdefaults__, read("__kwdefaults__")))
        if facts.stored:
            reason = f"{function.__qualname__} assigns a global or nonlocal variable"
            tracer.need_values(reason)
            tracer.forgo_replay(reason)
            self._stores = True
        return copy

    def _copy_cell(self, real: types.CellType, place: Source) -> types.CellType:
        tracer, recorder = self._tracer, self._tracer.recorder
        cell = self._cells.get(id(real))
        if cell is None:
            cell = self._cells[id(real)] = _Cell(real, place)
            cell.pull(lambda value: tracer.wrap(value, recorder.attribute(place, "cell_contents")))
        elif place != cell.place:
            recorder.guard(f"{place} is {cell.place}")
        if cell.seen is _EMPTY:
            recorder.disable_replay("a closure variable has no value yet")
        return cell.copy

    def stored(self, scope: dict[str, Any], name: str) -> list[Any]:
        """What a copy has assigned to a global and has not pushed yet, as a list of one value or none."""
        view: dict[str, Any] = self._globals.get(id(scope), {})
        return [view[name]] if name in view and name not in _PRESET else []

    def has_stores(self) -> bool:
        """Whether a copy has assigned a variable since the last push."""
        return self._stores and (
            any(name not in _PRESET for view in self._globals.values() for name in view)
            or any(_contents(cell.copy) is not cell.given for cell in self._cells.values())
        )

    def expose(self, reason: str) -> None:
        """Call this before the real variables may be read other than by their names."""
        if self.has_stores():
            self._tracer.need_values(reason)
            self._tracer.commit()

    def push(self) -> None:
        """Make the copies' stores to globals and cells real."""
        if not self._stores:
            return
        for view in self._globals.values():
            for name in [name for name in view if name not in _PRESET]:
                view.real[name] = self._tracer.store(view.real, view.pop(name))
        for cell in self._cells.values():
            if (value := _contents(cell.copy)) is not cell.given:
                stored = self._tracer.store(cell.real, None if value is _EMPTY else value)
                cell.given, cell.seen = value, value if value is _EMPTY else stored
                _fill(cell.real, cell.seen)

    def pull(self) -> None:
        """Take up what untraced code stored in cells. Globals are read afresh anyway."""
        for cell in list(self._cells.values()):
            cell.pull(self._tracer.wrap)
