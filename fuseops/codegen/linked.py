"""A scalar op whose code is a function in another compiler's LLVM module, which is linked into the kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from fuseops.codegen.code import Code, Linked, Module
from fuseops.errors import FusionError
from fuseops.scalar.flow import hint_loop
from fuseops.scalar.memory import from_memory, in_memory, unsigned
from fuseops.scalar.op import Kind, ScalarOp, Signature
from fuseops.scalar.value import BOOL, DType, Value, llvm_type

SHORT_FUNCTION = 64
"""Additions. Up to this cost a function gets a loop for each register, which LLVM turns into straight vector code."""

_INDEX = ir.IntType(64)


class LinkedOp(ScalarOp):
    """It has one signature and no derivative. `compute` does the same to one number for each input.

    Unless the function is total, the op takes one more operand, and runs the function only where that is true.
    """

    is_linked = True

    def __init__(self, name: str, compute: Callable[..., Any], signature: Signature, linked: Linked) -> None:
        super().__init__(name, self._with_numpy, self._lower, linked.cost)
        self.linked, self._compute, self._own = linked, compute, signature

    def resolve(self, kinds: tuple[Kind, ...]) -> Signature:
        return self._own if self.linked.is_total else Signature((*self._own.inputs, BOOL), self._own.output)

    def _with_numpy(self, *args: Any) -> Any:
        *operands, wanted = np.broadcast_arrays(*args, *[True] * self.linked.is_total)
        result = np.zeros(wanted.shape, self._own.output)
        result[wanted] = [self._compute(*row) for row in zip(*(each[wanted] for each in operands), strict=True)]
        return result

    def _lower(self, *args: Value) -> Value:
        code, lanes = args[0].emitter, max(arg.lanes for arg in args)
        if not (isinstance(code, Code) and isinstance(code.builder.module, Module)):
            raise FusionError(f"the op {self.name} can be compiled only for the cpu target")
        code.builder.module.linked[self.linked.name] = self.linked
        operands, wanted = [in_memory(arg).splat(lanes) for arg in args[: len(self._own.inputs)]], None
        if not self.linked.is_total:
            wanted = in_memory(args[-1] if lanes == 1 or code.active is None else args[-1] & code.active).splat(lanes)
        stored = unsigned(1) if self._own.output == BOOL else self._own.output
        width = code.machine.vector_bytes // max(each.itemsize for each in (*self._own.inputs, stored))
        if wanted is None and self.cost <= SHORT_FUNCTION and lanes > width:
            pieces = ([x.shuffle(range(start, start + width)) for x in operands] for start in range(0, lanes, width))
            result = _joined([_for_each_lane(code, self.linked.name, each, None, stored) for each in pieces])
        else:
            result = _for_each_lane(code, self.linked.name, operands, wanted, stored)
        return from_memory(result, BOOL) if self._own.output == BOOL else result


def _joined(pieces: list[Value]) -> Value:
    """One vector of the lanes of several, whose count is a power of two."""
    while len(pieces) > 1:
        pieces = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


def _for_each_lane(code: Code, name: str, operands: Sequence[Value], wanted: Value | None, dtype: DType) -> Value:
    """A function's results, with 0 in the lanes that are not `wanted`. It is a loop that LLVM is free to vectorise."""
    builder, lanes = code.builder, operands[0].lanes

    def spilled(value: Value) -> ir.Value:
        with builder.goto_entry_block():
            slot = builder.alloca(value.ir.type)
        builder.store(value.ir, slot)
        return slot

    def element(slot: ir.Value, dtype: DType) -> ir.Value:
        return builder.gep(builder.bitcast(slot, llvm_type(dtype).as_pointer()), [lane], inbounds=True)

    def compute() -> None:
        args = (builder.load(element(slot, each.dtype)) for slot, each in zip(slots, operands, strict=True))
        builder.store(code.call(name, llvm_type(dtype), *args), element(results, dtype))

    slots, results = list(map(spilled, operands)), spilled(code.constant(0, dtype).splat(lanes))
    flags = None if wanted is None else spilled(wanted)
    before, body, done = builder.block, builder.append_basic_block("lane"), builder.append_basic_block("lanes")
    builder.branch(body)
    builder.position_at_end(body)
    lane = builder.phi(_INDEX)
    if flags is None:
        compute()
    else:
        with code.when(Value(code, builder.load(element(flags, unsigned(1))), unsigned(1)) != 0):
            compute()
    following = builder.add(lane, _INDEX(1))
    lane.add_incoming(_INDEX(0), before)
    lane.add_incoming(following, builder.block)
    back_edge = builder.cbranch(builder.icmp_unsigned("<", following, _INDEX(lanes)), body, done)
    hint_loop(back_edge, ["llvm.loop.unroll.disable"])  # or it is unrolled before the vectoriser sees it
    builder.position_at_end(done)
    return code.freeze(Value(code, builder.load(results), dtype))
