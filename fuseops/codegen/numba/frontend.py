"""Numba as a front end: from a Python function to LLVM's text, which `llvm.py` then optimises as it does any module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import from_dtype
from numba.core import compiler
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.np.ufunc.wrappers import build_ufunc_wrapper

from fuseops.codegen import llvm
from fuseops.scalar.value import DType


class _Unoptimised(CPUCodeLibrary):  # type: ignore[misc]
    """A library that only links. Numba's would optimise the code, and compile it into an engine that never unloads."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def lower(function: Callable[..., Any], parameters: Sequence[DType], result: DType, is_ufunc: bool) -> str:
    """A module that exports only `llvm.ENTRY`."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.error_model, flags.nrt = "numpy", False
    with global_compiler_lock:
        context = cpu_target.target_context
        library, args = _Unoptimised(context.codegen(), "fuseops"), tuple(map(from_dtype, parameters))
        done = compiler.compile_extra(
            cpu_target.typing_context, context, function, args, from_dtype(result), flags, {}, library
        )
        library.finalize()
        text, name = (_ufunc_loop if is_ufunc else _c_function)(done)
        with binding.create_context() as scope, binding.parse_assembly(text, scope) as module:
            module.link_in(binding.parse_assembly(library.get_llvm_str(), scope))
            for symbol in (*module.functions, *module.global_variables):
                if symbol.name == name:
                    symbol.name = llvm.ENTRY
                elif not symbol.is_declaration and symbol.linkage in (binding.Linkage.external, binding.Linkage.common):
                    symbol.linkage = binding.Linkage.internal
            return str(module)


def _ufunc_loop(done: Any) -> tuple[str, str]:
    """The module and the name of the loop that `@vectorize` puts around a compiled function."""
    loop = build_ufunc_wrapper(
        done.library, done.target_context, done.fndesc.llvm_func_name, done.signature, False, done
    )
    return loop.library.get_llvm_str(), loop.name


def _c_function(done: Any) -> tuple[str, str]:
    """The same for a call from C. Numba's own wrapper would need Numba's runtime, to print an exception."""
    context, result, args = done.target_context, done.signature.return_type, done.signature.args
    module = context.create_module("entry")
    signature = ir.FunctionType(context.get_value_type(result), map(context.get_value_type, args))
    entry = ir.Function(module, signature, llvm.ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    callee = context.declare_function(module, done.fndesc)
    status, value = context.call_conv.call_function(builder, callee, result, args, entry.args)
    builder.ret(builder.select(status.is_error, context.get_constant(result, -1), value))
    return str(module), entry.name
