"""Makes the arrays whose length is the number of elements that a mask picks.

The builder measures that number first. A compaction is then an ordinary node, so the formula of its elements fuses into
it, and its result has just the memory that it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from fuseops.builder import elementwise, library
from fuseops.builder.builder import Builder, Measured, builder_of
from fuseops.builder.refusals import kernel_dtype, supported
from fuseops.graph.interning import expression, without_holes
from fuseops.graph.node import Iota
from fuseops.graph.primitives.streamed import COMPACT, COUNT, piece_count
from fuseops.proxies.proxy import Lazy

_INTP = np.dtype(np.intp)


def uncopied(x: Lazy) -> Any:
    """What `x` is a plain copy of, or else `x`. It is for reading at once, before anything can be written."""
    node = x.proxy_node
    while (inner := without_holes(node)).is_cast and (inner.args[0].dtype, inner.args[0].shape) == (x.dtype, x.shape):
        if type(inner.args[0].base.kind) is Iota:  # which is in no memory that a library could read
            break
        (node,) = inner.args
    return builder_of(x).holding(node) if node.shape else x


def measured(builder: Builder, question: Hashable, arrays: list[Lazy], ask: Callable[[], tuple[Any, Any]]) -> Measured:
    """A length that follows from arrays, and a table beside it. They are measured once, however often they are used.

    `ask` gives the length, as an integer with no axes, and the table or None.
    """

    def key() -> Hashable:  # measuring may store the arrays, which changes their nodes
        return question, *(expression(uncopied(x).proxy_node) for x in arrays)

    builder.refuse_checked()
    if (known := builder.lengths.get(key())) is None:
        number, table = ask()
        known = Measured(
            builder.measure(number, question is COUNT), None if table is None else uncopied(table).proxy_node
        )
        builder.lengths[key()] = known
    return known


def _counted(builder: Builder, mask: Lazy) -> Measured:
    """How many elements a mask picks, in all and in each of its pieces."""

    def count() -> tuple[Any, Any]:
        flat = uncopied(mask).reshape(-1)
        is_whole = builder.on_gpu or piece_count(flat.size) == 1
        counts = np.count_nonzero(flat, keepdims=True) if is_whole else library.call(builder, COUNT, [flat])
        return counts.sum(), counts

    return measured(builder, COUNT, [mask], count) if mask.size else Measured(0, None)


def compact(builder: Builder, mask: Lazy, values: Lazy) -> Any:
    """`values[mask]`, for a mask of its shape."""
    length, counts = _counted(builder, mask)
    if not length or counts is None:
        return builder.call(np.empty, (0, supported(values.dtype)))
    if not kernel_dtype(values.dtype):  # a complex element is two lanes
        return np.take(values, flatnonzero(builder, mask), mode="clip")
    table = builder.holding(counts)
    streams = [uncopied(each).reshape(-1) for each in (mask, values)]
    return library.call(builder, COMPACT, [*streams, table, np.broadcast_to(table[:1], (length,))])


def flatnonzero(builder: Builder, mask: Lazy) -> Any:
    """`np.flatnonzero` of a mask."""
    _counted(builder, mask)  # first, since that may compute all the arrays that are in use
    return compact(builder, mask, elementwise.counting(builder, mask.size, _INTP))


def nonzero(builder: Builder, mask: Lazy) -> list[Any]:
    """The indices of a mask's true elements, along each of its axes."""
    rest, found = flatnonzero(builder, mask), []
    for extent in mask.shape[:0:-1]:
        rest, index = np.divmod(rest, builder.size("extent", extent or 1))
        found.append(index)
    return [rest, *reversed(found)]
