"""Emits a Composite in the middle of a function that Numba is lowering, for the CPU or for CUDA."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from fuseops.codegen import llvm
from fuseops.cuda.emit.thread_code import NvvmCode
from fuseops.scalar import variants
from fuseops.scalar.composite import Composite
from fuseops.scalar.value import Emitter, Value

_ANY_GPU = (5, 0)
"""A compute capability whose instructions every GPU has."""


def emit(context: Any, builder: ir.IRBuilder, body: Composite, args: Sequence[ir.Value]) -> list[ir.Value]:
    """The outputs of `body`."""
    if builder.module.triple.startswith("nvptx"):
        return _on_gpu(builder, body, args)
    return [_on_cpu(context, builder, body.only(index), args) for index in range(len(body.outputs))]


def _on_gpu(builder: ir.IRBuilder, body: Composite, args: Sequence[ir.Value]) -> list[ir.Value]:
    code = NvvmCode(builder.block, _ANY_GPU, 0)
    inputs = {index: Value(code, arg, body.inputs[index]) for index, arg in enumerate(args)}
    values = body.emit_known(code, inputs, body.beneath(body.outputs))
    builder.position_at_end(code.builder.block)
    return [values[output].ir for output in body.outputs]


def _on_cpu(context: Any, builder: ir.IRBuilder, body: Composite, args: Sequence[ir.Value]) -> ir.Value:
    """The code has a module of its own, since `fastmath=True` flags every instruction in the caller's."""
    library, machine = context.active_code_library, llvm.Processor(*context.codegen().magic_tuple()).machine
    module, output = library.create_ir_module("fuseops"), body.dtypes[body.outputs[0]]
    code = functools.partial(variants.vectorisable, body, output, any_loop=True)
    _, name = variants.named_draft(body, machine, body.inputs, output)
    function = variants.define(module, name, machine, code, body.inputs, output, ["alwaysinline"])
    library.add_ir_module(module)
    return Emitter(builder, machine).call(function.name, function.ftype.return_type, *args)
