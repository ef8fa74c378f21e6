"""A native function that is emitted in the midst of another, and gets that one's values through a table of words."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

from llvmlite import ir

from fuseops.codegen.code import Code
from fuseops.loops.emit.values import Number, View, mapped
from fuseops.scalar.memory import in_memory
from fuseops.scalar.op import Constant
from fuseops.scalar.value import DType, Value, pair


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


class _Word(NamedTuple):
    """Stands for a Value: by its place in a table, or by its bits if it is a constant."""

    dtype: DType
    place: int | None
    literal: bytes = b""


class _Pair(NamedTuple):
    real: _Word
    imag: _Word


class Numbering:
    """Numbers the distinct values of some items. Two that are computed alike from the same operands are one."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._places: dict[int, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._number = functools.cache(self._new_number)

    def of(self, tree: object) -> Hashable:
        """The items with a _Word for each Value. It leaves out who owns a view, and what else a sweep does not need."""
        plain = mapped(tree, View, lambda view: View(view.dtype, view.data, view.shape, view.strides, *[None] * 4))  # type: ignore[arg-type]
        return mapped(mapped(plain, Number, lambda x: Number(x.value, x.is_python is not False)), Value, self._word)

    def _word(self, value: Value) -> _Word | _Pair:
        if value.dtype.kind == "c":
            return _Pair(*map(self._word, value.parts))  # type: ignore[arg-type]
        if value.literal is not None:
            return _Word(value.dtype, None, Constant.of(value.literal, value.dtype).raw)
        if (number := self._number(value.ir)) not in self._places:
            self._places[number] = len(self.values)
            self.values.append(value)
        return _Word(value.dtype, self._places[number])

    def _new_number(self, found: ir.Value) -> int:
        key: Hashable = found
        if is_pure(found):
            key = found.opname, str(found.type), getattr(found, "op", ""), *map(self._number, found.operands)
        elif isinstance(found, ir.ExtractValue):
            key = self._number(found.aggregate), *found.indices
        return self._numbers.setdefault(key, len(self._numbers))

    def loaded(self, code: Code, table: Value, form: Hashable) -> object:
        """The items again, in a function that gets the values in a table."""

        @functools.cache
        def value(word: _Word) -> Value:
            if word.place is None:
                return code.constant(Constant(word.dtype, word.literal).number, word.dtype)
            return code.load(table, 8 * word.place, word.dtype)

        return mapped(mapped(form, _Word, value), _Pair, lambda parts: pair(*parts))


def is_pure(found: ir.Value) -> bool:
    """Whether it is an instruction whose result depends only on its operands."""
    return type(found) is ir.Instruction or isinstance(found, ir.CompareInstr | ir.SelectInstr | ir.CastInstr)


class Imports:
    """The values that the inner function takes. Its first block loads them, and must not be the one being emitted."""

    def __init__(self, code: Code, outer: Code, table: Value) -> None:
        self._code, self._outer, self._table = code, outer, table
        self.outside: list[Value] = []
        self._copies: dict[ir.Value, ir.Value | None] = {}

    def take(self, value: Value) -> Value:
        code = self._code
        with code.builder.goto_entry_block():
            loaded = Code(code.builder, code.machine).load(self._table, 8 * len(self.outside), value.dtype)
        self.outside.append(value)
        self._copies[loaded.ir] = value.ir
        return Value(code, loaded.ir, loaded.dtype)

    def copy_out(self, value: Value) -> Value | None:
        """Compute a value in the outer function too, if it follows from what came from there and cannot trap."""
        found = self._copy(value.ir) if value.lanes == 1 else None
        return None if found is None else Value(self._outer, found, value.dtype)

    def _copy(self, found: ir.Value) -> ir.Value | None:
        if isinstance(found, ir.Constant):
            return found
        if found not in self._copies:
            self._copies[found] = None
            may_trap = (
                getattr(found, "opname", "")[1:] in ("div", "rem") and getattr(found.operands[1], "constant", 0) <= 0
            )
            if is_pure(found) and not may_trap and all(operands := list(map(self._copy, found.operands))):
                self._copies[found] = twin = copy.copy(found)
                twin.parent, twin.operands = self._outer.builder.block, operands
                twin.name = ""
                self._outer.builder._insert(twin)  # the builder has no method for it
        return self._copies[found]

    def put(self, table: Value) -> None:
        for index, value in enumerate(self.outside):
            self._outer.store(table, 8 * index, value)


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
