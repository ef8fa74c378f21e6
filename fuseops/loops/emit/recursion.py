"""A helper that calls itself becomes a native function. It changes nothing, so Python can do a whole call again."""

from __future__ import annotations

import itertools
import operator
from typing import Any, NoReturn

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import exported
from fuseops.loops.emit.entries import Stack
from fuseops.loops.emit.helpers import Call, CallsItself
from fuseops.loops.emit.lessons import DeadEnd, Form
from fuseops.loops.emit.outlines import Imports, outline
from fuseops.loops.emit.python import lists, records
from fuseops.loops.emit.site import ROUNDS_PER_POLL, Site
from fuseops.loops.emit.specialiser import Specialiser
from fuseops.loops.emit.values import (
    Capture,
    Compound,
    Extent,
    Item,
    Leaf,
    NotCompiled,
    Number,
    Path,
    mapped,
    parts_of,
    type_of,
)
from fuseops.loops.emit.versions import Version
from fuseops.loops.front.instructions import CALLEE, Apply, Ending, assign_free
from fuseops.scalar.value import Value

MAX_DEPTH = 200
"""A deeper call is left to Python, which has a limit of its own."""

MAX_SIGNATURES = 3
"""The most sets of types that the arguments take on the way down."""

_ARGUMENT_BYTES = 16


def _refuse(*_: object, **__: object) -> NoReturn:
    raise NotCompiled("a helper calls itself, and does more than compute with numbers and read elements")


class _FunctionSite(Site):
    allocate = note_sweep = object_at = _refuse

    def __init__(self, code: Code, outer: Site, table: Value, fuel: Value) -> None:
        super().__init__(code, outer, table, table, outer.merges)
        self.captures, self._outer, self.imports = outer.captures, outer, Imports(code, outer.code, table)
        self.timer, self.call_back, self.fuel = self.imports.take(outer.timer), _refuse, fuel

    def _taken(self, item: Any) -> Any:
        if not all(map(lists.is_tuple, parts_of(item, Compound))):
            _refuse()
        return mapped(item, Value, self.imports.take)

    def open(self, item: Item) -> Item:
        if type(item) is Capture and item.path not in self._loaded:
            self._loaded[item.path] = self._taken(self._outer.open(item))
        return super().open(item)

    def place(self, name: str) -> Item | None:
        return (item := self._outer.place(name)) and self._taken(item)

    def poll(self, rounds: Extent) -> None:
        """All the calls share their fuel."""
        code = self.code
        code.store(self.fuel, 0, left := code.load(self.fuel) - rounds)
        with code.when(left < 0, likely=False):
            code.store(self.fuel, 0, ROUNDS_PER_POLL)
            self.require(exported.call(code, "pause", self.timer) == 0)


class Recursive(Specialiser):
    """One attempt at a loop, whose helpers may call themselves."""

    def _apply(self, instruction: Apply) -> bool:
        try:
            return super()._apply(instruction)
        except CallsItself as found:
            call = found.call
        site, code = self.site, self._code
        names = [name for name in sorted(call.registers) if name in call.routine.own]
        args = tuple(map(self._argument, map(call.registers.__getitem__, names)))
        form = site.lessons.made.setdefault(((call.routine, -1),), Form())
        values = list(parts_of(args, Value))
        given = code.stack(_ARGUMENT_BYTES * len(values))
        for offset, value in zip(itertools.count(0, _ARGUMENT_BYTES), values, strict=False):
            code.store(given, offset, value)
        name, table, depth, fuel = self._function_for(call, dict(zip(names, type_of(args), strict=True)), form)
        site.lessons.used.add(form)
        if form.skeleton is None:
            raise DeadEnd
        site.wait()
        result = code.stack(records.NUMBER_BYTES * len(form.fields))
        site.require(code.invoke(name, table, given, result, depth, fuel) == 0)
        self._after_call(fuel)
        return self._assign(instruction.target, records.read_numbers(site, form, result))

    def _argument(self, item: Item) -> Item:
        if type(item := self.site.open_to_keep(item)) is not Compound:
            return item
        return item._replace(parts=tuple(map(self._argument, item.parts))) if lists.is_tuple(item) else _refuse()

    def _function_for(self, call: Call, kinds: dict[str, Item], form: Form) -> tuple[str, Value, Value, Value]:
        """Its name, its table of values from outside, the depth of the call, and the address of its fuel."""
        self._code.store(fuel := self._code.stack(8), 0, ROUNDS_PER_POLL)
        return *self._outline(call, kinds, form, 1), self._code.word(0), fuel

    def _after_call(self, fuel: Value) -> None:
        self.site.poll(ROUNDS_PER_POLL - self._code.load(fuel))

    def _outline(self, call: Call, kinds: dict[str, Item], form: Form, level: int) -> tuple[str, Value]:
        inner = _Function(self, call, kinds, form, level)
        name = outline(self._code, Code, inner.emit_function, 5)
        self.is_stale |= inner.is_stale
        inner.site.imports.put(table := self._code.stack(8 * len(inner.site.imports.outside)))
        return name, table


class _Function(Recursive):
    """It takes a table, its arguments, a record for its result, a depth and its fuel. It gives 1 to bail out."""

    site: _FunctionSite
    _settle = _refuse

    def __init__(self, outer: Recursive, call: Call, kinds: dict[str, Item], form: Form, level: int) -> None:
        super().__init__(outer._loop, outer.site, outer._joins, outer._plans, outer._lessons, outer._merges)
        self._outer, self._call, self._kinds, self._form, self._level = outer.site, call, kinds, form, level
        self._routine, self._position = call.routine, 0

    def emit_function(self, code: Code, table: Value, given: Value, result: Value, depth: Value, fuel: Value) -> None:
        self.site = site = _FunctionSite(code, self._outer, table, fuel)
        self._code, self._table, self._result, self._depth, site.replace = code, table, result, depth, self._replace
        offsets = itertools.count(0, _ARGUMENT_BYTES)
        args = mapped(tuple(self._kinds.values()), Leaf, lambda leaf: code.load(given, next(offsets), leaf.dtype))
        self._registers = self._call.registers | dict(zip(self._kinds, args, strict=True))
        self._begin()
        site.require(depth < MAX_DEPTH)
        site.poll(1)
        self._go_to(0)
        while self._waiting:
            self._emit_version(self._waiting.popleft())

    def _emit_version(self, version: Version) -> None:
        """It has no gaps."""
        self._code.builder.position_at_end(version.block)
        self._enter(version.stack)
        self._checkpoint = None
        try:
            while self._emit_instruction():
                if self._position in self._routine.labels:
                    return self._go_to(self._position)
        except DeadEnd:
            self._leave(None, ())
        return None

    def _apply(self, instruction: Apply) -> bool:
        return (
            _refuse()
            if instruction.function in (setattr, operator.setitem, assign_free)
            else super()._apply(instruction)
        )

    def _function_for(self, call: Call, kinds: dict[str, Item], form: Form) -> tuple[str, Value, Value, Value]:
        rest = self._depth + 1, self.site.fuel
        if kinds == self._kinds and self.site.ask(self._scope_of(call), "is", self._scope_of(self._call)):
            return self._code.builder.function.name, self._table, *rest
        if self._level >= MAX_SIGNATURES:
            raise NotCompiled(f"{call.routine.name} calls itself with arguments of many types")
        return *self._outline(call, kinds, form, self._level + 1), *rest

    def _argument(self, item: Item) -> Item:
        """An object that is passed down, such as `self`, is reached by a longer path each time."""
        if type(item := super()._argument(item)) is not Capture:
            return item
        known = parts_of(tuple(self._kinds.values()), Capture)
        return next((each for each in known if self.site.ask(each.path, "is", item.path)), item)

    def _after_call(self, fuel: Value) -> None:
        """The fuel is its own."""

    def _enter_loop(self) -> bool:
        return True

    def _leave(self, ending: Ending | None, stack: Stack) -> None:
        if ending:
            leaves = records.leaves_of(self.site, self._form, stack[0].registers[0][1])
            records.write_numbers(self.site, self._result, [x if type(x) is Number else _refuse() for x in leaves])
        self._code.finish(int(not ending))

    def _scope(self) -> Path:
        return super()._scope() if self._callers else self._scope_of(self._call)

    @staticmethod
    def _scope_of(call: Call) -> Path:
        callee = call.registers[CALLEE]
        assert type(callee) is Capture
        return callee.path
