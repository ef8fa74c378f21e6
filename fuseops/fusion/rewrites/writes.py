"""Rewrites that let writes fuse: a read takes what was written directly, and a run of writes becomes one node."""

from __future__ import annotations

from collections import Counter

from fuseops.graph import build, regions
from fuseops.graph.layout import Layout, through
from fuseops.graph.node import Map, Node, Reduce, Store, Update
from fuseops.graph.traversal import in_order, rewrite
from fuseops.scalar.memory import EMPTY

MAX_LOOK_BACK = 8
"""Writes that a read looks past. With no limit, planning a loop that fills rows would take quadratic time."""
MAX_PIECES = 32
"""Writes that are merged into one node, for the same reason."""


def read(node: Node, window: Layout) -> Node:
    """A window on a node that is no view, taken from the value that was written there if there is just one."""
    source = node
    for _ in range(MAX_LOOK_BACK):
        if type(source.kind) is not Update or source.kind.is_split or not window.size:
            break
        pieces = zip(source.changes, source.args[1:], strict=True)
        met = [piece for piece in pieces if regions.overlaps(piece[0], window)]
        if not met:
            source = source.args[0]
        elif inner := through(window, met[0][0], met[0][1].layout):
            node, source, window = met[0][1].base, met[0][1].base, inner
        else:
            break
    return build.view(node if type(source.kind) is Update else source, window)


def forward_reads(outputs: list[Node]) -> list[Node]:
    """The outputs, with each read of an updated array taking the value that was written there, where it can."""

    def rule(node: Node, args: list[Node]) -> Node:
        computes = type(node.kind) in (Map, Reduce, Update)
        first = int(type(node.kind) is Update)
        return node.with_args(args[:first] + [read(x.base, x.layout) for x in args[first:]] if computes else args)

    return rewrite(outputs, rule)


def merge_writes(outputs: list[Node], adjacent_only: bool = False) -> list[Node]:
    """Each Update takes over the one before it, if nothing else needs that, and drops what it overwrites.

    That delays the earlier write, and keeps its value alive. With `adjacent_only`, it is not delayed past other work.
    """
    uses = Counter([*outputs, *(arg for node in in_order(outputs) for arg in node.args)])

    def merge(node: Node, args: list[Node]) -> Node:
        if type(node.kind) is not Update or type(args[0].kind) is not Update or uses[node.args[0]] > 1:
            return node.with_args(args)
        earlier, windows = args[0], node.changes
        kept: list[tuple[Layout, Node]] = []
        for piece in zip(earlier.changes, earlier.args[1:], strict=True):
            met = [window for window in windows if regions.overlaps(window, piece[0])]
            if len(kept) == MAX_PIECES or (met and not regions.contains(met[0], piece[0])):
                return node.with_args(args)
            kept += [piece] * (not met)
        if kept and adjacent_only and node.time > earlier.time + 1:
            return node.with_args(args)
        return build.update(earlier.args[0], [*kept, *zip(windows, args[1:], strict=True)])

    return rewrite(outputs, merge)


def merge_adjacent_writes(outputs: list[Node]) -> list[Node]:
    """`merge_writes`, where that delays no write past other work."""
    return merge_writes(outputs, adjacent_only=True)


def spell_out_stores(outputs: list[Node]) -> list[Node]:
    """Gives each piece of an Update a Store. Of a map that is updated, only the part that remains is computed."""

    rounds = {node.args[0]: node.kind.round for node in in_order(outputs) if type(node.kind) is Store}

    def rule(node: Node, args: list[Node]) -> Node:
        if type(node.kind) is Store and type(args[0].kind) not in (Map, Reduce):  # it is in memory anyway
            return args[0]
        if type(node.kind) is not Update:
            return node.with_args(args)
        base, pieces = args[0], list(zip(node.changes, args[1:], strict=True))
        is_map = type(base.kind) is Map and base.op is not EMPTY
        if is_map and (rest := regions.uncovered(base.layout, node.changes)) is not None:
            pieces += [(window, build.view(base, window)) for window in rest]
            base = build.empty(base.dtype, base.layout)
        stores = [(window, stored(value, window, rounds.get(node, 0))) for window, value in pieces]
        return build.update(base, stores, node.kind.is_split)

    return rewrite(outputs, rule)


def separate_results(outputs: list[Node], inputs: list[Node], results: int) -> list[Node]:
    """Gives each of the first `results` outputs its own memory, by a Store if it is an input or an earlier result."""
    separate, seen = [], set(inputs)
    for node in outputs[:results]:
        separate.append(stored(node, node.layout) if node in seen else node)
        seen.add(node)
    return separate + outputs[results:]


def stored(value: Node, window: Layout, loop_round: int = 0) -> Node:
    """A Store of the value that is written to a window, in that window's memory order."""
    return Node(Store(loop_round), (value,), value.dtype.newbyteorder("="), window.compacted(value.dtype.itemsize))
