"""The `vectorize` target: each output of a kernel is a Numba `@vectorize` ufunc, which NumPy runs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops.cpu import capi, jit, launcher
from fuseops.cpu.code import Code
from fuseops.cpu.launcher import Launch
from fuseops.fusion.program import Access, Kernel, Program, Slot
from fuseops.scalar.composite import Composite
from fuseops.scalar.value import Value


@jit.once
def compile_ufunc(*loops: Composite) -> np.ufunc:
    """A ufunc with a loop for each Composite. It reports no floating-point errors.

    Branch-free math sets the processor's error flags in lanes whose values it then discards, and NumPy would turn
    those into warnings. So each loop is wrapped in one that clears the flags.
    """
    ufunc = jit.compile_ufunc(loops)
    jit.counts.compiled += 1
    replace = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(capi.REPLACE_LOOP)
    for signature in ufunc.types:
        numbers = [np.dtype(char).num for char in signature.replace("->", "")]
        original = capi.forever(8)
        replace(ufunc, _quiet_loop(original), (ctypes.c_int * len(numbers))(*numbers), original)
    return ufunc


def _quiet_loop(original: int) -> int:
    def body(code: Code, *args: Value) -> None:
        code.invoke(code.load(original), *args)
        code.finish(code.invoke(capi.CLEAR_FLOAT_ERRORS))

    return jit.compile_function(body, 4).address


def compile_program(program: Program) -> Launch:
    allocate = launcher.prepare(program._replace(results=len(program.buffers)), ())
    slots = (*program.inputs, *program.buffers)
    steps = [
        (compile_ufunc(kernel.body.only(index)), [_operand(slots, access) for access in (*kernel.loads, store)])
        for kernel in program.kernels
        for index, store in enumerate(kernel.stores)
    ]

    def launch(*inputs: Any) -> tuple[Any, ...] | None:
        buffers = allocate(*inputs)
        if buffers is None:
            return None
        values = inputs + buffers
        for ufunc, operands in steps:
            ufunc(*[operand(values) for operand in operands])
        return buffers[: program.results]

    return launch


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
