"""A native function that is emitted in the midst of another, and gets that one's values through a table of words."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from fuseops.codegen.code import Code
from fuseops.scalar.memory import in_memory
from fuseops.scalar.value import DType, Value


class Words:
    """A table that is stored to from many places. Each store is one instruction, which shortens a first call."""

    def __init__(self, code: Code, address: Value) -> None:
        self._code, self._address, self._pointers = code, address, dict[tuple[int, DType], ir.Value]()

    def put(self, index: int, value: Value) -> None:
        code, stored = self._code, in_memory(value)
        if (index, stored.dtype) not in self._pointers:
            with code.builder.goto_entry_block():
                self._pointers[index, stored.dtype] = code.pointer(self._address, stored.ir.type, 8 * index)
        code.builder.store(stored.ir, self._pointers[index, stored.dtype])


class Imports:
    """The values that the inner function takes. Its first block loads them, and must not be the one being emitted."""

    def __init__(self, code: Code, table: Value) -> None:
        self._code, self._table = code, table
        self.outside: list[Value] = []

    def take(self, value: Value) -> Value:
        code = self._code
        with code.builder.goto_entry_block():
            loaded = Code(code.builder, code.machine).load(self._table, 8 * len(self.outside), value.dtype)
        self.outside.append(value)
        return Value(code, loaded.ir, loaded.dtype)

    def put(self, outer: Code, table: Value) -> None:
        for index, value in enumerate(self.outside):
            outer.store(table, 8 * index, value)


def outline(outer: Code, kind: type[Code], body: Callable[..., None], parameters: int) -> str:
    """Add a function to the module, as `Code.define` does, and give its name. Nothing is left of one that raises."""
    name = outer.builder.module.get_unique_name("outlined")

    def after_entry(code: Code, *words: Value) -> None:
        code.builder.position_at_end(start := code.builder.append_basic_block())
        body(code, *words)
        with code.builder.goto_entry_block():
            code.builder.branch(start)

    try:
        kind(outer.builder, outer.machine).define(name, after_entry, parameters)
    except BaseException:
        discard(outer, name)
        raise
    return name


def discard(outer: Code, name: str) -> None:
    del outer.builder.module.globals[name]
