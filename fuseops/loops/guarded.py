"""Reads what a loop uses from outside through the tracer, so that a replay checks each read."""

from __future__ import annotations

import builtins
import functools
import itertools
import types
from collections.abc import Callable
from typing import Any

from fuseops.builder import writes
from fuseops.loops import captures, columns
from fuseops.loops.emit.lessons import NUMBER_TAGS
from fuseops.loops.emit.outside import (
    LONG_TUPLE,
    OUTPUT,
    ROOT,
    SPARSE,
    Answer,
    CaptureType,
    DrawType,
    FunctionType,
    Missing,
    NumberType,
    PartialType,
    SequenceType,
)
from fuseops.loops.emit.rules.calls import rule_of
from fuseops.loops.emit.values import Path, Static
from fuseops.loops.front.hooks import original
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.scopes import Scope
from fuseops.proxies import bytecode, classify, imports, trees
from fuseops.proxies.proxy import Guarded, Lazy, Number, Selected
from fuseops.proxies.storage import Known
from fuseops.scalar.value import DType
from fuseops.trace import host
from fuseops.trace.journal import effects
from fuseops.trace.python import scopes
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary


class GuardedCaptures(captures.Captures):
    """The environment of one run of a loop in a trace. It holds what the function would."""

    def __init__(self, tracer: Tracer, loop: Loop, variables: dict[str, Any], scope: Scope) -> None:
        super().__init__(loop.routine, variables, scope)
        self._tracer = tracer
        self.real_globals: dict[str, Any] = scope.globals.real  # type: ignore[attr-defined]
        self._copies: dict[Path, types.FunctionType] = {}
        self.has_own_members = False
        """Whether the loop goes through instances in a list of the function's own, which compiles only untraced."""

    def close(self) -> None:
        super().close()
        self._copies.clear()

    def count_items(self, held: Any) -> Any:
        """It is guarded only as far as it is compared."""
        return (
            self._tracer.wrap(*self._tracer.journal.derive(len, held.proxy_known))
            if type(held) is Guarded
            else len(held)
        )

    def _part(self, parent: Path, owner: Any, way: str, key: Any) -> Any:
        if type(owner) is Guarded and owner.proxy_parts is not None:
            return Missing("it uses an array of another library")
        if way == "members" and type(owner) is not Guarded:
            self.has_own_members |= columns.has_members(list(map(self._real, owner)))
            return Answer(False)  # a replay would have to make the list
        if way == "layout" and type(owner) is not Guarded and Guarded in map(type, parts_in(owner)):
            return Answer(None)  # the function's own container has rows from outside
        if way == "has" and type(owner) is Guarded and key[0] == "attribute":
            found = super()._part(parent, owner, way, key)
            is_waiting = found.value is False and self._tracer.journal.stores.attribute(owner.proxy_known, key[1])
            return Answer(True) if is_waiting else found
        if way == "ops":
            return self._numba_ops(owner, key)
        if way == "attribute" and type(owner) is not Guarded:
            is_plain = (type(owner) is Lazy and key in ("shape", "size")) or key in getattr(type(owner), "_fields", ())
            return getattr(owner, key) if is_plain else Missing(f"reading .{key} runs code of its own")
        return super()._part(parent, owner, way, key)

    def _numba_ops(self, callee: Guarded, dtypes: tuple[DType, ...]) -> Answer:
        from fuseops.interop.numba.compiled import joining  # only a program that has imported Numba gets here

        return Answer(joining.on_numbers(self._tracer, callee, dtypes))

    def _is_option(self, text: str) -> bool:
        return True

    def _real(self, held: Any) -> Any:
        return held.proxy_value if type(held) is Guarded else held

    def _ask(self, question: Callable[..., object], *held: Any) -> Any:
        """What the function made is the same in each replay, as far as its types and its keys go."""
        if not all(type(each) is Guarded for each in held):
            return question(*(held if len(held) > 1 or _is_plain(held[0]) else trees.sample(held)))
        answer, source = self._tracer.journal.derive(question, *(each.proxy_known for each in held))
        self._tracer.recorder.guard(f"{source} == {self._tracer.recorder.constant(answer)}")
        return answer

    def _attribute(self, owner: Any, name: str) -> Any:
        return self._tracer.call(getattr, (owner, name))

    def _derived(self, read: Callable[..., object], *held: Any) -> Any:
        if not all(type(each) is Guarded for each in held):
            return Missing("it looks for a method of a class that the function made")
        return self._tracer.wrap(*self._tracer.journal.derive(read, *(each.proxy_known for each in held)))

    def _of_function(self, path: Path, function: Any, way: str, name: str) -> Any:
        if type(function) is Guarded:
            if path not in self._copies:
                self._copies[path] = scopes.copy_of(self._tracer, function.proxy_value, function.proxy_source)
            function = self._copies[path]
        if way == "default":
            return captures.default_of(function, name)
        scope = self.scope if path == ROOT else Scope.of(function)
        if way == "holder":
            return self._holder(scope, name)
        if name in scope.cells:
            return scope.find([name])[name]
        if not (name in scope.globals or imports.is_readable(scope.globals.real, name) or name in vars(builtins)):  # type: ignore[attr-defined]
            raise KeyError(name)
        held = scope.globals[name]
        is_super = type(held) is types.MethodType and held.__self__ is scope.globals  # which a trace replaces
        return Guarded(self._tracer, *self._tracer.journal.constant(super)) if is_super else held

    def _holder(self, scope: Scope, name: str) -> Any:
        if name not in scope.cells:
            return Guarded(self._tracer, *self._tracer.journal.constant(scope.globals.real))  # type: ignore[attr-defined]
        cell = self.real_cell(scope.cells[name])
        return Guarded(self._tracer, *cell) if cell else Missing(f"it assigns {name}, a variable of a traced function")

    def real_cell(self, copy: types.CellType) -> Known | None:
        """None for a cell that the traced code has made."""
        cells = self._tracer.journal.variables.cells.values()
        return next((Known(each.real, each.place) for each in cells if each.copy is copy), None)

    def _of_class(self, owner: Any, name: str) -> Any:
        if type(owner) is not Guarded or type(function := super()._of_class(owner, name)) is Missing:
            return Missing(f"its class has no function {name}")
        journal, kind = self._tracer.journal, type(owner.proxy_value)
        found = journal.attribute(journal.constant(kind), name)
        return self._tracer.wrap(*(found if found.value is function else journal.attribute(found, "fget")))

    def _type_of(self, held: Any) -> CaptureType:
        kind = type(held)
        if kind is Lazy:
            return self._array_type(held)
        if kind is Number or kind in classify.NUMBERS:
            value = trees.sample(held)
            return NumberType(*NUMBER_TAGS[type(value)]) if type(value) in NUMBER_TAGS else _refused(type(value))
        if kind is Guarded:
            return self._object_type(held)
        if not can_hand_over(held):
            return Missing(f"it uses a {kind.__name__} that the function made, or the elements that a mask picks")
        return FunctionType(original(held.__code__)) if _is_inner(held) else super()._type_of(held)

    def _array_type(self, lazy: Lazy) -> CaptureType:
        dtype, layout, storage = lazy.dtype, lazy.proxy_layout, lazy.proxy_storage
        if not captures.is_supported(dtype):
            return _refused(dtype.type)
        if not layout.shape:
            return NumberType(dtype, False) if lazy.proxy_is_scalar else Missing("it uses an array with no axes")
        is_writeable = storage.origin is None or self._tracer.backend.is_writeable(storage.array)
        return captures.array_type(dtype, layout, is_writeable and writes.is_writeable_view(lazy))

    def _object_type(self, held: Guarded) -> CaptureType:
        recorder, journal = self._tracer.recorder, self._tracer.journal
        if held.proxy_parts is not None or classify.is_array_like(value := held.proxy_value):
            return Missing("it uses an array of another library")
        if rule_of(value):
            recorder.guard_callee(held.proxy_source, value)
            return Static(value)
        kind = captures.object_type(value)
        if isinstance(kind, FunctionType):
            recorder.guard_identity(journal.attribute(held.proxy_known, "__code__").source, kind.code)
        if kind in (OUTPUT, LONG_TUPLE, *SPARSE.values()) or isinstance(kind, DrawType | PartialType | SequenceType):
            self._ask(captures.object_type, held)
        return kind


def _refused(kind: type) -> Missing:
    return Missing(f"it uses {kind.__name__} values, or another byte order")


def _is_table(held: object) -> bool:
    """Whether this is a list of distinct lists, with many plain numbers between them."""
    if type(held) is not list or {*map(type, held)} != {list} or len({*map(id, held)}) < len(held):
        return False
    return trees.is_flat(list(itertools.chain.from_iterable(held)))


def _is_plain(held: object) -> bool:
    """Whether this is a list that is not worth going through."""
    return trees.is_flat(held) or _is_table(held)


def _table(rows: tuple[tuple[Any, ...], ...]) -> list[list[Any]]:
    return list(map(list, rows))


def _is_inner(held: object) -> bool:
    """Whether this is a function that the traced one has defined."""
    return type(held) is types.FunctionType and hasattr(held.__globals__, "real")


def _held_by(function: types.FunctionType) -> tuple[Any, ...]:
    cells = Scope.of(function).find(function.__code__.co_freevars)
    return tuple(cells.values()), function.__defaults__, tuple((function.__kwdefaults__ or {}).items())


def parts_in(held: Any, outer: tuple[object, ...] = ()) -> list[Any]:
    """The containers and the leaves in something that the function holds, with those that its inner functions hold."""
    parts = [held] if _is_plain(held) else list(trees.walk(held))
    inner = [each for each in parts if _is_inner(each) and each not in outer]
    return parts + [part for each in inner for part in parts_in(_held_by(each), (*outer, each))]


def can_hand_over(held: Any, with_cells: bool = False) -> bool:
    """Whether something that the function holds has a real form, for native code, for Python and for a replay.

    An inner function that assigns a variable outside itself has one only `with_cells` of its own.
    """
    for part in parts_in(held):
        if _is_inner(part):
            code, inside = part.__code__, parts_in(_held_by(part), (part,))
            is_complete = len(_held_by(part)[0]) == len(code.co_freevars) and not any(x is part for x in inside)
            is_plain = is_complete and not bytecode.scan(code).stored
            is_real = not any(type(x) in trees.MUTABLE for x in inside) if with_cells else is_plain
        elif type(part) is Guarded:
            is_real = part.proxy_parts is None
        else:
            is_real = type(part) in trees.MUTABLE or not (type(part) is Selected or effects.is_local(part))
        if not is_real:
            return False
    return True


class RealForms:
    """Gives what the function holds as real values, whose inner functions share real cells."""

    def __init__(self, tracer: Tracer, captures: GuardedCaptures) -> None:
        self._tracer, self._captures = tracer, captures
        self._twins: dict[int, tuple[types.CellType, types.CellType, list[Any]]] = {}
        """Each cell of the traced code's, its twin, and what that was given, as a list of one value or none."""

    def of(self, held: Any) -> Any:
        def real(part: Any) -> Any:
            if not _is_inner(part):
                return part
            cells, (_, defaults, named) = tuple(map(self.cell, part.__closure__ or ())), _held_by(part)
            return _function(original(part.__code__), part.__globals__.real, self.of(((), defaults, named)), cells)

        if _is_plain(held):
            return held
        return boundary.real_arguments(self._tracer, trees.substitute(held, lambda proxy: proxy, other=real))

    def cell(self, copy: types.CellType) -> types.CellType:
        if known := self._captures.real_cell(copy):
            return known.value
        if id(copy) not in self._twins:
            _, twin, given = self._twins[id(copy)] = copy, types.CellType(), list[Any]()
            for value in _contents(copy):
                twin.cell_contents = self.of(value)
                given.append(twin.cell_contents)
        return self._twins[id(copy)][1]

    def update_cells(self) -> None:
        """Give the traced code what has been assigned to the twins."""
        for copy, twin, given in self._twins.values():
            for value in _contents(twin):
                if not given or value is not given[0]:
                    copy.cell_contents = self._tracer.wrap(value)


def _contents(cell: types.CellType) -> list[Any]:
    return list(Scope({}, {"": cell}).find([""]).values())


def handed_over(tracer: Tracer, held: Any) -> Any:
    """Something that the function holds, with a proxy for each inner function and long list. Its arrays must exist."""
    if trees.is_flat(held):
        return Guarded(tracer, held, tracer.recorder.fresh(list, tracer.recorder.constant(tuple(held)), role=Role.READ))

    if _is_table(held):
        rows = tracer.recorder.constant(tuple(map(tuple, held)))
        return Guarded(tracer, held, tracer.recorder.fresh(_table, rows, role=Role.READ))

    def real(part: Any) -> Any:
        if not _is_inner(part):
            return part
        inside = handed_over(tracer, _held_by(part))
        known = Known(boundary.real_arguments(tracer, inside), host.emit_source(tracer, inside))
        maker = functools.partial(_function, original(part.__code__), part.__globals__.real)
        return Guarded(tracer, *tracer.journal.derive(maker, known))

    return trees.substitute(held, lambda proxy: proxy, other=real)


def _function(
    code: types.CodeType, scope: dict[str, Any], held: tuple[Any, ...], cells: tuple[types.CellType, ...] = ()
) -> types.FunctionType:
    function = types.FunctionType(code, scope, None, held[1], cells or tuple(map(types.CellType, held[0])))
    function.__kwdefaults__ = dict(held[2]) or None
    return function
