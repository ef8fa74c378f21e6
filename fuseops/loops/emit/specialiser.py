"""Emits a loop's native function by basic block versioning.

The code from each label on is emitted once for each set of types that the live registers have there. So a variable
that begins as `0` and becomes a float32 has both types in turn, as it does in Python. Helpers are inlined.
"""

from __future__ import annotations

import functools
import operator
from typing import Any, assert_never

from llvmlite import ir

from fuseops.codegen.code import Code
from fuseops.loops.emit import arithmetic, bounds, effects, entries, helpers, operations
from fuseops.loops.emit.arrays import formulas
from fuseops.loops.emit.arrays.queue import Queue
from fuseops.loops.emit.entries import Frame, Stack
from fuseops.loops.emit.lessons import DeadEnd, Lessons
from fuseops.loops.emit.outlines import Words
from fuseops.loops.emit.outside import ROOT, Environment
from fuseops.loops.emit.python import places, sequences
from fuseops.loops.emit.python.sequences import UNPROVED, Cursor
from fuseops.loops.emit.site import TOO_LARGE, Site
from fuseops.loops.emit.values import (
    INT,
    Choice,
    Compound,
    Item,
    NotCompiled,
    Number,
    Path,
    Static,
    View,
    iterator,
    mapped,
    parts_of,
)
from fuseops.loops.emit.versions import Version, Versions
from fuseops.loops.front.idioms import counted_if
from fuseops.loops.front.instructions import (
    CALLEE,
    Apply,
    Ending,
    Jump,
    JumpUnless,
    Leave,
    Literal,
    Next,
    Raise,
    Refuse,
    Return,
    Routine,
    bind,
    call_with,
)
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.spans import Span, is_used_once, spans_of
from fuseops.loops.nests.launching import Plans, run_nest
from fuseops.scalar.value import Value, smaller

MAX_INSTRUCTIONS = 6000
"""The most that are emitted, counting each version. That takes a few seconds."""

STRETCH = 1 << 14
"""The most rounds of a `for` loop between its checks for signals."""

SHORT_RANGE = 64
"""A constant count of up to this may repay unrolling."""


class Specialiser(Versions):
    """One attempt at a loop."""

    def __init__(
        self,
        loop: Loop,
        environment: Environment,
        joins: dict[Stack, Stack],
        plans: Plans,
        lessons: Lessons,
        merges: bool,
    ) -> None:
        super().__init__(loop.routine, lessons.start, joins, merges)
        self._loop, self._environment, self._plans, self._lessons = loop, environment, plans, lessons
        self.prints, self._emitted = False, 0
        self._nests: set[tuple[Routine, Span]] = set()
        self._checkpoint: Stack | None = None
        """How things stood after the last effect. Python can go on from there, so later instructions share its exit."""

    def emit(self, code: Code, inputs: Value, buffer: Value, heap: Value) -> None:
        """The body of the native function, which leaves the number of an exit in the buffer."""
        self.site = site = Site(code, self._environment, inputs, heap, self._merges)
        self._code, self._buffer = code, Words(code, buffer)
        site.lessons, site.call_back = self._lessons, self._call_back
        site.queue, site.replace = Queue(code), self._replace
        first, unstarted = code.builder.append_basic_block(), code.builder.append_basic_block()
        with code.builder.goto_block(unstarted):
            code.finish(TOO_LARGE)
        site.bail_out = lambda: unstarted  # until the first instruction, as when a `for` is taken up after a gap
        code.builder.position_at_end(first)
        self._registers = entries.registers(site, self._loop, self._position)
        self._go_to(self._position)
        while self._waiting:
            self._emit_version(self._waiting.popleft())
        code.builder.position_at_end(site.prologue)
        code.builder.cbranch(site.is_too_large.value.ir, unstarted, first).set_weights([1, 1 << 20])
        site.queue.close()

    def _emit_version(self, version: Version) -> None:
        self._code.builder.position_at_end(version.block)
        self._enter(version.stack)
        self.site.count_work(1)
        self._checkpoint = None
        try:
            while self._emit_instruction():
                if self._position in self._routine.labels:
                    return self._go_to(self._position)
        except DeadEnd:
            self._leave(None, self.site.stack)
        except NotCompiled as why:
            entries.note_failure(self._lessons, self.site.origin, why)
        return None

    def _call_back(self, call: Item) -> None:
        self._hand_over(None, (Frame(self._routine, self._position, (("", call),)),))
        self.site.call_python()
        self.prints = True

    # Instructions

    def _emit_instruction(self) -> bool:
        """Whether the block goes on, at the position that this leaves."""
        site, routine, registers = self.site, self._routine, self._registers
        self._begin()
        self._emitted += 1
        if self._emitted > MAX_INSTRUCTIONS:
            raise entries.TooLong("it is too long, or its variables take too many combinations of types")
        if site.origin in (self._lessons.gaps or ()):
            raise DeadEnd
        match instruction := routine.instructions[self._position]:
            case Literal(target, value):
                return self._assign(target, operations.literal(site, value))
            case Apply() if all(name in registers for name in instruction.args):
                return self._apply(instruction)
            case Apply(target, _, (name,)) if routine.is_free(name) and places.is_variable(site, name):
                return self._assign(target, places.read(site, self._scope(), "free", name))
            case Apply() | Raise():
                entries.require_captured(site, self._stack(self._position), registers)
                raise DeadEnd
            case Jump(label):
                place = routine.labels[label]
                if place <= self._position and type(routine.instructions[place]) is not Next:
                    site.poll(1)
                self._go_to(place)
            case JumpUnless(condition, label):
                truth = operations.truth(site, site.open(registers[condition]))
                if isinstance(truth, Value) and self._counts_if(truth, label):
                    truth = False
                elif isinstance(truth, Value):
                    with self._only_if(~truth):
                        self._go_to(routine.labels[label])
                self._position = routine.labels[label] if truth is False else self._position + 1
                return True
            case Next():
                return self._next(instruction)
            case Return(value) if self._callers:
                self._enter(self._callers)
                call = self._routine.instructions[self._position]
                assert isinstance(call, Apply)
                self._registers |= places.among(registers) | {call.target: registers[value]}
                self._go_to(self._position + 1)
            case Return(value):
                self._leave(
                    Ending.RETURNED, (Frame(routine, 0, (("", registers[value]), *places.among(registers).items())),)
                )
            case Leave(ending):
                self._leave(ending, self._stack(self._position))
            case Refuse(construct):
                raise NotCompiled(f"it has {construct}")
            case _:
                assert_never(instruction)
        return False

    def _counts_if(self, truth: Value, label: int) -> bool:
        """Count without a branch, which LLVM cannot do where the sum is checked for overflow."""
        name, step = counted_if(self._routine, self._position, label) or ("", 0)
        if type(count := self._registers.get(name)) is not Number or count.value.dtype != INT or not step:
            return False
        term = self.site.integer(truth.astype(INT) * step)
        self._registers[name] = arithmetic.apply_operator(self.site, operator.add, [count, term])
        return True

    def _begin(self) -> None:
        """Tell the site how things stand before an instruction."""
        builder, stack = self._code.builder, self._stack(self._position)

        @functools.cache
        def bail_out() -> ir.Block:
            with builder.goto_block(block := builder.append_basic_block()):
                self._leave(None, stack)
            return block

        if self._checkpoint is None:
            self._checkpoint, self.site.bail_out = stack, bail_out
        self.site.bail_out_here = bail_out
        self.site.settle, self.site.has_swept, self.site.moved = self._settle, False, {}
        self.site.registers, self.site.stack = self._registers, stack
        self.site.origin = tuple((frame.routine, frame.position) for frame in stack)
        self.site.held = lambda: self._stack(self._position + 1)
        owners = (view.owner for view in parts_of((stack, self._checkpoint), View))
        self.site.busy = list({id(owner): owner for owner in owners if isinstance(owner, Value)}.values())
        name, subscript = self._routine.subscripts.get(self._position, ("", None))
        cursor = self._registers.get(name)
        self.site.is_proved = type(cursor) is Compound and subscript in Cursor.of(cursor).proved.value

    def _assign(self, target: str, result: Item | Choice) -> bool:
        if isinstance(result, Choice):
            with self._only_if(result.condition):
                if self._assign(target, result.if_true):
                    self._go_to(self._position)
            if self._assign(target, result.if_false):
                self._go_to(self._position)
            return False
        if self.site.has_swept:
            self._end_stretches()
        self._registers[target] = result
        self._position += 1
        return type(self._routine.instructions[self._position]) is not Next or self._enter_loop()

    def _enter_loop(self) -> bool:
        """A nest does what it can of a `for` loop. The code after this has to do the rest, which is mostly nothing."""
        routine, head = self._routine, self._position
        self._checkpoint = None
        registers = dict(self._stack(head)[-1].registers)
        is_pointless = self._lessons.is_stale or self._follows_nest()  # a stale attempt has only lessons to give
        if is_pointless or not (outcome := run_nest(self.site, self._plans, routine, head, registers)):
            self._take_as_one_stretch()
            return True
        self._nests.add((routine, spans_of(routine)[head]))
        for _ in self._ways_to_assign(list(outcome.registers.items())):
            self._checkpoint = None
            self._begin()
            self.site.require(~outcome.is_interrupted)
            self._go_to(head)
        return False

    def _take_as_one_stretch(self) -> None:
        """Give a short, constant `range` no checks between its rounds, so that LLVM can unroll it."""
        head = self._routine.instructions[self._position]
        assert type(head) is Next
        if type(item := self._registers[head.iterator]) is not Compound or (head.counted and head.counted.subscripts):
            return
        match cursor := Cursor.of(item):
            case Cursor(Compound(maker, parts)) if maker is range:
                ends: list[Any] = [each.literal for each in parts_of(parts, Value)]
                if None not in ends and ends[2] and len(rounds := range(*ends)[: SHORT_RANGE + 1]) <= SHORT_RANGE:
                    self._begin()
                    self.site.poll(len(rounds))
                    count = self.site.integer(len(rounds))
                    self._registers[head.iterator] = cursor._replace(stop=count, length=count).item

    def _follows_nest(self) -> bool:
        frames = self._stack(self._position)
        return any(
            x.routine is routine and span.head < x.position <= span.end for x in frames for routine, span in self._nests
        )

    def _end_stretches(self) -> None:
        """Have each open `for` loop check for signals after this round, which may be a long one."""

        def ended(item: Compound) -> Item:
            return Cursor.of(item).ended().item if item.maker is iterator else item

        self._callers = mapped(self._callers, Compound, ended)
        self._registers.update({name: mapped(item, Compound, ended) for name, item in self._registers.items()})

    def _next(self, instruction: Next) -> bool:
        if type(self._registers[instruction.iterator]) is not Compound:
            raise NotCompiled("it goes through an iterator of Python's")
        site, cursor = self.site, Cursor.of(self._registers[instruction.iterator])
        done = cursor.done.value
        with self._only_if(done >= cursor.stop.value):
            with self._only_if(done >= cursor.length.value):
                site.count_work(done)
                self._go_to(self._routine.labels[instruction.label])
            self._begin_stretch(instruction, cursor)
        item = sequences.item_at(site, cursor.source, done)
        self._registers[instruction.iterator] = cursor._replace(done=site.integer(done + 1)).item
        return self._assign(instruction.target, item)

    def _begin_stretch(self, instruction: Next, cursor: Cursor) -> None:
        """Do for the next rounds what would slow them down, and come back to the instruction."""
        site, done = self.site, cursor.done.value
        stop = done + smaller(cursor.length.value - done, STRETCH)
        site.poll(stop - done)
        cursor, loop = cursor._replace(stop=site.integer(stop), proved=UNPROVED), instruction.counted
        is_rare = (
            self._lessons.is_stale
            or self._follows_nest()
            or (self._routine, spans_of(self._routine)[self._position]) in self._nests
        )
        if loop and not is_rare and (proof := bounds.prove(site, loop, self._registers, cursor.source, done, stop - 1)):
            with self._only_if(proof.holds):
                self._registers[instruction.iterator] = cursor._replace(proved=Static(proof.subscripts)).item
                self._go_to(self._position)
        self._registers[instruction.iterator] = cursor.item
        self._go_to(self._position)

    def _may_wait(self, name: str) -> bool:
        """Whether an array need not exist, since it can be computed within the one formula that uses it."""
        is_result = not self._callers and type(self._routine.instructions[self._position + 1]) is Return
        return not is_result and is_used_once(self._routine, self._position, name)

    def _apply(self, instruction: Apply) -> bool:
        site, args = self.site, [self._registers[name] for name in instruction.args]
        if instruction.function is bind and formulas.is_formula(args[0]) and self._may_wait(instruction.target):
            return self._assign(instruction.target, args[0])
        if instruction.function is call_with:
            instruction, args = helpers.spread_call(site, instruction, args)
        under_way = [self._routine, *(frame.routine for frame in self._callers)]
        if not (call := helpers.call_of(site, instruction, args, under_way)):
            result, busy = effects.perform(site, instruction, args, self._scope()), len(site.busy)
            is_pure = not result and operations.is_pure(site, instruction.function, args, instruction.keywords)
            result = result or operations.perform(site, instruction.function, args, instruction.keywords)
            if not is_pure or site.has_swept or len(site.busy) > busy:
                self._checkpoint = None
            return self._assign(instruction.target, result)
        self._registers.pop(instruction.target, None)
        call.registers.update({name: self._registers.pop(name) for name in places.among(self._registers)})
        *callers, own = self._stack(self._position + 1)
        callee = [(CALLEE, call.registers.pop(CALLEE))] if CALLEE in call.registers else []
        self._callers = (*callers, Frame(own.routine, self._position, (*own.registers, *callee)))
        self._position, (self._routine, self._registers) = 0, call
        return True

    def _scope(self) -> Path:
        """The path of the function that is under way."""
        return getattr(dict(self._callers[-1].registers).get(CALLEE), "path", ROOT) if self._callers else ROOT
