"""Emits a nest's instructions in their own order. A mask has the lanes that take each one, and the others wait."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir

from fuseops.loops.emit import helpers, operations
from fuseops.loops.emit.arrays import formulas, vectors
from fuseops.loops.emit.arrays.terms import is_vector
from fuseops.loops.emit.rules import functions
from fuseops.loops.emit.values import INT, NONE, Compound, Item, NotCompiled, Number, View, parts_of
from fuseops.loops.front.instructions import Apply, Jump, JumpUnless, Literal, Raise, Return, Routine, bind, read
from fuseops.loops.front.spans import Span, is_used_once, live_at, live_unless_empty, spans_of
from fuseops.loops.front.variables import Names
from fuseops.loops.nests import merging
from fuseops.loops.nests.accumulators import Accumulator, Update, update_by
from fuseops.loops.nests.merging import Mixed
from fuseops.loops.nests.site import NestSite
from fuseops.scalar.value import Value, llvm_type

MAX_INSTRUCTIONS = 2000

Onward: TypeAlias = dict[int, Value]
"""The lanes that go on at each of some positions."""


@dataclass
class Frame:
    """A routine that is under way."""

    routine: Routine
    registers: dict[str, Any]
    caller: Frame | None = None
    position: int = 0
    awaited: tuple[int, ...] = ()
    """The positions at which lanes may be waiting, whose variables must be kept."""
    unassigned: Names = frozenset()
    """The variables that have no value yet, and would be read so if a `for` loop had no rounds."""

    def outwards(self) -> Iterator[Frame]:
        yield self
        if self.caller:
            yield from self.caller.outwards()


class Paths:
    """Emits branches and calls. A subclass emits loops."""

    def __init__(self, site: NestSite, frame: Frame) -> None:
        self.site, self.code, self.frame = site, site.code, frame
        self._emitted, self._changed = 0, set[object]()
        site.replace = self._replace

    def loop(self, span: Span) -> Onward:
        raise NotImplementedError

    def scope(self, position: int, stop: int) -> Onward:
        """Emit the code from a position up to `stop`, for the active lanes, of which there is at least one."""
        everyone, waiting = self.code.mask, {position: self.code.mask}
        while (position := min(waiting, default=stop)) < stop:
            mask = waiting.pop(position)
            if waiting:
                with self.awaiting(*waiting):
                    onward = self.only(mask, functools.partial(self.scope, position, min(stop, *waiting)))
            else:
                onward = self._straight(position, stop)
            self.code.mask = everyone
            waiting |= {place: waiting[place] | each if place in waiting else each for place, each in onward.items()}
        return waiting

    @contextlib.contextmanager
    def awaiting(self, *positions: int) -> Iterator[None]:
        frame, code = self.frame, self.code
        before = frame.awaited, code.is_sure
        frame.awaited, code.is_sure = frame.awaited + positions, code.is_sure and not positions
        yield
        frame.awaited, code.is_sure = before

    def only(self, mask: Value, emit: Callable[[], Onward]) -> Onward:
        """Code for some of the active lanes, which is skipped if there are none."""
        code, frame, builder = self.code, self.frame, self.code.builder
        before, everyone, condition = dict(frame.registers), code.mask, mask.any()
        skipped = builder.block
        with code.when(condition):
            code.mask = mask if mask.lanes > 1 else everyone
            onward, taken = emit(), builder.block
        code.mask = everyone

        def joined(old: Value | None, new: Value | None) -> Value:
            if old is not None and new is not None and old.ir is new.ir:
                return old
            phi = self.phi(merging.wider(old, new))
            self.feed(phi, skipped, old), self.feed(phi, taken, new)
            return phi

        live = frozenset[str]().union(*(live_at(frame.routine, each) for each in (*onward, *frame.awaited)))
        for name, new in list(frame.registers.items()):
            if new is not (old := before.get(name)) and name in live:
                frame.registers[name] = merging.zipped(self.site, old, new, joined)
            elif new is not old:
                del frame.registers[name]
        return {place: joined(None, each) for place, each in onward.items()}

    def phi(self, like: Value, lanes: int = 1) -> Value:
        return Value(self.code, self.code.builder.phi(llvm_type(like.dtype, max(lanes, like.lanes))), like.dtype)

    def feed(self, phi: Value, block: ir.Block, value: Value | None) -> Value:
        with self.code.builder.goto_block(block):
            phi.ir.add_incoming((phi.constant(0) if value is None else value).splat(phi.lanes).ir, block)
        return phi

    def _straight(self, position: int, stop: int) -> Onward:
        """Emit code until the lanes part."""
        site, code, frame, routine = self.site, self.code, self.frame, self.frame.routine

        def target(label: int) -> int:
            place = routine.labels[label]
            return place if place > position else spans_of(routine)[place].end

        while position < stop:
            frame.position, self._emitted = position, self._emitted + 1
            if self._emitted > MAX_INSTRUCTIONS:
                raise NotCompiled("it is too long for a nest")
            if (span := spans_of(routine).get(position)) and span.end != stop:
                return self.loop(span)
            match instruction := routine.instructions[position]:
                case Literal(name, value):
                    self.assign(name, operations.literal(site, value))
                case Apply() if all(name in frame.registers for name in instruction.args):
                    self._apply(instruction, [frame.registers[name] for name in instruction.args])
                case Jump(label):
                    return {target(label): code.mask}
                case JumpUnless(name, label):
                    truth = self._truth(frame.registers[name])
                    if truth is False:
                        return {target(label): code.mask}
                    if truth is not True:
                        return {position + 1: code.mask & truth, target(label): code.mask & ~truth}
                case Return(name) if frame.caller:
                    self.assign("", frame.registers[name])
                    return {len(routine.instructions): code.mask}
                case Raise():
                    site.require(False)
                    return {}
                case _:
                    raise NotCompiled("it has a statement that a nest cannot have")
            position += 1
        return {stop: code.mask}

    def _truth(self, item: Any) -> Value | bool:
        if type(item) is not Mixed:
            return functions.truth(self.site.open(item))
        return functools.reduce(operator.or_, [when & functions.truth(number) for when, number in item.options])

    def assign(self, name: str, item: Any) -> None:
        frame, mask = self.frame, self.code.mask
        old = frame.registers.get(name)
        if type(old) is Accumulator and name.isidentifier():
            if type(item) is not Update or item.accumulator is not old:
                raise NotCompiled("a round uses a value of the one before it")
            self._each([item.term], functools.partial(old.absorb, item))
            return
        if mask.lanes > 1 and any(name in live_at(frame.routine, each) for each in frame.awaited):
            item = merging.blended(self.site, mask, item, old)
        if type(item) is Number and item.value.dtype == INT:
            self.code.indices.of(item.value)  # so that it belongs to this loop, and to none inside it
        frame.registers[name] = item

    def _apply(self, instruction: Apply, args: list[Any]) -> None:
        site, frame, function = self.site, self.frame, instruction.function
        if any(type(arg) in (Accumulator, Update) for arg in args):
            is_copy = function in (read, bind)
            if function is bind and type(frame.registers.get(instruction.target)) is not Accumulator:
                raise NotCompiled("a round uses a value of the one before it")
            return self.assign(instruction.target, args[0] if is_copy else update_by(site, function, args))
        site.busy = [view.owner for view in parts_of(self._live(0), View) if isinstance(view.owner, Value)]
        site.settle, site.moved = self._settle, {}
        if call := helpers.call_of(site, instruction, args, [each.routine for each in frame.outwards()]):
            routine, registers = call
            if live_unless_empty(routine)[0] - registers.keys():
                raise NotCompiled("a helper may read a variable that has no value")
            self.frame = Frame(routine, registers, frame, unassigned=routine.live[0] - registers.keys())
            self.scope(0, len(routine.instructions))
            result, self.frame = self.frame.registers.get("", NONE), frame
        elif function in (read, bind) and (type(args[0]) is Mixed or self._may_wait(instruction.target, args[0])):
            result = args[0]
        else:
            result = self._each(args, lambda *own: operations.perform(site, function, own, instruction.keywords))
        return self.assign(instruction.target, result)

    def _may_wait(self, name: str, item: Any) -> bool:
        """Whether an array can be computed within the one formula that uses it."""
        return formulas.is_formula(item) and is_used_once(self.frame.routine, self.frame.position, name)

    def _each(self, args: Sequence[Any], perform: Callable[..., Any]) -> Any:
        """An operation, for each type that its operands may have."""
        site, frame = self.site, self.frame
        if not any(type(arg) is Mixed for arg in args):
            return merging.flattened(site, perform(*args))

        def one(items: Sequence[Any]) -> Onward:
            self.assign("", merging.flattened(site, perform(*items)))
            return {}

        returned = frame.registers.pop("", None)
        for case in itertools.product(*(arg.options if type(arg) is Mixed else [(True, arg)] for arg in args)):
            conditions, items = zip(*case, strict=True)
            with self.awaiting(len(frame.routine.instructions)):
                self.only(functools.reduce(operator.and_, conditions, self.code.mask), functools.partial(one, items))
        result = frame.registers.pop("")
        frame.registers |= {} if returned is None else {"": returned}
        return result

    def _replace(self, maker: object, item: Item) -> None:
        frame = self.frame
        if not is_vector(item) or any(
            x.maker == maker for each in [*frame.outwards()][1:] for x in vectors.among(tuple(each.registers.values()))
        ):
            self.site.aliased.add(maker)
        self._changed.add(maker)
        for level in self.code.indices.level.outwards() if self.code.indices.level else ():
            level.is_free &= maker not in level.vectors
        for name, held in list(frame.registers.items()):
            if any(each.maker == maker for each in vectors.among(held)):
                self.assign(name, vectors.replaced(held, {maker: item}))

    def check_vectors(self) -> None:
        if self._changed & self.site.aliased:
            raise NotCompiled("it changes a vector that has another name")

    def _live(self, ahead: int) -> tuple[Any, ...]:
        """What all the routines that are under way still need, from this instruction or the next."""
        return tuple(
            each.registers[name]
            for each in self.frame.outwards()
            for name in sorted(each.routine.live[each.position + ahead] & each.registers.keys())
        )

    def _settle(self) -> None:
        """Compute the formulas that outlive this instruction. A caller's cannot be, since this may be a branch."""
        frame = self.frame
        for name in sorted(frame.routine.live[frame.position + 1] & frame.registers.keys()):
            if formulas.is_formula(frame.registers[name]):
                frame.registers[name] = formulas.as_view(self.site, frame.registers[name])

        def has_formula(item: Compound) -> bool:
            return formulas.is_formula(item) or any(map(has_formula, parts_of(item.parts, Compound)))

        if any(map(has_formula, parts_of(self._live(1), Compound))):
            raise NotCompiled("it writes while an array is still to be computed")
