"""Emits the loops of a nest: in lanes, round by round, or unrolled."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from llvmlite import ir

from fuseops.cpu.schedule import tuning
from fuseops.loops.emit.arrays import vectors
from fuseops.loops.emit.python import sequences
from fuseops.loops.emit.python.sequences import Cursor
from fuseops.loops.emit.values import INT, Compound, Item, NotCompiled, Number
from fuseops.loops.front.instructions import Next, Routine
from fuseops.loops.front.iterators import groups, products
from fuseops.loops.front.spans import Span, live_at, live_unless_empty
from fuseops.loops.front.variables import Names
from fuseops.loops.nests import merging
from fuseops.loops.nests.accumulators import Accumulator
from fuseops.loops.nests.dependence import SKEW, SKEWED_ROWS, Array
from fuseops.loops.nests.indices import SMALL_BITS, Atom, Level
from fuseops.loops.nests.memory import Batch
from fuseops.loops.nests.merging import Held
from fuseops.loops.nests.paths import Frame, Onward, Paths
from fuseops.loops.nests.polynomials import Polynomial
from fuseops.loops.nests.site import NestSite
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import BOOL, Value, larger, smaller

UNROLLED = 4
"""A loop with a constant count of up to this is unrolled, so that its indices are constants."""

FEW_ROUNDS = 8
"""One with a constant count below this gets no lanes."""

POLLS_WITHOUT_FIRST_LANE = 30_000
"""After so many, which take seconds, a `while` loop that later lanes are still in is left to the serial code."""

_COSTS = {"fdiv": 6, "sdiv": 6, "udiv": 6, "srem": 6, "urem": 6} | dict.fromkeys(
    ("fadd", "fsub", "fmul", "fcmp", "load", "store"), 1
)
_CALL_COST, _OTHER_COST = 30, 0.03
"""Most other instructions make addresses, and LLVM removes them."""


@dataclass
class Plan:
    """What the attempts at a nest have learnt."""

    lanes: dict[Hashable, set[int]] | None = None
    """The loops that have lanes, each with the numbers of the arrays whose elements it may keep in registers."""
    types: dict[Hashable, Held] = field(default_factory=dict)
    """For each variable that a loop carries from round to round, an item of a type that has room for its values."""
    is_in_order: bool = False
    """Whether some round must come after another."""
    is_skewed: bool = False
    """Whether the outermost loop's rounds take turns, each at the next part of its inner loop."""


def carried_by(routine: Routine, span: Span, unassigned: Names = frozenset()) -> Names:
    """The variables that a `for` loop's round may leave for another round, or for the code after it."""
    live, after = live_unless_empty(routine), span.end + 1
    return span.assigned & (live[span.head] | live[after] | routine.live[after] - unassigned)


class Rounds(Paths):
    """One attempt at a nest."""

    def __init__(self, site: NestSite, frame: Frame, plan: Plan) -> None:
        super().__init__(site, frame)
        self.plan, self._counted = plan, dict[ir.Block, int]()
        self.is_stale = False
        """Whether a variable's type has widened, so that there must be another attempt."""
        self.in_lanes: list[tuple[Level, set[Array]]] = []
        self._turn: tuple[Value, Variable] | None = None
        """Where a skewed row's part begins, and the length of the longest row."""

    def root(self, span: Span, source: Item, first: Value, last: Value, length: Value) -> Level:
        with self._level(span, source, length) as level:
            (self._skewed if self.plan.is_skewed else self._independent)(span, level, source, first, last)
        return level

    def loop(self, span: Span) -> Onward:
        code, frame, routine = self.code, self.frame, self.frame.routine
        if type(head := routine.instructions[span.head]) is not Next:
            with self._level(span, None, None) as level:
                return self._serial(span, level, None, None)
        source, length = (cursor := Cursor.of(frame.registers[head.iterator])).source, cursor.length.value
        rounds = self._length(source, length)
        needs_a_round = frame.unassigned & routine.live[span.head] - live_unless_empty(routine)[span.head]
        if needs_a_round and not code.indices.prove_within(rounds - 1, Polynomial.of(1 << SMALL_BITS)):
            raise NotCompiled("a round may use a value of the one before it")  # which a failure would lose
        count = rounds.literal
        if count is not None and count <= UNROLLED and not span.early_exits:
            for number in range(count):
                self._round(span, source, code.word(number))
            return {span.end + 1: code.mask}
        with self._level(span, source, length) as level:
            if self._turn:
                start, longest = self._turn
                longest.value = larger(longest.value, length)
                with self._apart(span), code.count(larger(start, 0), smaller(start + SKEW, length)) as index:
                    level.counter = code.indices.add(index, Atom(index, level))
                    self._round(span, source, index)
            elif level.key in (self.plan.lanes or ()):
                self._independent(span, level, source, code.word(0), length)
            else:
                return self._serial(span, level, source, length)
        return {span.end + 1: code.mask}

    def _length(self, source: Item, length: Value) -> Polynomial:
        """The count of a loop that has any rounds."""
        of = self.code.indices.of
        match source:
            case Compound(maker, (Number(start), Number(stop), Number(step))) if maker is range:
                ends = of(start), of(stop), of(step).literal
                if ends[2] and (gap := (ends[1] - ends[0]).literal) is not None:
                    return Polynomial.of(len(range(0, gap, ends[2])))
                return (ends[1] - ends[0]) * ends[2] if ends[2] in (1, -1) else of(length)
            case Compound(maker, (inner, *_)) if maker is enumerate or maker is reversed:
                return self._length(inner, length)
            case Compound(maker, (_, inner)) if maker is products:
                return self._length(inner, length)
            case Compound(maker, (Compound(grid, (_, inner, *_)),)) if maker is groups and grid is products:
                return self._length(inner, length)
            case _:
                return of(length)

    @contextlib.contextmanager
    def _level(self, span: Span, source: Item | None, length: Value | None) -> Iterator[Level]:
        indices, frame = self.code.indices, self.frame
        count = None if source is None or length is None else self._length(source, length)
        carried = [frame.registers.get(name) for name in carried_by(frame.routine, span, frame.unassigned)]
        is_free = count is not None and (count.literal is None or count.literal >= FEW_ROUNDS) and not span.early_exits
        key = span.head, frame.routine, *((each.routine, each.position) for each in list(frame.outwards())[1:])
        parent = indices.level
        level = Level((*key, len(parent.children) if parent else 0, parent and parent.key), parent, count, is_free)
        level.is_free &= all(type(each) is Accumulator for each in carried)
        level.vectors = frozenset(each.maker for each in vectors.among(tuple(frame.registers.values())))
        if parent:
            parent.children.append(level)
        self._tally()
        indices.level = level
        yield level
        self._tally()
        indices.level = parent

    def _tally(self) -> None:
        """Add the cost of the latest instructions to their loop's."""
        for block in self.code.builder.function.blocks:
            new, self._counted[block] = block.instructions[self._counted.get(block, 0) :], len(block.instructions)
            if new and self.code.indices.level:
                self.code.indices.level.cost += sum(map(_cost, new))

    def _end_round(self, level: Level, gives_up: Callable[[], Value] | None = None) -> None:
        self._tally()
        self.site.poll(picoseconds(level, self.code.batch is not None), gives_up)
        cost = level.cost
        self._tally()
        level.cost = cost  # without the poll, which is seldom run

    def _round(self, span: Span, source: Item, number: Value) -> Onward:
        head = self.frame.routine.instructions[span.head]
        assert type(head) is Next
        self.frame.registers[head.target] = sequences.item_at(self.site, source, number)
        return self.scope(span.head + 1, span.end)

    @contextlib.contextmanager
    def _apart(self, span: Span) -> Iterator[None]:
        """Around rounds that leave nothing in variables."""
        frame = self.frame
        before = dict(frame.registers), frame.unassigned, frame.awaited
        frame.registers = {
            name: x for name, x in before[0].items() if name not in span.assigned or type(x) is Accumulator
        }
        frame.unassigned, frame.awaited = frame.unassigned | span.assigned & frame.routine.live[span.head], ()
        yield
        frame.registers, frame.unassigned, frame.awaited = before

    def _skewed(self, span: Span, level: Level, source: Item, first: Value, last: Value) -> None:
        """A recurrence waits for each result, so those of several rows are interleaved."""
        code = self.code
        with self._apart(span), code.count(first, last, SKEWED_ROWS) as top:
            self.site.round.value, longest, front = top, code.variable(0), code.variable(0)
            bottom = smaller(top + SKEWED_ROWS, last)
            with code.repeat(lambda: front.value < longest.value + SKEW * (bottom - top)):
                with code.count(top, bottom) as number:
                    level.counter = code.indices.add(number, Atom(number, level))
                    self._turn = front.value - (number - top) * SKEW, longest
                    self._round(span, source, number)
                front.value += SKEW
            self._tally()
            self.site.round.value = bottom
            self.site.poll(longest.value * SKEWED_ROWS * sum(picoseconds(each, False) for each in level.children))

    def _independent(self, span: Span, level: Level, source: Item, first: Value, last: Value) -> None:
        site, code, builder = self.site, self.code, self.code.builder
        kept = (self.plan.lanes or {}).get(level.key)
        lanes = 1 if kept is None else site.lanes
        with self._apart(span), code.count(first, last, lanes) as start:
            number = start if lanes == 1 else code.vector(range(lanes), INT) + start
            level.counter = code.indices.add(number, Atom(start, level))
            if level.parent is None:
                site.round.value = start
            if kept is None:
                self._round(span, source, number)
                self._end_round(level)
                return
            self.in_lanes.append((level, arrays := set()))

            def may_keep(array: Array) -> bool:
                arrays.update([array] * (array.number in kept))
                return array in arrays

            batch = Batch(level, code.first_lanes(last - start, lanes, 4), builder.block, may_keep)
            builder.position_at_end(body := builder.append_basic_block())
            with code.in_lanes(batch):
                self._round(span, source, number)
                self._end_round(level)
            with builder.goto_block(batch.start):
                builder.branch(body)

    def _serial(self, span: Span, level: Level, source: Item | None, length: Value | None) -> Onward:
        """Rounds in turn, for as long as any lane has another."""
        site, code, frame, builder, routine = self.site, self.code, self.frame, self.code.builder, self.frame.routine
        is_counted = length is not None and length.lanes == 1
        early = span.early_exits if is_counted else span.exits
        live = routine.live[span.head].union(*(live_at(routine, each) for each in span.exits))
        holders = {name for name, item in frame.registers.items() if any(vectors.among(item))}
        names = [
            name
            for name in sorted((span.assigned | holders) & live)
            if type(frame.registers.get(name)) is not Accumulator
        ]
        everyone, nobody = code.mask, code.constant(False, BOOL).splat(code.mask.lanes)
        active, left, counter = Variable(everyone), {each: Variable(nobody) for each in early}, code.variable(0)
        entry, heads, taken = builder.block, dict[str, Held](), set[int]()

        def entered(value: Value | None, like: Value | None) -> Value:
            like = merging.wider(value, like)
            lanes = everyone.lanes if like.dtype.kind in "fc" else 1  # which mostly saves an attempt
            return self.feed(self.phi(like, lanes), entry, value)

        def gives_up() -> Value:
            """A lane may never finish, where Python would not get to its round for an exception in an earlier one."""
            counter.value += (~active.value.shuffle([0])).astype(INT)
            return counter.value > POLLS_WITHOUT_FIRST_LANE

        def goes_on() -> Value:
            for name in names:
                value, like = frame.registers.get(name), self.plan.types.get((level.key, name))
                makers = [x.maker for x in vectors.among(value)] or [
                    vectors.new(site, ()).maker for _ in vectors.among(like)
                ]
                pairs = zip(vectors.among(like), makers, strict=False)
                like = vectors.replaced(like, {old.maker: old._replace(maker=new) for old, new in pairs})
                site.aliased.update(makers if value is None else ())
                if value is not None or like is not None:
                    heads[name] = merging.zipped(site, value, like, entered)
            frame.registers |= heads
            if length is None:
                return active.value.any()
            has_more = counter.value < length
            if is_counted:
                return has_more & active.value.any() if early else has_more
            left[span.end + 1].value |= active.value & ~has_more
            active.value &= has_more
            taken.add(span.end + 1)
            return active.value.any()

        with code.repeat(goes_on), self.awaiting(*early):
            outside = dict(frame.registers)
            code.mask = active.value if early and everyone.lanes > 1 else everyone
            if source is None:
                onward = self.scope(span.head, span.end)
            else:
                level.counter = code.indices.add(number := counter.value, Atom(number, level))
                onward, counter.value = self._round(span, source, number), number + 1
            active.value = onward.pop(span.end, nobody)
            for place, mask in onward.items():
                left[place].value |= mask
            taken |= onward.keys()
            self._end_round(level, gives_up if length is None and everyone.lanes > 1 else None)
            last, ends = builder.block, frame.registers
        code.mask, frame.registers = everyone, outside
        for name in names:
            if name in ends or name in heads:
                self._close(level, name, heads.get(name), ends.get(name), last)
        onward = {place: left[place].value for place in sorted(taken)}
        return onward | {span.end + 1: onward.get(span.end + 1, nobody) | active.value} if is_counted else onward

    def _close(self, level: Level, name: str, head: Held | None, end: Held | None, last: ir.Block) -> None:
        """Hand a variable on to the next round."""
        both = merging.zipped(self.site, head, end, merging.wider)
        self.plan.types[level.key, name] = both
        if head is None or merging.type_in_lanes(both) != merging.type_in_lanes(head):
            self.is_stale, self.frame.registers[name] = True, both
        else:
            merging.zipped(self.site, head, end, lambda phi, value: self.feed(phi, last, value))  # type: ignore[arg-type]


def picoseconds(level: Level, in_lanes: bool) -> int:
    """An estimate for a round, or for a batch of them, without the loops inside it."""
    return int((level.cost + 2) * tuning.PS_PER_VECTOR_OP * (2.5 if in_lanes else 1.5))


def _cost(instruction: ir.Instruction) -> float:
    if any(isinstance(each, ir.AllocaInstr) for each in instruction.operands):
        return 0
    if not isinstance(instruction, ir.CallInstr):
        return _COSTS.get(instruction.opname, _OTHER_COST)
    name = getattr(instruction.callee, "name", "")
    return _COSTS["fdiv"] if "sqrt" in name or "gather" in name else 1 if name.startswith("llvm.") else _CALL_COST
