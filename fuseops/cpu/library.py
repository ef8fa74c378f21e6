"""The library calls of a plan, on NumPy arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops.fusion.kernel import Access
from fuseops.fusion.program import Call, Program, Step
from fuseops.graph.routines import Library


def operand(program: Program, access: Access) -> Callable[[Sequence[Any]], NDArray[Any]]:
    """A function from every slot's value to the window, as an array."""
    (index, dtype, window, _), slot = access, program.slots[access.slot]
    if slot.is_number:
        return lambda values: np.array(values[index], dtype)
    if window == slot.layout:
        return operator.itemgetter(index)
    if slot.layout.is_contiguous(dtype.itemsize):
        return lambda values: np.ndarray(window.shape, dtype, values[index], window.offset, window.strides)
    return lambda values: window.at(values[index].ctypes.data, dtype)


def _solve(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> bool:
    try:
        out[...] = np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return False
    return True


def _dot(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None:
    a.dot(b, out)


_QUIETLY = np.errstate(all="ignore")
_FUNCTIONS: dict[Library, Callable[..., object]] = {
    Library.MATMUL: _QUIETLY(np.matmul),
    Library.DOT: _QUIETLY(_dot),
    Library.SOLVE: _solve,
    Library.ASSIGN: lambda value, *rest: operator.setitem(rest[-1], rest[:-1], value),
    Library.ADD_AT: _QUIETLY(lambda value, *rest: np.add.at(rest[-1], rest[:-1], value)),
    Library.CHECK: lambda faults: 1 not in faults.tobytes(),  # much quicker to call than any()
}


def compile_call(program: Program, call: Call) -> Step:
    function, operands = _FUNCTIONS[call.function], [operand(program, access) for access in call.operands]
    return lambda values: function(*[find(values) for find in operands])
