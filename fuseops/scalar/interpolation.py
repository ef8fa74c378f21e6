"""The op of `np.interp`. Like NumPy, it first looks where the previous queries were, so sorted ones need no search."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from fuseops.scalar.flow import Variable, Variables, either, repeat
from fuseops.scalar.memory import in_kernels_only, load
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import Value, intrinsic, larger, select, smaller

NEAR = 8
"""Segments, for as many queries. Their entries fit in registers, so they need no gather."""
WIDE = 64
"""Segments. A search of so many takes three gathers, and serves queries that are a few knots apart."""
PROBES = 8
"""The blocks that a search first chooses among. Comparing with their first knots costs about as much as one gather."""

_FLOAT = np.dtype(np.float64)


class _Table:
    """The knots and their values. A segment is numbered as its first knot is, and those at the ends are endless."""

    def __init__(self, knots: Value, knot_stride: Value, values: Value, value_stride: Value, count: Value) -> None:
        self._columns, self.segments = ((knots, knot_stride), (values, value_stride)), count - 1

    def knot(self, index: Value) -> Value:
        start, stride = self._columns[0]
        return load(start, index * stride, _FLOAT)

    def entries(self, index: Value) -> tuple[Value, ...]:
        """A segment's two knots and their two values."""
        return tuple(load(start, at * stride, _FLOAT) for start, stride in self._columns for at in (index, index + 1))

    def window(self, hint: Value, count: int, x: Value) -> tuple[Value, Value]:
        """The first of `count` segments from a hint on, as the queries run; and the lanes that are outside them."""
        is_falling = x.shuffle([x.lanes - 1]) < x.shuffle([0])
        first = smaller(select(is_falling, larger(hint - (count - 1), 0), hint), self.segments - count)
        is_before = (first > 0) & ~(x >= self.knot(first)) & (x == x)
        return first, is_before | ((first + count < self.segments) & (x >= self.knot(first + count)))

    def searched(self, first: Value, count: Value, x: Value) -> Value:
        """Each lane's segment, among some. The first probes are the same for all lanes, so they need no gather."""
        low, rest = Variable(first.splat(x.lanes)), Variable((count + (PROBES - 1)) // PROBES)

        def probe(index: Value) -> None:
            low.value = select(x >= self.knot(index), index, low.value)

        for block in range(1, PROBES):
            probe(first + smaller(block * rest.value, count - rest.value))
        with repeat(x.emitter, lambda: rest.value > 1):
            probe(low.value + (half := rest.value >> 1))
            rest.value -= half
        return low.value

    def nearby(self, first: Value) -> list[Value]:
        """The entries of NEAR segments, each in a vector."""
        rows = zip(*(self.entries(first + step) for step in range(NEAR)), strict=True)
        return list(map(_vector, rows))


def _vector(lanes: Sequence[Value]) -> Value:
    vector = lanes[0].splat(len(lanes))
    for index, lane in enumerate(lanes):
        vector = lane.like(lane.emitter.builder.insert_element(vector.ir, lane.ir, ir.IntType(32)(index)))
    return vector


def _permuted(vector: Value, index: Value) -> Value:
    """`vector[index]`. LLVM makes one instruction of this where the processor has it."""
    builder = vector.emitter.builder
    return _vector([vector.like(builder.extract_element(vector.ir, index.shuffle([i]).ir)) for i in range(index.lanes)])


def _picked(nearby: list[Value], x: Value) -> list[Value]:
    """The entries of each lane's segment, by a binary search within registers."""
    index = x.emitter.constant(0, np.int64).splat(x.lanes)
    for shift in reversed(range(NEAR.bit_length() - 1)):
        index = select(x >= _permuted(nearby[0], index | 1 << shift), index | 1 << shift, index)
    return [_permuted(each, index) for each in nearby]


def _count(mask: Value) -> Value:
    """How many of NEAR lanes are true."""
    bits = Value(mask.emitter, mask.emitter.builder.bitcast(mask.ir, ir.IntType(NEAR)), np.dtype(f"u{NEAR // 8}"))
    return intrinsic("ctpop", bits).astype(np.int64)


def _joined(*parts: Value) -> Value:
    if len(parts) == 1:
        return parts[0]
    low, high = _joined(*parts[: len(parts) // 2]), _joined(*parts[len(parts) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


def _entries(table: _Table, x: Value) -> tuple[Value, ...]:
    """Those of each lane's segment. The ways to find it are branches, so a full search waits for no earlier vector."""
    zero, builder = table.segments.constant(0), x.emitter.builder
    if x.lanes == 1:
        return table.entries(table.searched(zero, table.segments, x))
    latest, found = Variable(zero, lasts=True), Variables((x,) * 4)
    is_found = Variable(x.emitter.constant(False, bool))
    with builder.if_then((table.segments >= NEAR).ir):
        parts = [x.shuffle(range(start, min(start + NEAR, x.lanes))) for start in range(0, x.lanes, NEAR)]
        hint, windows, strays = latest.value, [], []
        for part in parts:
            first, outside = table.window(hint, NEAR, part)
            windows.append(table.nearby(first))
            hint = first + _count(windows[-1][1] <= part.shuffle([part.lanes - 1]))  # sooner known than its search
            strays.append(outside)
        with builder.if_then((~functools.reduce(operator.or_, strays).any()).ir):
            found.state = tuple(map(_joined, *map(_picked, windows, parts)))
            latest.value, is_found.value = hint, x.emitter.constant(True, bool)
    with builder.if_then((~is_found.value).ir):
        is_long, anywhere = table.segments > WIDE, functools.partial(table.searched, zero, table.segments, x)
        is_close = either(is_long, lambda: ~table.window(latest.value, WIDE, x)[1].any(), lambda: is_long)
        wide = zero.constant(WIDE)
        index = either(is_close, lambda: table.searched(table.window(latest.value, WIDE, x)[0], wide, x), anywhere)
        found.state, latest.value = table.entries(index), index.shuffle([x.lanes - 1])
    return found.state


def _interpolate(x: Value, *columns: Value) -> Value:
    """NumPy's formula, and its answers where that gives NaN. From the last knot on, it is the last value."""
    table = _Table(*(each.shuffle([0]) if each.lanes > 1 else each for each in map(Value.unsplat, columns)))
    x0, x1, y0, y1 = _entries(table, x)
    slope = (y1 - y0) / (x1 - x0)
    line = slope * (x - x0) + y0
    y = select(line == line, line, slope * (x - x1) + y1)
    return select(x >= x1, y1, select((x == x0) | ((y != y) & (y0 == y1)), y0, y))


INTERPOLATE = ScalarOp("interpolate", in_kernels_only, _interpolate, 150)
"""Takes the query, the address and the stride of the knots and then of the values, and their number, at least 2."""
