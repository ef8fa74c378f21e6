"""The registers of a loop that is being emitted, and the versions of its code: one for each label and set of types."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir

from fuseops.codegen.code import Code
from fuseops.loops.emit.arrays import formulas, vectors
from fuseops.loops.emit.entries import Exit, Frame, Stack
from fuseops.loops.emit.outlines import Words
from fuseops.loops.emit.python import places
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    Choice,
    Compound,
    Item,
    Leaf,
    Number,
    as_words,
    identities_in,
    mapped,
    parts_of,
    type_of,
    with_structs,
)
from fuseops.loops.front.instructions import (
    Ending,
    Routine,
    Struct,
)
from fuseops.scalar.value import BOOL, Value, llvm_type


class Version(NamedTuple):
    block: ir.Block
    stack: Stack
    """Its Values are the block's phi nodes."""


class Versions:
    """`joins` has the type of each version, and grows from one attempt at a loop to the next.

    With `merges`, a Python number and a NumPy scalar of one dtype share a version, and a flag tells them apart.
    """

    site: Site
    _code: Code
    _buffer: Words

    def __init__(self, routine: Routine, position: int, joins: dict[Stack, Stack], merges: bool) -> None:
        self._joins, self._merges = joins, merges
        self.exits: dict[Exit, int] = {}
        self.is_stale = False
        """Whether some version's type widened after it was emitted, so that there must be another attempt."""
        self._versions: dict[Stack, Version] = {}
        self._waiting: deque[Version] = deque()
        self._callers: Stack = ()
        self._routine, self._position = routine, position
        self._registers: dict[str, Item] = {}

    def _stack(self, position: int) -> Stack:
        live = sorted(self._routine.live[position] & self._registers.keys() | places.among(self._registers).keys())
        return *self._callers, Frame(self._routine, position, tuple((name, self._registers[name]) for name in live))

    def _go_to(self, position: int) -> None:
        """End the block with a jump to the version for the present types."""
        builder, stack = self._code.builder, _renumbered(vectors.renumbered(self._stack(position)))
        own = type_of(stack)
        key = mapped(own, Number, lambda number: number._replace(is_python=True)) if self._merges else own
        known = self._joins.setdefault(key, own)
        flags = (number.is_python for number in parts_of(own, Number))
        joined = mapped(known, Number, lambda x: x if x.is_python == next(flags) else x._replace(is_python=Leaf(BOOL)))
        self._joins[key] = joined
        self.is_stale |= joined != known and key in self._versions
        if key not in self._versions:
            with builder.goto_block(block := builder.append_basic_block()):
                phis = mapped(joined, Leaf, lambda x: Value(self._code, builder.phi(llvm_type(x.dtype)), x.dtype))
            self._waiting.append(self._versions.setdefault(key, Version(block, phis)))
        version = self._versions[key]
        wanted = (number.is_python for number in parts_of(version.stack, Number))

        def fitted(number: Number) -> Number:
            flag = next(wanted)
            return number._replace(is_python=self.site.truth(number.is_python) if isinstance(flag, Value) else flag)

        for phi, value in zip(
            parts_of(version.stack, Value), parts_of(mapped(stack, Number, fitted), Value), strict=True
        ):
            phi.ir.add_incoming(value.ir, builder.block)
        builder.branch(version.block)

    def _ways_to_assign(self, changes: list[tuple[str, Item | Choice]]) -> Iterator[None]:
        """Yields in a block for each set of types that some registers may get. The caller ends that block."""
        if not changes:
            yield
            return
        (name, item), *rest = changes
        if isinstance(item, Choice):
            with self._only_if(item.condition):
                yield from self._ways_to_assign([(name, item.if_true), *rest])
            yield from self._ways_to_assign([(name, item.if_false), *rest])
        else:
            self._registers[name] = item
            yield from self._ways_to_assign(rest)

    def _enter(self, stack: Stack) -> None:
        self._callers, (self._routine, self._position, registers) = stack[:-1], stack[-1]
        self._registers = dict(registers)

    @contextlib.contextmanager
    def _only_if(self, condition: Value) -> Iterator[None]:
        """Around code that ends its block, and runs if a condition holds. The code after it runs otherwise."""
        state = self._callers, self._routine, self._position, dict(self._registers), list(self.site.busy)
        with self._code.when(condition):
            yield
        self._callers, self._routine, self._position, self._registers, self.site.busy = state

    def _hand_over(self, ending: Ending | None, stack: Stack) -> None:
        number = self.exits.setdefault(Exit(ending, type_of(stack)), len(self.exits))
        header = self._code.word(number + 1), self.site.work.value
        for index, value in enumerate([*header, *as_words(parts_of(stack, Value))]):
            self._buffer.put(index, value)

    def _leave(self, ending: Ending | None, stack: Stack) -> None:
        self._hand_over(ending, stack)
        self.site.finish(0)

    def _replace(self, maker: object, item: Item) -> None:
        def replaced(tree: Any) -> Any:
            if type(maker) is Struct:
                return with_structs(tree, lambda struct, old: item if struct.identity == maker.identity else old)
            return vectors.replaced(tree, {maker: item})

        self._callers = replaced(self._callers)
        self._registers.update({name: replaced(x) for name, x in self._registers.items()})

    def _settle(self) -> None:
        """Compute the formulas that outlive this instruction, since it is about to write."""
        self._callers = formulas.settled(self.site, self._callers)
        for name in sorted(self._routine.live[self._position + 1] & self._registers.keys()):
            self._registers[name] = formulas.settled(self.site, self._registers[name])


def _renumbered(stack: Stack) -> Stack:
    """With identities that tell only which Structs are one, so that types compare equal from round to round."""
    numbers = {old: -1 - new for new, old in enumerate(dict.fromkeys(identities_in(stack)))}

    def one(struct: Struct, item: Compound) -> Item:
        return item._replace(maker=dataclasses.replace(struct, identity=numbers[struct.identity or 0]))

    return with_structs(stack, one) if numbers else stack
