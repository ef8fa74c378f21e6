"""Rearranges small records that lie close together, such as pixels and coordinates, a whole vector at a time."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple, TypeAlias

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.cpu.schedule import tuning
from fuseops.scalar.memory import carrier
from fuseops.scalar.value import BOOL, Value

_Picks: TypeAlias = Sequence[tuple[int, int] | None]
"""For each lane of a vector, the number of the vector that it comes from and the lane there. None is any value."""


class Order(Enum):
    """Where the fields of records go in scratch memory."""

    PACKED = "one record after another"
    ROWS = "each field in a row of the tile"
    PLANES = "each field in a tile of its own"


class Records(NamedTuple):
    """The distance from each record to the next, and that of each field from the first. They count elements."""

    step: int
    fields: tuple[int, ...]
    order: Order

    @classmethod
    def of(cls, itemsize: int, row_stride: int, column_stride: int, rows: int, columns: int) -> Records | None:
        """Those that make up a tile, if any do. `rows` and `columns` are 0 if they change from tile to tile."""
        (down, odd), (along, also_odd) = divmod(row_stride, itemsize), divmod(column_stride, itemsize)
        if odd or also_odd:
            return None
        if 1 < columns <= tuning.MAX_RECORD and 0 < abs(down) <= tuning.MAX_RECORD and abs(along) <= abs(down):
            return cls(down, tuple(along * column for column in range(columns)), Order.PACKED)
        halves = down == 1 and rows == along and along % 2 == 0 and itemsize >= 4 and jit.host().avx512
        if along in (0, 1) or abs(along) > (tuning.MAX_HALVED_PLANES if halves else tuning.MAX_PLANES):
            return None
        if rows > 1 and 0 < rows * abs(down) <= along:
            return cls(along, tuple(down * row for row in range(rows)), Order.ROWS)
        return cls(along, (0,), Order.PLANES)

    def places(self, lanes: int) -> list[int]:
        """Where the elements of `lanes` records lie, in the order that they have in scratch memory."""
        if self.order is Order.PACKED:
            return [n * self.step + field for n in range(lanes) for field in self.fields]
        return [n * self.step + field for field in self.fields for n in range(lanes)]


def _starts(places: Sequence[int], lanes: int) -> list[int]:
    """Where the vectors begin that cover these places. The last overlaps, since what lies beyond is not ours."""
    low, last = min(places), max(places) + 1 - lanes
    return [*range(low, last, lanes), last]


def _drawn(vectors: Sequence[Value], picks: _Picks) -> Value:
    """A vector of the picked lanes. It takes a shuffle for each source after the first."""
    first, *others = sorted({pick[0] for pick in picks if pick})
    drawn = vectors[first].shuffle([pick[1] if pick and pick[0] == first else 0 for pick in picks])
    for other in others:
        order = [len(picks) + pick[1] if pick and pick[0] == other else lane for lane, pick in enumerate(picks)]
        drawn = drawn.shuffle(order, vectors[other])
    return drawn


def _permuted(vectors: Sequence[Value], wanted: Sequence[_Picks], alternate: bool) -> list[Value]:
    """`_drawn` for each of `wanted`. If they all draw on many vectors, stages take `n log n` shuffles and not `n**2`.

    A stage packs what each half of them needs into half as many vectors. With `alternate` a half is every other one.
    """
    sources = min(len({pick[0] for pick in picks if pick}) for picks in wanted)
    if min(sources, len(wanted)) <= tuning.DIRECT_SOURCES:
        return [_drawn(vectors, picks) for picks in wanted]
    lanes, numbers, middle = vectors[0].lanes, range(len(wanted)), len(wanted) // 2
    found: dict[int, Value] = {}
    for half in (numbers[::2], numbers[1::2]) if alternate else (numbers[:middle], numbers[middle:]):
        needed = sorted({pick for number in half for pick in wanted[number] if pick})
        places = {pick: divmod(index, lanes) for index, pick in enumerate(needed)}
        filled: _Picks = [*needed, *[None] * (-len(needed) % lanes)]
        packed = [_drawn(vectors, filled[first : first + lanes]) for first in range(0, len(filled), lanes)]
        moved = [[places[pick] if pick else None for pick in wanted[number]] for number in half]
        found.update(zip(half, _permuted(packed, moved, alternate), strict=True))
    return [found[number] for number in numbers]


def read(code: Code, address: Value, itemsize: int, records: Records, lanes: int) -> list[Value]:
    """`lanes` records, as the vectors that go to scratch memory."""
    starts = _starts(places := records.places(lanes), lanes)
    vectors = [code.load(address, start * itemsize, carrier(itemsize), lanes) for start in starts]
    picks = [(number := (place - starts[0]) // lanes, place - starts[number]) for place in places]
    return _permuted(vectors, [picks[first : first + lanes] for first in range(0, len(picks), lanes)], alternate=True)


def write(code: Code, address: Value, records: Records, vectors: Sequence[Value]) -> None:
    """The inverse of `read`. What lies between the fields is not touched."""
    lanes, itemsize = vectors[0].lanes, vectors[0].dtype.itemsize
    sources = {place: divmod(index, lanes) for index, place in enumerate(records.places(lanes))}
    lines = {start: [*map(sources.get, range(start, start + lanes))] for start in _starts(list(sources), lanes)}
    wanted = {start: picks for start, picks in lines.items() if any(picks)}
    drawn = _permuted(vectors, list(wanted.values()), alternate=False)
    for (start, picks), vector in zip(wanted.items(), drawn, strict=True):
        mask = None if all(picks) else code.vector([pick is not None for pick in picks], BOOL)
        code.store(address, start * itemsize, vector, mask)
