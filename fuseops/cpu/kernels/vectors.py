"""The intrinsics that the hand-written kernels call.

A kernel works on `WAYS` registers at once, so that their chains of arithmetic overlap. Each reads its own span of
memory. The spans make a *band*, which is `WAYS` short rows side by side, or one long row dealt out a vector at a time.
A *statistic*, such as the rows' maxima, is one register with a lane for each span: a long row's fills them all.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numpy.typing import DTypeLike

from fuseops.codegen.code import WORD, Code
from fuseops.codegen.njit import Intrinsic
from fuseops.codegen.operands import Spans, Vector
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime.records import fetch
from fuseops.scalar import math
from fuseops.scalar.flow import Variables, either
from fuseops.scalar.math.exponential import exp_without_overflow
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.value import Value, larger, select, smaller

WAYS = 4
"""Two leave the arithmetic units idle, and eight spill registers. Either takes up to a third longer."""
LONG_ROW_BYTES = 8 << 10
"""A longer row is a band by itself, since several would leave the nearest caches between sweeps."""

_INT32 = ir.IntType(32)


def _code(value: Value) -> Code:
    assert isinstance(value.emitter, Code)
    return value.emitter


def _lanes(like: Value | Spans) -> int:
    emitter = like.emitter if isinstance(like, Value) else like.addresses[0].emitter
    return emitter.machine.vector_bytes // like.dtype.itemsize


def _is_long(columns: Value, like: Value) -> Value:
    return columns * like.dtype.itemsize > LONG_ROW_BYTES


def _is_one_row(spans: Spans) -> Value:
    return spans.lengths[0] != spans.lengths[-1]


@Intrinsic
def height(columns: Value, like: Value) -> Value:
    """The rows in a band, for elements of the dtype of `like`."""
    return select(_is_long(columns, like), columns.constant(1), WAYS)


def _band(address: Value, stride: Value, rows: Value, columns: Value, like: Value, is_long: Value) -> Spans:
    """If there are too few `rows`, the last is repeated. It is then computed and stored twice, with the same bits."""
    skips = [select(is_long, columns.constant(way * _lanes(like)), 0) for way in range(WAYS)]
    starts = [address + smaller(rows - 1, way) * stride + skip * like.dtype.itemsize for way, skip in enumerate(skips)]
    return Spans(like.dtype, starts, [columns - skip for skip in skips])


@Intrinsic
def band(cursors: Value, operand: Value, first: Value, rows: Value, columns: Value, like: Value) -> Spans:
    """So many `rows` of an operand, from row `first`."""
    address, stride, _ = fetch(_code(cursors), Cursor, cursors, operand)
    return _band(address + first * stride, stride, rows, columns, like, _is_long(columns, like))


@Intrinsic
def scratch_band(address: Value, rows: Value, columns: Value, like: Value) -> Spans:
    """A band in scratch memory, where each row starts a cache line."""
    return _band(address, columns * like.dtype.itemsize + 63 & -64, rows, columns, like, _is_long(columns, like))


@Intrinsic
def row_starts(cursors: Value, operand: Value, first: Value, rows: Value, like: Value) -> Spans:
    """The first element of each row of a band, for `gather` and `scatter`."""
    address, stride, _ = fetch(_code(cursors), Cursor, cursors, operand)
    return _band(address + first * stride, stride, rows, rows.constant(1), like, rows.emitter.constant(False, bool))


@Intrinsic
def band_bytes(cursors: Value, operand: Value, rows: Value) -> Value:
    """How far the next band of an operand is."""
    return fetch(_code(cursors), Cursor, cursors, operand).row_stride * rows


@Intrinsic
def length(spans: Spans) -> Value:
    return spans.lengths[0]


@Intrinsic
def step(spans: Spans) -> Value:
    """How many columns one `load` takes."""
    return select(_is_one_row(spans), spans.lengths[0].constant(WAYS * _lanes(spans)), _lanes(spans))


def _heads(aligned: Spans) -> list[Value]:
    size = aligned.addresses[0].emitter.machine.vector_bytes
    return [(-address & size - 1) // aligned.dtype.itemsize for address in aligned.addresses]


@Intrinsic
def can_align(spans: Spans) -> Value:
    """Whether the elements are aligned, without which no vector of them is."""
    return functools.reduce(operator.or_, spans.addresses) & spans.dtype.itemsize - 1 == 0


@Intrinsic
def head(spans: Spans, aligned: Spans) -> Spans:
    """The columns that come before each row of `aligned` reaches a vector's boundary."""
    first, *others = map(smaller, spans.lengths, _heads(aligned))
    return spans._replace(lengths=[first, *(select(_is_one_row(spans), 0, count) for count in others)])


@Intrinsic
def tail(spans: Spans, aligned: Spans) -> Spans:
    """The other columns."""
    heads = _heads(aligned)
    addresses = [address + count * spans.dtype.itemsize for address, count in zip(spans.addresses, heads, strict=True)]
    return Spans(spans.dtype, addresses, list(map(operator.sub, spans.lengths, heads)))


def _branch_on_end(spans: Spans, j: Value) -> Any:
    """The blocks for vectors that are all whole, and for those that are not."""
    return _code(j).branch(j + _lanes(spans) <= functools.reduce(smaller, spans.lengths))


def _masks(spans: Spans, j: Value) -> list[Value]:
    return [_code(j).first_lanes(count - j, _lanes(spans), spans.dtype.itemsize) for count in spans.lengths]


@Intrinsic
def load(spans: Spans, j: Value, fill: Value) -> Vector:
    """A vector from index `j` of each span, with `fill` past its end."""
    code, count, offset = _code(j), _lanes(spans), j * spans.dtype.itemsize
    filling = fill.astype(spans.dtype).splat(count)
    loaded = Variables((filling,) * WAYS)
    with _branch_on_end(spans, j) as (whole, part):
        with whole:
            loaded.state = tuple(code.load(address, offset, spans.dtype, count) for address in spans.addresses)
        with part:
            pairs = zip(spans.addresses, _masks(spans, j), strict=True)
            loaded.state = tuple(select(m, code.load(a, offset, spans.dtype, count, m), filling) for a, m in pairs)
    return list(loaded.state)


def _store(streams: bool, spans: Spans, j: Value, vector: Vector) -> None:
    code, offset = _code(j), j * spans.dtype.itemsize
    with _branch_on_end(spans, j) as (whole, part):
        with whole:
            for address, value in zip(spans.addresses, vector, strict=True):
                (code.stream if streams else code.store)(address, offset, value)
        with part:
            for address, value, mask in zip(spans.addresses, vector, _masks(spans, j), strict=True):
                code.store(address, offset, value, mask)


store = Intrinsic(functools.partial(_store, False))
stream = Intrinsic(functools.partial(_store, True))
"""`store`, past the caches. The spans must be aligned, as those of `tail` are."""


@Intrinsic
def prefetch(spans: Spans, j: Value, ahead: Value) -> None:
    """Ask for what is `ahead` bytes past index `j` to be brought into the second-level cache."""
    code = _code(j)
    for address in spans.addresses:
        pointer = code.pointer(address + ahead, ir.IntType(8), j * spans.dtype.itemsize)
        code.call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))


def _elements(starts: Spans, columns: Vector | Value) -> list[Value]:
    each = [columns if isinstance(columns, Value) else columns[0].shuffle([way]) for way in range(WAYS)]
    return [address + column * starts.dtype.itemsize for address, column in zip(starts.addresses, each, strict=True)]


@Intrinsic
def gather(starts: Spans, columns: Vector | Value) -> Vector:
    """The statistic of one element from each row."""
    code = _code(starts.addresses[0])
    found = code.constant(0, starts.dtype).splat(WAYS)
    for way, address in enumerate(_elements(starts, columns)):
        found = found.like(code.builder.insert_element(found.ir, code.load(address, 0, starts.dtype).ir, _INT32(way)))
    return [found]


@Intrinsic
def scatter(starts: Spans, columns: Vector | Value, statistic: Vector) -> None:
    for way, address in enumerate(_elements(starts, columns)):
        _code(address).store(address, 0, statistic[0].shuffle([way]).astype(starts.dtype))


def _index_dtype(spans: Spans) -> DTypeLike:
    return f"i{spans.dtype.itemsize}"


@Intrinsic
def full(spans: Spans, number: Value) -> Vector:
    """A Vector like those that are loaded from these spans."""
    return [number.astype(spans.dtype).splat(_lanes(spans))] * WAYS


@Intrinsic
def zeros(spans: Spans) -> Vector:
    """A statistic of zeros."""
    return [spans.addresses[0].emitter.constant(0, spans.dtype).splat(WAYS)]


@Intrinsic
def first_columns(spans: Spans) -> Vector:
    """The column that each lane loads at index 0, as integers that are as wide as the elements."""
    ramp = spans.addresses[0].emitter.vector(range(_lanes(spans)), _index_dtype(spans))
    return [ramp + (spans.lengths[0] - count).astype(ramp.dtype) for count in spans.lengths]


@Intrinsic
def as_words(vector: Vector) -> Vector:
    return [register.astype(WORD) for register in vector]


@Intrinsic
def spread(statistic: Vector) -> Vector:
    """A Vector whose registers are each full of one lane of the statistic."""
    return [statistic[0].shuffle([way] * _lanes(statistic[0])) for way in range(WAYS)]


@Intrinsic
def any_row(statistic: Vector) -> Value:
    """Whether a comparison of statistics holds for some row."""
    return functools.reduce(operator.or_, (statistic[0].shuffle([way]) for way in range(WAYS)))


def _joined(vector: Vector) -> Value:
    while len(vector) > 1:
        vector = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(vector[::2], vector[1::2], strict=True)]
    return vector[0]


def _fold(operation: Callable[[Value, Value], Value], spans: Spans, vector: Vector) -> Vector:
    """The statistic of each row's lanes. Registers are folded in pairs, which share their shuffles."""

    def halve(a: Value, b: Value, width: int) -> Value:
        """`a` and `b` hold groups of `width` lanes. This has all those groups, each at half the width."""
        low = [lane for lane in range(a.lanes if b is a else 2 * a.lanes) if lane % width < width // 2]
        return operation(a.shuffle(low, b), a.shuffle([lane + width // 2 for lane in low], b))

    def across(each: Value) -> Value:
        for distance in (1 << bit for bit in range(WAYS.bit_length() - 1)):
            each = operation(*(each.shuffle([way & ~distance | bit for way in range(WAYS)]) for bit in (0, distance)))
        return each

    width = vector[0].lanes
    while width > 1:
        pairs = zip(vector[::2], vector[1::2] or vector, strict=True)
        vector, width = [halve(a, b, width) for a, b in pairs], width // 2
    folded = _joined(vector)  # there may have been more registers than lanes
    return [either(_is_one_row(spans), lambda: across(folded), lambda: folded)]


row_max, row_min, row_sum = (Intrinsic(functools.partial(_fold, each)) for each in (larger, smaller, operator.add))


def _elementwise(operation: Callable[..., Value], *operands: Vector | Value) -> Vector:
    """A number stands for a Vector like the last one among the operands."""
    like = next(each for each in reversed(operands) if isinstance(each, list))
    vectors = (x if isinstance(x, list) else [x.astype(like[0].dtype)] * len(like) for x in operands)
    return [operation(*each) for each in zip(*vectors, strict=True)]


@Intrinsic
def exp(vector: Vector) -> Vector:
    """It must not overflow. The registers are joined, so that their instructions alternate."""
    lanes, wide = vector[0].lanes, exp_without_overflow(_joined(vector))
    return [wide.shuffle(range(start, start + lanes)) for start in range(0, wide.lanes, lanes)]


log, times, maximum, minimum, where = (
    Intrinsic(functools.partial(_elementwise, each)) for each in (math.log, TIMES.lower, larger, smaller, select)
)
