"""Decides which values are stored. Every other value is computed inside each kernel that uses it.

One sweep runs from the outputs to the inputs, so all the uses of a node are known when it is reached. A group's
depth counts the kernels that must run after it. A stored value joins a group deeper than any that loads it, so the
groups form no cycle.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeAlias

from fuseops.graph.layout import Layout, Shape, through
from fuseops.graph.node import Form, Node

CHEAP = 10
"""Work up to this many additions costs less to repeat than to store and load."""
MAX_COST = 1200
"""A kernel that does more than this many additions' worth of work takes over half a second to compile."""
MAX_OPERANDS = 48
"""A ufunc takes 64 operands, and the last op that is let in may bring a few."""
LONG_ROW = 128
"""Work that is done once for a row of at least this length is lost in the row's own."""

Use: TypeAlias = tuple[Node, Layout]
"""A node that is no view, and the window on it that a group's loops sweep."""


@dataclass(eq=False)
class Group:
    """The values that one kernel computes."""

    depth: int
    shape: Shape
    stores: list[Node] = field(default_factory=list)
    computed: dict[Use, list[Use]] = field(default_factory=dict)
    """The operands of each value, with users before what they use."""
    loaded: dict[Use, None] = field(default_factory=dict)
    cuts: list[str] = field(default_factory=list)
    cost: int = 0

    @property
    def full(self) -> bool:
        return self.cost > MAX_COST or len(self.loaded) + len(self.stores) > MAX_OPERANDS

    def compute(self, use: Use, operands: list[Use]) -> None:
        self.loaded.pop(use, None)
        self.computed[use] = operands
        self.cost += use[0].detail.cost
        self.loaded.update((operand, None) for operand in operands if operand[0].form is not Form.CONSTANT)


def whole(node: Node) -> Layout:
    """The window that sweeps all of a computed node in memory order."""
    return node.layout.transposed(node.layout.order()).squeezed()


def partition(nodes: list[Node], outputs: set[Node]) -> list[Group]:
    """The groups that store `outputs`, in the order in which they run. `nodes` has operands before their users."""
    work = _work_beneath(nodes)
    uses: dict[Node, dict[tuple[Group, Layout], None]] = defaultdict(dict)
    groups: list[Group] = []
    open_groups: dict[tuple[int, Shape], Group] = {}

    def compute(group: Group, node: Node, window: Layout, operands: list[Use]) -> None:
        group.compute((node, window), operands)
        for operand, part in operands:
            uses[operand][group, part] = None

    for node in reversed(nodes):
        if node.form is not Form.MAP or not node.layout.size:
            continue
        users, own = list(uses.pop(node, ())), whole(node)
        cut = None
        if node not in outputs:
            cut = _reason_to_store(node, users, work[node])
            inlined = [] if cut else [_operands(node, window) for _, window in users]
            if None in inlined:
                cut = "is reshaped in a way that its operands cannot be"
            if not cut:
                for (group, window), operands in zip(users, inlined, strict=True):
                    compute(group, node, window, operands or [])
                continue

        depth = max((group.depth + (window != own) for group, window in users), default=0)
        while (home := open_groups.get((depth, own.shape))) and home.full:
            depth += 1
        if any(group.depth == depth and group is not home for group, _ in users):
            depth += 1
            home = open_groups.get((depth, own.shape))
        if not home or home.full:
            groups.append(home := Group(depth, own.shape))
            open_groups[depth, own.shape] = home
        home.stores.append(node)
        compute(home, node, own, _operands(node, own) or [])
        if cut:
            home.cuts.append(f"{node.detail.name} is stored: it {cut}")
    return sorted(groups, key=lambda group: -group.depth)


def _work_beneath(nodes: list[Node]) -> dict[Node, int]:
    """For each node, the cost of computing an element from the inputs, counted up to just past CHEAP."""
    work: dict[Node, int] = {}
    for node in nodes:
        own = node.detail.cost if node.form is Form.MAP else 0
        work[node] = min(CHEAP + 1, own + sum(work[arg] for arg in set(node.args) if arg.shape))
    return work


def _reason_to_store(node: Node, users: list[tuple[Group, Layout]], work: int) -> str | None:
    if any(group.full for group, _ in users):
        return "would make the next kernel too large to compile quickly"
    if work <= CHEAP or not node.shape:
        return None
    if len(users) > 1:
        return "is expensive, and is used at more than one place or in more than one kernel"
    if any(_repeats(window) for _, window in users):
        return "is expensive, and a broadcast would repeat it"
    return None


def _repeats(window: Layout) -> bool:
    """Whether a sweep computes some element again. The loop nest hoists what stays the same along a row."""
    shape, strides = window.shape, window.strides
    if not any(strides):
        return False
    along_row = 1
    while not strides[-1]:
        along_row, shape, strides = along_row * shape[-1], shape[:-1], strides[:-1]
    return 0 in strides or 1 < along_row < LONG_ROW


def _operands(node: Node, window: Layout) -> list[Use] | None:
    point = Layout(window.shape, (0,) * len(window.shape))
    operands = []
    for arg in node.args:
        part = through(window, node.layout, arg.layout) if arg.shape else point._replace(offset=arg.layout.offset)
        if part is None:
            return None
        operands.append((arg.base, part))
    return operands
