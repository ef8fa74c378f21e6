"""Lets LLVM's loop vectoriser use an op's own vector code, in a loop that someone else writes for one lane.

The vectoriser gives up on a branch to a rare case or on an inner loop, and knows no AVX-512 forms. But it widens any
call that names a vector variant of its function.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence

from llvmlite import ir

from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import DType, Emitter, Machine, Value, llvm_type

_INLINE_INSTRUCTIONS = 12
"""For so few, with no branch among them, a call for each vector does not pay."""
_PREFERRED_BYTES = 32
"""On some processors the vectoriser stops at this width, although they have wider registers."""
_MAY_TRAP = {"sdiv", "udiv", "srem", "urem"}


def vectorisable(op: ScalarOp, output: DType, *args: Value, any_loop: bool = False) -> Value:
    """`op` on one lane, for operands that are already cast.

    For `any_loop`, which does other work too, a formula of any length is inlined if it has no branch and no table.
    """
    emitter, dtypes = args[0].emitter, [arg.dtype for arg in args]
    module, machine = emitter.builder.module, emitter.machine

    def code(*operands: Value) -> Value:
        return op.emit(list(operands), output)

    blocks = _function(ir.Module(), "draft", machine, code, dtypes, output).blocks
    opcodes = [instruction.opname for block in blocks for instruction in block.instructions]
    if len(blocks) == 1 and (len(opcodes) <= _INLINE_INSTRUCTIONS or (any_loop and "load" not in opcodes)):
        return code(*args)
    # The vectoriser takes a call under an `if` only if it may make that call for every lane.
    attributes = ["noinline", "readnone", "willreturn", *([] if _MAY_TRAP & set(opcodes) else ["speculatable"])]
    scalar = define(module, machine, code, dtypes, output, *attributes)
    widest = max(dtype.itemsize for dtype in (*dtypes, output))
    sizes = {widest, 8} if any_loop else {widest}  # the widest type in the loop decides its lane count
    widths = {machine.vector_bytes, min(machine.vector_bytes, _PREFERRED_BYTES)}
    names = ",".join(
        f"_ZGV_LLVM_N{lanes}{'v' * len(args)}_{scalar.name}"
        f"({define(module, machine, code, dtypes, output, *attributes, lanes=lanes).name})"
        for lanes in sorted({width // size for width in widths for size in sizes})
    )
    call = emitter.builder.call(scalar, [arg.ir for arg in args])
    set.add(call.attributes, f'"vector-function-abi-variant"="{names}"')  # its own `add` refuses what it does not know
    return Value(emitter, call, output)


def define(
    module: ir.Module,
    machine: Machine,
    code: Callable[..., Value],
    inputs: Sequence[DType],
    output: DType,
    *attributes: str,
    lanes: int = 1,
) -> ir.Function:
    """A function that is named by a hash of its code, so that the copies in modules which are linked can merge."""
    draft = _function(ir.Module(), "draft", machine, code, inputs, output, lanes)
    name = f"fuseops.{hashlib.sha256(str(draft.module).encode()).hexdigest()[:24]}.{attributes[0]}"
    function = _function(module, name, machine, code, inputs, output, lanes)
    function.linkage = "weak_odr"  # so LLVM neither drops it nor changes its signature before the vectoriser has run
    for attribute in ("nounwind", *attributes):
        set.add(function.attributes, attribute)
    return function


def _function(
    module: ir.Module,
    name: str,
    machine: Machine,
    code: Callable[..., Value],
    inputs: Sequence[DType],
    output: DType,
    lanes: int = 1,
) -> ir.Function:
    signature = ir.FunctionType(llvm_type(output, lanes), [llvm_type(dtype, lanes) for dtype in inputs])
    function = ir.Function(module, signature, name)
    inside = Emitter(ir.IRBuilder(function.append_basic_block()), machine)
    operands = [Value(inside, parameter, dtype) for parameter, dtype in zip(function.args, inputs, strict=True)]
    inside.builder.ret(code(*operands).splat(lanes).ir)
    return function
