"""Statements on whole arrays that may wait in the runtime's queue, and the waits before anything else uses memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from llvmlite import ir

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import exported, queues
from fuseops.cpu.schedule import tuning
from fuseops.loops.emit.outlines import Words, outline
from fuseops.loops.emit.values import Extent
from fuseops.scalar.value import BOOL, Value, llvm_type


class Queue:
    """A loop has one. A wait costs nothing in a loop that queues no statement."""

    def __init__(self, code: Code) -> None:
        self._code, self._address = code, queues.begin(code)
        self._is_used = code.builder.alloca(llvm_type(BOOL))
        code.builder.store(code.constant(False, BOOL).ir, self._is_used)
        self._table, self._statement = code.stack(8 * queues.MAX_WORDS), code.stack(8 * queues.MAX_WORDS)
        self._words = Words(code, self._table), Words(code, self._statement)
        self._functions: dict[Hashable, str] = {}
        self._waits: list[ir.Instruction] = []

    def wait(self) -> None:
        self._waits.append(self._code.call("wait", ir.VoidType(), self._is_used, self._address.ir))

    def run(
        self,
        key: Hashable,
        body: Callable[..., None],
        values: Sequence[Value],
        size: Value,
        picoseconds: int,
        shape: Sequence[Extent],
        operands: Sequence[Sequence[Extent]],
    ) -> None:
        """Call or queue `body(code, table, first, last)`, which is emitted once for each key."""
        code, builder = self._code, self._code.builder
        if key not in self._functions:
            self._functions[key] = outline(code, Code, body, 3)
        for index, value in enumerate(values):
            self._words[0].put(index, value)
        is_small = (size < tuning.QUEUED_ELEMENTS) & ~Value(code, builder.load(self._is_used), BOOL)
        with code.branch(is_small) as (now, later):
            with now:
                code.invoke(self._functions[key], self._table, 0, shape[0])
            with later:
                start = self._statement + 8 * len(queues.Statement._fields)
                function, places = code.address(self._functions[key]), (start, start + 8 * len(shape))
                record = queues.Statement(
                    function, self._table, len(values), picoseconds, len(shape), *places, len(operands)
                )
                for index, word in enumerate([*record, *shape, *(word for each in operands for word in each)]):
                    self._words[1].put(index, code.word(word))
                exported.call(code, "submit", self._address, self._statement)
                builder.store(code.constant(True, BOOL).ir, self._is_used)

    def close(self) -> None:
        """Call this when all else has been emitted."""
        if not self._functions:
            for call in self._waits:
                call.parent.instructions.remove(call)
        elif self._waits:
            function = self._waits[0].callee
            function.linkage = "internal"
            function.attributes.add("alwaysinline")
            code = Code(ir.IRBuilder(function.append_basic_block()), self._code.machine)
            is_used, address = function.args
            with code.when(Value(code, code.builder.load(is_used), BOOL), likely=False):
                exported.call(code, "flush", Value(code, address, self._address.dtype))
                code.builder.store(code.constant(False, BOOL).ir, is_used)
            code.builder.ret_void()
