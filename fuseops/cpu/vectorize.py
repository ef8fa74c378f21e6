"""The `vectorize` target: each output of a kernel is a Numba `@vectorize` ufunc, which NumPy runs."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops.cpu import capi, jit, launcher
from fuseops.cpu.code import Code, smaller
from fuseops.cpu.launcher import Launch
from fuseops.fusion.kernel import IOTA, Access, Kernel
from fuseops.fusion.program import Program, Slot
from fuseops.scalar.composite import Composite
from fuseops.scalar.value import DType, Value

_CHUNK = 512


@jit.once
def compile_ufunc(*loops: Composite) -> np.ufunc:
    """A ufunc with a loop for each Composite. It reports no floating-point errors."""
    ufunc = jit.compile_ufunc(loops)
    jit.counts.compiled += 1
    replace = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(capi.REPLACE_LOOP)
    for signature in ufunc.types:
        dtypes = [np.dtype(char) for char in signature.replace("->", "")]
        original = capi.forever(8)
        guarded = jit.compile_function(functools.partial(_guard_loop, original, dtypes), 4)
        replace(ufunc, guarded, (ctypes.c_int * len(dtypes))(*(dtype.num for dtype in dtypes)), original)
    return ufunc


def _guard_loop(
    original: int, dtypes: list[DType], code: Code, pointers: Value, counts: Value, steps: Value, data: Value
) -> None:
    """Wraps Numba's loop, whose address is stored at `original`, to mend two things.

    Where its inputs are contiguous, Numba stores contiguously whatever the output's step, so such an output goes
    through scratch memory. And branch-free math sets the processor's error flags in lanes that it then discards,
    which NumPy would turn into warnings, so they are cleared.
    """
    loop, count, last = code.load(original), code.load(counts), 8 * (len(dtypes) - 1)
    unit = [code.load(steps, 8 * index) == dtype.itemsize for index, dtype in enumerate(dtypes)]
    with code.branch(functools.reduce(operator.and_, unit[:-1]) & ~unit[-1]) as (misled, sound):
        with sound:
            code.invoke(loop, pointers, counts, steps, data)
        with misled, code.count(0, count, _CHUNK) as start:
            scratch, chunk, length = code.stack(8 * _CHUNK), code.stack(last + 8), code.stack(8)
            unit_steps = code.stack(last + 8)  # right even once Numba does look at the output's step
            for index, dtype in enumerate(dtypes):
                code.store(unit_steps, 8 * index, dtype.itemsize)
                code.store(chunk, 8 * index, code.load(pointers, 8 * index) + start * dtype.itemsize)
            code.store(chunk, last, scratch)
            code.store(length, 0, smaller(count - start, _CHUNK))
            code.invoke(loop, chunk, length, unit_steps, data)
            with code.count(0, code.load(length)) as element:
                value = code.load(scratch, element * dtypes[-1].itemsize, f"u{dtypes[-1].itemsize}")
                code.store(code.load(pointers, last), (start + element) * code.load(steps, last), value)
    code.finish(code.invoke(capi.CLEAR_FLOAT_ERRORS))


def takes(kernel: Kernel) -> bool:
    """Whether a kernel is elementwise in its loads. Any other runs as a loop nest."""
    return not kernel.inner and bool(kernel.loads) and all(load.slot != IOTA for load in kernel.loads)


def compile_program(program: Program) -> Launch:
    allocate = launcher.prepare(program._replace(results=len(program.buffers)), ())
    steps = [_step((*program.inputs, *program.buffers), kernel) for kernel in program.kernels]

    def launch(*inputs: Any) -> tuple[Any, ...] | None:
        buffers = allocate(*inputs)
        if buffers is None:
            return None
        for step in steps:
            step(*inputs, *buffers)
        return buffers[: program.results]

    return launch


def _step(slots: tuple[Slot, ...], kernel: Kernel) -> Callable[..., object]:
    """A function of every slot's value that runs the kernel."""
    if not takes(kernel):
        return _loop_nest(slots, kernel)
    calls = [
        (compile_ufunc(kernel.body.only(index)), [_operand(slots, access) for access in (*kernel.loads, store)])
        for index, store in enumerate(kernel.stores)
    ]
    return lambda *values: [ufunc(*[operand(values) for operand in operands]) for ufunc, operands in calls]


def _loop_nest(slots: tuple[Slot, ...], kernel: Kernel) -> Callable[..., object]:
    used = list(dict.fromkeys(access.slot for access in (*kernel.loads, *kernel.stores) if access.slot != IOTA))
    renumbered = {IOTA: IOTA} | {slot: index for index, slot in enumerate(used)}
    loads, stores = (tuple(a._replace(slot=renumbered[a.slot]) for a in each) for each in (kernel.loads, kernel.stores))
    program = Program(tuple(slots[slot] for slot in used), (), 0, (kernel._replace(loads=loads, stores=stores),))
    launch = launcher.compile_program(program)

    def step(*values: Any) -> None:
        ran = launch(*[values[slot] for slot in used])
        assert ran is not None, "the whole program's checks cover this kernel's"

    return step


def _operand(slots: Sequence[Slot], access: Access) -> Callable[[Sequence[Any]], NDArray[Any]]:
    index, dtype, window = access
    if slots[index].is_number:
        return lambda values: np.array(values[index], dtype)
    if slots[index].layout.is_contiguous(dtype.itemsize):
        return lambda values: np.ndarray(window.shape, dtype, values[index], window.offset, window.strides)
    return lambda values: window.at(values[index].ctypes.data, dtype)


def source(kernel: Kernel) -> str:
    """The ufuncs, for people to read."""
    return "\n".join(f"@vectorize\n{kernel.body.only(index)}" for index in range(len(kernel.stores)))
