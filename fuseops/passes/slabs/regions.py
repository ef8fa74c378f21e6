"""Finds the region around a product, the size of its slabs, and what those would save."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from fuseops.graph.node import Call, Const, Iota, Map, Node, Reduce, Update, View
from fuseops.passes.blocking import is_copy_of_windows
from fuseops.passes.lower import has_few_terms
from fuseops.passes.slabs import axes
from fuseops.passes.slabs.axes import Axis, Split

MIN_BYTES = 512 << 10
"""What a region must save of the traffic to memory, and so about the least that one of its arrays takes."""
SLAB_BYTES, MAX_SLAB_BYTES = 512 << 10, 64 << 20
"""A slab's largest arrays stay in the second-level cache if they can. Each thread holds one slab."""
CACHE_BYTES = 1 << 20
"""The size of that cache, on most processors."""
SHARED_BYTES = 8 << 20
"""A larger factor is not in the last-level cache, so each slab that shares it reads it from memory."""
LIVE_ARRAYS = 3
"""How many of those are taken to be live at once."""
MIN_SLABS, ENOUGH_SLABS = 4, 16
"""For the threads to share. Neither may depend on their number."""
MIN_ROWS, MIN_VECTOR_ROWS = 48, 16
"""Of a product's side in a slab. Fewer would not repay packing the other matrix, or starting on a vector."""
MIN_RUN_BYTES = 1 << 10
"""A slab of an array's columns takes at least this of each row, so that the prefetchers follow."""
PARTIAL_SHARE = 2
"""A slab's arrays are at least so many times as large as its partial results."""
PRODUCTS_PER_BYTE = 128
"""With more multiplications than this for each byte that is saved, memory was not the limit."""
MAX_GROWTH = 4
"""A map over more than so many times the elements of the product's arrays is better left to fuse elsewhere."""
PATTERN_DEPTH = 5
"""The longest chain of maps in a pattern."""
MAX_VISITS = 256
"""Operations that a search looks at in each direction, which keeps planning linear."""


class Uses:
    """Each node's place in a graph's order, and the operations that read it through any view."""

    def __init__(self, nodes: list[Node], outputs: list[Node]) -> None:
        self.nodes, self.outputs = nodes, {output.base for output in outputs}
        self.places = {node: place for place, node in enumerate(nodes)}
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for arg in node.args if type(node.kind) is not View else ():
                self.users[arg.base].append(node)

    def leaves(self, node: Node, members: Container[Node]) -> bool:
        """Whether anything but these nodes needs it."""
        return node in self.outputs or any(user not in members for user in self.users[node])


class Region(NamedTuple):
    """Operations, operands first, whose axis has `count` units."""

    members: dict[Node, Split]
    count: int  # type: ignore[assignment]
    results: list[Node]

    def operands(self) -> Iterator[tuple[Node, Node, Axis]]:
        """Each member with each of its operands, and that operand's axis."""
        for node, split in self.members.items():
            for arg, axis in zip(node.args, split.operands, strict=True):
                yield node, arg, axis


def _agrees(node: Node, split: Split, members: dict[Node, Split], count: int) -> bool:
    """Whether an operation reads each member in that member's own slabs."""
    return axes.fits(node, split, count) and all(
        axes.keeps_apart(arg.layout, axis, arg.base.layout, members[arg.base].result, count)
        for arg, axis in zip(node.args, split.operands, strict=True)
        if arg.base in members
    )


def grown(product: Node, split: Split, count: int, uses: Uses) -> Region:
    """The product, what follows from it slab by slab, and then what only those need."""
    members, later = {product: split}, set[Node]()
    largest = MAX_GROWTH * max(x.layout.size for x in (product, *product.args))
    waiting = sorted(uses.places[user] for user in uses.users[product])
    while waiting and len(members) + len(later) < MAX_VISITS:
        if (node := uses.nodes[heapq.heappop(waiting)]) in members or node in later:
            continue
        is_free = later.isdisjoint(arg.base for arg in node.args) and node.layout.size <= largest
        if found := next((x for x in axes.splits(node) if is_free and _agrees(node, x, members, count)), None):
            members[node] = found
        else:
            later.add(node)
        for user in uses.users[node]:
            heapq.heappush(waiting, uses.places[user])

    waiting = sorted(-uses.places[arg.base] for node in members for arg in node.args)
    for _ in range(MAX_VISITS):
        while waiting and uses.nodes[-waiting[0]] in members:
            heapq.heappop(waiting)
        if waiting and (found := _as_producer(node := uses.nodes[-heapq.heappop(waiting)], members, count, uses)):
            members[node] = found
            for arg in node.args:
                heapq.heappush(waiting, -uses.places[arg.base])
    ordered = {node: members[node] for node in sorted(members, key=uses.places.__getitem__)}
    results = [node for node in ordered if uses.leaves(node, members) and not is_pattern(node)]
    return Region(ordered, count, results)


def is_pattern(node: Node, depth: int = PATTERN_DEPTH) -> bool:
    """Whether a node is a few cheap maps of constants and positions, like a causal mask. Each reader computes it."""
    if type(node.kind) is not Map:
        return type(node.kind) in (Const, Iota)
    return depth > 0 and node.kind.op.cost <= 2 and all(is_pattern(arg.base, depth - 1) for arg in node.args)


def _as_producer(node: Node, members: dict[Node, Split], count: int, uses: Uses) -> Split | None:
    """The split of an operation that the members read along one axis, if it has no other reader or is a pattern."""
    if not node.is_operation or (uses.leaves(node, members) and not is_pattern(node)):
        return None
    wanted = {
        axes.axis_of_base(arg, axis, count)
        for user in uses.users[node]
        if user in members
        for arg, axis in zip(user.args, members[user].operands, strict=True)
        if arg.base is node
    }
    ways = (split for split in axes.splits(node) if split.result is not None and wanted == {split.result})
    return next((split for split in ways if _agrees(node, split, members, count)), None)


def _is_product(node: Node) -> bool:
    return type(node.kind) is Call and not has_few_terms(node)


def nbytes(node: Node) -> int:
    return node.layout.reach * node.dtype.itemsize


def is_sliced(arg: Node, axis: Axis) -> bool:
    return axis is not None and bool(arg.layout.strides[axis])


def _stored(region: Region) -> list[int]:
    """The bytes of the arrays that pass through the cache slab by slab, from the largest down."""
    arrays = {node: None for node, split in region.members.items() if _is_product(node) and split.result is not None}
    arrays |= {arg.base: None for node, arg, axis in region.operands() if _is_product(node) and is_sliced(arg, axis)}
    return sorted((nbytes(x.args[0].base if is_copy_of_windows(x) else x) for x in arrays), reverse=True)


def live_bytes(region: Region) -> int:
    return sum(_stored(region)[:LIVE_ARRAYS])


def _partial_bytes(region: Region) -> int:
    return sum(nbytes(node) for node, split in region.members.items() if split.result is None)


def _is_enough(region: Region, units: int) -> bool:
    """Whether slabs of so many units keep the products and the prefetchers at their speed."""
    for node, arg, axis in region.operands():
        if axis is None:
            continue
        extent = axes.resized(arg.layout, axis, region.count, units).shape[axis]
        if _is_product(node) and axis >= len(arg.shape) - 2:
            has_vector = any(len(x.shape) == 1 for x in node.args)
            if extent < (MIN_VECTOR_ROWS if has_vector else MIN_ROWS):
                return False
        step = abs(arg.layout.strides[axis])
        is_inner = 0 < step < max(map(abs, arg.layout.squeezed().strides))
        if (
            is_inner
            and (arg.base not in region.members or arg.base in region.results)
            and extent * step < MIN_RUN_BYTES
        ):
            return False
    return units * sum(_stored(region)) >= PARTIAL_SHARE * region.count * _partial_bytes(region)


def slab_units(region: Region) -> int:
    """The units in a slab, or 0 if no number suits. It is a power of two, so it holds for a range of sizes."""
    count, live, units = region.count, live_bytes(region), 1
    while 2 * units * live <= SLAB_BYTES * count and 2 * units * ENOUGH_SLABS <= count:
        units *= 2
    while units * MIN_SLABS <= count and not _is_enough(region, units):
        units *= 2
    is_least = units > 1 and not _is_enough(region, units // 2)
    if is_least and 4 * units * MIN_SLABS <= count and 2 * units * live <= CACHE_BYTES * count:
        units *= 2
    return units if units * MIN_SLABS <= count and units * live <= MAX_SLAB_BYTES * count else 0


def saved_bytes(region: Region, units: int, uses: Uses) -> int:
    """The traffic to memory that slabs save, or 0 if that is too little."""
    members, saved, work = region.members, 0, 0
    reads, multiplied = Counter[Node](), dict[Node, int]()
    sweeps: dict[Node, list[int]] = defaultdict(list)
    stays_cached = units * live_bytes(region) <= 2 * CACHE_BYTES * region.count
    for node, arg, axis in region.operands():
        if is_copy_of_windows(arg.base) and arg.base not in members:
            return 0  # it would have to be made
        if _is_product(node) and is_sliced(arg, axis):
            multiplied[arg.base] = nbytes(arg)
        elif _is_product(node) and nbytes(arg) > SHARED_BYTES:
            saved -= nbytes(arg) * (region.count // units)
        reads[arg.base] += 1
        if axis is not None:
            sweeps[arg.base].append(arg.shape[axis] * arg.layout.strides[axis])
    for array, size in multiplied.items():
        if array not in members:
            saved += (sweeps[array].count(sweeps[array][0]) - 1) * size * stays_cached
        elif is_copy_of_windows(array):
            saved += 2 * nbytes(source) if (source := array.args[0].base) in members else 0
        elif not _is_product(array):
            saved += size * (1 if array in region.results else 2)
    for node, split in members.items():
        if _is_product(node):
            work += node.layout.size * node.args[0].shape[-1]
        if split.result is None:
            saved -= nbytes(node) * (region.count // units)
        elif _is_product(node) and reads[node]:
            saved += nbytes(node) * (1 if node in region.results else 2)
    for node in region.results:
        fuses = any(type(user.kind) in (Map, Reduce, Update) and user not in members for user in uses.users[node])
        if type(node.kind) is Map and fuses and node not in multiplied and node not in uses.outputs:
            saved -= 2 * nbytes(node)
    return saved if saved >= MIN_BYTES and saved * PRODUCTS_PER_BYTE >= work else 0
