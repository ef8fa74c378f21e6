"""The library calls of a plan, on NumPy arrays."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops.cpu import absorbing
from fuseops.cpu.runtime import launcher
from fuseops.cpu.schedule import routines
from fuseops.fusion import rounds
from fuseops.fusion.kernel import Access
from fuseops.fusion.program import Call, Program, Step
from fuseops.graph.routines import Library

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


def _solve(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> bool:
    try:
        out[...] = np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return False
    return True


_FUNCTIONS: dict[Library, Callable[..., object]] = {
    Library.MATMUL: np.matmul,
    Library.DOT: np.ndarray.dot,
    Library.SOLVE: _solve,
    Library.ASSIGN: lambda value, *rest: operator.setitem(rest[-1], rest[:-1], value),
    Library.ADD_AT: lambda value, *rest: np.add.at(rest[-1], rest[:-1], value),
    Library.CHECK: lambda faults: 1 not in faults.tobytes(),  # much quicker to call than any()
}


def _is_gemm(call: Call) -> bool:
    """Whether `dot`, which takes a third of the time to call, hands BLAS just what `matmul` would."""
    dtypes = {access.dtype for access in call.operands}
    return (
        len(dtypes) == 1
        and dtypes < {np.dtype("f4"), np.dtype("f8")}
        and all(
            len(window.shape) == 2
            and min(window.shape) > 1
            and window == window.compacted(dtype.itemsize)._replace(offset=window.offset)
            for _, dtype, window, _ in call.operands
        )
    )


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


def _absorbing(product: Callable[..., object], is_finite: Callable[[Any], bool], *operands: Finder) -> Step:
    """The usual product, which is done again with care if it is not finite."""
    first, second, third = operands

    def step(values: Sequence[Any]) -> None:
        if not is_finite(product(first(values), second(values), third(values))):
            absorbing.matmul(first(values), second(values), third(values))

    return step


def compile_call(program: Program, call: Call) -> Step:
    if call.body:
        return _scan(program, call, routines.lowered(call.body))
    absorbs = call.function is Library.ABSORBING_MATMUL
    name = Library.MATMUL if absorbs else call.function
    function = _FUNCTIONS[Library.DOT if name is Library.MATMUL and _is_gemm(call) else name]
    operands = [operand(program, access) for access in call.operands]
    if absorbs:
        return _absorbing(function, absorbing.finite_check(call.operands[-1].dtype), *operands)
    if len(operands) != 3:
        return lambda values: function(*[find(values) for find in operands])
    first, second, third = operands
    return lambda values: function(first(values), second(values), third(values))
