"""Hands emitted code to Numba. This is the CPU targets' only contact with Numba, which is imported on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from fuseops.cpu.code import WORD, Code
from fuseops.scalar.value import Machine, Value, llvm_type

Body = Callable[..., None]
"""Called with a Code and one Value for each parameter; ends every path with `Code.finish`."""


@functools.cache
def host() -> Machine:
    """The processor that Numba compiles for, which `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` can change."""
    from numba.core.registry import cpu_target

    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    has = set(features.split(","))
    avx512 = {"+avx512f", "+avx512bw", "+avx512dq", "+avx512vl"} <= has
    fma = "+fma" in has or triple.startswith(("aarch64", "arm64"))
    return Machine(64 if avx512 else 32 if "+avx2" in has else 16, fma, avx512)


@dataclass(frozen=True)
class Native:
    """A compiled function. Numba never unloads it."""

    address: int
    cfunc: Any

    def llvm(self) -> str:
        return self.cfunc.inspect_llvm()


def compile_function(body: Body, parameters: int) -> Native:
    """Compile a C function of `parameters` words: a `@cfunc` shell whose work is one `@intrinsic`."""
    from numba import cfunc, extending, types

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        word = llvm_type(WORD)
        function = ir.Function(builder.module, ir.FunctionType(word, [word] * parameters), "body")
        function.linkage = "internal"
        function.attributes.add("noinline")  # or the shell and its C wrapper each get a copy to optimise
        code = Code(ir.IRBuilder(function.append_basic_block("entry")), host())
        body(code, *(Value(code, arg, WORD) for arg in function.args))
        return builder.call(function, [builder.extract_value(args[0], i) for i in range(parameters)])

    work = extending.intrinsic(lambda typing, words: (types.int64(words), generate))
    compiled = cfunc(types.int64(*[types.int64] * parameters))(_shell(work, parameters))
    return Native(compiled.address, compiled)


def _shell(work: Any, parameters: int) -> Callable[..., Any]:
    """A Python function that passes its `parameters` arguments to `work` as a tuple. Numba takes no `*args` here."""
    names = "".join(f"a{i}, " for i in range(parameters))
    return eval(f"lambda {names}: work(({names}))", {"work": work, "__name__": __name__})
