"""The `vectorize` target: each output of a kernel is a Numba `@vectorize` ufunc, which NumPy runs."""

from __future__ import annotations

import ctypes
import functools
import operator

import numpy as np

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.cpu import ufunc_checks, ufunc_threads
from fuseops.cpu.emit import movers
from fuseops.cpu.library import operand
from fuseops.cpu.runtime import capi, launcher
from fuseops.fusion.kernel import Kernel
from fuseops.fusion.program import Launch, Program, Step
from fuseops.scalar.composite import Composite
from fuseops.scalar.half import is_half
from fuseops.scalar.value import DType, Value, select, smaller

_CHUNK, _MIN_STAGED = 512, 32
"""Elements that are staged at once, and the fewest for which that pays."""


@jit.once
def compile_ufunc(checks: ufunc_checks.Checks | None, *loops: Composite) -> np.ufunc:
    """A ufunc with a loop for each Composite. It reports floating-point errors only through `checks`."""
    ufunc = jit.compile_ufunc(loops)
    jit.counts.compiled += 1
    # Numba's flags for the output take the place of NumPy's own, without which `where=` fails.
    ctypes.memset(capi.word_at(id(ufunc) + capi.OPERAND_FLAGS_OFFSET).value, 0, 4 * ufunc.nargs)
    replace = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(capi.REPLACE_LOOP)
    for signature in ufunc.types:
        dtypes = [np.dtype(char) for char in signature.replace("->", "")]
        original, moving = capi.forever(8), [movers.for_any_step(dtype.itemsize) for dtype in dtypes]
        guarded = jit.compile_function(functools.partial(_guard_loop, original, dtypes, moving), 4)
        shared = ufunc_threads.shared(guarded, dtypes, max(loop.cost for loop in loops))
        replace(ufunc, shared, (ctypes.c_int * len(dtypes))(*(dtype.num for dtype in dtypes)), original)
        if checks:
            ufunc_checks.add_loop(ufunc, dtypes, shared, checks)
    return ufunc


def _guard_loop(
    original: int,
    dtypes: list[DType],
    moving: list[tuple[int, int, int]],
    code: Code,
    pointers: Value,
    counts: Value,
    steps: Value,
    data: Value,
) -> None:
    """Wraps Numba's loop, whose address is stored at `original`, to mend three things.

    Numba vectorises only if every input is contiguous, and then it stores contiguously whatever the output's step.
    So other operands go through scratch memory. And branch-free math sets the processor's error flags in lanes that
    it then discards, which NumPy would turn into warnings, so they are cleared.
    """
    loop, count, last = code.load(original), code.load(counts), len(dtypes) - 1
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


def takes(kernel: Kernel) -> bool:
    """Whether a kernel is a map in Numba's types whose outputs may be stored in turn. Any other is a loop nest."""
    if kernel.routine or any(access.address or is_half(access.dtype) for access in (*kernel.loads, *kernel.stores)):
        return False
    return bool(kernel.loads) and not kernel.inner and not (kernel.in_place and len(kernel.stores) > 1)


def compile_program(program: Program) -> Launch:
    allocate = launcher.prepare(program._replace(results=len(program.buffers)), ())
    return program.in_steps(allocate, [_step(program, kernel) for kernel in program.kernels])


def _step(program: Program, kernel: Kernel) -> Step:
    if not takes(kernel):
        return program.step_of([kernel], launcher.compile_program)
    calls = [
        (compile_ufunc(None, kernel.body.only(index)), [operand(program, access) for access in (*kernel.loads, store)])
        for index, store in enumerate(kernel.stores)
    ]
    return lambda values: [ufunc(*[find(values) for find in operands]) for ufunc, operands in calls]


def source(kernel: Kernel) -> str:
    """The ufuncs, for people to read."""
    return "\n".join(f"@vectorize\n{kernel.body.only(index)}" for index in range(len(kernel.stores)))
