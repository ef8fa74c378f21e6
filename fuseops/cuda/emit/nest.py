"""What the GPU's loop nests share: all that decides a kernel's code, and how a thread loads, computes and stores.

A thread works in *chunks*: a few elements in a line, which an aligned operand loads or stores in one instruction.
Where a chunk falls outside the arrays, the thread computes elements that are inside, and stores nothing. So threads
do not diverge, and an address that a body computes is always that of a real element.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from fuseops.codegen.code import WORD
from fuseops.codegen.folds import Values
from fuseops.cuda.emit.thread_code import INT32, ThreadCode
from fuseops.scalar.composite import Composite
from fuseops.scalar.flow import Variable
from fuseops.scalar.memory import from_memory
from fuseops.scalar.value import BOOL, DType, Value, select

Index: TypeAlias = list[Value]


class Walk(Enum):
    """How a nest assigns elements to threads. The value is what `explain` says."""

    MAP = "a map"
    TILED = "a map through shared memory"
    ALONG = "threads along each row"
    ACROSS = "threads across the rows"
    SCAN = "a thread for each series"


class OperandKind(Enum):
    """What an operand's word holds: an address to load from, the value's bits, or the start of a count."""

    MEMORY = auto()
    NUMBER = auto()
    COUNT = auto()


class Stride(Enum):
    """What the code knows of a stride: it is 0, the size of an element, or a parameter of the kernel."""

    ZERO = auto()
    UNIT = auto()
    OTHER = auto()


class NestOperand(NamedTuple):
    """What a kernel's code assumes of one of its loads or stores."""

    kind: OperandKind
    dtype: DType
    strides: tuple[Stride, ...]
    aligned: bool  # whether each element is
    wide: bool  # whether each whole chunk is one aligned access
    staged: bool  # whether it is transposed in shared memory


class Nest(NamedTuple):
    """All that decides a kernel's code.

    Its parameters are words: one for each operand, the OTHER strides, the `limits`, and the dividers.
    """

    walk: Walk
    body: Composite
    operands: tuple[NestOperand, ...]
    integer: DType
    """The type of indices and offsets."""
    threads: int
    width: int
    """Elements in a chunk."""
    batch: int
    """Chunks that a thread loads before it computes any."""
    group: int = 1
    """Threads that share a row, or the side of a tile."""
    held: int = 0
    """A thread's chunks of a row, if it keeps them all in registers. Otherwise it loops, once for each sweep."""
    ragged: bool = False
    """Whether a chunk may be partly outside the arrays."""
    lead: int | None = None
    """The operand whose address decides where a line's chunks start, if they do not start at its first element."""
    carries: tuple[tuple[int, int], ...] = ()
    """In a scan, the load and the store of each carry."""

    @property
    def rank(self) -> int:
        return len(self.operands[0].strides)

    @property
    def folds(self) -> bool:
        """If so, the first axis numbers the pieces of a row, and the last runs along a piece."""
        return self.walk in (Walk.ALONG, Walk.ACROSS)

    @property
    def axis(self) -> int:
        """The axis along which a chunk lies."""
        return self.rank - 1 - (self.walk is Walk.ACROSS)

    @property
    def parameters(self) -> int:
        strides = sum(operand.strides.count(Stride.OTHER) for operand in self.operands)
        grid = self.rank - (self.folds or self.walk is Walk.SCAN)
        return len(self.operands) + strides + self.rank + self.folds + 2 * (grid - 1)


def divider(count: int) -> tuple[int, int]:
    """The count, and a multiplier beneath a shift that divide any number under 2**31 by it."""
    shift = 31 + (count - 1).bit_length()
    return count, shift << 32 | -(-(1 << shift) // count)


class Chunk(NamedTuple):
    """A few elements in a line, and which of them are inside the arrays.

    `start` is the index of the first. Along the chunk's axis it may be out of bounds, but along no other.
    """

    start: Index
    valid: list[Value]
    safe: Value
    """Where a whole, aligned chunk starts in the same line."""
    short: Value
    """Whether the line may have no such chunk."""


class Thread:
    """The steps that all the nests use as they emit a kernel."""

    def __init__(self, nest: Nest, code: ThreadCode, words: Sequence[Value]) -> None:
        self.nest, self.body, self.code = nest, nest.body, code
        self.number, self.block = code.thread().astype(nest.integer), code.block().astype(nest.integer)
        self.zero, self.true = code.constant(0, nest.integer), code.constant(1, BOOL)
        rest = iter(words)
        self._words = [next(rest) for _ in nest.operands]
        self._strides = [
            {
                axis: next(rest).astype(nest.integer) if stride is Stride.OTHER else operand.dtype.itemsize
                for axis, stride in enumerate(operand.strides)
                if stride is not Stride.ZERO
            }
            for operand in nest.operands
        ]
        self.limits = [next(rest).astype(nest.integer) for _ in range(nest.rank + nest.folds)]
        """The extent of each axis, and then the length of a whole row."""
        self._dividers = [(count.astype(nest.integer), next(rest)) for count in rest]

    def unravel(self, flat: Value) -> Index:
        """A position in the grid as one number for each of its axes. The first is not bounded."""
        index = []
        for count, magic in reversed(self._dividers):
            if self.nest.integer == INT32:
                multiplier, shift = magic.astype("u4").astype("u8"), (magic >> 32).view("u8")
                quotient = (flat.view("u4").astype("u8") * multiplier >> shift).astype(INT32)
            else:
                quotient = flat // count
            index.append(flat - quotient * count)
            flat = quotient
        return [flat, *reversed(index)]

    def inside(self, index: Index, limits: Mapping[int, Value]) -> tuple[Index, Value]:
        """The index, with 0 wherever it reaches one of these limits, and whether it reached none."""
        within = {axis: index[axis] < limit for axis, limit in limits.items()}
        clamped = [select(within[axis], at, 0) if axis in within else at for axis, at in enumerate(index)]
        return clamped, functools.reduce(operator.and_, within.values(), self.true)

    def moved(self, index: Index, column: Value) -> Index:
        return [column if axis == self.nest.axis else at for axis, at in enumerate(index)]

    def address(self, operand: int, index: Index) -> Value:
        offset = sum((index[axis] * stride for axis, stride in self._strides[operand].items()), self.zero)
        return self._words[operand] + offset.astype(WORD)

    def skew(self, index: Index) -> Value:
        """How many elements before the start of a line its first chunk starts."""
        lead = self.nest.lead
        if lead is None:
            return self.zero
        start = self.address(lead, self.moved(index, self.zero)).astype(self.nest.integer)
        return start >> self.nest.operands[lead].dtype.itemsize.bit_length() - 1 & self.nest.width - 1

    def chunk(self, index: Index, extent: Value, live: Value) -> Chunk:
        """Along the chunk's axis, `index` counts chunks, and the line has `extent` elements."""
        width, skew = self.nest.width, self.skew(index)
        first, unsigned = index[self.nest.axis] * width - skew, f"u{self.nest.integer.itemsize}"
        if self.nest.ragged:
            valid = [live & ((first + step).view(unsigned) < extent.view(unsigned)) for step in range(width)]
        else:
            valid = [live & (first < extent)] * width
        safe = -skew & width - 1
        return Chunk(self.moved(index, first), valid, safe, safe + width > extent)

    def load(self, operand: int, index: Index) -> Value:
        kind, dtype, _, aligned, *_ = self.nest.operands[operand]
        if kind is OperandKind.NUMBER:
            return from_memory(self._words[operand].astype(f"u{dtype.itemsize}"), dtype)
        address = self.address(operand, index)
        return address.astype(dtype) if kind is OperandKind.COUNT else self.code.read(address, dtype, 1, aligned)[0]

    def steady(self, axes: Sequence[int]) -> list[int]:
        """The loads that stay the same along all these axes."""
        return [load for load in range(len(self.body.inputs)) if self._strides[load].keys().isdisjoint(axes)]

    def fetch(self, loads: Sequence[int], chunks: Sequence[Chunk]) -> list[list[Values]]:
        """These loads at each element of each chunk. All are issued before any is used."""
        steady = [load for load in self.steady([self.nest.axis]) if load in loads]
        moving = [load for load in loads if load not in steady]
        once = [{load: self.load(load, chunk.start) for load in steady} for chunk in chunks]
        if not self.nest.ragged:
            found = [self._whole(moving, chunk) for chunk in chunks]
        else:
            slots = [
                [
                    {load: Variable(self.code.constant(0, self.body.inputs[load])) for load in moving}
                    for _ in chunk.valid
                ]
                for chunk in chunks
            ]
            cut = functools.reduce(operator.or_, (c.short | (c.valid[0] ^ c.valid[-1]) for c in chunks))
            with self.code.branch(cut) as branches:
                for branch, read in zip(branches, (self._piecemeal, self._whole), strict=True):
                    with branch:
                        for line, elements in zip(slots, [read(moving, chunk) for chunk in chunks], strict=True):
                            for variables, values in zip(line, elements, strict=True):
                                for load, value in values.items():
                                    variables[load].value = value
            found = [[{load: slot.value for load, slot in each.items()} for each in line] for line in slots]
        return [[shared | element for element in line] for shared, line in zip(once, found, strict=True)]

    def _whole(self, loads: list[int], chunk: Chunk) -> list[Values]:
        """For a chunk that is all inside the arrays, or all outside."""
        first, width = select(chunk.valid[0], chunk.start[self.nest.axis], chunk.safe), self.nest.width
        places = [self.moved(chunk.start, first + step) for step in range(width)]
        lines = {
            load: self.code.read(self.address(load, places[0]), self.nest.operands[load].dtype, width)
            if self.nest.operands[load].wide
            else [self.load(load, place) for place in places]
            for load in loads
        }
        return [{load: line[step] for load, line in lines.items()} for step in range(width)]

    def _piecemeal(self, loads: list[int], chunk: Chunk) -> list[Values]:
        columns = [select(valid, chunk.start[self.nest.axis] + step, 0) for step, valid in enumerate(chunk.valid)]
        return [{load: self.load(load, self.moved(chunk.start, column)) for load in loads} for column in columns]

    def store(self, outputs: Sequence[int], index: Index, values: Values, valid: Value) -> None:
        if outputs:
            with self.code.when(valid):
                for output in outputs:
                    operand = len(self.body.inputs) + output
                    value, aligned = values[self.body.outputs[output]], self.nest.operands[operand].aligned
                    self.code.write(self.address(operand, index), [value], aligned)

    def put(self, outputs: Sequence[int], chunk: Chunk, elements: list[Values]) -> None:
        """Store these outputs at the valid elements of a chunk."""
        first = len(self.body.inputs)
        wide = [output for output in outputs if self.nest.operands[first + output].wide]
        whole = chunk.valid[0] & chunk.valid[-1]
        if wide:
            with self.code.when(whole):
                for output in wide:
                    line = [values[self.body.outputs[output]] for values in elements]
                    self.code.write(self.address(first + output, chunk.start), line)
        if wide and self.nest.ragged:
            with self.code.when(~whole):
                self._put_each(wide, chunk, elements)
        self._put_each([output for output in outputs if output not in wide], chunk, elements)

    def _put_each(self, outputs: list[int], chunk: Chunk, elements: list[Values]) -> None:
        for step, (values, valid) in enumerate(zip(elements, chunk.valid, strict=True)):
            self.store(outputs, self.moved(chunk.start, chunk.start[self.nest.axis] + step), values, valid)
