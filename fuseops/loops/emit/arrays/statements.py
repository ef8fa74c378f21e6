"""Has a sweep run where it is, or as a function of its own that the queue can run in tiles and on threads."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import queues
from fuseops.cpu.schedule.tiling import element_ps
from fuseops.loops.emit.arrays import sweeps, terms, views
from fuseops.loops.emit.arrays.terms import Shape
from fuseops.loops.emit.outlines import Numbering
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Extent, Item, View
from fuseops.scalar.value import Value


def here(site: Site, shape: Shape) -> Code:
    """Call this before a sweep that is not queued."""
    site.note_sweep(len(shape), views.size_of(site, shape))
    site.wait()
    return site.code


def by_rows(site: Site, shape: Shape, emit: Callable[..., None], target: View, item: Item, *options: Hashable) -> None:
    """`emit(code, target, item, rows, *options)`, in which each row of the target is made from that of the item."""
    numbering, rank = Numbering(), len(shape)
    form = numbering.of((target, item))
    found = {(numbering.of(view), -len(view.shape) in axes): view for view, axes in terms.reads(item)}
    words = (2 * rank + 3) * (len(found) + 1) + rank + len(queues.Statement._fields)
    if not site.queue or max(words, len(numbering.values)) > queues.MAX_WORDS:
        return emit(here(site, shape), target, item, None, *options)

    def body(code: Code, table: Value, first: Value, last: Value) -> None:
        own: Any = numbering.loaded(code, table, form)
        emit(code, *own, (first, last), *options)
        code.finish()

    site.has_stencil |= _reads_neighbours(item, list(found.values()))
    site.note_sweep(rank, size := views.size_of(site, shape))
    moved = sum(view.dtype.itemsize for view in (target, *found.values()))
    each = element_ps(terms.cost_of(item), sweeps.lanes_for(shape, [item, target]), moved)
    operands = [_operand(target, (0, rank - len(target.shape)), False)]
    operands += [_operand(view, (rank - len(view.shape), 0), jumps) for (_, jumps), view in found.items()]
    return site.queue.run((emit, form, options), body, numbering.values, size, each, shape, operands)


def _reads_neighbours(item: Item, distinct: list[View]) -> bool:
    owners = {id(view.owner) if isinstance(view.owner, Value) else view.owner for view in distinct}
    is_rolled = not terms.has_gather(item) and any(axes for _, axes in terms.reads(item))
    return is_rolled or len(owners) < len(distinct)


def _operand(view: View, padding: tuple[int, int], jumps: bool) -> list[Extent]:
    axes = [(1, 0)] * padding[0] + list(zip(view.shape, view.strides, strict=True)) + [(1, 0)] * padding[1]
    return [view.data, view.dtype.itemsize, int(jumps), *(word for axis in axes for word in axis)]
