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
    module, machine, code = emitter.builder.module, emitter.machine, _code_of(op, output)
    draft, name = named_draft(op, machine, dtypes, output)
    opcodes = [instruction.opname for block in draft.blocks for instruction in block.instructions]
    if len(draft.blocks) == 1 and (len(opcodes) <= _INLINE_INSTRUCTIONS or (any_loop and "load" not in opcodes)):
        return code(*args)
    # The vectoriser takes a call under an `if` only if it may make that call for every lane.
    attributes = ["noinline", "readnone", "willreturn", *([] if _MAY_TRAP & set(opcodes) else ["speculatable"])]
    widest = max(dtype.itemsize for dtype in (*dtypes, output))
    sizes = {widest, 8} if any_loop else {widest}  # the widest type in the loop decides its lane count
    widths = {machine.vector_bytes, min(machine.vector_bytes, _PREFERRED_BYTES)}
    counts = sorted({width // size for width in widths for size in sizes})
    scalar, *vectors = (
        define(module, f"{name}.lanes{lanes}", machine, code, dtypes, output, attributes, lanes)
        for lanes in (1, *counts)
    )
    pairs = zip(counts, vectors, strict=True)
    names = ",".join(f"_ZGV_LLVM_N{lanes}{'v' * len(args)}_{scalar.name}({each.name})" for lanes, each in pairs)
    call = emitter.builder.call(scalar, [arg.ir for arg in args])
    set.add(call.attributes, f'"vector-function-abi-variant"="{names}"')  # its own `add` refuses what it does not know
    return Value(emitter, call, output)


def named_draft(op: ScalarOp, machine: Machine, inputs: Sequence[DType], output: DType) -> tuple[ir.Function, str]:
    """`op` on one lane in a module of its own, and a name that is a hash of it. Linking merges equal names."""
    draft = define(ir.Module(), "draft", machine, _code_of(op, output), inputs, output)
    return draft, f"fuseops.{hashlib.sha256(str(draft.module).encode()).hexdigest()[:24]}"


def _code_of(op: ScalarOp, output: DType) -> Callable[..., Value]:
    return lambda *operands: op.emit(list(operands), output)


def define(
    module: ir.Module,
    name: str,
    machine: Machine,
    code: Callable[..., Value],
    inputs: Sequence[DType],
    output: DType,
    attributes: Sequence[str] = (),
    lanes: int = 1,
) -> ir.Function:
    """Add a function whose body `code` emits."""
    signature = ir.FunctionType(llvm_type(output, lanes), [llvm_type(dtype, lanes) for dtype in inputs])
    function = ir.Function(module, signature, name)
    function.linkage = "weak_odr"  # so LLVM neither drops it nor changes its signature before the vectoriser has run
    for attribute in ("nounwind", *attributes):
        set.add(function.attributes, attribute)
    inside = Emitter(ir.IRBuilder(function.append_basic_block()), machine)
    operands = [Value(inside, parameter, dtype) for parameter, dtype in zip(function.args, inputs, strict=True)]
    inside.builder.ret(code(*operands).splat(lanes).ir)
    return function
