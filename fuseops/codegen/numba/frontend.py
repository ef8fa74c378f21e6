"""Numba as a front end: from a Python function to LLVM's text, which `llvm.py` then optimises as it does any module."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import from_dtype, types
from numba.core import compiler, config, typing
from numba.core.codegen import CPUCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model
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


class Function(types.Callable, types.Opaque):  # type: ignore[misc]
    """The type of a function of ours, whose calls are inlined."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        super().__init__(f"function({id(function):#x})")

    def result_type(self, args: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def lower(self, context: Any, builder: ir.IRBuilder, kinds: tuple[Any, ...], args: Sequence[ir.Value]) -> ir.Value:
        raise NotImplementedError

    def get_call_type(self, context: Any, args: Sequence[Any], kws: dict[str, Any]) -> Any:
        kinds = tuple(map(types.unliteral, args))  # a version for each literal would take as long again to compile
        return None if kws else typing.signature(self.result_type(kinds), *kinds, recvr=self)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> type:
        return Function

    def __init_subclass__(cls) -> None:
        register_model(cls)(models.OpaqueModel)


@lower_builtin(Function, Function, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
def _lower_call(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
    return signature.args[0].lower(context, builder, signature.args[1:], args[1:])


class Helper(Function):
    """The type of an `njit.Helper`."""

    def result_type(self, args: tuple[Any, ...]) -> Any:
        return _helper(self.function, args).signature.return_type

    def lower(self, context: Any, builder: ir.IRBuilder, kinds: tuple[Any, ...], args: Sequence[ir.Value]) -> ir.Value:
        done = _helper(self.function, kinds)
        context.add_linking_libs([done.library])
        return context.call_internal(builder, done.fndesc, done.signature, args)


def _compile(function: Callable[..., Any], args: tuple[Any, ...], result: Any = None) -> Any:
    """Numba's `CompileResult`, with a library of unoptimised code."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.error_model, flags.nrt = "numpy", False
    context = cpu_target.target_context
    library = _Unoptimised(context.codegen(), "fuseops")
    done = compiler.compile_extra(cpu_target.typing_context, context, function, args, result, flags, {}, library)
    library.finalize()
    return done


_helper = functools.cache(_compile)


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """`NUMBA_DISABLE_JIT` is for debugging a user's functions. It would also disable Numba's own `min` and `max`."""
    before, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = before


def lower(function: Callable[..., Any], parameters: Sequence[DType], result: DType, is_ufunc: bool) -> str:
    """A module that exports only `llvm.ENTRY`."""
    with global_compiler_lock, _jit_enabled():
        done = _compile(function, tuple(map(from_dtype, parameters)), from_dtype(result))
        text, name = (_ufunc_loop if is_ufunc else _c_function)(done)
        with binding.create_context() as scope, binding.parse_assembly(text, scope) as module:
            module.link_in(binding.parse_assembly(done.library.get_llvm_str(), scope))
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
