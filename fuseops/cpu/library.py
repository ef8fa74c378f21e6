"""The steps of a program that NumPy does, on its own arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from fuseops.cpu.finite import finite_check
from fuseops.cpu.runtime.formulas import Sizes
from fuseops.cpu.spreading import spread
from fuseops.fusion.kernel import Access
from fuseops.fusion.program import CallStep, CheckStep, LibraryStep, Program, ScatterStep, SlotValue, loads_and_stores
from fuseops.fusion.protocol import Thunk
from fuseops.graph.layout import Layout
from fuseops.graph.primitives.primitive import ArrayType, Routine, Stacked
from fuseops.graph.primitives.products import ABSORBING_MATMUL, MATMUL
from fuseops.graph.sizes.extent import as_function

SlotValues = Sequence[SlotValue]
"""The inputs of a launch, then its buffers, and last the tuple of its sizes if it takes one."""


def operand(program: Program, access: Access, sizes: Sizes | None = None) -> Callable[[SlotValues], NDArray[Any]]:
    """A function from every slot's value to the window, as an array."""
    (index, dtype, window, _), slot = access, program.slots[access.slot]
    if slot.is_number:
        return lambda values: np.array(values[index], dtype)
    if window == slot.layout:
        return operator.itemgetter(index)
    if window == slot.layout.transposed(range(len(slot.layout.shape))[::-1]):
        return lambda values: values[index].T
    # An empty window may begin outside its array, which `np.ndarray` would refuse.
    is_contiguous = slot.layout.is_contiguous(dtype.itemsize) and window.size > 0
    if sizes:
        geometry = as_function(window, sizes.count)

        def find(values: SlotValues) -> NDArray[Any]:
            shape, strides, offset = geometry(*values[-1])
            if is_contiguous:
                return np.ndarray(shape, dtype, values[index], offset, strides)
            return Layout(shape, strides, offset).at(values[index].ctypes.data, dtype)

        return find
    if is_contiguous:
        return lambda values: np.ndarray(window.shape, dtype, values[index], window.offset, window.strides)
    return lambda values: window.at(values[index].ctypes.data, dtype)


def compile_step(program: Program, step: LibraryStep, sizes: Sizes | None = None) -> Thunk[SlotValues]:
    routine = _routine(step)
    operands = [operand(program, access, sizes) for accesses in loads_and_stores(step) for access in accesses]
    if len(operands) != 3:
        return lambda values: routine(*[find(values) for find in operands])
    first, second, third = operands
    return lambda values: routine(first(values), second(values), third(values))


def _routine(step: LibraryStep) -> Routine:
    """A function of the arrays that a step reads and then of those that it writes. It gives False if the step fails."""
    match step:
        case CheckStep():
            return lambda faults: 1 not in faults.tobytes()  # much quicker to call than any()
        case ScatterStep():
            scatter: Routine = step.ufunc.at if step.ufunc else operator.setitem
            return lambda value, *rest: scatter(rest[-1], rest[:-1], value)
        case CallStep(primitive, operands, results):
            types = [ArrayType(access.dtype, access.window) for access in operands + results]
            routine = primitive.on_cpu(*types)
            if primitive is ABSORBING_MATMUL:
                return _unless_finite(routine, types)
            if isinstance(primitive, Stacked) and len(types[0].layout.shape) > primitive.core:
                routine = spread(primitive, routine)
            return primitive.reporting_failure(routine)
        case _:
            assert_never(step)


def _unless_finite(careful: Routine, types: list[ArrayType]) -> Routine:
    """The usual product, which is done again with care if it is not finite."""
    product, is_finite = MATMUL.on_cpu(*types), finite_check(types[-1].dtype)
    return lambda a, b, out: is_finite(product(a, b, out)) or careful(a, b, out)
