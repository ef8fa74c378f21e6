"""Compiles emitted code, or finds it on disk, and wraps it for Numba where a target needs that.

Only this module, `cuda/toolkit.py` and packages named `numba` import Numba, and all do so on first use.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from llvmlite import binding, ir

from fuseops.codegen import disk, llvm
from fuseops.codegen.code import Address, Code, Module
from fuseops.codegen.lifetime import immortal
from fuseops.scalar.composite import Composite
from fuseops.scalar.value import DType, Emitter, Machine, Value
from fuseops.scalar.variants import vectorisable

Result = TypeVar("Result")
Forms = dict[tuple[DType, ...], tuple[DType, Callable[..., Value]]]
"""For each tuple of input dtypes: the output's dtype, and what emits the code."""

KERNELS = 2048
"""Kernels that stay loaded while no plan uses them, at some 50 KiB each. One that is dropped is read from disk."""

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child that inherited a lock from another thread would hang on it. So a fork first takes ours, and then
    # llvmlite's, which has no public name. The hooks run in reverse order.
    for _lock in (binding.ffi.lib._lock._lock, _compiling):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def once(build: Callable[..., Result], limit: int | None = None) -> Callable[..., Result]:
    """Build for each key one time in a process, one thread at a time. Past `limit` results, the oldest is dropped."""
    built: dict[Hashable, Result] = {}

    @functools.wraps(build)
    def get(*key: Hashable) -> Result:
        with contextlib.suppress(KeyError):
            return built[key]
        with _compiling:
            if key not in built:
                built[key] = build(*key)
                if limit and len(built) > limit:
                    del built[next(iter(built))]
            return built[key]

    return get


def recent(build: Callable[..., Result]) -> Callable[..., Result]:
    """`once` for kernels, of which a program can make any number."""
    return once(build, KERNELS)


@dataclass
class Counts:
    compiled: int = 0
    loaded: int = 0


counts = Counts()
"""Kernels compiled, and read from disk, in this process. The runtime's own routines are not counted."""


@once
def host() -> Machine:
    """The processor that native functions are compiled for."""
    return llvm.processor().machine


def object_code(
    body: Callable[..., None], parameters: int, tally: Counts, quick: bool = False
) -> tuple[bytes, dict[str, int]]:
    """The object file of a C function of words, as for `Code.define`, and the addresses that its symbols stand for.

    It is emitted every time, and cached under the text. So no change to an op, ours or a user's, can leave it stale.
    """
    module = Module()
    Code.add_to(module, host(), llvm.ENTRY, body, parameters)
    text = str(module)
    key = llvm.fingerprint(text + "; quick" * quick)
    if code := disk.read(key):
        tally.loaded += 1
    else:
        code = llvm.translate(text, quick)
        disk.write(key, code)
        tally.compiled += 1
    return code, {symbol.name: base for base, symbol in module.symbols.items()}


def compile_kernel(body: Callable[..., None], parameters: int, tally: Counts = counts) -> llvm.Function:
    """The function of `object_code`, loaded into this process."""
    with _compiling:
        return llvm.link(*object_code(body, parameters, tally))


def compile_function(body: Callable[..., None], parameters: int) -> Address:
    """Like `compile_kernel`, for a routine that is not counted and is never unloaded."""
    return Address(immortal(compile_kernel(body, parameters, Counts())).address)


def shell(forms: Forms) -> Callable[..., Any]:
    """A Python function for Numba to compile, which passes its arguments to an intrinsic that emits one of `forms`."""
    from numba import extending, from_dtype, types
    from numba.np.numpy_support import as_dtype

    def work(context: Any, *args: Any) -> Any:
        inputs = tuple(map(as_dtype, args))
        output, emit = forms[inputs]

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
            builder.function.attributes.add("alwaysinline")  # a ufunc's loop is vectorised only with its body inside
            emitter = Emitter(builder, llvm.Processor(*context.codegen().magic_tuple()).machine)
            return emit(*(Value(emitter, builder.extract_value(packed[0], i), d) for i, d in enumerate(inputs))).ir

        return from_dtype(output)(types.StarArgTuple.from_types(args)), generate

    return entry_point(extending.intrinsic(work), len(next(iter(forms))))


def entry_point(work: Any, arity: int) -> Callable[..., Any]:
    """A function that passes its arguments to `work`. It names each, as Numba compiles no entry point with *args."""
    names = ", ".join(f"a{i}" for i in range(arity))
    return eval(f"lambda {names}: work({names})", {"work": work, "__name__": __name__})


def compile_ufunc(loops: Sequence[Composite]) -> np.ufunc:
    """Compile a `@vectorize` ufunc with one loop for each Composite. They have one output, and equal arity."""
    from numba import from_dtype, vectorize

    outputs = {body: body.dtypes[body.outputs[0]] for body in loops}
    forms: Forms = {body.inputs: (out, functools.partial(vectorisable, body, out)) for body, out in outputs.items()}
    signatures = [from_dtype(output)(*map(from_dtype, inputs)) for inputs, (output, _) in forms.items()]
    return vectorize(signatures)(shell(forms)).ufunc
