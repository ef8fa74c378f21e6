"""Lets LLVM's loop vectoriser use an op's own vector code, in a loop that someone else writes for one lane.

The vectoriser gives up on a branch to a rare case or on an inner loop, and knows no AVX-512 forms. But it widens any
call that names a vector variant of its function.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import DType, Emitter, Value, llvm_type

_INLINE_INSTRUCTIONS = 12
"""For so few, with no branch among them, a call for each vector does not pay."""
_PREFERRED_BYTES = 32
"""On some processors the vectoriser stops at this width, although they have wider registers."""


def vectorisable(op: ScalarOp, output: DType, *args: Value) -> Value:
    """`op` on one lane, for operands that are already cast. Use it once in a module."""
    scalar = _define(op, args, output, 1)
    if len(scalar.blocks) == 1 and len(scalar.blocks[0].instructions) <= _INLINE_INSTRUCTIONS:
        return op.emit(list(args), output)
    emitter, widest = args[0].emitter, max(output.itemsize, *(arg.dtype.itemsize for arg in args))
    widths = {emitter.machine.vector_bytes, min(emitter.machine.vector_bytes, _PREFERRED_BYTES)}
    vectors = {width // widest: _define(op, args, output, width // widest) for width in sorted(widths)}
    _keep([scalar, *vectors.values()])
    names = ",".join(f"_ZGV_LLVM_N{n}{'v' * len(args)}_{scalar.name}({each.name})" for n, each in vectors.items())
    call = emitter.builder.call(scalar, [arg.ir for arg in args])
    set.add(call.attributes, f'"vector-function-abi-variant"="{names}"')  # its own `add` refuses what it does not know
    return Value(emitter, call, output)


def _define(op: ScalarOp, args: Sequence[Value], output: DType, lanes: int) -> ir.Function:
    module, machine = args[0].emitter.builder.module, args[0].emitter.machine
    signature = ir.FunctionType(llvm_type(output, lanes), [llvm_type(arg.dtype, lanes) for arg in args])
    function = ir.Function(module, signature, f"fuseops.lanes{lanes}")
    function.linkage = "internal"
    for attribute in ("noinline", "nounwind", "readnone", "willreturn"):
        set.add(function.attributes, attribute)
    inside = Emitter(ir.IRBuilder(function.append_basic_block()), machine)
    operands = [Value(inside, parameter, arg.dtype) for parameter, arg in zip(function.args, args, strict=True)]
    inside.builder.ret(op.emit(operands, output).splat(lanes).ir)
    return function


def _keep(functions: Sequence[ir.Function]) -> None:
    """Keep LLVM from dropping these functions, or changing their signatures, before the vectoriser has run."""
    pointers = [function.bitcast(ir.IntType(8).as_pointer()) for function in functions]
    array = ir.Constant.literal_array(pointers)
    used = ir.GlobalVariable(functions[0].module, array.type, "llvm.compiler.used")
    used.linkage, used.section, used.initializer = "appending", "llvm.metadata", array
