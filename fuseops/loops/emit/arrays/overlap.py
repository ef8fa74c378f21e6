"""Whether two views may share memory, as a test at run time."""

from __future__ import annotations

import functools
import operator

from fuseops.codegen.code import Code
from fuseops.loops.emit.arrays.terms import reads
from fuseops.loops.emit.arrays.views import is_one
from fuseops.loops.emit.outlines import Numbering
from fuseops.loops.emit.values import Item, View
from fuseops.scalar.flow import either
from fuseops.scalar.value import BOOL, Value, larger, select, smaller


def is_hazard(code: Code, target: View, item: Item) -> Value | bool:
    """Whether storing an item could change an element that is still to be read. False if it surely could not."""
    numbering, hazards = Numbering(), []
    for (view, moves), form in {(numbering.of(x), bool(axes)): x for x, axes in reads(item)}.items():
        if type(form.owner) is type(target.owner) and (moves or view != numbering.of(target)):
            meets = may_overlap(code, target, form)
            hazards.append(meets if moves else meets & ~is_in_step(code, target, form))
    return functools.reduce(operator.or_, hazards) if hazards else False


def is_in_step(code: Code, target: View, view: View) -> Value:
    """Whether each element of the target is computed from itself."""
    if view.dtype != target.dtype or list(map(is_one, view.shape)) != list(map(is_one, target.shape)):
        return code.constant(False, BOOL)
    pairs = zip(target.shape, target.strides, view.strides, strict=True)
    alike = [code.word(mine) == theirs for extent, mine, theirs in pairs if not is_one(extent)]
    return functools.reduce(operator.and_, alike, view.data == target.data)


def may_overlap(code: Code, target: View, view: View) -> Value:
    (low, high), (other_low, other_high) = span(code, target), span(code, view)
    meets = (low < other_high) & (other_low < high)
    if len(target.shape) == 1 and type(target.strides[0]) is int:
        return meets
    return either(meets, lambda: _share_columns(code, target, view), lambda: meets)


def _share_columns(code: Code, target: View, view: View) -> Value:
    """False if their addresses differ modulo the length of the target's rows, as for a block and a column beside it."""
    period = larger(abs(code.word(target.strides[0])), 1)
    (low, high), (other_low, other_high) = span(code, target, period), span(code, view, period)
    gap = (other_low - low) % period
    gap = select(gap < 0, gap + period, gap)
    return (gap < high - low) | (gap + (other_high - other_low) > period)


def span(code: Code, view: View, period: Value | None = None) -> tuple[Value, Value]:
    """The lowest address and the end, leaving out the axes whose steps are a `period` long."""
    low, high = view.data, view.data + view.dtype.itemsize
    for extent, stride in zip(view.shape, view.strides, strict=True):
        if not is_one(extent):
            move = code.word(stride) * (extent - 1)
            move = move if period is None else select(abs(code.word(stride)) == period, 0, move)
            is_forwards = type(stride) is int and stride > 0
            low, high = (low, high + move) if is_forwards else (low + smaller(move, 0), high + larger(move, 0))
    return low, high
