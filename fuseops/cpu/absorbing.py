"""The backward pass's matrix product, in which 0 absorbs even an infinity or NaN. BLAS has no such rule."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import fetch
from fuseops.scalar.value import DType, Value

Array = NDArray[Any]


@jit.once
def finite_check(dtype: DType) -> Callable[[Array], bool]:
    """A builtin that tells whether the first row and column of each matrix in a C-ordered stack are finite.

    An operand's infinity or NaN spoils a whole row or column of a product, so these few elements reveal it. The same
    test in NumPy would take longer than a small product.
    """
    function = jit.compile_function(functools.partial(_edges_are_finite, dtype), 3)
    return capi.new_builtin(capi.method_definition(b"edges_are_finite", function), None, None)


def _edges_are_finite(dtype: DType, code: Code, unused: Value, args: Value, count: Value) -> None:
    def answer(is_finite: bool) -> None:
        code.finish(code.invoke(capi.python("PyBool_FromLong"), int(is_finite)))

    array, size = fetch(code, capi.ArrayFields, code.load(args) + capi.HEADER), dtype.itemsize
    with code.when(array.flags & capi.C_CONTIGUOUS == 0, likely=False):
        answer(False)
    rank, total = array.ndim & 0xFF, code.variable(size)
    with code.count(0, rank) as axis:
        total.value *= code.load(array.shape, 8 * axis)
    row = code.load(array.shape, 8 * rank - 8) * size
    matrix = code.load(array.shape, 8 * rank - 16) * row
    with code.count(0, total.value, matrix) as start:
        for span, step in ((row, size), (matrix, row)):
            with code.count(start, start + span, step) as offset:
                is_finite = abs(code.load(array.data, offset, dtype).widened()) < np.inf
                with code.when(~is_finite, likely=False):
                    answer(False)
    answer(True)


def matmul(a: Array, b: Array, out: Array) -> None:
    """The product of operands that may not be finite: BLAS sums the finite terms, and counts the others."""
    a_finite, b_finite = np.isfinite(a), np.isfinite(b)
    np.matmul(np.where(a_finite, a, 0), np.where(b_finite, b, 0), out)
    live = (_in_column(~a_finite) | _in_column(~b_finite.mT)) & _in_column(a != 0) & _in_column(b.mT != 0)
    if not live.any():
        return
    a, b, a_wild, b_wild = a[..., live], b[..., live, :], ~a_finite[..., live], ~b_finite[..., live, :]

    def meet(left: Array, right: Array) -> Array:
        """Where some term that is not finite has a factor in each mask."""
        masks = np.concatenate([left & a_wild, left], -1), np.concatenate([right, right & b_wild], -2)
        return np.matmul(*masks, dtype=np.float32) > 0

    # NaN counts as both signs, so it adds both infinities.
    a_up, a_down, b_up, b_down = ~(a <= 0), ~(a >= 0), ~(b <= 0), ~(b >= 0)
    out[meet(a_up, b_up) | meet(a_down, b_down)] += np.inf
    out[meet(a_up, b_down) | meet(a_down, b_up)] -= np.inf


def _in_column(mask: Array) -> Any:
    """For each column, whether it is true anywhere in the stack."""
    return mask.any(tuple(range(mask.ndim - 1)))
