"""From a graph to a Program: the rewrites, the partition, and a kernel or a call for each group."""

from __future__ import annotations

from typing import NamedTuple

from fuseops.fusion import rounds, writes
from fuseops.fusion.domain import Use
from fuseops.fusion.group import Group
from fuseops.fusion.kernel import IOTA, Kernel
from fuseops.fusion.memory import Memory
from fuseops.fusion.partition import partition
from fuseops.fusion.pieces import split_at_seams
from fuseops.fusion.program import Call, Program
from fuseops.fusion.stages import stage_sums
from fuseops.fusion.unroll import unroll_short
from fuseops.graph.node import Form, Graph, Node, freeze, in_order
from fuseops.graph.routines import Library, changes
from fuseops.scalar.composite import Builder, Ref

_INPUTS = (Form.ARRAY, Form.SCALAR)
_WRITE_REWRITES = (writes.merge_writes, writes.forward_reads, writes.merge_writes, split_at_seams)


class Request(NamedTuple):
    """A graph, and what becomes of its outputs: the first are results, the next are written, and the rest are calls
    that must not fail.
    """

    graph: Graph
    results: int
    written: int = 0
    """So many outputs are the last versions of the first inputs, in order."""
    any_size: bool = False
    """Whether the graph would have been the same for arrays of another shape."""


def plan(request: Request) -> Program:
    """Equal results are computed once, and each gets memory of its own."""
    inputs, outputs = _rewritten(request.graph)
    seen = set(inputs)
    for position, node in enumerate(outputs[: request.results]):
        outputs[position] = writes.stored(node, node.layout) if node in seen else node
        seen.add(node)
    nodes = in_order(outputs)
    written = outputs[request.results :][: request.written]
    groups = partition(nodes, set(outputs), checks_first=bool(written))

    memory = Memory(inputs, groups, outputs[: request.results], written)
    kernels: list[Kernel] = []
    calls: list[Call] = []
    for index, group in enumerate(groups):
        kernels += memory.prepare(index)
        if group.call and group.call.detail.scan:
            _add_scan(group, memory, kernels, calls)
        elif group.call:
            calls.append(Call(len(kernels), group.call.detail.function, memory.operands(group.call)))
        else:
            kernels += _kernel(group, memory).simplified()
    kernels += memory.finish()

    order = memory.numbering()
    numbers = {IOTA: IOTA} | {slot: index for index, slot in enumerate(order)}
    slots = tuple(memory.slots[slot] for slot in order)
    return Program(
        inputs=slots[: len(inputs)],
        buffers=slots[len(inputs) :],
        results=request.results,
        kernels=tuple(kernel.renumbered(numbers) for kernel in kernels),
        scale=_common_size([*inputs, *nodes], kernels) if request.any_size else 0,
        written=frozenset(range(request.written)),
        calls=tuple(c._replace(operands=tuple(a._replace(slot=numbers[a.slot]) for a in c.operands)) for c in calls),
    )


def _add_scan(group: Group, memory: Memory, kernels: list[Kernel], calls: list[Call]) -> None:
    assert group.call
    steps, items = group.call.detail.scan, [item for item, _ in group.stores]
    kernels += memory.start_scan(group.call, items)
    places = [(item.detail.output, memory.access(item, item.detail.timed or item.layout)) for item in items]
    reads = [memory.access(arg.base, arg.layout) for arg in group.call.args[steps.carries :]]
    body, operands = rounds.plan_rounds(steps, places, reads, lambda graph, written: plan(Request(graph, 0, written)))
    if kernel := rounds.as_recurrence(body, operands):
        kernels.append(kernel)
    else:
        calls.append(Call(len(kernels), Library.SCAN, operands, body))


def _rewritten(graph: Graph) -> tuple[list[Node], list[Node]]:
    """The inputs and the outputs after all the rewrites. Common subexpressions are merged between them."""

    def thawed(graph: Graph) -> tuple[list[Node], list[Node]]:
        nodes = graph.thaw()
        return [node for node in nodes if node.form in _INPUTS], [nodes[row] for row in graph.outputs]

    inputs, outputs = thawed(graph)
    has_writes = any(row[0] in (Form.UPDATE, Form.STORE) for row in graph.rows)
    for rewrite in (*_WRITE_REWRITES * has_writes, unroll_short, stage_sums):
        if (new := rewrite(outputs)) != outputs:
            inputs, outputs = thawed(freeze(new, inputs)[0])
    return inputs, writes.spell_out_stores(outputs) if has_writes else outputs


def _common_size(nodes: list[Node], kernels: list[Kernel]) -> int:
    """The size of all the arrays, if they have one shape in C order and every kernel is one flat loop over it."""
    arrays = [node for node in nodes if node.shape]
    if (
        not arrays
        or arrays[0].form is not Form.ARRAY
        or arrays[0].layout.size < 2
        or not all(kernel.shape and not kernel.inner for kernel in kernels)
    ):
        return 0
    alike = all(
        (node.form in (Form.ARRAY, Form.MAP, Form.STORE) or (node.form, changes(node)) == (Form.UPDATE, (node.layout,)))
        and node.shape == arrays[0].shape
        and node.layout.is_contiguous(node.dtype.itemsize)
        for node in arrays
    )
    return arrays[0].layout.size if alike and all(node.form is not Form.CALL for node in nodes) else 0


def _kernel(group: Group, memory: Memory) -> Kernel:
    builder = Builder()
    loaded, stores = list(reversed(group.loaded)), list(reversed(group.stores))
    refs: dict[Use, Ref] = {use: builder.input(use[0].dtype.newbyteorder("=")) for use in loaded}
    computed: dict[Use, int] = {}
    for use, operands in reversed(group.computed.items()):
        args = [node.detail if node.form is Form.CONSTANT else refs[node, window] for node, window in operands]
        assert use[0].op
        if use[0].form is Form.STORE and isinstance(args[0], int):
            refs[use] = computed[use] = args[0]
        else:
            refs[use] = computed[use] = builder.step(use[0].op, args, use[0].dtype)
    return Kernel(
        group.domain.shape,
        builder.finish([computed[use] for use in stores]),
        tuple(memory.access(*use) for use in loaded),
        tuple(memory.access(*use) for use in stores),
        inner=len(group.domain.inner),
        cuts=tuple(group.cuts.values()),
    )
