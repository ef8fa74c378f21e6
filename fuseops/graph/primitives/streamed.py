"""The primitives that take their elements as a stream: tallies into bins, and compaction by a mask."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from fuseops.graph.layout import Shape
from fuseops.graph.primitives.primitive import Array, DeviceLibrary, Primitive, copying, no_cotangent, one_by_one
from fuseops.scalar.reduction import REDUCTIONS, SUM, Reduction
from fuseops.scalar.value import DType

BLOCK = 2048
"""Elements that are compacted at once. They stay in the first-level cache."""
MAX_PIECES, MIN_PIECE = 32, 4 * BLOCK
"""A mask is cut into pieces for the threads. A shorter piece would not repay the hand-off."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Streamed(Primitive):
    """A primitive that reads each element of its first operands once. On the CPU those are never stored."""

    streams: int
    """How many such operands it has. They have one shape."""


# Tallies


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tally(Streamed):
    """`ufunc.at(bins, indices, values)` on bins that start at the identity, and that have the last operand's shape.

    Indices that are out of bounds, the negative ones included, are passed over.
    """

    fold: Reduction


def identity(fold: Reduction, dtype: DType) -> float:
    """What leaves every value as it is. For a sum of floats that is -0.0."""
    return -0.0 if fold is SUM and dtype.kind == "f" else fold.identity([dtype])[0]


def _tallied(ufunc: np.ufunc, indices: Array, values: Array, like: Array) -> Array:
    bins = np.full(like.shape, identity(REDUCTIONS[ufunc], values.dtype), values.dtype.newbyteorder("="))
    is_inside = (indices >= 0) & (indices < like.size)
    ufunc.at(bins, indices[is_inside], values[is_inside])
    return bins


def _tally_cotangent(ufunc: np.ufunc, g: Array, bins: Array, indices: Array, values: Array, like: Array) -> Array:
    """That of an extreme is split evenly among the values that reach it."""
    places = np.clip(indices, 0, like.size - 1)
    counts = indices == places
    if ufunc is not np.add:
        counts = counts & (values == bins[places])
        g = g / TALLIES[np.add](indices, counts.astype(g.dtype), like)
    return np.where(counts, g[places], 0)


def _tally_on_gpu(library: DeviceLibrary, indices: Array, values: Array, like: Array, out: Array) -> None:
    """The rules give a GPU only sums, and only indices that are in bounds."""
    library.apply("numpy.zeros_like", [out], [out])
    library.add_at(out, (indices,), values)


def _tally(ufunc: np.ufunc) -> Tally:
    definition = functools.partial(_tallied, ufunc)
    return Tally(
        name=f"tally_{ufunc.__name__}",
        numpy=definition,
        shapes=lambda indices, values, like: (like,),
        fails_with=None,
        cotangents=(no_cotangent, functools.partial(_tally_cotangent, ufunc), no_cotangent),
        batched=lambda *operands: one_by_one(TALLIES[ufunc], *operands),
        on_cpu=copying(definition),
        on_gpu=_tally_on_gpu,
        streams=2,
        fold=REDUCTIONS[ufunc],
    )


TALLIES: dict[np.ufunc, Tally] = {each: _tally(each) for each in (np.add, np.maximum, np.minimum, np.fmax, np.fmin)}


# Compaction


def piece_count(size: int) -> int:
    """The number of pieces of a flat mask. It is a power of two, so that few plans serve all sizes."""
    pieces = 1
    while pieces < MAX_PIECES and size >= 2 * pieces * MIN_PIECE:
        pieces *= 2
    return pieces


def _pieces(size: int) -> list[slice]:
    """The pieces share out the whole blocks evenly."""
    pieces, blocks = piece_count(size), -(-size // BLOCK)
    return list(itertools.starmap(slice, itertools.pairwise(blocks * n // pieces * BLOCK for n in range(pieces + 1))))


def _piece_counts(mask: Array) -> Array:
    return np.array([np.count_nonzero(mask[piece]) for piece in _pieces(mask.size)], np.intp)


def _count_on_gpu(library: DeviceLibrary, mask: Array, out: Array) -> None:
    for index, piece in enumerate(_pieces(mask.shape[0])):
        library.apply("numpy.count_nonzero", [mask[piece]], [out[index : index + 1]])


def _count_shapes(mask: Shape) -> tuple[Shape]:
    (size,) = mask
    return ((piece_count(size),),)


COUNT: Streamed = Streamed(
    name="count",
    numpy=_piece_counts,
    shapes=_count_shapes,
    fails_with=None,
    cotangents=(no_cotangent,),
    batched=lambda mask: one_by_one(COUNT, mask),
    on_cpu=copying(_piece_counts),
    on_gpu=_count_on_gpu,
    streams=1,
)
"""How many elements each piece of a flat mask picks. From these, each thread knows where its piece's elements go."""


def _compacted(mask: Array, values: Array, counts: Array, like: Array) -> Array:
    return values[mask].astype(values.dtype.newbyteorder("="), copy=False)


def _spread_out(g: Array, picked: Array, mask: Array, values: Array, counts: Array, like: Array) -> Array:
    return np.where(mask, np.take(g, np.cumsum(mask) - 1, mode="clip"), 0)


COMPACT: Streamed = Streamed(
    name="compact",
    numpy=_compacted,
    shapes=lambda mask, values, counts, like: (like,),
    fails_with=None,
    cotangents=(no_cotangent, _spread_out, no_cotangent, no_cotangent),
    batched=lambda *operands: one_by_one(COMPACT, *operands),
    on_cpu=copying(_compacted),
    on_gpu=lambda library, mask, values, counts, like, out: library.apply("operator.getitem", [values, mask], [out]),
    streams=2,
)
"""`values[mask]` for flat arrays, given the count of each piece, and an array that has the result's shape."""
