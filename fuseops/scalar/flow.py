"""Mutable locals, branches and while loops, for the few ops and all the loop nests that need them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from fuseops.scalar.value import Emitter, Value


class Variable:
    """A mutable local, which LLVM keeps in a register.

    One that `lasts` gets its first value, a constant, only once, so a loop around it does not reset it.
    """

    def __init__(self, first: Value, lasts: bool = False) -> None:
        self._first, self._builder = first, first.emitter.builder
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(first.ir.type)
            if lasts:
                self.value = first
        if not lasts:
            self.value = first

    @property
    def value(self) -> Value:
        return self._first.like(self._builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._builder.store(new.splat(self._first.lanes).ir, self._slot)


class Variables:
    """Several locals that are read and assigned together."""

    def __init__(self, first: tuple[Value, ...]) -> None:
        self._parts = [Variable(part) for part in first]

    @property
    def state(self) -> tuple[Value, ...]:
        return tuple(part.value for part in self._parts)

    @state.setter
    def state(self, new: tuple[Value, ...]) -> None:
        for part, value in zip(self._parts, new, strict=True):
            part.value = value


def either(
    condition: Value, if_true: Callable[[], Value], if_false: Callable[[], Value], likely: bool | None = None
) -> Value:
    """The result of one of two functions, by a condition of one lane. The other's code is skipped."""
    builder, results = condition.emitter.builder, []
    with builder.if_else(condition.ir, likely) as blocks:
        for block, compute in zip(blocks, (if_true, if_false), strict=True):
            with block:
                results.append((compute(), builder.block))
    merged = builder.phi(results[0][0].ir.type)
    for result, last_block in results:
        merged.add_incoming(result.ir, last_block)
    return results[0][0].like(merged)


@contextmanager
def repeat(emitter: Emitter, condition: Callable[[], Value]) -> Iterator[None]:
    """A while loop. LLVM is told not to unroll or vectorise it, which saves compile time."""
    builder = emitter.builder
    test, body, done = (builder.append_basic_block(name) for name in ("while", "do", "done"))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().ir, body, done)
    builder.position_at_end(body)
    yield
    hint_loop(builder.branch(test), ["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", ir.IntType(32)(1)])
    builder.position_at_end(done)


def hint_loop(back_edge: ir.Instruction, *hints: list[object]) -> None:
    """Tell LLVM how to optimise the loop that a branch closes."""
    module = back_edge.module
    nodes = [module.add_metadata(hint) for hint in hints]
    loop = ir.MDValue(module, [], str(len(module.metadata)))
    loop.operands = (loop, *nodes)
    back_edge.set_metadata("llvm.loop", loop)
