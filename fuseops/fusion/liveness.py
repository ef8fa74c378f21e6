"""Live bytes in the program's own order: the peak that NumPy needs, and the phases that keep a plan near it."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from fuseops.graph.node import Address, Map, Node, Reduce, Store, Update
from fuseops.graph.traversal import in_order
from fuseops.scalar.memory import EMPTY
from fuseops.scalar.reduction import SUM
from fuseops.scalar.table import OPS


class Phases(NamedTuple):
    """Stretches of the program order. Work is fused and reordered only within one."""

    after: Mapping[Node, int]
    """For each operation, how many phases come after its own."""
    movable: Container[Node]
    """The maps that read no buffer. They can be computed in a later phase, and keep nothing alive."""


ONE_PHASE = Phases({}, ())


def eager_peak(nodes: list[Node], outputs: list[Node]) -> int:
    """The most bytes that NumPy would hold at once, apart from the inputs. It errs on the low side.

    Each array is freed at its last use, a write is made in place, and a map reuses an operand that dies with it.
    """
    order = _program_order(nodes)
    owners: dict[Node, Node] = {}
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in order:
        is_alias = type(node.kind) is Store or (node.changes and not node.args[0].is_fill)
        owners[node] = owners.get(first := _source(node.args[0]), first) if is_alias else node
        for arg in node.args:
            users[arg.base].append(node)
    ends = _ends(order, outputs, lambda node: owners.get(source := _source(node), source))
    live: dict[Node, int] = {}
    peak = total = 0
    for node in order:
        size = _nbytes(node) if owners[node] is node and not _is_elided(node, users[node]) else 0
        reuses = type(node.kind) is Map and any(live.get(each) == size for each in ends[node])
        peak = max(peak, total if reuses else total + size)
        live[node] = size
        total += size - sum(live.pop(each, 0) for each in ends[node])
    return peak


def phases(nodes: list[Node], outputs: list[Node], stored: Container[Node], written: list[Node], slack: int) -> Phases:
    """The fewest phases in each of which a plan holds at most about `slack` bytes more than the program order does.

    Within a phase, any order may keep all the buffers that die there. But fusion saves the values that are live and not
    `stored`, and the end of a phase has to store those. So a phase ends where the first most exceeds the second.
    """
    order = _program_order(nodes)
    ends, movable = _ends(order, outputs, _source), _movable(order, written)
    sizes = _buffer_sizes(order, stored, movable, written)
    fused: dict[Node, int] = {}
    """The live values that have no buffer, and their places in the order."""
    cuts: list[int] = []
    dead = saved = 0
    best = _Cut(0, 0, 0)
    for place, node in enumerate(order):
        if node not in stored:
            fused[node] = place
            saved += sizes[node]
        buffers = [each for each in ends[node] if each not in fused]
        saved -= sum(sizes[each] for each in ends[node] if fused.pop(each, None) is not None)
        best = max(best, _Cut(dead - saved, place, dead), key=_excess)
        if node in stored and best.excess > slack:
            cuts.append(best.place)
            while fused and fused[first := next(iter(fused))] <= best.place:
                del fused[first]
                saved -= sizes[first]
            dead, best = dead - best.dead, _Cut(0, place, 0)
        if not cuts or cuts[-1] < place:
            dead += sum(sizes.get(each, 0) for each in buffers)
            best = max(best, _Cut(dead - saved, place, dead), key=_excess)
    return Phases({node: len(cuts) - bisect.bisect_left(cuts, place) for place, node in enumerate(order)}, movable)


class _Cut(NamedTuple):
    """A place after which a phase could end: the bytes that this would free, and those of the dead buffers there."""

    excess: int
    place: int
    dead: int


def _excess(cut: _Cut) -> int:
    return cut.excess


def _program_order(nodes: list[Node]) -> list[Node]:
    by_time = sorted((node for node in nodes if node.is_operation), key=lambda node: node.time)
    return [node for node in in_order(by_time) if node.is_operation]


def _source(node: Node) -> Node:
    """The node in whose memory an operand lies."""
    return node.base.args[0] if type(node.base.kind) is Address else node.base


def _ends(order: list[Node], outputs: list[Node], owner: Callable[[Node], Node]) -> dict[Node, list[Node]]:
    """For each operation, the arrays that it is the last to use. `owner` gives the array that holds an operand."""
    last = {owner(each): node for node in order for each in (node, *node.args)}
    kept = set(map(owner, outputs))
    ends: dict[Node, list[Node]] = defaultdict(list)
    for array, user in last.items():
        if array not in kept:
            ends[user].append(array)
    return ends


def _nbytes(node: Node) -> int:
    """The size of a node's own array. That of a scan is in its items, and an empty one is allocated by its write."""
    if node.op is EMPTY or not node.has_value:
        return 0
    return node.layout.size * node.dtype.itemsize


def _is_elided(node: Node, users: list[Node]) -> bool:
    """Whether NumPy may never make the array: it is the cast of a ufunc's operand, or the terms of a contraction."""
    if node.is_fill:
        return all(user.changes for user in users) and bool(users)
    if node.is_cast and node.args[0].dtype != node.dtype:
        return bool(users) and all(type(user.kind) in (Map, Reduce) for user in users)
    is_outer = node.op is OPS["multiply"] and all(arg.layout.reach < node.layout.size for arg in node.args)
    return is_outer and bool(users) and all(user.op is SUM for user in users)


def _movable(order: list[Node], written: list[Node]) -> set[Node]:
    """The maps of constants and of inputs that stay as they are."""
    found: set[Node] = set()
    changing = set(written)
    for node in order:
        sources = map(_source, node.args)
        if type(node.kind) is Map and all(x in found or not (x.args or x in changing) for x in sources):
            found.add(node)
    return found


def _buffer_sizes(
    order: list[Node], stored: Container[Node], movable: set[Node], written: list[Node]
) -> dict[Node, int]:
    """The bytes that it takes to keep each value. A version of an array needs its own only if something reads it."""
    sizes = {node: _nbytes(node) if node in stored or node not in movable else 0 for node in (*written, *order)}
    read = {_source(arg) for node in order for arg in node.args[len(node.changes) > 0 :]}
    for node in (each for each in order if each.changes):
        if node.args[0] not in read:
            sizes[node.args[0]] = 0
        if type(node.kind) is Update:
            sizes |= dict.fromkeys(node.args[1:], 0)
    return sizes
