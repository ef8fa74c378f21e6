"""Plans a scan. An elementwise body becomes a RecurrenceStep, which is one kernel. Any other becomes a LoopStep."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuseops.fusion.kernel import IOTA, Access
from fuseops.fusion.program import LoopStep, MapStep, Program, RecurrenceStep
from fuseops.graph import build
from fuseops.graph.freezing import freeze, thaw
from fuseops.graph.layout import Layout
from fuseops.graph.node import INPUT, Graph, Node, Scan


def _first_round(access: Access) -> tuple[Access, int]:
    """What the first round sees of a window whose first axis is the rounds, and the bytes from one to the next."""
    shape, strides, offset = access.window
    return access._replace(window=Layout(shape[1:], strides[1:], offset)), strides[0]


def plan_rounds(
    loop: Scan, items: Sequence[tuple[int, Access]], reads: Sequence[Access], plan: Callable[[Graph, int], Program]
) -> LoopStep | RecurrenceStep:
    """The step that runs a scan.

    `items` are the outputs that are wanted, the carries first, and where they go. `reads` are the other operands.
    """
    inputs, _, outputs = thaw(loop.body)
    moving = [access for _, access in items[loop.carries :]] + list(reads[: loop.sequences])
    operands = [*((a, 0) for _, a in items[: loop.carries]), *map(_first_round, moving)]
    operands += [(access, 0) for access in reads[loop.sequences :]]
    for node, (access, _) in zip(inputs[loop.carries :], operands[len(items) :], strict=True):
        is_as_traced = not node.layout.size or node.layout.squeezed().strides == access.window.squeezed().strides
        assert is_as_traced, "an operand of a scan has moved to another layout"
    collected = [
        Node(INPUT, (), access.dtype, access.window._replace(offset=0))
        for access, _ in operands[loop.carries : len(items)]
    ]
    targets = inputs[: loop.carries] + collected
    written = [build.update(to, [(to.layout, outputs[index])]) for to, (index, _) in zip(targets, items, strict=True)]
    graph = freeze(written + outputs[len(outputs) - loop.checks :], targets + inputs[loop.carries :])[0]
    firsts, advances = tuple(access for access, _ in operands), tuple(advance for _, advance in operands)
    step = LoopStep(plan(graph, len(written)), loop.rounds, firsts, advances)
    return _as_recurrence(step, loop.may_reorder) or step


def plan_slabs(
    loop: Scan,
    items: Sequence[tuple[int, Access]],
    reads: Sequence[Access],
    plan: Callable[[Graph, int, int], Program],
) -> LoopStep:
    """The step that runs a parallel scan. `plan` takes a graph, and the numbers of its results and of written inputs.

    Where a round's part of an item has no gaps it serves as a result's buffer, so a product is stored straight there.
    """
    inputs, _, outputs = thaw(loop.body)
    results, written, targets, whole, strided = [], [], [], [], []
    for index, access in items:
        part, value = _first_round(access), outputs[index]
        window = part[0].window._replace(offset=0)
        if window.squeezed() == value.layout.squeezed():
            results.append(value)
            whole.append(part)
        else:
            targets.append(Node(INPUT, (), access.dtype, window))
            written.append(build.update(targets[-1], [(window, value)]))
            strided.append(part)
    body = plan(freeze(results + written, targets + inputs)[0], len(results), len(written))
    first, end = len(body.inputs), len(body.inputs) + body.results
    body = Program(body.slots[:end], body.slots[end:], 0, body.steps, written=body.written.union(range(first, end)))
    operands = [
        *strided,
        *map(_first_round, reads[: loop.sequences]),
        *((x, 0) for x in reads[loop.sequences :]),
        *whole,
    ]
    return LoopStep(body, loop.rounds, tuple(x for x, _ in operands), tuple(x for _, x in operands), is_parallel=True)


def _as_recurrence(loop: LoopStep, may_reorder: bool) -> RecurrenceStep | None:
    """The whole loop as one kernel on the caller's slots, if no element of a round needs another element."""
    body, rounds, operands, advances, _ = loop
    if body.buffers or len(body.steps) != 1 or not isinstance(body.steps[0], MapStep):
        return None
    kernel = body.steps[0].kernel
    stores = {store.slot: index for index, store in enumerate(kernel.stores)}
    carries = tuple((index, stores[load.slot]) for index, load in enumerate(kernel.loads) if load.slot in stores)
    if len(stores) < len(kernel.stores) or any(kernel.loads[a] != kernel.stores[b] for a, b in carries):
        return None

    def timed(access: Access) -> Access:
        (shape, strides, offset), slot, advance = access.window, access.slot, 0
        if slot != IOTA:
            slot, offset, advance = operands[slot].slot, offset + operands[slot].window.offset, advances[slot]
        return access._replace(slot=slot, window=Layout((*shape, rounds), (*strides, advance), offset))

    loads, results = tuple(map(timed, kernel.loads)), tuple(map(timed, kernel.stores))
    whole = kernel._replace(shape=results[0].window.shape, loads=loads, stores=results, inner=1)
    return RecurrenceStep(whole, carries, may_reorder)
