"""Reads what a loop uses from outside itself, through the tracer, so that a replay checks each read.

No code of the user's runs for that. What would need some is Missing, and the loop is then not compiled.
"""

from __future__ import annotations

import builtins
import inspect
import operator
import types
from typing import Any

import numpy as np

from fuseops.builder import writes
from fuseops.loops.emit.functions import LOOP_DTYPES, is_unusual
from fuseops.loops.emit.operations import rule_of
from fuseops.loops.emit.outside import (
    GENERATOR,
    METHOD,
    ROOT,
    UNBOUND,
    ArrayType,
    BoolType,
    CaptureType,
    FunctionType,
    Missing,
    NumberType,
    ObjectType,
    SequenceType,
)
from fuseops.loops.emit.values import FLOAT, INT, Path, Static
from fuseops.loops.front.loop import Loop
from fuseops.proxies import bytecode, classify, trees
from fuseops.proxies.proxy import Guarded, Lazy, Number, Selected
from fuseops.scalar.value import DType
from fuseops.trace.journal import effects
from fuseops.trace.python import objects, scopes
from fuseops.trace.tracer import Tracer

MAX_ITEMS = 64
"""A longer tuple or list is not gone through, since each item is an input of its own."""


class Captures:
    """The environment of one run of a loop. It holds proxies."""

    def __init__(self, tracer: Tracer, loop: Loop, variables: dict[str, Any], scope: dict[str, Any]) -> None:
        self._tracer, self._loop, self._variables, self._scope = tracer, loop, variables, scope
        self._values: dict[Path, Any] = {}
        self._copies: dict[Path, types.FunctionType] = {}
        self.types: dict[Path, CaptureType] = {}

    def at(self, path: Path) -> Any:
        """What the function would hold for the value, or else a Missing."""
        if path not in self._values:
            self._values[path] = self._read(*path)
        return self._values[path]

    def type_at(self, path: Path) -> CaptureType:
        if path not in self.types:
            self.types[path] = self._type_of(self.at(path))
        return self.types[path]

    def _read(self, parent: Any, way: Any, key: Any) -> Any:
        if parent == ROOT:
            return self._variables.get(key, UNBOUND) if key in self._loop.own_names else _global(self._scope, key)
        if isinstance(owner := self.at(parent), Missing):
            return owner
        if way in ("free", "default"):
            if parent not in self._copies:
                self._copies[parent] = scopes.copy_of(self._tracer, owner.proxy_value, owner.proxy_source)
            return (_free if way == "free" else _default)(self._copies[parent], key)
        try:
            return self._attribute(owner, key) if way == "attribute" else self._item(owner, key)
        except (AttributeError, LookupError):
            return Missing(f"there is no {way} {key!r}")

    def _attribute(self, owner: Any, name: str) -> Any:
        if type(owner) is Guarded and owner.proxy_parts is None and objects.is_plain_attribute(owner.proxy_value, name):
            return self._tracer.call(getattr, (owner, name))
        if (type(owner) is Lazy and name in ("shape", "size")) or name in getattr(type(owner), "_fields", ()):
            return getattr(owner, name)
        return Missing(f"reading .{name} runs code of its own")

    def _item(self, owner: Any, key: Any) -> Any:
        value = owner.proxy_value if type(owner) is Guarded and owner.proxy_parts is None else owner
        if type(value) is dict or (_is_sequence(value) and type(key) is int):
            return operator.getitem(owner, key)
        return Missing(f"it indexes a {type(value).__name__}")

    def _type_of(self, held: Any) -> CaptureType:
        kind = type(held)
        if kind is Missing:
            return held
        if kind is Lazy:
            return self._array_type(held)
        if kind is Number or kind in classify.NUMBERS:
            value = trees.sample(held)
            if type(value) in (int, float):
                return NumberType(INT if type(value) is int else FLOAT, True)
            return _unless_refused(value.dtype, NumberType(value.dtype, False))
        if kind in (bool, np.bool_):
            return BoolType(bool(held), kind is bool)
        if kind is Guarded:
            return self._object_type(held)
        if held is None or held is ... or kind is str or isinstance(held, np.dtype) or rule_of(held):
            return Static(held)
        if any(map(_is_own, trees.walk(held))):
            return Missing(f"it uses a {kind.__name__} that the function made, or the elements that a mask picks")
        if _is_sequence(held) and len(held) <= MAX_ITEMS:
            return SequenceType(len(held), kind is not list, kind not in (list, tuple))
        return ObjectType(kind.__name__, getattr(held, "__name__", ""))

    def _array_type(self, lazy: Lazy) -> CaptureType:
        dtype, layout, storage = lazy.dtype, lazy.proxy_layout, lazy.proxy_storage
        if not layout.shape:
            found = NumberType(dtype, False) if lazy.proxy_is_scalar else Missing("it uses an array with no axes")
            return _unless_refused(dtype, found)
        long, size = layout.squeezed(), dtype.itemsize
        is_ordered = long.order() == list(range(len(long.shape))) and 0 not in long.strides
        is_writeable = layout.is_nested(size) and writes.is_writeable_view(lazy)
        is_writeable &= storage.origin is None or self._tracer.backend.is_writeable(storage.array)
        ones = tuple([extent == 1 for extent in layout.shape])
        return _unless_refused(dtype, ArrayType(dtype, ones, layout.strides[-1] == size, is_ordered, is_writeable))

    def _object_type(self, held: Guarded) -> CaptureType:
        if held.proxy_parts is not None or classify.is_array_like(value := held.proxy_value):
            return Missing("it uses an array of another library")
        kind = type(value)
        if rule_of(value):
            self._tracer.recorder.guard_callee(held.proxy_source, value)
            return Static(value)
        if kind is types.FunctionType and classify.is_users(value) and _is_copyable(value.__code__):
            self._tracer.recorder.guard_identity(
                self._tracer.journal.attribute(held.proxy_known, "__code__").source, value.__code__
            )
            return FunctionType(value.__code__)
        if kind is types.MethodType or kind is np.random.Generator:
            return METHOD if kind is types.MethodType else GENERATOR
        if _is_sequence(value) and len(value) <= MAX_ITEMS:
            return SequenceType(len(held), kind is not list, kind not in (list, tuple))
        return ObjectType(kind.__name__, value.__name__ if inspect.isroutine(value) or kind is type else "")


def _global(scope: dict[str, Any], name: str) -> Any:
    is_defined = name in scope or name in scope.real or name in vars(builtins)  # type: ignore[attr-defined]
    return scope[name] if is_defined else Missing(f"{name} is not defined")


def _free(function: types.FunctionType, name: str) -> Any:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    try:
        return cells[name].cell_contents if name in cells else _global(function.__globals__, name)
    except ValueError:
        return Missing(f"{name} has no value")


def _default(function: types.FunctionType, name: str) -> Any:
    code = function.__code__
    positional = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
    return (dict(positional) | (function.__kwdefaults__ or {})).get(
        name, Missing(f"it passes no {name} to {code.co_name}")
    )


def _is_copyable(code: types.CodeType) -> bool:
    facts = bytecode.scan(code)
    return not (facts.uncopyable or facts.stored)


def _is_sequence(value: object) -> bool:
    return type(value) in (tuple, list) or classify.is_plain_record(type(value))


def _is_own(part: object) -> bool:
    """Whether this is something of the traced function's that could not be handed to native code or to a replay."""
    if type(part) is Guarded:
        return part.proxy_parts is not None
    return type(part) is Selected or (effects.is_local(part) and type(part) not in trees.MUTABLE)


def _unless_refused(dtype: DType, found: CaptureType) -> CaptureType:
    is_refused = dtype not in LOOP_DTYPES or is_unusual(dtype)
    return Missing(f"it uses {dtype.type.__name__} values, or another byte order") if is_refused else found
