"""Loads the values that a loop captures, once, when its native function begins."""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import fields
from fuseops.loops.emit.lessons import Lessons
from fuseops.loops.emit.outside import (
    TEXT,
    Answer,
    ArrayType,
    BoolType,
    CaptureType,
    Environment,
    MadeType,
    Missing,
    NumberType,
    SequenceType,
)
from fuseops.loops.emit.values import (
    INT,
    Capture,
    Compound,
    Extent,
    Item,
    NotCompiled,
    Number,
    Path,
    Static,
    View,
    substring,
)
from fuseops.loops.front.instructions import pack
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import BOOL, Value


class Captured:
    """`inputs` is the address of a tuple of them."""

    prologue: ir.Block

    def __init__(self, code: Code, environment: Environment, inputs: Value) -> None:
        self.outer = environment if isinstance(environment, Captured) else None
        """The site of the code around this, if it is a function of its own."""
        self.lessons: Lessons = self.outer.lessons if self.outer else Lessons()
        self.code, self._environment, self._inputs = code, environment, inputs
        self.captures: dict[Path, CaptureType] = {}
        """All that was looked for. Those that are not Missing are the inputs, in order."""
        self._loaded: dict[Path, Item] = {}
        self.is_too_large = Variable(code.constant(0, BOOL))
        """Whether a captured integer does not fit a word."""

    def integer(self, number: Extent) -> Number:
        """A Python int."""
        return Number(self.code.word(number), True)

    def type_at(self, path: Path) -> CaptureType:
        if path not in self.captures:
            self.captures[path] = self._environment.type_at(path)
        return self.captures[path]

    def capture(self, *path: object) -> Capture:
        if isinstance(kind := self.type_at(path), Missing):
            raise NotCompiled(kind.reason)
        return Capture(path)

    def ask(self, *path: object) -> Any:
        """The value of an Answer."""
        if self.outer:
            return self.outer.ask(*path)
        return kind.value if isinstance(kind := self._environment.type_at(path), Answer) else None

    def open(self, item: Item) -> Item:
        """An item that has been looked at. Only an object with no native form stays a Capture."""
        if type(item) is not Capture:
            return item._replace(maker=pack) if type(item) is Compound and hasattr(item.maker, "_fields") else item
        if item.path not in self._loaded:
            with self.code.builder.goto_block(self.prologue):
                self._loaded[item.path] = self._load(item)
        return self._loaded[item.path]

    def open_to_keep(self, item: Item) -> Item:
        """Like `open`, for an item that may be handed back. A named tuple would lose its class."""
        kind = self.captures[item.path] if type(item) is Capture else None
        return item if kind is None or (isinstance(kind, SequenceType) and kind.is_named) else self.open(item)

    def input_number(self, path: Path) -> int:
        return [each for each, kind in self.captures.items() if not isinstance(kind, Missing)].index(path)

    def object_at(self, path: Path) -> Value:
        """The address of a captured object. Call this only in the prologue, where the GIL is held."""
        return self.code.invoke(capi.python("PyTuple_GetItem"), self._inputs, self.input_number(path))

    def _load(self, item: Capture) -> Item:
        code = self.code
        match kind := self.captures[item.path]:
            case Static():
                return kind
            case BoolType(value, is_python):
                return Number(code.constant(value, BOOL), is_python)
            case NumberType(dtype, True) if dtype == INT:
                overflow = code.stack(4)
                number = code.invoke(capi.python("PyLong_AsLongLongAndOverflow"), self.object_at(item.path), overflow)
                self.is_too_large.value |= code.load(overflow, 0, "i4") != 0
                return Number(number, True)
            case NumberType(dtype, is_python):  # a float and a NumPy scalar have their values in the same place
                return Number(code.load(self.object_at(item.path), capi.HEADER, dtype), is_python)
            case ArrayType():
                return self._load_array(item, kind)
            case SequenceType(length):
                return Compound(pack, tuple(self.capture(item.path, "item", index) for index in range(length)))
            case MadeType(maker, count):
                return Compound(maker, tuple(self.open(self.capture(item.path, "part", i)) for i in range(count)))
            case _ if kind == TEXT:
                option = None if item.path in self.lessons.texts else self.ask(item.path, "option", None)
                return self.load_text(item, self.object_at(item.path)) if option is None else Static(option)
            case _:
                return item

    def load_text(self, owner: Item, text: Value) -> Compound:
        """An ASCII string. Call this only in the prologue."""
        parts = (self.code.invoke(capi.python(f"PyUnicode_{name}"), text) for name in ("GetLength", "AsUTF8"))
        return Compound(substring, (owner, self.integer(0), *map(self.integer, parts)))

    def let_vary(self, text: Static) -> Item | None:
        """If a string has come from outside, the same with no value compiled in, as the next attempt will have it."""
        if self.outer:
            return None
        paths = [
            x for x, item in self._loaded.items() if type(item) is Static and item == text and self.captures[x] == TEXT
        ]
        for path in paths:
            self.lessons.texts.add(path)
            self.lessons.is_stale = True
        if not paths:
            return None
        with self.code.builder.goto_block(self.prologue):
            return self.load_text(Capture(paths[0]), self.object_at(paths[0]))

    def _load_array(self, item: Capture, kind: ArrayType) -> View:
        code = self.code
        array = fields(capi.ArrayFields, self.object_at(item.path) + capi.HEADER)
        extents, steps = (code.load_words(code.load(each), len(kind.extents)) for each in (array.shape, array.strides))
        shape = tuple(known or extent for known, extent in zip(kind.extents, extents, strict=True))
        is_column = kind.extents == (None, 1) and kind.unit_axis == 0
        size = kind.dtype.itemsize
        strides = tuple(size if is_column or axis == kind.unit_axis else x for axis, x in enumerate(steps))
        return View(kind.dtype, code.load(array.data), shape, strides, item, True, kind.is_ordered, kind.is_writeable)
