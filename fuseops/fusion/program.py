"""What every target runs: kernels over numbered slots, which are the inputs and then the buffers."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from fuseops.fusion.domain import Use
from fuseops.fusion.kernel import IOTA, Access, Kernel
from fuseops.fusion.partition import Group, partition
from fuseops.graph.layout import Layout, through
from fuseops.graph.node import Form, Graph, Node
from fuseops.scalar.composite import Builder, Ref
from fuseops.scalar.value import DType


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
    inputs = [node for node in nodes if node.form in (Form.ARRAY, Form.SCALAR)]
    slots = [Slot(node.dtype, node.layout, node.form is Form.SCALAR) for node in inputs]
    homes = defaultdict(list, {node: [node.detail] for node in inputs})
    homes.update((node, [IOTA]) for node in nodes if node.form is Form.IOTA)
    written = dict(destinations)
    for position, row in enumerate(graph.outputs):
        node = nodes[row]
        homes[node].append(written.get(position, len(slots)))
        if position not in written:
            slots.append(Slot(node.dtype, node.layout))
    results = len(slots) - len(inputs)

    groups = partition(nodes, {nodes[row] for row in graph.outputs})
    last_reader = {node: group for group in groups for node, _ in group.loaded}
    spare: dict[Slot, list[int]] = defaultdict(list)
    kernels: list[Kernel] = []
    for group in groups:
        for node, _ in group.stores:
            if not homes[node]:
                slot = Slot(node.dtype, node.layout)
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

    loads = tuple(Access(homes[node][0], node.dtype, window) for node, window in loaded)
    stores, outputs = [], []
    for node, window in reversed(group.stores):
        for home in homes[node]:
            target = through(window, node.layout, slots[home].layout)
            assert target
            stores.append(Access(home, node.dtype, target))
            outputs.append(computed[node, window])
    domain = group.domain
    return Kernel(domain.shape, builder.finish(outputs), loads, tuple(stores), len(domain.inner), 0, tuple(group.cuts))
