"""Makes a scalar op of a function of numbers that Numba has compiled, by linking Numba's own code into the kernel."""

from __future__ import annotations

import functools
import graphlib
import hashlib
import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.np.numpy_support import as_dtype

from fuseops.codegen import jit, llvm
from fuseops.codegen.code import Linked
from fuseops.codegen.linked import LinkedOp
from fuseops.interop.numba.compiled import effects
from fuseops.scalar.op import DTYPES, Signature
from fuseops.scalar.value import BOOL, DType, llvm_type

LOOP_COST = 100
"""Additions. It stands for the work of a function with a loop, so that no kernel computes its result twice."""
CALL_COST = 20
"""The same for a call of a math function."""

_INEXACT = re.compile(r" (fast|reassoc|contract|arcp|afn|nnan|ninf|nsz) |llvm\.fmuladd|llvm\.powi|!dbg")
"""With fast-math, the bits depend on the code around. Debug information holds the user's text."""


class Ops(NamedTuple):
    """A function as ops. `raises` is true where it would raise, and is None if it never does."""

    value: LinkedOp
    raises: LinkedOp | None


def dtype_of(kind: Any) -> DType | None:
    """The dtype of a Numba type, if it is a real number or a bool."""
    is_real = isinstance(kind, types.Integer | types.Float | types.Boolean)
    return dtype if is_real and (dtype := as_dtype(types.unliteral(kind))) in DTYPES else None


def of(function: Callable[..., Any], compiled: Any) -> Ops | None:
    """The ops of one CompileResult of a function, or None if a kernel cannot run it. Defaults are no operands."""
    signature = compiled.signature
    kinds = [kind for kind in (*signature.args, signature.return_type) if not isinstance(kind, types.Omitted)]
    if config.USING_SVML or any(dtype_of(kind) is None for kind in kinds) or not effects.of(compiled).is_contained:
        return None
    return _of(function, compiled.library, compiled.fndesc, compiled.target_context, signature)


@functools.lru_cache(maxsize=256)
def _of(function: Any, library: Any, descriptor: Any, context: Any, signature: Any) -> Ops | None:
    inputs = tuple(as_dtype(kind) for kind in signature.args if not isinstance(kind, types.Omitted))
    with global_compiler_lock:
        text = str(effects.module_of(library))
        wrappers = [_wrapper(context, descriptor, signature, is_status) for is_status in (False, True)]
    value, status = (jit.exclusively(_extracted, wrapper, text) for wrapper in wrappers)
    if value is None or status is None:
        return None
    name, compute = f"numba_{function.__name__}", functools.partial(_computed, function)
    output = as_dtype(types.unliteral(signature.return_type))
    never_raises = re.findall(r"ret i8 (\S+)", status.text) == ["0"]
    raises = LinkedOp(f"{name}_raises", functools.partial(_raises, function), Signature(inputs, BOOL), status)
    return Ops(LinkedOp(name, compute, Signature(inputs, output), value), None if never_raises else raises)


def _computed(function: Callable[..., Any], *numbers: np.generic) -> Any:
    return 0 if _raises(function, *numbers) else function(*numbers)


def _raises(function: Callable[..., Any], *numbers: np.generic) -> bool:
    try:
        function(*numbers)
    except Exception:
        return True
    return False


def _wrapper(context: Any, descriptor: Any, signature: Any, is_status: bool) -> str:
    """A module whose entry calls the function, and gives its result, or whether it raised. A bool is a byte."""
    result = types.boolean if is_status else signature.return_type
    parameters = [context.get_data_type(kind) for kind in signature.args if not isinstance(kind, types.Omitted)]
    module = context.create_module("linked")
    entry = ir.Function(module, ir.FunctionType(context.get_data_type(result), parameters), llvm.ENTRY)
    builder, given = ir.IRBuilder(entry.append_basic_block()), iter(entry.args)
    args = [
        context.get_constant_null(kind)
        if isinstance(kind, types.Omitted)
        else context.data_model_manager[kind].from_data(builder, next(given))
        for kind in signature.args
    ]
    callee = context.declare_function(module, descriptor)
    status, value = context.call_conv.call_function(builder, callee, signature.return_type, signature.args, args)
    answer = status.is_error if is_status else builder.select(status.is_error, value.type(0), value)
    builder.ret(builder.zext(answer, llvm_type(np.dtype("u1"))) if answer.type == llvm_type(BOOL) else answer)
    return str(module)


def _joined(wrapper: str, library: str) -> str:
    """One module, in which all but the entry is internal, and is to be inlined."""
    with binding.create_context() as context, binding.parse_assembly(wrapper, context) as module:
        module.link_in(binding.parse_assembly(library, context))
        symbols = (*module.functions, *module.global_variables)
        own = [symbol for symbol in symbols if not symbol.is_declaration and symbol.name != llvm.ENTRY]
        for symbol in own:
            symbol.linkage = binding.Linkage.internal
        names = {each.name for each in own if each.is_function and b"noinline" not in b" ".join(each.attributes)}
        return llvm.always_inlined(str(module), names)


def _extracted(wrapper: str, library: str) -> Linked | None:
    """The wrapper with all that it calls inlined, or None unless that leaves exact arithmetic and math functions."""
    with binding.create_context() as context, binding.parse_assembly(_joined(wrapper, library), context) as module:
        llvm.optimise(module)
        entry = module.get_function(llvm.ENTRY)
        called = [function for function in module.functions if function.name != llvm.ENTRY]
        if not all(each.is_declaration and effects.MATH.fullmatch(each.name) for each in called):
            return None
        if any(each.is_declaration for each in module.global_variables) or _INEXACT.search(str(entry)):
            return None
        _anonymise(module, entry)
        opcodes = [instruction.opcode for block in entry.blocks for instruction in block.instructions]
        has_loop = _has_loop(entry)
        cost = len(opcodes) + CALL_COST * opcodes.count("call") + LOOP_COST * has_loop
        entry.name = f"linked.{hashlib.sha256(str(module).encode()).hexdigest()[:24]}"
        symbols = {each.name: address for each in called if (address := binding.address_of_symbol(each.name))}
        return Linked(entry.name, str(module), symbols, cost, is_total=not has_loop and "load" not in opcodes)


def _anonymise(module: Any, entry: Any) -> None:
    """Replace the names of the user's variables, and those that differ from process to process."""
    blocks = list(entry.blocks)
    instructions = (each for block in blocks for each in block.instructions if each.name)
    for number, value in enumerate(itertools.chain(module.global_variables, blocks, instructions)):
        value.name = f"linked.{number}"


def _has_loop(entry: Any) -> bool:
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for block in entry.blocks:
        *_, last = block.instructions
        order.add(
            block.name, *(each.name for each in last.operands if each.value_kind is binding.ValueKind.basic_block)
        )
    return effects.has_cycle(order)
