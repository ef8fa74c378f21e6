"""Cuts a long running total, such as a `cumsum`, into pieces that threads take side by side.

A thread folds each piece. Their totals are scanned in pieces too, level by level. Then each piece is scanned again, and
an element's result is `top + (... + (lowest + own))`: the total of its own piece so far, joined to what precedes that
piece at each level. Every level's totals are made by the very additions that give these terms. So, unlike a tree's,
the sums of numbers that are not negative never fall, and a zero changes nothing, as `searchsorted` on them requires.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from fuseops.cuda.schedule import tuning
from fuseops.fusion.kernel import Access, Kernel
from fuseops.fusion.program import KernelStep, MapStep, RecurrenceStep
from fuseops.fusion.split import Temporaries
from fuseops.graph.layout import Layout, Shape
from fuseops.scalar.composite import Composite, CompositeBuilder, Step
from fuseops.scalar.op import Constant
from fuseops.scalar.reduction import PROD, REDUCTIONS, Reduction
from fuseops.scalar.table import CAST

_REDUCTIONS = {reduction.pairwise: reduction for reduction in REDUCTIONS.values()}


class _Total(NamedTuple):
    """A recurrence in which the body's value at `position` joins its one carry to a term that does not depend on it."""

    kernel: Kernel
    load: int
    store: int
    position: int
    reduction: Reduction


def in_pieces(step: KernelStep, temporaries: Temporaries) -> Sequence[KernelStep]:
    """The steps that do the work of one. Their number and their order of folding depend on the shape alone."""
    total = _long_total(step)
    return _Pieces(total, temporaries).steps() if total else [step]


def _long_total(step: KernelStep) -> _Total | None:
    if not (isinstance(step, RecurrenceStep) and step.may_reorder and len(step.carries) == 1):
        return None
    (*series, rounds), body, (load, store) = step.kernel.shape, step.kernel.body, step.carries[0]
    if rounds < tuning.SPLIT_ROUNDS or math.prod(series) >= tuning.ENOUGH_SERIES:
        return None
    position = body.outputs[store]
    uses_carry = [load in body.beneath([each]) for each in body.operands(position) if each != load]
    if len(body.operands(position)) != 2 or uses_carry != [False] or body.step(position).op not in _REDUCTIONS:
        return None
    reduction = _REDUCTIONS[body.step(position).op]
    if reduction is PROD and body.dtypes[position].kind not in "biu":  # a piece could overflow after a zero
        return None
    return _Total(step.kernel, load, store, position, reduction)


class _Pieces:
    """The steps of one total. The last piece may be short, and always has a launch of its own."""

    def __init__(self, total: _Total, temporaries: Temporaries) -> None:
        self._total, self._temporaries = total, temporaries
        self._op, self._dtype = total.reduction.pairwise, total.kernel.body.dtypes[total.position]
        self._series, self._rounds = total.kernel.shape[:-1], total.kernel.shape[-1]
        self._whole = (self._rounds - 1) // tuning.PIECE_ROUNDS
        self._grid: Shape = (self._whole + 1,)
        """The pieces, with an axis for each level, the top first. Nothing depends on those beyond the last."""
        while self._grid[0] > tuning.TOP_ROUNDS:
            self._grid = (-(-self._grid[0] // tuning.PIECE_ROUNDS), tuning.PIECE_ROUNDS, *self._grid[1:])
        self._identity = self._buffer((1,))

    def _buffer(self, shape: Shape) -> Access:
        layout = Layout.dense(shape, self._dtype.itemsize)
        return Access(self._temporaries.take(self._dtype, layout), self._dtype, layout)

    def steps(self) -> list[KernelStep]:
        kernel, load, store, position, _ = self._total
        levels = [self._buffer((*self._series, *self._grid[: depth + 1])) for depth in range(len(self._grid))]
        spread = [*(self._buffer(levels[-1].window.shape) for _ in levels[:-1]), levels[-1]]
        totals, *offsets = (self._by_piece(each) for each in (levels[-1], *spread))
        pieces = self._part(0, self._whole, tuning.PIECE_ROUNDS)
        sums = pieces.extract([(position, _repeated(totals, pieces.shape))])
        carry = sums.loads.index(pieces.loads[load])
        loads = tuple(self._start(sums.shape) if number == carry else x for number, x in enumerate(sums.loads))
        steps: list[KernelStep] = [self._fill(), RecurrenceStep(sums._replace(loads=loads), ((carry, 0),))]
        for depth in reversed(range(len(levels))):
            steps.append(self._exclusive(levels[depth], levels[depth - 1] if depth else kernel.stores[store]))
        if levels[1:]:
            steps.append(self._spread(levels[:-1], spread[:-1]))
        done = self._whole * tuning.PIECE_ROUNDS
        last = [each.moved(each.slot, self._whole * self._dtype.itemsize) for each in offsets]
        return [
            *steps,
            self._finish(pieces, offsets, is_last=False),
            self._finish(self._part(done, 1, self._rounds - done), last, is_last=True),
        ]

    def _by_piece(self, level: Access) -> Access:
        """A buffer with the shape of the grid, as one axis of pieces."""
        return level._replace(window=Layout.dense((*self._series, math.prod(self._grid)), self._dtype.itemsize))

    def _part(self, first: int, count: int, rounds: int) -> Kernel:
        """The kernel on some pieces, from a round on."""

        def cut(access: Access) -> Access:
            _, (*strides, stride), offset = access.window
            return access._replace(window=Layout(shape, (*strides, stride * rounds, stride), offset + first * stride))

        kernel, shape = self._total.kernel, (*self._series, count, rounds)
        return kernel._replace(shape=shape, loads=tuple(map(cut, kernel.loads)), stores=tuple(map(cut, kernel.stores)))

    def _start(self, shape: Shape) -> Access:
        return self._identity._replace(window=Layout(shape, (0,) * len(shape)))

    def _fill(self) -> MapStep:
        dtype, reduction = self._dtype, self._total.reduction
        body = Composite([], [Step(CAST, (Constant.of(reduction.neutral(dtype), dtype),), dtype)], [0])
        return MapStep(Kernel((1,), body, (), (self._identity,)))

    def _exclusive(self, level: Access, above: Access) -> RecurrenceStep:
        """Replaces each total by that of those before it. The top level begins with the scan's own carry."""
        shape, dtype = level.window.shape, self._dtype
        is_top = len(shape) == len(self._series) + 1
        above = above._replace(window=above.window._replace(shape=shape)) if is_top else _repeated(above, shape)
        body = Composite([dtype, dtype], [Step(self._op, (0, 1), dtype)], [2, 0])
        loads = (above if is_top else self._start(shape), level)
        return RecurrenceStep(Kernel(shape, body, loads, (above, level), inner=1), ((0, 0),))

    def _spread(self, levels: list[Access], spread: list[Access]) -> MapStep:
        """Repeats each upper level's values for all the pieces beneath them."""
        shape = spread[0].window.shape
        body = Composite([self._dtype] * len(levels), [], range(len(levels)))
        return MapStep(Kernel(shape, body, tuple(_repeated(each, shape) for each in levels), tuple(spread)))

    def _finish(self, part: Kernel, offsets: list[Access], is_last: bool) -> RecurrenceStep:
        """The body, with one more carry for a piece's own total. The old one is that, joined to the offsets."""
        _, load, store, position, _ = self._total
        body, builder = part.body, CompositeBuilder()
        refs = {number: builder.input(dtype) for number, dtype in enumerate(body.inputs)}
        *terms, before = (builder.input(self._dtype) for _ in range(len(offsets) + 1))

        def joined(own: int) -> int:
            return functools.reduce(lambda a, b: builder.step(self._op, (b, a), self._dtype), reversed(terms), own)

        refs[load], after = joined(before), before
        for at, (op, args, dtype) in enumerate(body.steps, len(body.inputs)):
            given = refs | {load: before} if at == position else refs
            refs[at] = builder.step(op, [arg if isinstance(arg, Constant) else given[arg] for arg in args], dtype)
            if at == position:
                after, refs[at] = refs[at], joined(refs[at])
        kept = [number for number in range(len(part.stores)) if is_last or number != store]
        offsets = [_repeated(each, part.shape) for each in offsets]
        whole = Kernel(
            part.shape,
            builder.finish([*(refs[body.outputs[number]] for number in kept), after]),
            loads=(*part.loads, *offsets, self._start(part.shape)),
            stores=(*(part.stores[number] for number in kept), offsets[-1]),  # which only this thread has read
            inner=1,
        )
        return RecurrenceStep(whole, ((before, len(kept)), *([(load, store)] if is_last else [])))


def _repeated(access: Access, shape: Shape) -> Access:
    """A window on the first axes of a shape, which stays the same along the rest."""
    _, strides, offset = access.window
    return access._replace(window=Layout(shape, strides + (0,) * (len(shape) - len(strides)), offset))
