"""Addresses and layouts from the C interfaces of CPython and NumPy, which native code uses as an extension would.

The version of NumPy's ABI, which fixes its tables of functions, is checked here. `abi.py` checks the layouts.
"""

from __future__ import annotations

import ctypes
import sys
import sysconfig
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from fuseops.codegen.code import Address
from fuseops.codegen.lifetime import immortal
from fuseops.cpu.runtime.records import Word

_pointer, _object = ctypes.c_void_p, ctypes.py_object

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
"""If so, "holding the GIL" lets code use Python's objects, and does not keep other threads from changing them."""
HEADER = object.__basicsize__
TYPE_OFFSET = HEADER - 8
LIST_ITEMS = HEADER + 8
"""Where a list has the address of its items."""
C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE = 0x1, 0x2, 0x400
_FASTCALL = 0x80
_UFUNC_LOOPS, UFUNC_LOOP_COUNT = HEADER + 16, HEADER + 32
"""Where `functions` and then `data` are in a `PyUFuncObject`, and `ntypes`. They are part of NumPy's ABI."""
HANDLER_CAPSULE, HANDLER_NAME_BYTES = b"mem_handler", 128
"""A memory handler's name, which ends in a version, comes before its functions."""
_FIRST_SORT, _SORT_KINDS, _STABLE_SORT = 33, 3, 2
"""Where the sorts are in a `PyArray_ArrFuncs`, which is part of NumPy's ABI."""
NUMPY_ABI = 0x02000000
SLOTS = {
    "PyArray_GetNDArrayCVersion": 0,
    "PyArray_Type": 2,
    "PyArray_Scalar": 60,
    "PyArray_Pack": 65,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_DefaultHandler": 306,
    "_PyDataType_GetArrFuncs": 365,
    "PyUFunc_Type": 0,
    "PyUFunc_FromFuncAndData": 1,
    "PyUFunc_clearfperr": 27,
    "PyUFunc_getfperr": 28,
    "PyUFunc_AddLoopFromSpec": 43,
}
"""Positions in NumPy's two tables under that ABI: see __multiarray_api.h and __ufunc_api.h."""


class ArrayFields(NamedTuple):
    """What follows the object header in an ndarray. `ndim` and `flags` are 32 bits wide."""

    data: Word
    ndim: Word
    shape: Word
    strides: Word
    base: Word
    dtype: Word
    flags: Word


NAMED: dict[str, int] = {}
"""The places that the native runtime refers to. `loader.py` links it by these names in a later process."""


def named(name: str, address: Address) -> Address:
    """The address, entered in `NAMED`. The runtime's own places must be named before it is loaded."""
    NAMED[name] = address.base
    return address


def python(name: str) -> Address:
    """The address of a function of CPython."""
    return named(name, Address(ctypes.cast(ctypes.pythonapi[name], _pointer).value or 0))


def address_of(thing: object) -> Address:
    """The address of an object, which from now on lives as long as the process."""
    return Address(id(immortal(thing)))


NONE, NDARRAY = named("None", address_of(None)), named("ndarray", address_of(np.ndarray))


def _function(name: str, result: type, *parameters: type) -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(result, *parameters)(python(name))


capsule_pointer = _function("PyCapsule_GetPointer", _pointer, _object, ctypes.c_char_p)
new_capsule = _function("PyCapsule_New", _object, _pointer, _pointer, _pointer)
new_builtin = _function("PyCFunction_NewEx", _object, _pointer, _object, _pointer)
_calloc = _function("PyMem_RawCalloc", _pointer, ctypes.c_size_t, ctypes.c_size_t)


def word_at(address: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address)


def numpy(name: str) -> Address:
    """The address of one of `SLOTS`."""
    table = getattr(_multiarray_umath, "_UFUNC_API" if name.startswith("PyUFunc") else "_ARRAY_API")
    return named(f"numpy.{name}", Address(word_at(capsule_pointer(table, None) + 8 * SLOTS[name]).value))


def require(holds: bool, otherwise: str) -> None:
    """Refuse to be imported where native code could crash."""
    if not holds:
        versions = f"Python {sys.version.split()[0]} and NumPy {np.__version__}"
        raise ImportError(f"this release of fuseops cannot run on {versions}: {otherwise}")


require(sys.maxsize > 2**32 and sys.byteorder == "little", "it needs a 64-bit, little-endian build")
_found = ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy("PyArray_GetNDArrayCVersion"))()
require(_found == NUMPY_ABI, f"it needs NumPy 2's ABI, {NUMPY_ABI:#x}, and not {_found:#x}")
require((numpy("PyArray_Type"), numpy("PyUFunc_Type")) == (NDARRAY, id(np.ufunc)), "NumPy's C API has moved")

SCALAR = numpy("PyArray_Scalar")
PACK = numpy("PyArray_Pack")
NEW_FROM_DESCR = numpy("PyArray_NewFromDescr")
EQUIVALENT_TYPES = numpy("PyArray_EquivTypes")
SET_HANDLER = numpy("PyDataMem_SetHandler")
DEFAULT_HANDLER = _object.from_address(numpy("PyDataMem_DefaultHandler")).value
_ARRAY_FUNCTIONS = numpy("_PyDataType_GetArrFuncs")
CLEAR_FLOAT_ERRORS = numpy("PyUFunc_clearfperr")
TAKE_FLOAT_ERRORS = numpy("PyUFunc_getfperr")
INVALID = 8
"""Among NumPy's floating-point flags, the one by which its loops say that LAPACK has failed."""


def inner_loop(ufunc: np.ufunc, dtype: np.dtype[Any]) -> tuple[int, int]:
    """A ufunc's `loop(pointers, extents, steps, data)` whose first operand has this dtype, and its `data`."""
    index = [types[0] for types in ufunc.types].index(dtype.char)
    functions, data = (word_at(id(ufunc) + _UFUNC_LOOPS + 8 * field).value for field in range(2))
    return word_at(functions + 8 * index).value, data and word_at(data + 8 * index).value


def sort_function(dtype: np.dtype[Any], is_indirect: bool, is_stable: bool) -> int:
    """NumPy's `sort(data, count, 0)`, or its `argsort(data, indices, count, 0)`. They need no GIL.

    Each gives a negative `int` if it runs out of memory.
    """
    functions = ctypes.PYFUNCTYPE(_pointer, _object)(_ARRAY_FUNCTIONS)(dtype)
    return word_at(functions + 8 * (_FIRST_SORT + _SORT_KINDS * is_indirect + _STABLE_SORT * is_stable)).value


def forever(size: int, text: bytes = b"") -> Address:
    """Zeroed memory, aligned to two cache lines, that is never freed: threads and arrays can outlive this module."""
    address = -(-_calloc(size + 128, 1) // 128) * 128
    ctypes.memmove(address, text, len(text))
    return Address(address)


def method_definition(name: bytes, function: int) -> int:
    """A PyMethodDef for `function(self, args, count)`."""
    address = forever(32)
    for index, word in enumerate((forever(len(name) + 1, name), function, _FASTCALL)):
        word_at(address + 8 * index).value = word
    return address
