"""The native code of the primitives that work along rows. A kernel takes a tile of whole rows, as a nest does."""

from __future__ import annotations

from collections.abc import Callable

from fuseops.codegen.code import Code
from fuseops.cpu.emit.along import narrowed
from fuseops.cpu.emit.compression import compress, lanes_for
from fuseops.cpu.emit.nest import MAX_LANES, Cursor
from fuseops.cpu.runtime.records import fetch
from fuseops.cpu.schedule import tuning
from fuseops.graph.primitives.streamed import identity
from fuseops.scalar.flow import Variable, Variables
from fuseops.scalar.reduction import MAX, MIN, Reduction
from fuseops.scalar.value import DType, Operand, Value, intrinsic, larger, select, smaller

SPARE_PADDING = 2 * MAX_LANES
"""The elements by which selection's spare memory is longer than a row, since it stores whole vectors."""
_GOLDEN = 40503
"""2**16 over the golden ratio. Its multiples move the samples about, so that a periodic row does not fool them."""


def _cursors(code: Code, table: Value, count: int) -> list[Cursor]:
    return [fetch(code, Cursor, table, index) for index in range(count)]


def _at(cursor: Cursor, row: Value, column: Operand = 0) -> Value:
    return cursor.address + row * cursor.row_stride + column * cursor.column_stride


def sort(is_indirect: bool, code: Code, table: Value, rows: Value, columns: Value, *unused: Value) -> None:
    """Have NumPy's function sort each row, or its indices. A flag is set if that runs out of memory."""
    source, target, function, failed = _cursors(code, table, 4)
    with code.count(0, rows) as row:
        start, out = _at(source, row), _at(target, row)
        if is_indirect:
            with code.count(0, columns, 8) as at:
                code.store(out, 8 * at, at + code.vector(range(8), "i8"), code.first_lanes(columns - at, 8, 8))
            status = code.invoke(function.address, start, out, columns, 0)
        else:
            code.invoke("memcpy", out, start, columns * target.column_stride)
            status = code.invoke(function.address, out, columns, 0)
        with code.when(status.astype("i4") < 0, likely=False):
            code.store(failed.address, 0, code.constant(True, bool))
    code.finish()


def sort_bucket(dtype: DType, code: Code, table: Value, rows: Value, buckets: Value, *unused: Value) -> None:
    """Sort one range of each long row's values into its place. A sample, the same for every bucket, gives the ranges.

    Equal values have equal bits, so the result is NumPy's. A row with -0.0 is the exception, and is sorted whole.
    """
    source, target, function, length, number = _cursors(code, table, 5)
    count, bucket, size, lanes = length.address, number.address, dtype.itemsize, lanes_for(code, dtype)
    sample, step = code.stack(tuning.MAX_SAMPLE * size), tuning.MAX_SAMPLE // tuning.BUCKETS
    with code.count(0, rows) as row:
        start, out = _at(source, row), _at(target, row)
        _take_sample(code, dtype, start, count, sample, code.word(tuning.MAX_SAMPLE))
        code.invoke(function.address, sample, tuning.MAX_SAMPLE, 0)
        low, high = (
            code.load(sample, smaller(n * step, tuning.MAX_SAMPLE - 1) * size, dtype) for n in (bucket, bucket + 1)
        )
        is_first, is_last = bucket == 0, bucket == tuning.BUCKETS - 1
        below, odd_zeros = code.variable(0), code.variable(0)
        with code.count(0, count, lanes) as at:
            values = code.load(start, at * size, dtype, lanes, exists := code.first_lanes(count - at, lanes, size))
            below.value += code.true_lanes(_precedes(values, low) & exists & ~is_first)
            if dtype.kind == "f":
                odd_zeros.value += code.true_lanes(values.view(f"u{size}") == 1 << 8 * size - 1)
        is_whole = odd_zeros.value != 0
        first, position = select(is_whole, 0, below.value), code.variable(select(is_whole, 0, below.value))
        with code.count(0, select(is_whole & ~is_first, 0, count), lanes) as at:
            values = code.load(start, at * size, dtype, lanes, exists := code.first_lanes(count - at, lanes, size))
            picks = exists & (is_first | ~_precedes(values, low)) & (is_last | is_whole | _precedes(values, high))
            found = smaller(code.true_lanes(picks), count - position.value)
            code.store(out, position.value * size, compress(code, picks, values), code.first_lanes(found, lanes, size))
            position.value += found
        code.invoke(function.address, out + first * size, position.value - first, 0)
    code.finish()


def _precedes(values: Value, bound: Value) -> Value:
    """In an order that has NaN last."""
    return ~(values >= bound) & (values == values)


def _take_sample(code: Code, dtype: DType, start: Value, count: Value, sample: Value, samples: Value) -> None:
    """One element from each of so many equal stretches."""
    stretch = count // samples
    with code.count(0, samples) as index:
        at = index * stretch + ((index * _GOLDEN & 0xFFFF) * stretch >> 16)
        code.store(sample, index * dtype.itemsize, code.load(start, at * dtype.itemsize, dtype))


def selection(
    dtype: DType, code: Code, table: Value, rows: Value, columns: Value, unused: Value, scratch: Value
) -> None:
    """Select pairs of ranks from each row. With no spare memory of its own, it has the thread's scratch."""
    source, lower, upper, first, second, function, pairs, own = _cursors(code, table, 8)
    spare, size = select(own.address == 0, scratch, own.address), dtype.itemsize
    sorts_all = (columns <= tuning.SORTED_ROW) | (pairs.address > tuning.SELECTED_RANKS)

    def sort_in_place(start: Value, count: Value) -> None:
        code.invoke(function.address, start, count, 0)

    with code.count(0, rows) as row:
        with code.when(sorts_all):
            code.invoke("memcpy", spare, _at(source, row), columns * size)
            sort_in_place(spare, columns)
        with code.count(0, pairs.address) as pair:
            low, high = (code.load(_at(each, row, pair)) for each in (lower, upper))
            left = _Candidates(code, dtype, spare, columns, low, high - low)
            with code.when(~sorts_all):
                left.narrow(_at(source, row), sort_in_place)
            for out, rank in ((first, left.rank.value), (second, left.rank.value + (high - low))):
                is_there = rank.view("u8") < left.count.value.view("u8")
                value = code.load(left.start.value, select(is_there, rank, 0) * size, dtype)
                code.store(
                    _at(out, row, pair), 0, select(is_there, value, float("nan")) if dtype.kind == "f" else value
                )
    code.finish()


class _Candidates:
    """The elements of a row that may have a rank, and what rank that is among them. NaNs get dropped.

    This is Floyd and Rivest's method. A sorted sample gives two values that are likely to bracket the rank, and one
    pass counts the elements below them, and compresses those between them into the spare memory.
    """

    def __init__(self, code: Code, dtype: DType, spare: Value, length: Value, rank: Value, gap: Value) -> None:
        self.start, self.count, self.rank = code.variable(spare), code.variable(length), code.variable(rank)
        self._code, self._dtype, self._spare, self._length, self._gap = code, dtype, spare, length, gap

    def narrow(self, row: Value, sort_in_place: Callable[[Value, Value], None]) -> None:
        """Leave a few candidates, sorted. It stops early if a pass gains little, which bounds the work."""
        code, size, true = self._code, self._dtype.itemsize, self._code.constant(True, bool)
        sample, goes_on, are_equal = code.stack(tuning.MAX_SAMPLE * size), Variable(true), Variable(~true)
        self.start.value = row
        with code.repeat(lambda: goes_on.value):
            count, rank = self.count.value, self.rank.value
            samples = smaller(larger(_root(count), tuning.MIN_SAMPLE), tuning.MAX_SAMPLE)
            _take_sample(code, self._dtype, self.start.value, count, sample, samples)
            sort_in_place(sample, samples)
            place, margin, missed = rank * samples // count, code.variable(_root(samples)), Variable(true)
            target = select(self.start.value == self._spare, self._spare + (count + MAX_LANES) * size, self._spare)
            below, inside = code.variable(0), code.variable(0)
            with code.repeat(lambda: missed.value):
                low = self._bound(sample, samples, place - margin.value)
                high = self._bound(sample, samples, place + margin.value)
                below.value, inside.value = self._filter(low, high, target)
                is_short = (rank + self._gap >= below.value + inside.value) & (high != self._extreme(MIN))
                missed.value, are_equal.value = (rank < below.value) | is_short, low == high
                margin.value *= 2
            self.start.value, self.count.value, self.rank.value = target, inside.value, rank - below.value
            gains = (2 * inside.value <= self._length) & (8 * inside.value <= 7 * count)
            goes_on.value = gains & (inside.value > tuning.SORTED_ROW) & ~are_equal.value
        with code.when(~are_equal.value):
            sort_in_place(self.start.value, self.count.value)

    def _extreme(self, fold: Reduction) -> Value:
        return self._code.constant(fold.identity([self._dtype])[0], self._dtype)

    def _bound(self, sample: Value, samples: Value, place: Value) -> Value:
        """A sorted sample's element, or past its ends the least or the greatest value. A NaN counts as the latter."""
        at = smaller(larger(place, 0), samples - 1)
        value = self._code.load(sample, at * self._dtype.itemsize, self._dtype)
        value = select((place >= samples) | (value != value), self._extreme(MIN), value)
        return select(place < 0, self._extreme(MAX), value)

    def _filter(self, low: Value, high: Value, target: Value) -> tuple[Value, Value]:
        """Store the candidates that are between two values. Gives how many are below them, and how many between."""
        code, dtype, size, count = self._code, self._dtype, self._dtype.itemsize, self.count.value
        lanes, at, below, inside = lanes_for(code, dtype), *(code.variable(0) for _ in range(3))

        def step(exists: Value | None) -> None:
            values = code.load(self.start.value, at.value * size, dtype, lanes, exists)
            is_below, is_inside = values < low, (values >= low) & (values <= high)
            if exists is not None:
                is_below, is_inside = is_below & exists, is_inside & exists
            code.store(target, inside.value * size, compress(code, is_inside, values))
            below.value += code.true_lanes(is_below)
            inside.value += code.true_lanes(is_inside)
            at.value += lanes

        with code.repeat(lambda: at.value <= count - lanes):
            step(None)
        step(code.first_lanes(count - at.value, lanes, size))
        return below.value, inside.value


def _root(count: Value) -> Value:
    return intrinsic("sqrt", count.astype("f4")).astype("i8")


def segments(
    fold: Reduction, dtype: DType, code: Code, table: Value, rows: Value, columns: Value, *unused: Value
) -> None:
    """`reduceat`. A tile's columns are segments, and its cursors give where each starts and stops."""
    source, starts, stops, target = _cursors(code, table, 4)
    size, lanes = dtype.itemsize, code.machine.vector_bytes // dtype.itemsize
    nothing = code.constant(identity(fold, dtype), dtype).splat(lanes)
    with code.count(0, rows) as row, code.count(0, columns) as column:
        start = code.load(_at(starts, row, column))
        stop = larger(code.load(_at(stops, row, column)), start + 1)
        total, is_first = Variables(fold.begin((nothing,))), Variable(code.constant(True, bool))
        block = Variables((nothing,))
        with code.count(start, stop, tuning.BLOCK_STEPS * lanes) as first:
            with code.when(~is_first.value):
                total.state, block.state = fold.carry(total.state, block.state), (nothing,)
            is_first.value = code.constant(False, bool)
            with code.count(first, smaller(first + tuning.BLOCK_STEPS * lanes, stop), lanes) as at:
                exists = code.first_lanes(stop - at, lanes, size)
                values = select(exists, code.load(_at(source, row), at * size, dtype, lanes, exists), nothing)
                block.state = fold.add(block.state, (values,))
        with code.when(stop - start > tuning.BLOCK_STEPS * lanes):
            state = fold.carry(total.state, block.state)
            (settled,) = fold.settle(state)
            block.state = (select(settled == state[0], state[0], settled),)  # which keeps the sign of a zero
        code.store(_at(target, row, column), 0, fold.result(narrowed(fold, block.state, 1)))
    code.finish()
