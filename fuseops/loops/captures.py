"""Reads what a loop uses from outside itself, and tells its type.

No code of the user's runs for that. What would need some is Missing, and an instruction that uses it is not compiled.
"""

from __future__ import annotations

import functools
import inspect
import logging
import operator
import random
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.graph.layout import Layout
from fuseops.loops import columns, samples
from fuseops.loops.emit.lessons import NUMBER_TAGS
from fuseops.loops.emit.outside import (
    COLLECTION,
    DICT,
    FUSED,
    GENERATOR,
    LIST,
    LONG_TUPLE,
    METHOD,
    NUMBA,
    OUTPUT,
    RANDOM,
    RANDOM_STATE,
    ROOT,
    SPARSE,
    TEXT,
    UNBOUND,
    Answer,
    ArrayType,
    BoolType,
    CaptureType,
    DrawType,
    FunctionType,
    MadeType,
    Missing,
    NumberType,
    ObjectType,
    PartialType,
    SequenceType,
)
from fuseops.loops.emit.python import structs
from fuseops.loops.emit.rules import distributions
from fuseops.loops.emit.rules.calls import rule_of
from fuseops.loops.emit.rules.functions import LOOP_DTYPES, is_unusual
from fuseops.loops.emit.values import SHORT, Path, Static, iterator
from fuseops.loops.front import progress
from fuseops.loops.front.instructions import Routine
from fuseops.loops.front.iterators import Recipe, Remaining
from fuseops.loops.front.scopes import Scope
from fuseops.loops.heap import form_of
from fuseops.proxies import bytecode, classify
from fuseops.proxies.proxy import LOG_LEVELS
from fuseops.scalar.value import DType
from fuseops.trace.inlining import Inlined
from fuseops.trace.journal import effects
from fuseops.trace.python import objects

MAX_ITEMS = 64
"""A longer tuple or list is held as records, since each item would be an input of its own."""

_GENERATORS = {np.random.Generator: GENERATOR, np.random.RandomState: RANDOM_STATE, random.Random: RANDOM}


class Captures:
    """The environment of one run of a loop, on real values."""

    def __init__(self, routine: Routine, variables: dict[str, Any], scope: Scope) -> None:
        self._routine, self._variables, self.scope = routine, variables, scope
        self._values: dict[Path, Any] = {}
        self._types: dict[Path, CaptureType] = {}

    def at(self, path: Path) -> Any:
        """The value, or else an Answer or a Missing."""
        if path not in self._values:
            self._values[path] = self._read(*path)
        return self._values[path]

    def count_items(self, held: Any) -> Any:
        """The length of a list or a tuple."""
        return len(held)

    def close(self) -> None:
        """Let go of the values. The compiler's objects refer to each other, and would keep this for a while."""
        self._values.clear()
        self._variables = {}

    def type_at(self, path: Path) -> CaptureType:
        if path not in self._types:
            held = self.at(path)
            self._types[path] = held if type(held) in (Missing, Answer) else self._type_of(held)
        return self._types[path]

    def _read(self, parent: Any, way: Any, key: Any) -> Any:
        if parent == ROOT and way == "free" and (key in self._variables or not self._routine.is_free(key)):
            return self._variables.get(key, UNBOUND)
        if type(owner := None if parent == ROOT else self.at(parent)) is Missing:
            return owner
        try:
            return self._part(parent, owner, way, key)
        except (AttributeError, LookupError):
            return Missing(f"{key} is not defined" if way == "free" else f"there is no {way} {key!r}")

    def _part(self, parent: Path, owner: Any, way: str, key: Any) -> Any:
        value = self._real(owner)
        match way:
            case "free" | "holder" | "default":
                return self._of_function(parent, owner, way, key)
            case "attribute" if objects.is_plain_attribute(value, key):
                return self._attribute(owner, key)
            case "attribute":
                return Missing(f"reading .{key} runs code of its own")
            case "item" if type(value) is dict or (_is_sequence(value) and type(key) is int):
                return owner[key]
            case "class":
                return self._of_class(owner, key)
            case "inherited":
                return self._derived(functools.partial(_inherited, *key[1:]), owner, self.at(key[0]))
            case "getter":
                return self._derived(operator.attrgetter(f"{key}.fget"), owner)
            case "kind":
                return self._derived(columns.class_of, owner)
            case "column" | "own":
                question = columns.tags_of if way == "column" else columns.is_own
                return Answer(self._ask(functools.partial(question, key), owner))
            case "part":
                return _parts(value)[1][key]
            case _ if way in _RELATIONS:
                return Answer(self._ask(_RELATIONS[way], owner, self.at(key)))
            case "option":
                return Answer(value if self._is_option(value) else None)
            case "role":
                return Answer(self._ask(functools.partial(structs.role_of, key), owner))
            case "has":
                return Answer(self._ask(functools.partial(_has, *key), owner))
            case _ if way in _QUESTIONS:
                return Answer(self._ask(_QUESTIONS[way], owner))
        return Missing(f"it indexes a {type(value).__name__}")

    # What a subclass that holds proxies does otherwise

    def _is_option(self, text: str) -> bool:
        return text.isidentifier()  # and so no message that differs each time

    def _real(self, held: Any) -> Any:
        return held

    def _ask(self, question: Callable[..., object], *held: Any) -> Any:
        return question(*held)

    def _attribute(self, owner: Any, name: str) -> Any:
        return getattr(owner, name)

    def _derived(self, read: Callable[..., object], *held: Any) -> Any:
        """What a function reads, with no code of the user's."""
        return read(*held)

    def _of_function(self, path: Path, function: Any, way: str, name: str) -> Any:
        if way == "default":
            return default_of(function, name)
        scope = self.scope if path == ROOT else Scope.of(function)
        return scope.holder(name) if way == "holder" else scope.find([name])[name]

    def _of_class(self, owner: Any, name: str) -> Any:
        """The getter of a property, or `__call__`."""
        kind: Any = type(self._real(owner))
        found = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
        function = found if name == "__call__" else found.fget if type(found) is property else None
        is_plain = kind.__getattribute__ is object.__getattribute__ and type(function) is types.FunctionType
        return function if is_plain and classify.is_users(function) else Missing(f"its class has no function {name}")

    def _type_of(self, value: Any) -> CaptureType:
        kind = type(value)
        if kind in (bool, np.bool_):
            return BoolType(bool(value), kind is bool)
        if kind in NUMBER_TAGS:
            return NumberType(*NUMBER_TAGS[kind])
        if kind is np.ndarray and value.ndim and is_supported(value.dtype):
            layout = Layout(value.shape, value.strides)
            return array_type(value.dtype, layout, value.flags.writeable)
        if value is None or value is ... or isinstance(value, np.dtype) or rule_of(value):
            return Static(value)
        if kind is str and (value.isascii() or self._is_option(value)):
            return TEXT if value.isascii() else Static(value)
        if kind in (range, slice, Recipe, Remaining):
            maker, parts = _parts(value)
            if all(map(_is_native, parts)):
                return MadeType(maker, len(parts))
        return object_type(value)


def array_type(dtype: DType, layout: Layout, is_writeable: bool) -> ArrayType:
    long, size = layout.squeezed(), dtype.itemsize
    is_ordered = long.order() == list(range(len(long.shape))) and 0 not in long.strides
    *outer, last = layout.shape
    extents = (*[1 if extent == 1 else None for extent in outer], int(last) if 0 < last <= max(SHORT) else None)
    is_by_columns = len(extents) == 2 and (extents[1] == 1 or layout.strides[1] > size) and layout.strides[0] == size
    unit_axis = 0 if is_by_columns and extents[0] != 1 else len(outer) if layout.strides[-1] == size else None
    return ArrayType(dtype, extents, unit_axis, is_ordered, is_writeable and layout.is_nested(size))


def object_type(value: Any) -> CaptureType:
    """The type of what is neither a number, an array nor a constant."""
    kind, name = type(value), getattr(value, "__name__", "") if inspect.isroutine(value) or type(value) is type else ""
    if value is print or (classify.package_of(value) == "logging" and name in LOG_LEVELS):
        return OUTPUT
    if kind is types.FunctionType and classify.is_users(value) and not bytecode.why_uncopyable(value):
        return FunctionType(value.__code__)
    if kind is list or (kind is tuple and len(value) > MAX_ITEMS):
        return LIST if kind is list else LONG_TUPLE
    if _is_sequence(value):
        return SequenceType(len(value), kind is not tuple)
    if issubclass(kind, functools.partial) and kind.__call__ is functools.partial.__call__:
        return PartialType(tuple(value.keywords))
    if issubclass(kind, Inlined) and getattr(kind, "has_plain_form", False):
        return FUSED
    if (
        name
        and type(receiver := getattr(value, "__self__", None)) in _GENERATORS
        and getattr(receiver, name, 0) == value
    ):
        return DrawType(name)
    known = {types.MethodType: METHOD, dict: DICT, **_GENERATORS} | dict.fromkeys(samples.COLLECTIONS, COLLECTION)
    package, _, module = str(kind.__module__).rpartition("._")
    if package == "scipy.sparse" and module in SPARSE:
        return SPARSE[module]
    return (
        NUMBA
        if kind.__module__ == "numba.core.registry"
        else known.get(kind) or ObjectType(f"{kind.__name__} object", name)
    )


def is_supported(dtype: DType) -> bool:
    return dtype in LOOP_DTYPES and not is_unusual(dtype)


def default_of(function: types.FunctionType, name: str) -> Any:
    code = function.__code__
    positional = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
    return (dict(positional) | (function.__kwdefaults__ or {})).get(
        name, Missing(f"it passes no {name} to {code.co_name}")
    )


def _is_sequence(value: object) -> bool:
    return type(value) in (tuple, list) or classify.is_plain_record(type(value))


def _short_length(items: Any) -> int | None:
    return len(items) if len(items) <= MAX_ITEMS else None


def _keywords_of(mapping: Any) -> tuple[str, ...] | None:
    return tuple(mapping) if len(mapping) <= MAX_ITEMS and all(type(key) is str for key in mapping) else None


def _is_muted(output: Any) -> bool:
    """Whether this is a method of a logger that drops messages of its level."""
    logger, level = getattr(output, "__self__", None), getattr(logging, output.__name__.upper(), None)
    return type(logger) in (logging.Logger, logging.RootLogger) and bool(level) and not logger.isEnabledFor(level)  # type: ignore[union-attr]


_QUESTIONS = {"length": _short_length, "form": form_of, "sample": samples.form_of_sample, "muted": _is_muted}
_QUESTIONS |= {"rows": samples.has_rows, "long": samples.is_long, "layout": samples.layout_of}
_QUESTIONS |= {"distribution": distributions.method_of, "struct": structs.struct_of, "keys": _keywords_of}
_QUESTIONS |= {"members": columns.has_members}
_QUESTIONS |= {"empty": structs.empty_of} | {x: functools.partial(progress.is_tqdms, x) for x in ("tqdm", "trange")}


def _inherited(name: str, is_class: bool, owner: Any, start: type) -> types.FunctionType:
    """The method that `super` finds for an instance, or for one of a class."""
    bases = (owner if is_class else type(owner)).__mro__
    later = bases[bases.index(start) + 1 :] if start in bases else ()
    found = next((vars(base)[name] for base in later if name in vars(base)), None)
    if type(found) is not types.FunctionType:
        raise AttributeError(name)
    return found


def _are_equal(a: Any, b: Any) -> bool | None:
    """For objects that compare by identity, as the members of an enum do."""
    is_plain = all(getattr(type(x), name) is getattr(object, name) for x in (a, b) for name in ("__eq__", "__ne__"))
    return a is b if is_plain else None


def _share_names(a: object, b: object) -> bool:
    def namespace(owner: object) -> object:
        return object.__getattribute__(owner, "__dict__") if type(owner).__dictoffset__ else owner

    return a is b or namespace(a) is namespace(b)


_RELATIONS: dict[str, Callable[..., bool | None]] = {"is": operator.is_, "equals": _are_equal}
_RELATIONS |= {"shares": _share_names, "holds": samples.holds}


def _has(way: str, key: Any, owner: Any) -> bool | None:
    """Whether an object has a place of its own, or None if assigning to that is more than a store."""
    if way == "free":
        return key in owner if isinstance(owner, dict) else not owner == types.CellType()  # noqa: SIM201
    if type(owner) in (list, tuple) and way == "item":
        return -len(owner) <= key < len(owner)
    if way == "item":
        return key in owner if type(owner) is dict and "__builtins__" not in owner else None
    is_settable = hasattr(owner, "__dict__") or type(getattr(type(owner), key, None)) is types.MemberDescriptorType
    if not (is_settable and effects.is_quiet_store(setattr, (owner, key)) and objects.is_plain_attribute(owner, key)):
        return None
    return (
        key in vars(owner)
        if key not in vars(type(owner)).get("__slots__", ()) and hasattr(owner, "__dict__")
        else hasattr(owner, key)
    )


def _parts(value: Any) -> tuple[Callable[..., object], tuple[Any, ...]]:
    if type(value) in (range, slice):
        return type(value), (value.start, value.stop, value.step)
    return (value.maker, value.parts) if type(value) is Recipe else (iterator, (value.source, value.done))


def _is_native(part: Any) -> bool:
    """Whether native code can go through something, or have it as the end of a range."""
    if type(part) in (range, Recipe):
        return all(map(_is_native, _parts(part)[1]))
    if type(part) is np.ndarray:
        return part.ndim > 0 and is_supported(part.dtype)
    return part is None or type(part) in (list, tuple, str) or (type(part) is int and abs(part) < 1 << 62)
