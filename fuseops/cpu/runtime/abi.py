"""Checks, at import, that objects of CPython and NumPy have their fields where native code reads them.

Random generators are not among them. Each has a trial of its own, and a slower way if that fails.
"""

from __future__ import annotations

import collections
import ctypes
from collections.abc import Iterator

import numpy as np

from fuseops.cpu.runtime import capi

_FLAGS = capi.C_CONTIGUOUS | capi.F_CONTIGUOUS | capi.WRITEABLE


def check() -> None:
    """Raise ImportError for the first layout that is not as expected."""
    for name, holds in _findings():
        capi.require(holds, f"the layout of {name} has changed")


def _words(address: int, count: int = 1) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def _int_at(address: int) -> int:
    return ctypes.c_int.from_address(address).value


def _findings() -> Iterator[tuple[str, bool]]:
    """A pointer is followed only once the fields around it have been found in their places."""
    yield "an object", _words(id(np.add) + capi.TYPE_OFFSET) == [id(np.ufunc)]
    for kind in (list, tuple, collections.deque):
        sequence = kind(range(7))
        yield f"a {kind.__name__}", _words(id(sequence) + capi.HEADER) == [7]
    items = [None, np.add]
    yield "a list", _words(_words(id(items) + capi.LIST_ITEMS)[0], 2) == list(map(id, items))
    for number in (0.7, 0.7 + 3j, *(np.dtype(code).type(77) for code in "?bBhHiIlLqQefdFD")):
        value = np.asarray(number).tobytes()
        yield f"a {type(number).__name__}", ctypes.string_at(id(number) + capi.HEADER, len(value)) == value
    yield from _of_arrays()
    counts = [_int_at(id(np.divmod) + capi.HEADER + 4 * index) for index in range(3)]
    yield "a ufunc", counts == [2, 2, 4] and _int_at(id(np.divmod) + capi.UFUNC_LOOP_COUNT) == np.divmod.ntypes
    handler = ctypes.string_at(
        capi.capsule_pointer(capi.DEFAULT_HANDLER, capi.HANDLER_CAPSULE), capi.HANDLER_NAME_BYTES
    )
    yield "a memory handler", handler.startswith(b"default_allocator\0") and handler[-1] == 1
    sorts = (capi.sort_function(np.dtype(code), bool(n & 1), bool(n & 2)) for code in "?bqQefdD" for n in range(4))
    yield "a dtype's table of sorts", all(sorts)


def _of_arrays() -> Iterator[tuple[str, bool]]:
    base = np.empty((2, 3, 5), np.float32)
    fixed = np.broadcast_to(base, base.shape)
    for array, flags in ((base[1:], capi.C_CONTIGUOUS | capi.WRITEABLE), (fixed.T, capi.F_CONTIGUOUS)):
        found = capi.ArrayFields(*_words(id(array) + capi.HEADER, len(capi.ArrayFields._fields)))
        plain = found.data, found.ndim & 0xFFFFFFFF, found.base, found.dtype, found.flags & _FLAGS
        yield "an ndarray", plain == (array.ctypes.data, 3, id(array.base), id(array.dtype), flags)
        yield "an ndarray", _words(found.shape, 3) + _words(found.strides, 3) == [*array.shape, *array.strides]
