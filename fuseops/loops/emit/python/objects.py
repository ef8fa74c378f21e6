"""Makes and reads Python's objects in native code, which must hold the GIL."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import on_stack
from fuseops.loops.emit.lessons import NUMBER_TAGS
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Capture, Compound, Number, Static, View
from fuseops.loops.front.instructions import pack
from fuseops.scalar.flow import Variable, either
from fuseops.scalar.value import DType, Operand, Value

_MAKERS = {"b": "PyBool_FromLong", "i": "PyLong_FromLongLong", "f": "PyFloat_FromDouble"}


class Group(NamedTuple):
    """What `maker(*parts)` gives."""

    maker: Callable[..., object]
    parts: Sequence[Part]


class Held(NamedTuple):
    """A captured object, and what makes another on which a call may be tried."""

    capture: Capture
    stand_in: Callable[[], object]


Part: TypeAlias = "Static | Number | View | Compound | Group | Held"
"""A Compound is a string that varies."""


def python(site: Site, name: str, *args: Operand) -> Value:
    """Call a function of CPython."""
    return site.code.invoke(capi.python(name), *args)


def descriptor(dtype: DType) -> int:
    """The address of NumPy's own instance of a dtype."""
    return capi.address_of(np.dtype(dtype.type))


def new(site: Site, part: Part, target: View | None = None) -> Value:
    """A new reference, or 0 with an exception set. Of the arrays, only the `target` can be written to."""
    code = site.code
    match part:
        case Static(value):
            python(site, "Py_IncRef", address := capi.address_of(value))
            return code.word(address)
        case Held(capture):
            with code.builder.goto_block(site.prologue):
                held = site.object_at(capture.path)
            python(site, "Py_IncRef", held)
            return held
        case Number(value, Value() as flag):
            return either(flag, lambda: new(site, Number(value, True)), lambda: new(site, Number(value, False)))
        case Number(value, True) if value.dtype.kind == "c":
            return python(site, "PyComplex_FromDoubles", *value.parts)
        case Number(value, True):
            return python(site, _MAKERS[value.dtype.kind], value.astype("i8") if value.dtype.kind == "b" else value)
        case Number(value):
            code.store(place := code.stack(value.dtype.itemsize), 0, value)
            return code.invoke(capi.SCALAR, place, descriptor(value.dtype), 0)
        case View(dtype, data, shape, strides):
            python(site, "Py_IncRef", own := descriptor(dtype))
            geometry, flags = (on_stack(code, shape), on_stack(code, strides)), capi.WRITEABLE * (part is target)
            return code.invoke(capi.NEW_FROM_DESCR, capi.NDARRAY, own, len(shape), *geometry, data, flags, 0)
        case Compound(_, (Number(point),)):
            return python(site, "PyUnicode_FromOrdinal", point)
        case Compound(_, (_, Number(start), Number(length), Number(characters))):
            return python(site, "PyUnicode_FromStringAndSize", characters + start, length)
    assert type(part) is Group
    return _new_group(site, part, target)


def _new_group(site: Site, group: Group, target: View | None) -> Value:
    code = site.code
    result, items = code.variable(0), python(site, "PyTuple_New", len(group.parts))
    with code.when(items != 0):
        parts = [new(site, each, target) for each in group.parts]
        for index, part in enumerate(parts):
            python(site, "PyTuple_SetItem", items, index, part)
        with code.when(functools.reduce(operator.and_, [part != 0 for part in parts], site.truth(True))):
            if group.maker is pack:
                result.value = python(site, "PySequence_Tuple", items)
            else:
                result.value = python(site, "PyObject_CallObject", capi.address_of(group.maker), items)
        python(site, "Py_DecRef", items)
    return result.value


def is_a(site: Site, thing: Value, kind: type) -> Value:
    return site.code.load(thing, capi.TYPE_OFFSET) == site.code.word(capi.address_of(kind))


def size_of(site: Site, sequence: Value) -> Value:
    """That of a list or a tuple."""
    return site.code.load(sequence, capi.HEADER)


def item_of(site: Site, items: Value, index: Value) -> Value:
    """A borrowed reference to an item of a list, at an index that has been checked."""
    if capi.IS_FREE_THREADED:  # another thread may have moved the items since, or removed some
        return found(site, python(site, "PyList_GetItemRef", items, index))
    return site.code.load(site.code.load(items, capi.LIST_ITEMS), index * 8)


def found(site: Site, thing: Value) -> Value:
    """A borrowed reference to what a look-up has given. If it found nothing, Python does the operation again."""
    with site.code.when(thing == 0, likely=False):
        is_missing = python(site, "PyErr_ExceptionMatches", capi.address_of(LookupError)).astype("i4") != 0
        with site.code.when(is_missing):
            python(site, "PyErr_Clear")
    site.require(thing != 0)
    return site.borrow(thing)


def number_in(site: Site, thing: Value, kind: type) -> tuple[Number, Value]:
    """The value of an object of some class of numbers, and whether that fits a word."""
    code, (dtype, is_python) = site.code, NUMBER_TAGS[kind]
    if kind is int:
        value = python(site, "PyLong_AsLongLongAndOverflow", thing, overflow := code.stack(4))
        return Number(value, True), code.load(overflow, 0, "i4") == 0
    # A float and a NumPy scalar have their values in the same place.
    value = thing == code.word(capi.address_of(True)) if kind is bool else code.load(thing, capi.HEADER, dtype)
    return Number(value, is_python), site.truth(True)


@contextlib.contextmanager
def locked(site: Site, thing: Value) -> Iterator[None]:
    """Around a change to an object's own fields, which nothing may bail out of. The GIL serves, if there is one."""
    if not capi.IS_FREE_THREADED:
        yield
        return
    python(site, "PyCriticalSection_Begin", section := site.code.stack(16), thing)
    yield
    python(site, "PyCriticalSection_End", section)


def all_hold(site: Site, *tests: Callable[[], Value]) -> Value:
    """Each test is made only if those before it have passed."""
    holds = Variable(site.truth(True))
    for test in tests:
        with site.code.when(holds.value):
            holds.value = test()
    return holds.value
