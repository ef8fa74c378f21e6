"""Gives a ufunc a second loop, which runs while `np.errstate` asks for floating-point checks.

The processor's flags cannot serve: branch-free math sets them in lanes that it discards, and leaves them clear where
it selects an infinity. So the second loop is NumPy's own arithmetic. NumPy asks which loop to run once in each call,
while it holds the GIL, so the compiled loop never waits for Python.
"""

from __future__ import annotations

import contextvars
import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fuseops.codegen import jit
from fuseops.codegen.code import Address, Code
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import Tables, on_stack
from fuseops.graph.layout import Layout
from fuseops.scalar.value import DType, Value, select

# These are part of NumPy's ABI: see dtype_api.h.
_GET_LOOP_SLOT = 3
_REQUIRES_PYAPI, _NO_FLOATINGPOINT_ERRORS = 1, 2
_SPEC, _SLOTS = struct.Struct("P4iPP"), struct.Struct("iPiP")

_Loop = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
_tables = Tables()
"""A ufunc's loops hold addresses in it, and are never unloaded."""


class Checks(NamedTuple):
    """How a ufunc learns that it has to check, and what then does its work."""

    settings: Callable[[], object]
    """Gives an object that stands for the `np.errstate` in force. It is called each time, so it should be a builtin."""
    reference: Callable[[tuple[DType, ...]], Callable[..., Any] | None]
    """For a loop's input dtypes, a NumPy function that raises as the ufunc should, or None if nothing is checked."""


class _CheckedLoop:
    """One loop's work, done by NumPy. `compiled` is the address of the loop that it stands in for."""

    def __init__(self, checks: Checks, dtypes: list[DType], compiled: int) -> None:
        self._checks, self._dtypes, self._compiled = checks, dtypes, _Loop(compiled)
        self._function: Callable[..., Any]

    def is_wanted(self) -> bool:
        if function := self._checks.reference(tuple(self._dtypes[:-1])):
            self._function = function
        return function is not None

    def __call__(self, tables: int) -> None:
        """`tables` is the address of NumPy's three arguments: the operands' addresses, the count and the steps."""
        pointers, counts, steps = _words(tables, 3)
        (count,), starts, strides = _words(counts, 1), *(_words(at, len(self._dtypes)) for at in (pointers, steps))
        *inputs, out = (
            Layout((count,), (stride,)).at(start, dtype)
            for start, stride, dtype in zip(starts, strides, self._dtypes, strict=True)
        )
        if count > 1 and starts[0] + strides[0] == starts[-1] and len(inputs) == 2:  # reduce or accumulate
            inputs[0] = self._partial_results(*inputs)
        result = self._function(*inputs)
        out[...] = result if strides[-1] or not count else result[-1]

    def _partial_results(self, first: Any, elements: Any) -> Any:
        """What each step of a fold begins with. The compiled loop finds them, so that NumPy checks all at once."""
        partials = np.empty(len(elements) + 1, first.dtype)
        partials[0] = first[0]
        operands = partials[:-1], elements, partials[1:]
        tables = [[x.ctypes.data for x in operands], [len(elements)], [x.strides[0] for x in operands]]
        self._compiled(*((ctypes.c_int64 * len(words))(*words) for words in tables), None)
        return partials[:-1]


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def add_loop(ufunc: np.ufunc, dtypes: list[DType], compiled: int, checks: Checks) -> None:
    """Register a compiled loop and its checked form. NumPy would wrap the first itself, but only on its first use."""
    checked, default = _CheckedLoop(checks, dtypes, compiled), contextvars.Context().run(checks.settings)
    settings, default, is_wanted, run = map(_kept, (checks.settings, default, checked.is_wanted, checked))
    fast = jit.compile_function(functools.partial(_fast_loop, compiled), 5)
    slow = jit.compile_function(functools.partial(_checked_loop, run), 5)
    get_loop = jit.compile_function(functools.partial(_get_loop, settings, default, is_wanted, fast, slow), 7)
    slots = capi.forever(_SLOTS.size, _SLOTS.pack(_GET_LOOP_SLOT, get_loop, 0, 0))
    classes, name = _tables.words(id(type(dtype)) for dtype in dtypes), capi.forever(8, b"fuseops")
    spec = _SPEC.pack(name, len(dtypes) - 1, 1, 0, _NO_FLOATINGPOINT_ERRORS, classes, slots)
    address = capi.numpy("PyUFunc_AddLoopFromSpec")
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(address)(ufunc, spec)


def _kept(thing: object) -> Address:
    return Address(_tables.object(thing))


def _call(code: Code, function: Address, *args: Value) -> Value:
    """Call a Python function whose result something else keeps alive. If it raises, the native function fails."""
    result = code.invoke(capi.python("PyObject_CallOneArg" if args else "PyObject_CallNoArgs"), function, *args)
    for each in (result, *args):
        code.invoke(capi.python("Py_DecRef"), each)
    with code.when(result == 0, likely=False):
        code.finish(-1)
    return result


def _get_loop(
    settings: Address, default: Address, is_wanted: Address, fast: Address, slow: Address, code: Code, *args: Value
) -> None:
    *_, loop, data, flags = args
    is_checked = code.variable(0)
    with code.when(_call(code, settings) != default):
        is_checked.value = (_call(code, is_wanted) == capi.address_of(True)).astype("i8")
    code.store(loop, 0, select(is_checked.value != 0, code.word(slow), code.word(fast)))
    code.store(data, 0, 0)
    code.store(flags, 0, (is_checked.value * _REQUIRES_PYAPI | _NO_FLOATINGPOINT_ERRORS).astype("i4"))
    code.finish()


def _fast_loop(compiled: int, code: Code, context: Value, *args: Value) -> None:
    code.invoke(compiled, *args)
    code.finish()


def _checked_loop(run: Address, code: Code, context: Value, *args: Value) -> None:
    tables = code.invoke(capi.python("PyLong_FromVoidPtr"), on_stack(code, args[:3]))
    with code.when(tables == 0, likely=False):
        code.finish(-1)
    _call(code, run, tables)
    code.invoke(capi.CLEAR_FLOAT_ERRORS)  # they have been reported
    code.finish()
