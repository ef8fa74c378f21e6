"""A kernel's accesses on the axes that a nest sweeps, what their strides allow, and the launch that results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from fuseops.codegen.code import WORD
from fuseops.cuda.emit.nest import Nest, NestOperand, OperandKind, Stride, divider
from fuseops.cuda.emit.thread_code import INT32
from fuseops.cuda.schedule import tuning
from fuseops.fusion.kernel import Access, Kernel
from fuseops.fusion.program import ReduceStep
from fuseops.graph.layout import Layout, Shape
from fuseops.scalar.composite import Composite
from fuseops.scalar.value import DType


class Slots(NamedTuple):
    """What a kernel's code may assume of its slots."""

    numbers: Container[int] = ()
    residues: Mapping[int, int] = {}
    """Each address modulo the size of a wide access, where that is not 0."""


class Job(NamedTuple):
    """One launch. Its first parameters are the words of the slots at `places`, each plus an offset."""

    nest: Nest
    blocks: int
    places: tuple[tuple[int, int], ...]
    words: tuple[int, ...]


class Space(NamedTuple):
    """A kernel's iteration space: its loads and then its stores, on the axes that a nest sweeps.

    `row` is the length of a whole row, in a kernel that folds pieces of one.
    """

    body: Composite
    accesses: tuple[Access, ...]
    slots: Slots
    row: int = 0

    @classmethod
    def of_map(cls, kernel: Kernel, slots: Slots) -> Space:
        shape = kernel.shape or (1,)
        return cls(kernel.body, tuple(a._replace(window=a.window.broadcast(shape)) for a in kernel.accesses), slots)

    @classmethod
    def of_rows(cls, step: ReduceStep, slots: Slots, axis: int, beside: int | None) -> Space:
        """The axes are the pieces of `axis`, the others with `beside` last, and one piece."""
        kernel, partials = step.kernel, step.partials
        length = kernel.shape[axis]
        piece = step.piece or length
        order = [*sorted((each for each in range(len(kernel.shape)) if each != axis), key=lambda a: a == beside), axis]

        def pieces(index: int, access: Access) -> Access:
            (*shape, _), (*strides, stride), offset = access.window.transposed(order)
            jump, along = (stride, 0) if index in partials else (stride * step.piece, stride)
            window = Layout((-(-length // piece), *shape, piece), (jump, *strides, along), offset)
            return access._replace(window=window)

        accesses = itertools.starmap(pieces, enumerate(kernel.accesses))
        return cls(kernel.body, tuple(accesses), slots, length)

    @classmethod
    def of_series(cls, kernel: Kernel, slots: Slots) -> Space:
        """The axes are those of the series, with the one along which the most is adjacent last, and the rounds."""
        space = cls.of_map(kernel if len(kernel.shape) > 1 else kernel._replace(shape=(1, *kernel.shape)), slots)
        *series, rounds = range(len(space.shape))
        return space.reordered([*sorted(series, key=space.adjacent_bytes), rounds])

    @property
    def shape(self) -> Shape:
        return self.accesses[0].window.shape

    @property
    def integer(self) -> DType:
        """A grid may have twice the elements of the arrays, and offsets are not yet added to the window's own."""
        spans = (abs(end - a.window.offset) for a in self.accesses for end in a.window.span(a.dtype.itemsize))
        return INT32 if max(4 * math.prod(self.shape), *spans) < tuning.INDEX_LIMIT else WORD

    def reordered(self, axes: Sequence[int]) -> Space:
        return self._replace(accesses=tuple(a._replace(window=a.window.transposed(axes)) for a in self.accesses))

    def kind(self, access: Access) -> OperandKind:
        if access.address:
            return OperandKind.COUNT
        return OperandKind.NUMBER if access.slot in self.slots.numbers else OperandKind.MEMORY

    def _arrays(self) -> dict[int, Access]:
        return {
            number: access for number, access in enumerate(self.accesses) if self.kind(access) is OperandKind.MEMORY
        }

    def _adjacent(self, axis: int) -> dict[int, Access]:
        """The arrays that lie element after element along an axis. Of a fold, only those that its sweeps touch."""
        swept = {n: a for n, a in self._arrays().items() if not self.row or a.window.strides[-1]}
        return {n: a for n, a in swept.items() if a.window.strides[axis] == a.dtype.itemsize}

    def adjacent_bytes(self, axis: int) -> int:
        return sum(map(_bytes, self._adjacent(axis).values()))

    def swept_loads(self) -> list[Access]:
        """The arrays that are loaded anew along the last axis."""
        loads = (a for number, a in self._arrays().items() if number < len(self.body.inputs))
        return [load for load in loads if load.window.strides[-1]]

    def transposed(self, axis: int) -> list[int]:
        """The loads whose elements are nearer along `axis` than along the last, where they are not adjacent."""
        loads = {n: a for n, a in self._arrays().items() if n < len(self.body.inputs)}
        steps = {n: (abs(a.window.strides[axis]), abs(a.window.strides[-1])) for n, a in loads.items()}
        return [n for n, (near, far) in steps.items() if 0 < near <= tuning.WIDE_BYTES < far]

    def divides(self, axis: int, width: int) -> bool:
        """Whether every line along an axis is a whole number of chunks."""
        return self.shape[axis] % width == 0 and (axis < len(self.shape) - 1 or self.row % width == 0)

    def _phases(self, access: Access, axis: int, width: int) -> list[float]:
        """The first address and the strides off `axis`, in elements, modulo a chunk."""
        start, (_, strides, offset) = self.slots.residues.get(access.slot, 0), access.window
        moves = [stride for each, stride in enumerate(strides) if each != axis]
        return [move % (width * access.dtype.itemsize) / access.dtype.itemsize for move in (start + offset, *moves)]

    def _is_aligned(self, access: Access) -> bool:
        return not any(self._phases(access, -1, 1))

    def wide(self, axis: int, width: int, lead: int | None) -> list[int]:
        """The operands whose chunks are aligned, if those of the `lead` are."""
        phases = {n: self._phases(a, axis, width) for n, a in self._adjacent(axis).items() if self._is_aligned(a)}
        wanted = [0.0] * len(self.shape) if lead is None else phases.get(lead)
        return [number for number, own in phases.items() if width > 1 and own == wanted]

    def widest(self, axis: int, most: int, may_skew: bool) -> tuple[int, int | None]:
        """The widest chunk, and its lead, at which most of the traffic is wide, and every store that could be."""
        adjacent = self._adjacent(axis)
        stores = [number for number in adjacent if number >= len(self.body.inputs)]
        swept = sum(_bytes(a) for a in self._arrays().values() if a.window.strides[axis] and a.window.strides[-1])
        width = min(most, tuning.WIDE_BYTES // max((a.dtype.itemsize for a in adjacent.values()), default=1))
        leads: list[int | None] = [None]
        if adjacent and may_skew and self.shape[axis] >= tuning.SKEWED_ROW:
            leads.append(max(stores or adjacent, key=lambda number: _bytes(adjacent[number])))
        while width > 1:
            for lead in leads:
                wide = self.wide(axis, width, lead)
                if wide and set(stores) <= set(wide) and 2 * sum(_bytes(adjacent[n]) for n in wide) >= swept:
                    return width, lead
            width //= 2
        return 1, None

    def operands(self, wide: Container[int] = (), staged: Container[int] = ()) -> tuple[NestOperand, ...]:
        def operand(number: int, access: Access) -> NestOperand:
            kind, dtype = self.kind(access), access.dtype
            is_memory = kind is OperandKind.MEMORY
            kinds = {0: Stride.ZERO, dtype.itemsize: Stride.UNIT if is_memory else Stride.OTHER}
            strides = tuple(kinds.get(stride, Stride.OTHER) for stride in access.window.strides)
            return NestOperand(
                kind, dtype, strides, is_memory and self._is_aligned(access), number in wide, number in staged
            )

        return tuple(operand(number, access) for number, access in enumerate(self.accesses))

    def job(self, nest: Nest, grid: Shape, blocks: int) -> Job:
        """`grid` is the shape into which the nest unravels a thread's position."""
        pairs = zip(self.accesses, nest.operands, strict=True)
        kinds = (pair for access, operand in pairs for pair in zip(access.window.strides, operand.strides, strict=True))
        strides = [stride for stride, kind in kinds if kind is Stride.OTHER]
        limits = [*self.shape, self.row] if nest.folds else self.shape
        dividers = [word for count in grid[1:] for word in divider(count)]
        places = tuple((access.slot, access.window.offset) for access in self.accesses)
        return Job(nest, blocks, places, (*strides, *limits, *dividers))


def _bytes(access: Access) -> int:
    return access.window.reach * access.dtype.itemsize
