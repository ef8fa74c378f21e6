"""What every target runs: kernels over numbered slots, which are the inputs and then the buffers."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from fuseops.fusion.domain import Use
from fuseops.fusion.group import Group
from fuseops.fusion.kernel import IOTA, Access, Kernel
from fuseops.fusion.partition import partition
from fuseops.fusion.unroll import unroll_short
from fuseops.graph.layout import Layout, through
from fuseops.graph.node import Form, Graph, Node, freeze
from fuseops.scalar.composite import Builder, Ref
from fuseops.scalar.value import DType

_INPUTS = (Form.ARRAY, Form.SCALAR)


class Slot(NamedTuple):
    """An array, or a number that the caller passes."""

    dtype: DType
    layout: Layout
    is_number: bool = False


class Program(NamedTuple):
    """Kernels in the order in which they run. The first `results` buffers are handed to the caller."""

    inputs: tuple[Slot, ...]
    buffers: tuple[Slot, ...]
    results: int
    kernels: tuple[Kernel, ...]
    scale: int = 0
    """If not 0, the size of each array that has axes. They share a shape, and the program runs at any other too."""

    def written(self) -> set[int]:
        """The inputs that kernels store into."""
        return {store.slot for kernel in self.kernels for store in kernel.stores if store.slot < len(self.inputs)}

    def hazards(self) -> list[tuple[int, int, bool]]:
        """Each written input, each array that it must not overlap, and whether the two may start at one address.

        They may if a single kernel reads each element just where it then writes one.
        """
        accesses = [access for kernel in self.kernels for access in (*kernel.loads, *kernel.stores)]
        written, windows = self.written(), defaultdict(set)
        for access in accesses:
            if 0 <= access.slot < len(self.inputs) and not self.inputs[access.slot].is_number:
                windows[access.slot].add((access.window, access.dtype.itemsize))
        in_step = len(self.kernels) == 1 and len(self.kernels[0].stores) == 1 and not self.kernels[0].inner
        return [(a, b, in_step and windows[a] == windows[b]) for a in written for b in windows if a != b]


Destinations = tuple[tuple[int, int], ...]
"""Pairs of an output's position and the input that it is written to, in place of a new buffer."""


def plan(graph: Graph, destinations: Destinations = (), any_size: bool = False) -> Program:
    """Fuse a graph whose outputs are computed. Equal outputs are computed once, and each gets memory of its own.

    `any_size` says that the graph would have been the same for arrays of another shape.
    """
    nodes = graph.thaw()
    outputs = [nodes[row] for row in graph.outputs]
    if (rewritten := unroll_short(nodes, outputs)) is not outputs:
        return plan(freeze(rewritten, [node for node in nodes if node.form in _INPUTS])[0], destinations, any_size)
    inputs = [node for node in nodes if node.form in _INPUTS]
    slots = [Slot(node.dtype, node.layout, node.form is Form.SCALAR) for node in inputs]
    homes = defaultdict(list, {node: [node.detail] for node in inputs})
    homes.update((node, [IOTA]) for node in nodes if node.form is Form.IOTA)
    written = dict(destinations)
    for position, node in enumerate(outputs):
        homes[node].append(written.get(position, len(slots)))
        if position not in written:
            slots.append(Slot(node.dtype, node.layout))
    results = len(slots) - len(inputs)

    groups = partition(nodes, set(outputs))
    last_reader = {node: group for group in groups for node, _ in group.loaded}
    spare: dict[Slot, list[int]] = defaultdict(list)
    kernels: list[Kernel] = []
    for group in groups:
        for node, _ in group.stores:
            if not homes[node]:
                slot = Slot(node.dtype, _temporary_layout(node, group, groups))
                if not spare[slot]:
                    spare[slot].append(len(slots))
                    slots.append(slot)
                homes[node].append(spare[slot].pop())
        kernels += _kernel(group, homes, slots).simplified()
        for node in dict.fromkeys(node for node, _ in group.loaded):
            home = homes[node][0]
            if last_reader[node] is group and home >= len(inputs) + results:
                spare[slots[home]].append(home)
    scale = _common_size(nodes, kernels) if any_size else 0
    return Program(tuple(slots[: len(inputs)]), tuple(slots[len(inputs) :]), results, tuple(kernels), scale)


def _temporary_layout(node: Node, producer: Group, groups: list[Group]) -> Layout:
    """A table of results for all pairs is computed with the longer axis side by side, so it is stored that way."""
    domain = producer.domain
    is_pairwise = all(0 in window.strides for _, window in producer.loaded)
    if not (domain.inner and domain.rows_adjacent and is_pairwise and node.layout.size == math.prod(domain.outer)):
        return node.layout
    layout = Layout.dense(node.shape, node.dtype.itemsize, sorted(range(len(node.shape)), key=node.shape.__getitem__))
    windows = [window for group in groups for loaded, window in group.loaded if loaded is node]
    return layout if all(through(window, node.layout, layout) for window in windows) else node.layout


def _common_size(nodes: list[Node], kernels: list[Kernel]) -> int:
    """The size of all the arrays, if they have one shape in C order and every kernel is one flat loop over it."""
    arrays = [node for node in nodes if node.shape]
    if not arrays or arrays[0].layout.size < 2 or not all(kernel.shape and not kernel.inner for kernel in kernels):
        return 0
    alike = all(
        node.form in (Form.ARRAY, Form.MAP)
        and node.shape == arrays[0].shape
        and node.layout.is_contiguous(node.dtype.itemsize)
        for node in arrays
    )
    return arrays[0].layout.size if alike else 0


def _kernel(group: Group, homes: dict[Node, list[int]], slots: list[Slot]) -> Kernel:
    builder = Builder()
    loaded = list(reversed(group.loaded))
    refs: dict[Use, Ref] = {use: builder.input(use[0].dtype.newbyteorder("=")) for use in loaded}
    computed: dict[Use, int] = {}
    for use, operands in reversed(group.computed.items()):
        args = [node.detail if node.form is Form.CONSTANT else refs[node, window] for node, window in operands]
        assert use[0].op
        refs[use] = computed[use] = builder.step(use[0].op, args, use[0].dtype)

    def access(node: Node, window: Layout, home: int) -> Access:
        moved = (
            window
            if home == IOTA or slots[home].layout == node.layout
            else through(window, node.layout, slots[home].layout)
        )
        assert moved
        return Access(home, node.dtype, moved)

    loads = tuple(access(node, window, homes[node][0]) for node, window in loaded)
    stores, outputs = [], []
    for node, window in reversed(group.stores):
        for home in homes[node]:
            stores.append(access(node, window, home))
            outputs.append(computed[node, window])
    domain = group.domain
    return Kernel(
        domain.shape, builder.finish(outputs), loads, tuple(stores), len(domain.inner), 0, tuple(group.cuts.values())
    )
