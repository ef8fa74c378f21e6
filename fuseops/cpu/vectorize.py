"""The `vectorize` target: each output of a kernel is a Numba `@vectorize` ufunc, which NumPy runs."""

from __future__ import annotations

import ctypes
import functools
import operator
import struct
from typing import TypeGuard

import numpy as np

from fuseops.codegen import jit, njit
from fuseops.codegen.code import Address, Code
from fuseops.codegen.lifetime import immortal
from fuseops.cpu import ufunc_checks, ufunc_threads
from fuseops.cpu.compiler import CpuCompiler, in_sequence
from fuseops.cpu.emit import movers
from fuseops.cpu.library import SlotValues, operand
from fuseops.cpu.runtime import capi, launcher
from fuseops.fusion.kernel import Kernel
from fuseops.fusion.program import Launch, MapStep, Program, ProgramStep
from fuseops.fusion.protocol import Thunk
from fuseops.scalar.composite import Composite
from fuseops.scalar.half import is_half
from fuseops.scalar.value import DType, Value, select, smaller

_CHUNK, _MIN_STAGED = 512, 32
"""Elements that are staged at once, and the fewest for which that pays."""

_MAX_OPERANDS = 64
"""Of a ufunc."""

_NEW_UFUNC, _NO_IDENTITY = capi.numpy("PyUFunc_FromFuncAndData"), -1  # the latter is `PyUFunc_None` in ufuncobject.h


@jit.once
def compile_ufunc(checks: ufunc_checks.Checks | None, *loops: Composite) -> np.ufunc:
    """A ufunc with a loop for each Composite. It reports floating-point errors only through `checks`."""
    signatures = [[*loop.inputs, loop.dtypes[loop.outputs[0]]] for loop in loops]
    functions = list(map(_compile_loop, loops, signatures))
    ufunc = _new_ufunc(functions, signatures)
    if checks:
        for function, dtypes in zip(functions, signatures, strict=True):
            ufunc_checks.add_loop(ufunc, dtypes, function, checks)
    return ufunc


def _compile_loop(body: Composite, dtypes: list[DType]) -> int:
    original = Address(immortal(njit.compile_ufunc_loop(body)).address)
    moving = [movers.for_any_step(dtype.itemsize) for dtype in dtypes]
    guarded = jit.compile_function(functools.partial(_guard_loop, original, dtypes, moving), 4)
    return ufunc_threads.shared(guarded, dtypes, body.cost)


def _new_ufunc(functions: list[int], signatures: list[list[DType]]) -> np.ufunc:
    """NumPy's ufunc of these loops. It learns their count afterwards, or it would register them before we can."""
    table, codes = struct.pack(f"{len(functions)}P", *functions), bytes(d.num for each in signatures for d in each)
    tables = capi.forever(len(table), table), capi.forever(len(table)), capi.forever(len(codes), codes)
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    new = ctypes.PYFUNCTYPE(ctypes.py_object, *[pointer] * 3, *[integer] * 4, pointer, pointer, integer)(_NEW_UFUNC)
    ufunc = new(*tables, 0, len(signatures[0]) - 1, 1, _NO_IDENTITY, capi.forever(8, b"fused"), None, 0)
    integer.from_address(id(ufunc) + capi.UFUNC_LOOP_COUNT).value = len(functions)
    return ufunc


def _guard_loop(
    loop: int,
    dtypes: list[DType],
    moving: list[tuple[int, int, int]],
    code: Code,
    pointers: Value,
    counts: Value,
    steps: Value,
    data: Value,
) -> None:
    """Wraps Numba's loop, to mend three things.

    Numba vectorises only if every input is contiguous, and then it stores contiguously whatever the output's step.
    So other operands go through scratch memory. And branch-free math sets the processor's error flags in lanes that
    it then discards, which NumPy would turn into warnings, so they are cleared.
    """
    count, last = code.load(counts), len(dtypes) - 1
    starts, strides = ([code.load(table, 8 * i) for i in range(last + 1)] for table in (pointers, steps))
    unit = [stride == dtype.itemsize for stride, dtype in zip(strides, dtypes, strict=True)]
    inputs_unit = functools.reduce(operator.and_, unit[:-1])
    folds = (strides[-1] == 0) | (starts[0] + strides[0] == starts[-1])  # reduce and accumulate read what they stored
    with code.branch(select(inputs_unit, unit[-1], folds | (count < _MIN_STAGED))) as (as_it_is, staged):
        with as_it_is:
            code.invoke(loop, pointers, counts, steps, data)
        with staged, code.count(0, count, _CHUNK) as done:
            places, unit_steps, length = code.stack(8 * len(dtypes)), code.stack(8 * len(dtypes)), code.stack(8)
            code.store(length, 0, size := smaller(count - done, _CHUNK))
            moves = []
            for index, dtype in enumerate(dtypes):
                scratch, here = code.stack(dtype.itemsize * _CHUNK + 64), starts[index] + done * strides[index]
                code.store(places, 8 * index, select(unit[index], here, scratch))
                code.store(unit_steps, 8 * index, dtype.itemsize)
                moves.append((scratch, 0, here, 0, strides[index], 1, size, 0))
            for index, (spread, gather, _) in enumerate(moving[:-1]):
                with code.when(~unit[index] & ((strides[index] != 0) | (done == 0))):
                    code.invoke(select(strides[index] == 0, code.word(spread), gather), *moves[index])
            code.invoke(loop, places, length, unit_steps, data)
            with code.when(~unit[-1]):
                code.invoke(moving[-1][2], *moves[-1])
    code.finish(code.invoke(capi.CLEAR_FLOAT_ERRORS))


def takes(step: ProgramStep) -> TypeGuard[MapStep]:
    """Whether a step is a map in Numba's types whose outputs may be stored in turn. Any other runs as on `cpu`."""
    if not isinstance(step, MapStep):
        return False
    kernel = step.kernel
    if any(access.address or is_half(access.dtype) or access.dtype.kind == "c" for access in kernel.accesses):
        return False
    if any(each.op.is_linked for each in kernel.body.steps):
        return False
    return 0 < len(kernel.loads) < _MAX_OPERANDS and not (kernel.in_place and len(kernel.stores) > 1)


def compile_group(program: Program) -> Launch:
    """The launch of a program that is one launch group."""
    allocate = launcher.compile_group(program._replace(results=len(program.buffers), steps=()))
    nests = CpuCompiler(program)
    thunks = [_ufuncs(program, step.kernel) if takes(step) else nests.launch_group([step]) for step in program.steps]
    return in_sequence(allocate, thunks, program.results)


def _ufuncs(program: Program, kernel: Kernel) -> Thunk[SlotValues]:
    calls = [
        (compile_ufunc(None, kernel.body.only(index)), [operand(program, access) for access in (*kernel.loads, store)])
        for index, store in enumerate(kernel.stores)
    ]
    return lambda values: [ufunc(*[find(values) for find in operands]) for ufunc, operands in calls]


def source(kernel: Kernel) -> str:
    """The ufuncs, for people to read."""
    return "\n".join(f"@vectorize\n{kernel.body.only(index)}" for index in range(len(kernel.stores)))
