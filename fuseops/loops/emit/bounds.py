"""Checks a loop's indices for a whole stretch of rounds, by interval arithmetic.

The rounds of a stretch that passes run with no checks of their own, which lets LLVM put them in vectors.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Mapping
from typing import NamedTuple

from fuseops.loops.emit.python import sequences
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import INT, Compound, Item, Number, View, parts_of
from fuseops.loops.front.subscripts import Counted, indices_of
from fuseops.scalar.value import Value, larger, smaller

MAX_FACTOR = 1 << 31
"""No sum or product of two numbers below this overflows."""


class Proof(NamedTuple):
    subscripts: frozenset[ast.Subscript]
    holds: Value
    """Whether none of them overflows, is negative or is out of bounds, in any round of the stretch."""


class _Interval(NamedTuple):
    low: Value
    high: Value


def prove(
    site: Site, loop: Counted, registers: Mapping[str, Item], source: Item, first: Value, last: Value
) -> Proof | None:
    """For the rounds from `first` to `last` of a loop that goes through `source`."""
    if not _counts(source, loop.is_paired):
        return None
    if type(source) is Compound and source.maker is enumerate:
        ends = [start + each for start in parts_of(source.parts[1], Value) for each in (first, last)]
    else:
        ends = [*parts_of(tuple(sequences.item_at(site, source, each) for each in (first, last)), Value)]
    conditions, counter = list[Value](), _Interval(smaller(*ends), larger(*ends))

    def opened(node: ast.expr) -> Item | None:
        return site.open(registers[node.id]) if isinstance(node, ast.Name) and node.id in registers else None

    def is_typed(node: ast.expr) -> bool:
        names = [each for each in ast.walk(node) if isinstance(each, ast.Name) and each.id != loop.counter]
        return all(type(item) is Number and item.value.dtype == INT for item in map(opened, names))

    def interval(node: ast.expr) -> _Interval:
        match node:
            case ast.Name(loop.counter):
                return counter
            case ast.Constant(int() as constant):
                return _Interval(site.code.word(constant), site.code.word(constant))
            case ast.BinOp(left, op, right):
                a, b = interval(left), interval(right)
                conditions.extend((each.low > -MAX_FACTOR) & (each.high < MAX_FACTOR) for each in (a, b))
                return _combined(op, a, b)
        number = opened(node)
        assert type(number) is Number
        return _Interval(number.value, number.value)

    proved = set()
    for subscript in loop.subscripts:
        view, indices = opened(subscript.value), indices_of(subscript)
        if type(view) is View and len(indices) <= len(view.shape) and all(map(is_typed, indices)):
            for (low, high), extent in zip(map(interval, indices), view.shape, strict=False):
                conditions.append((low >= 0) & (high < extent))
            proved.add(subscript)
    return Proof(frozenset(proved), functools.reduce(operator.and_, conditions)) if conditions else None


def _counts(source: Item, is_paired: bool) -> bool:
    """Whether the counter goes steadily up or down."""
    if type(source) is not Compound:
        return False
    if source.maker is reversed:
        return not is_paired and _counts(source.parts[0], is_paired)
    return source.maker is (enumerate if is_paired else range)


def _combined(op: ast.operator, a: _Interval, b: _Interval) -> _Interval:
    if isinstance(op, ast.Add):
        return _Interval(a.low + b.low, a.high + b.high)
    if isinstance(op, ast.Sub):
        return _Interval(a.low - b.high, a.high - b.low)
    corners = [x * y for x in a for y in b]
    return _Interval(functools.reduce(smaller, corners), functools.reduce(larger, corners))
