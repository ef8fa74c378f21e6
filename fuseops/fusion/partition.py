"""Decides which values are stored. Every other value is computed inside each kernel that uses it.

One pass runs from the outputs to the inputs, so all the uses of a node are known when it is reached. A stored value
joins a group deeper than any that loads it, so the groups form no cycle.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TypeAlias

from fuseops.fusion.domain import Domain, Home, Use, operands, plain_home, row_homes
from fuseops.fusion.group import Group, share_sweeps
from fuseops.graph.layout import Layout
from fuseops.graph.node import Form, Node

CHEAP = 10
"""Work up to this many additions costs less to repeat than to store and load."""
REDUCTION_COST = 100
"""What a reduction's loops add to the time that a kernel takes to compile."""
LONG_ROW = 128
"""Work that is done once for a row of at least this length is lost in the row's own."""


_User: TypeAlias = tuple[Group, Layout]


def partition(nodes: list[Node], outputs: set[Node]) -> list[Group]:
    """The groups that store `outputs`, in the order in which they run. `nodes` has operands before their users."""
    work, homes = work_beneath(nodes), row_homes(nodes)
    uses: dict[Node, dict[_User, None]] = defaultdict(dict)
    groups: dict[tuple[int, Domain], Group] = {}

    def compute(group: Group, node: Node, window: Layout, reads: list[Use] | None) -> None:
        assert node.op and reads is not None
        group.loaded.pop((node, window), None)
        group.computed[node, window] = reads
        group.cost += REDUCTION_COST if node.form is Form.REDUCE else node.op.cost
        for operand, part in reads:
            if operand.form is not Form.CONSTANT:
                group.loaded[operand, part] = uses[operand][group, part] = None

    for node in reversed(nodes):
        if not node.op or not node.layout.size:
            continue
        users, cut = list(uses.pop(node, ())), None
        if node not in outputs:
            cut = _reason_to_store(node, users, work[node])
            reads = [] if cut else [operands(node, group.domain, window) for group, window in users]
            if None in reads:
                cut = _MISFITS[node.form]
            if not cut:
                for (group, window), each in zip(users, reads, strict=True):
                    compute(group, node, window, each)
                continue

        domain, own = _user_as_home(node, users) or homes.get(node) or plain_home(node)
        depth = max((group.depth + ((group.domain, window) != (domain, own)) for group, window in users), default=0)
        while (home := groups.setdefault((depth, domain), Group(depth, domain))).full:
            depth += 1
        home.stores.append((node, own))
        compute(home, node, own, operands(node, domain, own))
        if cut:
            home.cuts[node] = f"{node.op.name} is stored: it {cut}"
    return share_sweeps(list(groups.values()), outputs)


_MISFITS = {
    Form.MAP: "is reshaped in a way that its operands cannot be",
    Form.REDUCE: "folds other axes than the kernel that uses it",
}


def _user_as_home(node: Node, users: list[_User]) -> Home | None:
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
        work[node] = min(CHEAP + 1, (node.op.cost if node.op else 0) + beneath)
    return work


def _is_recomputed(operand: Node) -> bool:
    return operand.form is not Form.REDUCE and 0 not in operand.layout.squeezed().strides


def _reason_to_store(node: Node, users: list[_User], work: int) -> str | None:
    if any(group.full for group, _ in users):
        return "would make the next kernel too large to compile quickly"
    if node.form is Form.MAP and (work <= CHEAP or not node.shape):
        return None
    if len(users) > 1:
        return "is expensive, and is used at more than one place or in more than one kernel"
    if node.form is Form.MAP and any(_repeats(group.domain, window) for group, window in users):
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
