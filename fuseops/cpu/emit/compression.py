"""Moves the lanes that a mask picks to the front of a vector. LLVM's own intrinsic for that aborts on some types."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from fuseops.codegen.code import WORD, Code
from fuseops.scalar.memory import unsigned
from fuseops.scalar.value import DType, Value, llvm_type, type_suffix

_MIN_LANE = 4
"""Bytes. Few processors compress narrower lanes, so such elements are widened."""


def lanes_for(code: Code, dtype: DType) -> int:
    """How many elements are compressed at once."""
    return code.machine.vector_bytes // max(dtype.itemsize, _MIN_LANE)


def compress(code: Code, mask: Value, values: Value) -> Value:
    """The picked lanes, and after them anything. The number of lanes is `lanes_for` this dtype or a wider one."""
    own, unit = unsigned(values.dtype.itemsize), unsigned(code.machine.vector_bytes // values.lanes)
    wide = values.view(own).astype(unit)
    if code.machine.avx512:
        name = f"llvm.x86.avx512.mask.compress.{type_suffix(unit, wide.lanes)}"
        moved = wide.like(code.call(name, wide.ir.type, wide.ir, wide.ir, mask.ir))
    else:
        moved = _permuted(code, mask, wide) if code.machine.avx2 else _by_lane(code, mask, wide)
    return moved.astype(own).view(values.dtype)


def _permuted(code: Code, mask: Value, wide: Value) -> Value:
    """A table has the order of the 32-bit words for each mask."""
    builder, lanes, name = code.builder, wide.lanes, f"orders{wide.lanes}"
    if name not in builder.module.globals:
        is_dropped = np.arange(1 << lanes)[:, None] >> np.arange(lanes) & 1 == 0
        orders = np.argsort(is_dropped.repeat(8 // lanes, 1), stable=True).astype(np.uint8)
        table = ir.GlobalVariable(builder.module, kind := ir.ArrayType(ir.IntType(8), orders.size), name)
        table.initializer, table.global_constant, table.linkage = kind(bytearray(orders.tobytes())), True, "private"
    start = Value(code, builder.ptrtoint(builder.module.globals[name], llvm_type(WORD)), WORD)
    bits = Value(code, builder.zext(builder.bitcast(mask.ir, ir.IntType(lanes)), llvm_type(WORD)), WORD)
    order = code.load(start, bits * 8, "u1", 8).astype("u4").ir
    moved = code.call("llvm.x86.avx2.permd", order.type, builder.bitcast(wide.ir, order.type), order)
    return wide.like(builder.bitcast(moved, wide.ir.type))


def _by_lane(code: Code, mask: Value, wide: Value) -> Value:
    """Each lane is stored after those that were picked before it, with no branch."""
    spill, at = code.stack(code.machine.vector_bytes), code.word(0)
    for lane in range(wide.lanes):
        code.store(spill, at, wide.shuffle([lane]))
        at += mask.shuffle([lane]).astype(WORD) * wide.dtype.itemsize
    return code.load(spill, 0, wide.dtype, wide.lanes)
