"""Numba's intrinsic for a function that is written in Values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, from_dtype, types
from numba.core.registry import cpu_target

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.scalar.value import Value, llvm_type


def type_of(emit: Callable[..., Value]) -> Any:
    """The intrinsic's Numba type. A call's result is typed by trying `emit` in a function of its own."""

    def emitted(builder: ir.IRBuilder, kinds: Sequence[Any], args: Sequence[ir.Value]) -> Value:
        code = Code(builder, jit.host())
        return emit(*(Value(code, arg, np.dtype(kind.name)) for kind, arg in zip(kinds, args, strict=True)))

    @functools.cache
    def signature_for(kinds: tuple[Any, ...]) -> Any:
        parameters = [llvm_type(np.dtype(kind.name)) for kind in kinds]
        trial = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), parameters), "trial")
        result = emitted(ir.IRBuilder(trial.append_basic_block()), kinds, trial.args)
        return from_dtype(result.dtype)(types.StarArgTuple.from_types(kinds))

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
        kinds = signature.args[0]
        return emitted(builder, kinds, [builder.extract_value(packed[0], index) for index in range(len(kinds))]).ir

    intrinsic = extending.intrinsic(lambda context, *args: (signature_for(args), generate))
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(intrinsic)
