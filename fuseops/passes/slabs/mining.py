"""Replaces each region that gains by slabs with a scan whose rounds are independent."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from fuseops.graph import build, scans
from fuseops.graph.freezing import freeze
from fuseops.graph.layout import Layout, relaid
from fuseops.graph.node import POINT, Call, Const, Iota, Item, Node, Parameter, Reduce, Scan, Update
from fuseops.graph.traversal import in_order, rewrite
from fuseops.passes.lower import suits_a_slab, without_blas
from fuseops.passes.slabs import axes, regions
from fuseops.passes.slabs.axes import Axis
from fuseops.passes.slabs.regions import Region, Uses
from fuseops.scalar.reduction import SUM, Reduction
from fuseops.scalar.table import OPS

MAX_REGIONS = 64
"""In one graph, which is rebuilt for each."""


def in_slabs(outputs: list[Node], in_slab: bool = False) -> list[Node]:
    """The outputs, with the work around large products done slab by slab. Any last rows are done apart.

    What is `in_slab` already is cut again only if it does not fit in the cache.
    """
    tried: set[int] = set()
    for _ in range(MAX_REGIONS):
        if not (found := _next_region(outputs, tried, in_slab)):
            break
        outputs = _replaced(outputs, *found)
        tried.update(node.time for node in found[0].members)
    return outputs


def _next_region(outputs: list[Node], tried: set[int], in_slab: bool) -> tuple[Region, int] | None:
    """The best region of the first product that has one, and the units in its slabs. `tried` has the times so far."""
    nodes = in_order(outputs)
    calls = [node for node in nodes if type(node.kind) is Call and node.time not in tried]
    products = [x for x in calls if 2 * max(map(regions.nbytes, (x, *x.args))) >= regions.MIN_BYTES and suits_a_slab(x)]
    if not products:
        return None
    uses = Uses(nodes, outputs)
    for product in products:
        tried.add(product.time)
        best, most = None, 0
        for split, count in ((each, n) for each in axes.splits(product) for n in axes.counts(product, each)):
            if count < regions.MIN_SLABS or not axes.fits(product, split, count):
                continue
            region = regions.grown(product, split, count, uses)
            if in_slab and regions.live_bytes(region) <= regions.CACHE_BYTES:
                continue
            if (units := regions.slab_units(region)) and (saved := regions.saved_bytes(region, units, uses)) > most:
                best, most = (region, units), saved
        if best:
            return best
    return None


def _replaced(outputs: list[Node], region: Region, units: int) -> list[Node]:
    mined = functools.cache(lambda: _mined(region, units))  # made during the rewrite, which puts it in program order
    results = set(region.results)
    return rewrite(outputs, lambda node, args: mined()[node] if node in results else node.with_args(args))


def _part(region: Region, units: int, read: Callable[[Node, Node, Axis], Node], lowers: bool) -> list[Node]:
    """The region's results for some units. `read(user, operand, axis)` gives those of an operand from outside.

    It `lowers` the products of the last rows, since BLAS's threads would go on spinning beside ours.
    """
    new: dict[Node, Node] = {}

    def own(window: Layout, axis: Axis, base: Node) -> Layout:
        """A window on a member, in the memory of its part."""
        part = axes.resized(base.layout, region.members[base].result, region.count, units)
        return relaid(axes.resized(window, axis, region.count, units), part, dense(base))

    def dense(node: Node) -> Layout:
        shape = axes.resized(node.layout, region.members[node].result, region.count, units).shape
        return Layout.dense(shape, node.dtype.itemsize, node.layout.order())

    for node, split in region.members.items():
        args = [
            build.view(new[arg.base], own(arg.layout, axis, arg.base)) if arg.base in new else read(node, arg, axis)
            for arg, axis in zip(node.args, split.operands, strict=True)
        ]
        if type(node.kind) is Update:
            base = new.get(node.args[0]) or build.copy(args[0], dense(node))
            windows = [own(*each, node) for each in zip(node.changes, split.operands[1:], strict=True)]
            made = build.update(base, list(zip(windows, args[1:], strict=True)))
        elif type(node.kind) is Reduce:
            made = build.reduce(node.kind.op, args, node.kind.axes, node.dtype, dense(node))
        else:
            made = Node(node.kind, tuple(args), node.dtype, dense(node))
            made = without_blas(made, args) if lowers and type(node.kind) is Call else made
        new[node] = Node(made.kind, made.args, made.dtype, made.layout, node.time)
    return [new[node] for node in region.results]


def _in_memory(operand: Node) -> Node:
    """A copy in C order, with the axes that are broadcast still so."""
    shape, strides, _ = operand.layout
    once = tuple(extent if stride else 1 for extent, stride in zip(shape, strides, strict=True))
    copy = build.copy(
        build.view(operand, operand.layout._replace(shape=once)), Layout.dense(once, operand.dtype.itemsize)
    )
    return build.spread(copy, shape)


def _counts_up(operand: Node) -> bool:
    """Whether it is another number for each element, as random numbers are made from. A slab adds its own first one."""
    return type(operand.base.kind) is Iota and all(stride > 0 for stride in operand.layout.squeezed().strides)


def _prepared(user: Node, operand: Node, axis: Axis) -> Node:
    """An operand from outside, or a copy if slabs cannot read it where it is, or would each have to transpose it."""
    base, is_shared = operand.base, not regions.is_sliced(operand, axis)
    is_factor = type(user.kind) is Call and operand is user.args[1] and len(operand.shape) > 1 and is_shared
    is_transposed = is_factor and operand.layout.strides[-1] != operand.dtype.itemsize
    has_no_place = type(base.kind) is Parameter or (
        type(base.kind) is Iota and not is_shared and not _counts_up(operand)
    )
    may_move = base.changes and base.layout != base.layout.compacted(base.dtype.itemsize)
    return _in_memory(operand) if is_transposed or has_no_place or may_move else operand


def _is_large_pattern(node: Node) -> bool:
    return regions.is_pattern(node) and regions.nbytes(node) >= regions.MIN_BYTES


def _mined(region: Region, units: int) -> dict[Node, Node]:
    """The node that takes the place of each result. The last rows are one slab or more, so they share its kernels."""
    rounds, rest = divmod(region.count, units)
    rounds, rest = (rounds - 1, rest + units) if rest else (rounds, 0)
    sequences: dict[Node, Node] = {}
    shared: dict[Node, Node] = {}
    stand_ins: dict[tuple[Node, Layout, int], Node] = {}
    prepared = functools.cache(_prepared)

    def in_body(user: Node, arg: Node, axis: Axis) -> Node:
        arg = prepared(user, arg, axis)
        window, advance = axes.resized(arg.layout, axis, region.count, units), 0
        if axis is not None:
            advance = window.shape[axis] * window.strides[axis]
        if type(arg.base.kind) is Iota and advance:
            first = scans.stand_in(arg.dtype, POINT)
            sequences[first] = _in_memory(build.view(arg, Layout((rounds,), (advance,))))
            own = Layout.dense(window.shape, arg.dtype.itemsize, window.order())
            return build.apply(OPS["add"], [build.view(arg, window), first], arg.dtype, own)
        if type(arg.base.kind) in (Const, Iota) or (not advance and _is_large_pattern(arg.base)):
            return build.view(arg, window)
        memory = window.transposed([each for each in window.order() if window.strides[each]]).squeezed()
        if (key := (arg.base, memory, advance)) not in stand_ins:
            stand_ins[key] = stand_in = scans.stand_in(arg.dtype, memory._replace(offset=0))
            every = Layout((rounds, *memory.shape), (advance, *memory.strides), memory.offset)
            (sequences if advance else shared)[stand_in] = build.view(arg, every if advance else memory)
        return build.view(stand_ins[key], window._replace(offset=0))

    def at_end(user: Node, arg: Node, axis: Axis) -> Node:
        arg = prepared(user, arg, axis)
        return build.view(arg, axes.resized(arg.layout, axis, region.count, rest, rounds * units))

    body = freeze(_part(region, units, in_body, lowers=False), [*sequences, *shared])[0]
    kind = Scan(body, rounds, 0, len(sequences), 0, is_parallel=True)
    loop = Node(kind, (*sequences.values(), *shared.values()), region.results[0].dtype, POINT)
    ends: Sequence[Node | None] = _part(region, rest, at_end, lowers=True) if rest else [None] * len(region.results)
    new = {}
    for index, (node, end) in enumerate(zip(region.results, ends, strict=True)):
        if (axis := region.members[node].result) is None:
            new[node] = _merged(node, loop, index, rounds, end)
            continue
        shape, strides, advance = axes.resized(node.layout, axis, region.count, units, units)
        new[node] = Node(Item(index, Layout((rounds, *shape), (advance, *strides))), (loop,), node.dtype, node.layout)
        if end:
            window = axes.resized(node.layout, axis, region.count, rest, rounds * units)
            new[node] = build.update(new[node], [(window, end)])
    return new


def _merged(node: Node, loop: Node, index: int, rounds: int, end: Node | None) -> Node:
    """A result that folds the axis, from each slab's partial one."""
    op: Reduction = node.kind.op if type(node.kind) is Reduce else SUM
    layout = Layout((rounds, *node.shape), (node.layout.size * node.dtype.itemsize, *node.layout.strides))
    partials = Node(Item(index, layout), (loop,), node.dtype, layout)
    total = build.reduce(op, [partials], (0,), node.dtype, node.layout)
    return build.apply(op.pairwise, [total, end], node.dtype, node.layout) if end else total
