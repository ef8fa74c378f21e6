"""Hands emitted code to Numba. Only modules named `jit` import it, and they do so on first use."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from llvmlite import ir

from fuseops.native.code import WORD, Code
from fuseops.scalar.value import DType, Emitter, Machine, Value

Result = TypeVar("Result")
Forms = dict[tuple[DType, ...], tuple[DType, Callable[..., Value]]]
"""For each tuple of input dtypes: the output's dtype, and what emits the code."""

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child that inherited Numba's locks from another thread would hang on them
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


def once(build: Callable[..., Result]) -> Callable[..., Result]:
    """Build for each key one time in a process, one thread at a time. Numba never unloads code, so none is dropped."""
    built: dict[Hashable, Result] = {}

    @functools.wraps(build)
    def get(*key: Hashable) -> Result:
        if key not in built:
            with _compiling:
                if key not in built:
                    built[key] = build(*key)
        return built[key]

    return get


@dataclass
class Counts:
    compiled: int = 0


counts = Counts()
"""Kernels compiled in this process. The runtime's own routines are not counted."""


@once
def host() -> Machine:
    """The processor that Numba compiles for, which `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` can change."""
    from numba.core.registry import cpu_target

    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    has = set(features.split(","))
    avx512 = {"+avx512f", "+avx512bw", "+avx512dq", "+avx512vl"} <= has
    arm = triple.startswith(("aarch64", "arm64"))
    return Machine(64 if avx512 else 32 if "+avx2" in has else 16, arm or "+fma" in has, avx512, arm or "+f16c" in has)


_functions: list[Any] = []
"""Native code holds their addresses, so they are kept for good."""


def compile_function(body: Callable[..., None], parameters: int, kind: type[Code] = Code) -> int:
    """The address of a C function of words, as for `Code.define`: a `@cfunc` whose work is one `@intrinsic`."""
    from llvmlite import binding
    from numba import cfunc, int64

    binding.initialize_native_asmparser()  # for inline assembly

    def emit(*words: Value) -> Value:
        outer = kind(words[0].emitter.builder, host())
        outer.define("body", body, parameters)
        return outer.invoke("body", *words)

    compiled = cfunc(int64(*[int64] * parameters))(shell({(WORD,) * parameters: (WORD, emit)}))
    _functions.append(compiled)
    return compiled.address


def shell(forms: Forms) -> Callable[..., Any]:
    """A Python function for Numba to compile, which passes its arguments to an intrinsic that emits one of `forms`."""
    from numba import extending, from_dtype, types
    from numba.np.numpy_support import as_dtype

    def work(context: Any, *args: Any) -> Any:
        inputs = tuple(map(as_dtype, args))
        output, emit = forms[inputs]

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
            builder.function.attributes.add("alwaysinline")  # a ufunc's loop is vectorised only with its body inside
            emitter = Emitter(builder, host())
            return emit(*(Value(emitter, builder.extract_value(packed[0], i), d) for i, d in enumerate(inputs))).ir

        return from_dtype(output)(types.StarArgTuple.from_types(args)), generate

    return entry_point(extending.intrinsic(work), len(next(iter(forms))))


def entry_point(work: Any, arity: int) -> Callable[..., Any]:
    """A function that passes its arguments to `work`. It names each, as Numba compiles no entry point with *args."""
    names = ", ".join(f"a{i}" for i in range(arity))
    return eval(f"lambda {names}: work({names})", {"work": work, "__name__": __name__})
