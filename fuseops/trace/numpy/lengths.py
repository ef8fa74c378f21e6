"""Learns a length that depends on values, such as how many elements a mask picks, with no break.

A launch computes the number alone, and the other pending work goes on waiting. To the trace the number is then an
integer from outside, so it becomes a symbol once it has differed between calls.
"""

from __future__ import annotations

from fuseops.graph import build
from fuseops.graph.node import Address, Annotation, Item, Map, Node, View
from fuseops.graph.traversal import in_order, rewrite
from fuseops.proxies.proxy import Lazy, Number
from fuseops.trace import flushing, host, stability
from fuseops.trace.tracer import Tracer

REPEATED_COST = 24
"""The work on an element, where a byte read counts as an addition, that the next launch repeats. More is stored."""
MAX_WAITING = 400
"""The most pending nodes that go on waiting. Each length looks at them all, which must not take quadratic time."""


def measure(tracer: Tracer, number: Lazy, is_count: bool) -> int:
    """The value of an integer with no axes, or the Extent that stands for it."""
    tracer.need_values("an array's length depends on values")
    tracer.counted_masks += is_count
    if unstable := stability.of_lengths(tracer):
        tracer.prefer_plain(unstable.reason)
    (tracer.note_planned_call if tracer.counted_masks > stability.MAX_COUNTS else tracer.note_step)("length")
    tracer.fix_size()
    compute_alone(tracer, number)
    value = tracer.backend.stand_in(int)(number.proxy_real())
    source = tracer.recorder.fresh(tracer.backend.stand_in(int), host.emit_source(tracer, number))
    held = tracer.wrap(value, source)
    tracer.found_lengths.append(length := tracer.extent(held) if type(held) is Number else held)
    return length


def compute_alone(tracer: Tracer, number: Lazy) -> None:
    """Make the number real. What the pending work shares with it is kept, unless that is cheap to compute again."""
    pending, own = tracer.pending, number.proxy_storage
    waiting = [storage for storage in dict.fromkeys(pending.changed.values()) if storage is not own]
    nodes = in_order([storage.node for storage in waiting])
    if tracer.tape or tracer.journal.draws.are_awaited or len(nodes) > MAX_WAITING:
        return tracer.flush()
    versions = {each for storage in pending.written for each in _versions(storage.node)}
    kept = _shared([storage.node for storage in waiting], in_order([own.node, *tracer.checks]), versions)
    stored = dict(zip(kept, flushing.compute_early(tracer, own, kept), strict=True))
    roots = rewrite([storage.node for storage in waiting], lambda node, args: stored.get(node) or node.with_args(args))
    for storage, root in zip(waiting, roots, strict=True):
        storage.node = build.copy(root, root.layout) if storage.node in stored else root
    return None


def _versions(node: Node) -> list[Node]:
    """The versions of an existing array, which only a flush may store."""
    found = [node]
    while node.changes or isinstance(node.kind, Annotation):
        found.append(node := node.args[0])
    return found


def _shared(roots: list[Node], computed: list[Node], versions: set[Node]) -> list[Node]:
    """The first nodes on the way down from the roots that are `computed` anyway, and that are worth storing."""
    costs: dict[Node, int] = {}
    for node in computed:
        is_repeatable = type(node.kind) in (Map, View, Address) or not node.args
        read = node.dtype.itemsize if node.is_input and node.shape else 0
        own = (node.op.cost if node.op else read) if is_repeatable else REPEATED_COST + 1
        costs[node] = min(REPEATED_COST + 1, own + sum(costs[arg] for arg in set(node.args)))

    def is_kept(node: Node) -> bool:
        is_costly = costs.get(node.args[0] if type(node.kind) is Item else node, 0) > REPEATED_COST
        return is_costly and node.is_operation and node.has_value and node not in versions and node.layout.size > 0

    kept = set(filter(is_kept, in_order(roots)))
    return [node for node in in_order(roots, kept) if node in kept]
