"""The library calls of a plan, on NumPy arrays."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from fuseops.cpu.finite import finite_check
from fuseops.cpu.runtime import launcher
from fuseops.cpu.schedule import routines
from fuseops.fusion import rounds
from fuseops.fusion.kernel import Access
from fuseops.fusion.program import Call, Program, Step
from fuseops.graph import node
from fuseops.graph.primitives.primitive import ArrayType, Routine
from fuseops.graph.primitives.products import ABSORBING_MATMUL, MATMUL

Finder = Callable[[Sequence[Any]], NDArray[Any]]


def operand(program: Program, access: Access) -> Finder:
    """A function from every slot's value to the window, as an array."""
    (index, dtype, window, _), slot = access, program.slots[access.slot]
    if slot.is_number:
        return lambda values: np.array(values[index], dtype)
    if window == slot.layout:
        return operator.itemgetter(index)
    if window == slot.layout.transposed(range(len(slot.layout.shape))[::-1]):
        return lambda values: values[index].T
    if slot.layout.is_contiguous(dtype.itemsize):
        return lambda values: np.ndarray(window.shape, dtype, values[index], window.offset, window.strides)
    return lambda values: window.at(values[index].ctypes.data, dtype)


def _scan(program: Program, call: Call, body: Program) -> Step:
    """The launcher repeats a step itself, unless that has library calls in it."""
    if not body.calls:
        launch, firsts = launcher.compile_program(body), [operand(program, access) for access in call.operands]
        return lambda values: launch(*[find(values) for find in firsts]) is not None
    once = body._replace(rounds=1, advances=()).around_calls(launcher.compile_program, compile_call)
    wholes = [
        operand(program, rounds.all_rounds(a, body.rounds, step))
        for a, step in zip(call.operands, body.advances, strict=True)
    ]

    def step(values: Sequence[Any]) -> bool:
        arrays = [find(values) for find in wholes]
        each = [
            map(x.__getitem__, zip(range(len(x)), itertools.repeat(...))) if moves else itertools.repeat(x[0, ...])
            for x, moves in zip(arrays, body.advances, strict=True)
        ]
        return None not in itertools.islice(map(once, *each), body.rounds)

    return step


def _routine(kind: node.Call | node.Scatter | node.Check, types: list[ArrayType]) -> Routine:
    """What does a call on NumPy's arrays. It gives False if the call fails."""
    match kind:
        case node.Check():
            return lambda faults: 1 not in faults.tobytes()  # much quicker to call than any()
        case node.Scatter(adds=adds):
            scatter: Routine = np.add.at if adds else operator.setitem
            return lambda value, *rest: scatter(rest[-1], rest[:-1], value)
        case node.Call(primitive) if primitive is ABSORBING_MATMUL:
            return _unless_finite(primitive.on_cpu(*types), types)
        case node.Call(primitive):
            return primitive.reporting_failure(primitive.on_cpu(*types))
        case _:
            assert_never(kind)


def _unless_finite(careful: Routine, types: list[ArrayType]) -> Routine:
    """The usual product, which is done again with care if it is not finite."""
    product, is_finite = MATMUL.on_cpu(*types), finite_check(types[-1].dtype)
    return lambda a, b, out: is_finite(product(a, b, out)) or careful(a, b, out)


def compile_call(program: Program, call: Call) -> Step:
    if isinstance(call.kind, node.Scan):
        assert call.body
        return _scan(program, call, routines.lowered(call.body))
    function = _routine(call.kind, [ArrayType(access.dtype, access.window) for access in call.operands])
    operands = [operand(program, access) for access in call.operands]
    if len(operands) != 3:
        return lambda values: function(*[find(values) for find in operands])
    first, second, third = operands
    return lambda values: function(first(values), second(values), third(values))
