"""A quick test of whether a matrix product came from finite operands."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import fetch
from fuseops.scalar.value import DType, Value


@jit.once
def finite_check(dtype: DType) -> Callable[[object], bool]:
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
