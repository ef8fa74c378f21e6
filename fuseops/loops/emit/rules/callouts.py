"""Calls a compiled function of numbers that has no native code, such as `math.comb`, as Python would call it.

The result's type is found by trying the call on made-up numbers. If the real one differs, or the call raises, the loop
bails out.
"""

from __future__ import annotations

import cmath
import contextlib
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops.cpu.runtime import capi
from fuseops.loops.emit.arithmetic import NeedsStaticKinds
from fuseops.loops.emit.lessons import NUMBER_TAGS
from fuseops.loops.emit.python import objects
from fuseops.loops.emit.python.objects import Group, python
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import PYTHON_TYPES, Compound, Item, NotCompiled, Number
from fuseops.loops.front.instructions import pack
from fuseops.proxies import classify
from fuseops.scalar.value import Value

_OTHERS = (round, pow, int.bit_length, int.bit_count)


def is_called_out(function: object) -> bool:
    """Whether a function of numbers has no effects, and runs none of Python's code."""
    if type(function) is np.ufunc:
        return function.signature is None and classify.is_pure_ufunc(function)
    is_of_math = type(function) is types.BuiltinFunctionType and (
        function in classify.MATH or function.__self__ is cmath
    )
    return is_of_math or any(function is each for each in _OTHERS)


def call(site: Site, function: Callable[..., Any], numbers: Sequence[Number]) -> Item:
    if site.outer:
        raise NotCompiled("it calls Python in a nest")
    if type(function) is np.ufunc and len(numbers) != function.nin:
        raise NotCompiled("it passes the wrong number of arguments")
    code, kinds = site.code, _result_of(function, numbers)
    site.take_gil()
    with code.when((given := objects.new(site, Group(function, numbers))) == 0, likely=False):
        is_ordinary = python(site, "PyErr_ExceptionMatches", capi.address_of(Exception)).astype("i4") != 0
        with code.when(is_ordinary):
            python(site, "PyErr_Clear")  # Python does it again, where the user can see it
    site.require(given != 0)
    found = []
    for index, kind in enumerate(kinds if isinstance(kinds, tuple) else [kinds]):
        thing = python(site, "PyTuple_GetItem", given, index) if isinstance(kinds, tuple) else given
        _require(site, objects.is_a(site, thing, kind), given)
        number, fits = objects.number_in(site, thing, kind)
        _require(site, fits, given)
        found.append(number)
    python(site, "Py_DecRef", given)
    return Compound(pack, tuple(found)) if isinstance(kinds, tuple) else found[0]


def _require(site: Site, holds: Value, reference: Value) -> None:
    """A reference is dropped on the way out."""
    with site.code.when(~holds, likely=False):
        python(site, "Py_DecRef", reference)
    site.require(holds)


def _result_of(function: Callable[..., Any], numbers: Sequence[Number]) -> type | tuple[type, ...]:
    if any(isinstance(each.is_python, Value) for each in numbers):
        raise NeedsStaticKinds
    args = [(PYTHON_TYPES[x.value.dtype] if x.is_python else x.value.dtype.type)(1) for x in numbers]
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        result = function(*args)
        kinds = tuple(map(type, result if type(result) is tuple else [result]))
        if args and all(each in NUMBER_TAGS for each in kinds):
            return kinds if type(result) is tuple else kinds[0]
    raise NotCompiled("it does not give a number for numbers of these types")
