"""Gives a `for` loop a nest if that gains anything, and emits the call of it before the loop's serial code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from fuseops.cpu.runtime import exported, locks, nests, trials
from fuseops.cpu.runtime.records import fields, on_stack, size_of
from fuseops.loops.emit.arrays import overlap
from fuseops.loops.emit.lessons import DeadEnd
from fuseops.loops.emit.outlines import discard, outline
from fuseops.loops.emit.python.sequences import Cursor
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, Choice, Extent, Item, NotCompiled, Number, type_of
from fuseops.loops.front.instructions import Next, Routine
from fuseops.loops.front.spans import Span, spans_of
from fuseops.loops.nests import dependence
from fuseops.loops.nests.accumulators import Accumulator, State
from fuseops.loops.nests.dependence import Access
from fuseops.loops.nests.indices import Indices, Level
from fuseops.loops.nests.memory import NestCode
from fuseops.loops.nests.paths import Frame
from fuseops.loops.nests.polynomials import Polynomial
from fuseops.loops.nests.rounds import FEW_ROUNDS, Plan, Rounds, carried_by, picoseconds
from fuseops.loops.nests.site import PS_PER_ELEMENT, NestSite
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import Value, larger, select, smaller

ATTEMPTS = 8

UNKNOWN_TRIPS = 64
"""What a loop or an array inside a nest is taken to have, if it is not known until the nest has run once."""

MIN_PICOSECONDS, MIN_LENGTH = 100_000, 32
"""A nest repays its checks if it takes so long, or has so many rounds."""

PS_PER_ROUND = 5_000
"""The time that `Site.poll` takes a round to stand for."""

Plans = dict[Hashable, Plan | None]
"""By the place of a loop and the types there. A place alone has None if the loop was refused."""


class _Nest(NamedTuple):
    name: str
    rounds: Rounds
    root: Level
    accumulators: dict[str, Accumulator]


class Outcome(NamedTuple):
    registers: dict[str, Item | Choice]
    """Those that a nest has changed."""
    is_interrupted: Value


def run_nest(site: Site, plans: Plans, routine: Routine, head: int, registers: Mapping[str, Item]) -> Outcome | None:
    """Do the rounds that a nest can. Gives None if there is no nest."""
    span, instruction = spans_of(routine)[head], routine.instructions[head]
    assert type(instruction) is Next
    if span.early_exits or (routine, head) in plans:
        return None
    cursor = Cursor.of(registers[instruction.iterator])
    plan = plans.setdefault((routine, head, type_of(tuple(registers.items()))), Plan())
    assert plan
    try:
        nest = _build(site, plan, routine, span, registers, cursor)
    except (NotCompiled, DeadEnd):
        plans[routine, head] = None
        return None
    if any(access.is_write for access in nest.rounds.code.accesses):
        site.settle()
    state = site.code.stack(size_of(State) * len(nest.accumulators))
    places = {name: state + index * size_of(State) for index, name in enumerate(nest.accumulators)}
    conditions = [each.prepare(site.code, places[name]) for name, each in nest.accumulators.items()]
    done, is_interrupted = _launch(site, nest, cursor.length.value, state, conditions)
    changed = {name: each.result(site, places[name]) for name, each in nest.accumulators.items()}
    return Outcome(changed | {instruction.iterator: cursor._replace(done=done, stop=done).item}, is_interrupted)


def _build(
    site: Site, plan: Plan, routine: Routine, span: Span, registers: Mapping[str, Item], cursor: Cursor
) -> _Nest:
    """The first attempt has no lanes, and shows where they would gain most."""
    carried = sorted(carried_by(routine, span))
    starts = {name: x for name in carried if name in registers and type(x := site.open(registers[name])) is Number}
    if len(starts) < len(carried):
        raise NotCompiled("a round leaves something that is no number")
    for _ in range(ATTEMPTS):
        nest = _attempt(site, plan, routine, span, registers, cursor, starts)
        try:
            if _is_final(site, nest, plan):
                return nest
        except NotCompiled:
            discard(site.code, nest.name)
            raise
        discard(site.code, nest.name)
    raise NotCompiled("its variables take too many types")


def _attempt(
    outer: Site,
    plan: Plan,
    routine: Routine,
    span: Span,
    registers: Mapping[str, Item],
    cursor: Cursor,
    starts: Mapping[str, Number],
) -> _Nest:
    made: list[tuple[Rounds, Level, dict[str, Accumulator]]] = []

    def body(code: NestCode, table: Value, record: Value, first: Value, last: Value) -> None:
        site = NestSite(code, outer, table, record, first)
        accumulators = {name: Accumulator(site, start, index) for index, (name, start) in enumerate(starts.items())}
        own = {name: site.taken(item) for name, item in registers.items() if name not in span.assigned}
        rounds, taken = Rounds(site, Frame(routine, own | accumulators), plan), site.taken(cursor)
        made.append((rounds, rounds.root(span, taken.source, first, last, taken.length.value), accumulators))
        if accumulators:
            with locks.holding(code.plain, fields(nests.Nest, record).lock):
                conditions = [each.hand_in() for each in accumulators.values()]
            site.round.value = first
            for holds in conditions:
                site.require(holds)
        site.end(last)
        code.check_updates()
        rounds.check_vectors()

    return _Nest(outline(outer.code, NestCode, body, 4), *made[0])


def _is_final(outer: Site, nest: _Nest, plan: Plan) -> bool:
    """It raises NotCompiled if there is to be no nest."""
    indices, accesses, root = nest.rounds.code.indices, nest.rounds.code.accesses, nest.root
    if not dependence.is_independent(indices, accesses, root):
        return _is_final_in_order(outer, nest, plan)
    if plan.lanes is None:
        plan.lanes = {
            level.key: {
                access.array.number
                for access in accesses
                if level.children and dependence.may_keep(indices, accesses, level, access.array)
            }
            for level in dependence.best_for_lanes(indices, accesses, root)[1]
        }
        if not plan.lanes and (_is_ordered(nest) or (root.length and (root.length.literal or FEW_ROUNDS) < FEW_ROUNDS)):
            raise NotCompiled("it gains nothing")
        return not (plan.lanes or nest.rounds.is_stale)
    for level, arrays in nest.rounds.in_lanes:
        are_kept = all(dependence.may_keep(indices, accesses, level, array) for array in arrays)
        if not (level.is_free and are_kept and dependence.is_independent(indices, accesses, level)):
            raise NotCompiled("its lanes depend on each other")
    return not nest.rounds.is_stale


def _is_final_in_order(outer: Site, nest: _Nest, plan: Plan) -> bool:
    """The same for rounds that depend on each other, and so stay on one thread."""
    indices, accesses, root = nest.rounds.code.indices, nest.rounds.code.accesses, nest.root
    ahead, lanes = dependence.distances_ahead(indices, accesses, root), nest.rounds.site.lanes
    if ahead is not None and not _is_ordered(nest) and not any(-lanes < (x.literal or 0) < 0 for x in ahead):
        had_lanes, plan.lanes, plan.is_in_order = plan.is_in_order, {root.key: set()}, True
        gaps = [indices.outside(outer.code, each) for each in ahead]
        indices.required += [(gap >= 0) | (gap <= -lanes) for gap in gaps]
        return had_lanes and not nest.rounds.is_stale
    are_inside = all(each.levels <= {*root.children} for each in nest.accumulators.values())
    if _is_ordered(nest) or not are_inside or not dependence.may_skew(indices, accesses, root):
        raise NotCompiled("its rounds depend on each other")
    was_skewed, plan.is_skewed, plan.is_in_order = plan.is_skewed, True, True
    return was_skewed and not nest.rounds.is_stale


def _is_ordered(nest: _Nest) -> bool:
    return any(each.is_ordered for each in nest.accumulators.values()) or any(
        x.is_update for x in nest.rounds.code.accesses
    )


def _launch(site: Site, nest: _Nest, length: Value, state: Value, conditions: list[Value]) -> tuple[Number, Value]:
    """Gives how many rounds are done, and whether a signal handler raised. A nest that has failed is not run again."""
    code, inner, in_lanes = site.code, nest.rounds.site, [level for level, _ in nest.rounds.in_lanes]
    indices, accesses = inner.code.indices, inner.code.accesses
    is_threaded = not (_is_ordered(nest) or nest.rounds.plan.is_in_order)
    boxes = _boxes(indices, accesses, nest.root) if inner.may_fail else []
    with code.builder.goto_block(site.prologue):
        has_failed, measured = Variable(site.truth(False)), code.variable(0)
    estimate, is_guess = _estimate(site, indices, nest.root, in_lanes, inner.lanes)
    estimate = smaller(estimate, 1e12).astype("i8") + 1
    each = select(measured.value > 0, measured.value, estimate) if is_guess else estimate
    is_worthwhile = (length >= MIN_LENGTH) | ((length > 1) & (each * length >= MIN_PICOSECONDS))
    done, is_interrupted = code.variable(0), Variable(site.truth(False))
    with code.when(is_worthwhile & ~has_failed.value):
        conditions += indices.conditions(code) + _are_apart(site, accesses)
        with code.when(functools.reduce(operator.and_, conditions, site.truth(True))):
            site.wait()
            site.poll(smaller(length, 1 << 20) * each // PS_PER_ROUND)
            inner.imports.put(table := code.stack(8 * len(inner.imports.outside)))
            records = [_record(site, indices, *box) for box in boxes]
            records += [nests.Box(state, size_of(State) * len(nest.accumulators), 0, 0)] * bool(
                nest.accumulators and inner.may_fail
            )
            record = nests.Nest(
                function=code.address(nest.name),
                table=table,
                state=state,
                length=length,
                lanes=inner.lanes if nest.root in in_lanes or nest.rounds.plan.is_skewed else 1,
                is_threaded=int(is_threaded),
                picoseconds=each,
                boxes=on_stack(code, [word for box in records for word in box]),
                box_count=len(records),
                timer=site.timer,
                trial=trials.new(code),
            )
            done.value = exported.call(code, "run_nest", address := on_stack(code, record))
            is_interrupted.value = code.load(fields(nests.Nest, address).failed) == nests.INTERRUPTED
            has_failed.value = done.value < length
            measured.value = code.load(fields(nests.Nest, address).work) // length
            site.count_work(measured.value * length // PS_PER_ELEMENT)
    return site.integer(done.value), is_interrupted.value


def _estimate(site: Site, indices: Indices, level: Level, in_lanes: list[Level], lanes: int) -> tuple[Value, bool]:
    """The picoseconds of a round, and whether a count in that is a guess."""
    code, is_guess = site.code, level.sweeps > 0
    own = picoseconds(level, any(each.holds(level) for each in in_lanes))
    total = code.constant(own + level.sweeps * UNKNOWN_TRIPS * PS_PER_ELEMENT, FLOAT)
    for child in level.children:
        *_, root = level.outwards()
        most = child.length and indices.bound(child.length, True, root)
        is_known = most and indices.is_known_outside(most)
        trips = larger(indices.outside(code, most), 0) if most and is_known else code.word(UNKNOWN_TRIPS)
        each, has_guess = _estimate(site, indices, child, in_lanes, lanes)
        total, is_guess = total + each * trips.astype(FLOAT), is_guess or has_guess or not is_known
    return total / lanes if level in in_lanes else total, is_guess


def _are_apart(site: Site, accesses: list[Access]) -> list[Value]:
    """The conditions that no array which is written overlaps another."""
    arrays, written = list(dict.fromkeys(each.array for each in accesses)), {x.array for x in accesses if x.is_write}
    pairs = [(a, b) if a in written else (b, a) for index, a in enumerate(arrays) for b in arrays[:index]]
    return [~overlap.may_overlap(site.code, a.outside, b.outside) for a, b in pairs if a in written]


_Ends = list[tuple[Polynomial, Polynomial] | None]
"""The least and the greatest index along each axis in a round of the outermost loop, where they are known."""


def _boxes(indices: Indices, accesses: list[Access], root: Level) -> list[tuple[dependence.Array, Level, _Ends]]:
    """What the rounds may write. Neighbouring elements share a box."""

    def ends(index: Polynomial) -> tuple[Polynomial, Polynomial] | None:
        low, high = (indices.bound(index, is_upper, root, root.counter) for is_upper in (False, True))
        parts = [part for each in (low, high) if each for part in each.split(root.counter)]
        is_known = all(map(indices.is_known_outside, parts))
        return (low, high) if low and high and is_known and indices.prove_small(index) else None

    found: dict[Hashable, tuple[dependence.Array, Level, _Ends]] = {}
    for access in accesses:
        if access.is_write:
            own = list(map(ends, access.position))
            key = access.array, *(pair and tuple(each - each.constant for each in pair) for pair in own)
            others = found.get(key, (0, 0, own))[2]
            by = operator.attrgetter("constant")
            both = [
                a and b and (min(a[0], b[0], key=by), max(a[1], b[1], key=by)) for a, b in zip(own, others, strict=True)
            ]
            found[key] = access.array, root, both
    return list(found.values())


def _record(site: Site, indices: Indices, array: dependence.Array, root: Level, ends: _Ends) -> nests.Box:
    code, view, axes = site.code, array.outside, list[Extent]()
    for pair, extent, stride in zip(ends, view.shape, view.strides, strict=True):
        lines = [indices.outside(code, x) for each in pair or () for x in each.split(root.counter)[::-1]]
        axes += nests.Axis._make((*(lines or (0, 0, extent, 0)), extent, stride))
    return nests.Box(view.data, view.dtype.itemsize, on_stack(code, axes), len(ends))
