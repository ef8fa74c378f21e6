"""Decides which values are stored. Every other value is computed inside each kernel that uses it.

One pass runs from the outputs to the inputs, so all the uses of a node are known when it is reached. A stored value
joins a group deeper than any that loads it, so the groups form no cycle.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TypeAlias

from fuseops.fusion.domain import Domain, Placement, Use, operands, plain_placement, row_placements, sibling_placements
from fuseops.fusion.group import NETWORK_OPERANDS, Group, share_sweeps
from fuseops.fusion.liveness import ONE_PHASE, Phases
from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import (
    Address,
    Call,
    Check,
    Const,
    Item,
    Map,
    Node,
    Opaque,
    Reduce,
    Scan,
    Store,
    Update,
    View,
    name_of,
    round_of,
    streams_of,
)
from fuseops.scalar.exchange import LOWER, UPPER
from fuseops.scalar.memory import EMPTY

CHEAP = 10
"""Work up to this many additions costs less to repeat than to store and load."""
REDUCTION_COST = 100
"""What a reduction's loops add to the time that a kernel takes to compile."""
LONG_ROW = 128
"""Work that is done once for a row of at least this length is lost in the row's own."""
SHORT_ROW = 16
"""Beside a row of at most this length, storing each of its statistics is a large share of the memory traffic."""
LIGHT_SHARE = 16
"""Work on so many times fewer elements than an array has costs less than copying that, even in a kernel of its own."""


_User: TypeAlias = tuple[Group, Layout]


def partition(
    nodes: list[Node], outputs: set[Node], checks_first: bool, phases: Phases = ONE_PHASE, streams: bool = False
) -> list[Group]:
    """The groups that store `outputs`, in the order in which they run. `nodes` has operands before their users.

    `checks_first` keeps calls that can fail ahead of the last kernels, so that those may write to the inputs. All the
    groups of one of the `phases` run before any of the next. With `streams`, the operands of a `Streamed` primitive
    are computed in its own group.
    """
    state = _Partition(nodes, outputs, checks_first, phases, streams)
    for node in reversed(nodes):
        if node.layout.size or isinstance(node.kind, Opaque):
            state.place(node)
    return share_sweeps([*state.groups.values(), *state.calls], outputs)


class _Partition:
    def __init__(
        self, nodes: list[Node], outputs: set[Node], checks_first: bool, phases: Phases, streams: bool
    ) -> None:
        self.outputs, self.checks_first, self.phases, self.streams = outputs, checks_first, phases, streams
        self.work, self.placements = work_beneath(nodes), row_placements(nodes)
        self.placements = (
            sibling_placements(nodes, self.placements, lambda node: self.work[node] > CHEAP) | self.placements
        )
        self.uses: dict[Node, dict[_User, None]] = defaultdict(dict)
        self.needs: dict[Node, tuple[int, str]] = dict.fromkeys(outputs, (0, ""))
        """What must be in memory as a whole: the least depth for it, and why."""
        self.groups: dict[tuple[int, Domain], Group] = {}
        self.calls: list[Group] = []
        self.items: dict[Node, dict[int, Node]] = defaultdict(dict)
        self.collected: dict[Node, list[tuple[int, Node]]] = defaultdict(list)
        """What each scan stacks. It may stack one output in several layouts."""
        times = sorted(set(filter(None, map(round_of, nodes))), reverse=True)
        self.floors = {time: len(nodes) * later for later, time in enumerate(times, 1)}
        """The least depth for each round of a loop. Otherwise what only the end needs would wait, and hold memory."""
        self.phase_depth = len(nodes) * (len(times) + 3)
        """More than the depths that one phase can take."""
        self.phase_margin = 2 * len(nodes)
        self.early = _light_work(nodes) if checks_first else set()
        """Checks among these begin their phase, since an argument that is written before one is copied whole."""

    def place(self, node: Node) -> None:
        users = list(self.uses.pop(node, ()))
        if not users and node not in self.needs:
            return
        least, why = self.needs.get(node, (0, ""))
        floor = self.phase_depth * self.phases.after.get(node, 0)
        least = max(least, floor + self.floors.get(round_of(node), 0))
        before_all = max([least, *(group.depth + 1 for group, _ in users)])
        if type(node.kind) is Address:
            self.need(node.args[0], before_all, "is indexed by an array")
        elif type(node.kind) is Item:
            if node.kind.timed is None:
                self.items[node.args[0]][node.kind.output] = node
            else:
                self.collected[node.args[0]].append((node.kind.output, node))
            self.need(node.args[0], before_all, "")
        elif type(node.kind) is Check and node in self.early:
            self.call(node, floor + self.phase_depth - self.phase_margin)
        elif type(node.kind) is Check:
            self.call(node, floor or (1 if self.checks_first else -1))
        elif isinstance(node.kind, Opaque):
            self.call(node, max(before_all, self.checks_first and node.can_fail))
        elif type(node.kind) is Update:
            depths = {piece: max(before_all, floor + self.floors.get(round_of(piece), 0)) for piece in node.args[1:]}
            pieces = reversed(list(enumerate(node.args[1:], 1)))
            self.begin(node, [self.store(piece, [], depths[piece], n * node.kind.is_split) for n, piece in pieces])
        elif node.op and (node in self.needs or (why := self.inline(node, users))):
            home = self.store(node, users, before_all if type(node.kind) is Store else least)
            if node not in self.outputs:
                home.cuts[node] = f"{_name(node)} is stored: it {why}"

    def need(self, node: Node, depth: int, why: str) -> None:
        self.needs[node] = max(self.needs.get(node, (0, "")), (depth, why))

    def begin(self, version: Node, homes: list[Group]) -> None:
        """Note the groups that make a new version of an array, which all come after the one before it."""
        for home in homes:
            home.versions[version] = None
        if version.args[0].op is not EMPTY:
            self.need(version.args[0], 1 + max(home.depth for home in homes), "is then changed in part")

    def new_group(self, depth: int, domain: Domain, call: Node | None = None) -> Group:
        return Group(depth, domain, call=call, phase=max(depth, 0) // self.phase_depth)

    def call(self, node: Node, depth: int) -> None:
        self.calls.append(group := self.new_group(depth, Domain(()), node))
        assert isinstance(node.kind, Opaque)
        group.stores += [(result, result.layout) for result in self.results_of(node)]
        if self.streams and (streams := streams_of(node)):
            windows = [arg.layout.transposed(streams[0].layout.order()).squeezed() for arg in streams]
            group.domain = Domain(windows[0].shape)
            group.streams = [(arg.base, window) for arg, window in zip(streams, windows, strict=True)]
            for operand, window in group.streams:
                group.loaded[operand, window] = self.uses[operand][group, window] = None
        for arg in node.args[len(node.changes) + len(group.streams) :]:
            group.loaded[arg.base, arg.layout] = None
            self.need(arg.base, depth + 1, f"is an operand of {name_of(node.kind)}")
        if node.changes:
            self.begin(node, [group])

    def results_of(self, call: Node) -> list[Node]:
        """What a step stores: each result of a primitive, or each carry of a scan, and then what that collects."""
        if call.has_value:
            return [call]
        items = self.items.pop(call, {})
        if isinstance(call.kind, Scan):
            for index, first in enumerate(call.args[: call.kind.carries]):
                items.setdefault(index, Node(Item(index), (call,), first.dtype, first.layout))
        elif isinstance(call.kind, Call):
            for index, item in enumerate(build.call(call.kind.primitive, call.args)[1]):
                items.setdefault(index, item.with_args([call]))
        stacks = sorted(self.collected.pop(call, []), key=lambda each: each[0])
        return [*(items[index] for index in sorted(items)), *(stack for _, stack in stacks)]

    def inline(self, node: Node, users: list[_User]) -> str:
        """Compute a node in each group that uses it, or else say why it has to be stored."""
        if cut := _reason_to_store(node, users, self.work[node]):
            return cut
        if self.joins_statistics(node, users):
            return "combines several statistics of a short row, which would each be stored instead"
        if node not in self.phases.movable and any(g.phase < self.phases.after.get(node, 0) for g, _ in users):
            return "would otherwise keep its operands in memory for longer than NumPy does"
        reads = [operands(node, group.domain, window) for group, window in users]
        if None in reads:
            return _MISFITS[type(node.kind)]
        for (group, window), each in zip(users, reads, strict=True):
            self.compute(group, node, window, each)
        return ""

    def joins_statistics(self, node: Node, users: list[_User]) -> bool:
        """Whether a costly map of short rows' results, such as a loss, only feeds reductions over those rows."""
        if type(node.kind) is not Map or self.work[node] <= CHEAP or node not in self.placements or not users:
            return False
        domain, window = self.placements[node]
        if not domain.is_per_row(window) or math.prod(domain.inner) > SHORT_ROW:
            return False
        joined = {arg.base for arg in node.args if arg.base in self.placements}
        is_folded = all(group.domain.inner and group.domain.shape == domain.outer for group, _ in users)
        return is_folded and sum(self.placements[each][0] == domain for each in joined) > 1

    def store(self, node: Node, users: list[_User], least: int, piece: int = 0) -> Group:
        with_user = None if self.joins_statistics(node, users) else _placement_of_user(node, users)
        domain, own = with_user or self.placements.get(node) or plain_placement(node)
        domain = domain._replace(piece=piece) if piece else domain
        apart = (group.depth + (bool(group.call) or (group.domain, window) != (domain, own)) for group, window in users)
        depth = max([least, *apart])
        while (home := self.groups.setdefault((depth, domain), self.new_group(depth, domain))).full:
            depth += 1
        home.stores.append((node, own))
        self.compute(home, node, own, operands(node, domain, own))
        return home

    def compute(self, group: Group, node: Node, window: Layout, reads: list[Use] | None) -> None:
        assert node.op and reads is not None
        group.loaded.pop((node, window), None)
        group.computed[node, window] = reads
        group.cost += REDUCTION_COST if type(node.kind) is Reduce else node.op.cost
        if node.op in (LOWER, UPPER):
            group.max_operands = NETWORK_OPERANDS
        for operand, part in reads:
            if type(operand.kind) is not Const:
                group.loaded[operand, part] = self.uses[operand][group, part] = None


def _light_work(nodes: list[Node]) -> set[Node]:
    """The nodes that wait for no write or call, and for nothing that is near the size of a written argument."""
    written = max((x.layout.size for x in nodes if x.changes and x.args[0].is_input), default=0)
    light: set[Node] = set()
    for node in nodes:
        is_plain = type(node.kind) in (Map, Reduce, View, Store, Check) and node.layout.size * LIGHT_SHARE <= written
        if not node.args or (is_plain and light.issuperset(node.args)):
            light.add(node)
    return light


def _name(node: Node) -> str:
    op = node.args[0].base.op if type(node.kind) is Store else node.op
    return op.name if op else "a copy"


_MISFITS: dict[type, str] = {
    Map: "is reshaped in a way that its operands cannot be",
    Reduce: "folds other axes than the kernel that uses it",
}


def _placement_of_user(node: Node, users: list[_User]) -> Placement | None:
    """The loops of the first kernel that uses the node, if they can store it on the way."""
    if not users:
        return None
    group, window = max(users, key=lambda user: user[0].depth)
    fits = group.domain.covers(node, window) and operands(node, group.domain, window) is not None
    return (group.domain, window) if fits else None


def work_beneath(nodes: list[Node]) -> dict[Node, int]:
    """For each node, the cost of computing an element from the inputs, counted up to just past CHEAP.

    A reduction or a broadcast operand is hoisted or stored on its own account, so it adds nothing to its users.
    """
    work: dict[Node, int] = {}
    for node in nodes:
        beneath = sum(work[arg] for arg in set(node.args) if arg.shape and _is_recomputed(arg))
        work[node] = min(CHEAP + 1, (node.op.cost if node.op and not node.op.is_regenerated else 0) + beneath)
    return work


def _is_recomputed(operand: Node) -> bool:
    return type(operand.kind) in (Map, View) and 0 not in operand.layout.squeezed().strides


def _reason_to_store(node: Node, users: list[_User], work: int) -> str | None:
    if type(node.kind) is Store:
        return "is carried from one round of a long loop to the next"
    if any(group.full for group, _ in users):
        return "would make the next kernel too large to compile quickly"
    if type(node.kind) is Map and (work <= CHEAP or not node.shape):
        return None
    if (len(users) > 1 and type(node.kind) is Reduce) or sum(part.reach for _, part in users) > node.layout.size:
        return "is expensive, and is used at more than one place or in more than one kernel"
    if type(node.kind) is Map and any(_repeats(group.domain, window) for group, window in users):
        return "is expensive, and a broadcast would repeat it"
    return None


def _repeats(domain: Domain, window: Layout) -> bool:
    """Whether the loops compute some element again. A nest hoists what stays the same along a row."""
    shape, strides = window.shape, window.strides
    if not any(strides) or domain.is_per_row(window):
        return False
    along_row = 1
    while not strides[-1] and not domain.inner:
        along_row, shape, strides = along_row * shape[-1], shape[:-1], strides[:-1]
    return 0 in strides or 1 < along_row < LONG_ROW
