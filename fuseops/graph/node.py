"""The one node type, and the frozen form of a graph, which is the key of its plan."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Container, Sequence
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from fuseops.graph.layout import Layout, Shape
from fuseops.scalar.memory import EMPTY
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.reduction import Reduction
from fuseops.scalar.table import CAST, WHERE
from fuseops.scalar.value import DType

POINT = Layout((), ())
"""The layout of one value."""
MAX_COMPARED = 500
"""Pairs of nodes. Comparing whole graphs in each round of a loop would take quadratic time."""

_clock = itertools.count()


class Form(Enum):
    """What a node is, and what its `detail` holds."""

    ARRAY = "array"  # an array that exists; the caller's handle on it
    SCALAR = "scalar"  # a number that is passed at run time; the caller's handle on it
    CONSTANT = "constant"  # a number that is compiled in; a Constant
    MAP = "map"  # an elementwise op, on operands that have its shape or no axes; a ScalarOp
    IOTA = "iota"  # integers that equal their own offset in its layout; None
    REDUCE = "reduce"  # its operands, of one shape, folded over some axes; a Fold
    VIEW = "view"  # a window on the memory of a node that is no view; None
    UPDATE = "update"  # its first operand, but for some disjoint windows, which hold the others; the windows
    STORE = "store"  # a copy that no later kernel fuses with; a Marker, or once frozen its time
    ADDRESS = "address"  # where each element of a node that is no view lies in memory, in that node's layout; None
    CALL = "call"  # what a library computes; a Routine
    ITEM = "item"  # one of the results of a CALL that is a scan; an Item

    __hash__ = object.__hash__  # Enum's own is written in Python, and every node is hashed on every trace


class Fold(NamedTuple):
    """A reduction, and the axes that it removes, or leaves at length 1. Together they hold more than one element."""

    op: Reduction
    axes: tuple[int, ...]


class Marker:
    """The detail of a STORE that may turn out to be needless. Freezing drops the node unless it is `wanted`."""

    time = 0
    """When it was made. A wanted STORE keeps this as its detail, and is computed before those that are later."""
    is_transparent = True
    """Whether a rewrite may look through it. It may not where a gradient begins or ends."""

    @property
    def wanted(self) -> bool:
        return False


class Node:
    """An array value. Nodes are never changed, and compare by identity.

    `time` gives the program order, in which NumPy would compute them. By default a node comes after all that exist.
    """

    __slots__ = ("__weakref__", "args", "detail", "dtype", "form", "layout", "time")

    def __init__(
        self, form: Form, detail: Any, args: tuple[Node, ...], dtype: DType, layout: Layout, time: int | None = None
    ) -> None:
        self.form, self.detail, self.args, self.dtype, self.layout = form, detail, args, dtype, layout
        self.time = next(_clock) if time is None else time

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def op(self) -> ScalarOp | None:
        """What computes this node, if a kernel does."""
        if self.form is Form.MAP:
            return self.detail
        return self.detail.op if self.form is Form.REDUCE else CAST if self.form is Form.STORE else None

    @property
    def is_cast(self) -> bool:
        return self.detail is CAST

    @property
    def is_operation(self) -> bool:
        """Whether it is computed from other nodes. An input, a constant or a view has no place in the program order."""
        return bool(self.args) and self.form is not Form.VIEW and self.form is not Form.ADDRESS

    @property
    def base(self) -> Node:
        """The node in whose memory `layout` lies."""
        return self.args[0] if self.form is Form.VIEW else self

    def with_args(self, args: Sequence[Node]) -> Node:
        if tuple(args) == self.args:
            return self
        return Node(self.form, self.detail, tuple(args), self.dtype, self.layout, self.time)


Row: TypeAlias = tuple[Form, Any, tuple[int, ...], DType, Layout]


class Graph(NamedTuple):
    """Nodes as plain rows, operands first. Equal graphs share a plan, and a graph holds none of the caller's data.

    An input's detail is its position among the inputs.
    """

    rows: tuple[Row, ...]
    outputs: tuple[int, ...]
    times: tuple[int, ...]
    """Each row's place in the program order. They count up to -1, so that nodes which are made later come later."""

    def thaw(self, merge: bool = True) -> list[Node]:
        """The node of each row. With `merge`, common subexpressions are one node, at the time of the earliest."""
        nodes: list[Node] = []
        known: dict[tuple[Any, ...], Node] = {}
        for (form, detail, args, dtype, layout), time in zip(self.rows, self.times, strict=True):
            node = Node(form, detail, tuple([nodes[arg] for arg in args]), dtype, layout, time)
            if merge or form is Form.ITEM:  # a call has one item for each of its results
                node = known.setdefault((form, detail, node.args, dtype, layout), node)
                node.time = min(node.time, time)
            nodes.append(node)
        return nodes


def in_order(outputs: Sequence[Node], cut: Container[Node] = ()) -> list[Node]:
    """`outputs` and all that they are computed from, operands first. Nodes in `cut` are listed but not entered."""
    found: dict[Node, None] = {}
    stack = list(reversed(outputs))
    while stack:
        node = stack.pop()
        if node not in found and node not in cut and (waiting := [arg for arg in node.args if arg not in found]):
            stack += [node, *reversed(waiting)]
        else:
            found[node] = None
    return list(found)


def without_holes(node: Node) -> Node:
    """`x`, given `where(mask, x, empty)`, since any value will do for the holes. Otherwise the node itself."""
    if node.detail is not WHERE:
        return node
    _, x, holes = node.args
    return x if holes.detail is EMPTY and not holes.shape and x.shape == node.shape else node


def unmarked(node: Node) -> Node:
    while node.form is Form.STORE and node.detail.is_transparent:
        (node,) = node.args
    return without_holes(node)


def is_same(a: Node, b: Node) -> bool:
    """Whether two nodes are computed alike from the same inputs, as far as a quick look can tell."""
    pairs = [(a, b)]
    for _ in range(MAX_COMPARED):
        if not pairs:
            return True
        left, right = map(unmarked, pairs.pop())
        if left is not right:
            heads = {(node.form, node.dtype, node.layout, len(node.args)) for node in (left, right)}
            if len(heads) > 1 or left.form in (Form.ARRAY, Form.SCALAR) or left.detail != right.detail:
                return False
            pairs += zip(left.args, right.args, strict=True)
    return False


def rewrite(outputs: Sequence[Node], rule: Callable[[Node, list[Node]], Node]) -> list[Node]:
    """The outputs, with each node replaced by `rule(node, its new operands)`, which keeps the node's layout.

    The nodes that the rule makes get the time of the one that they replace.
    """
    new: dict[Node, Node] = {}
    start = next(_clock)
    for node in in_order(outputs):
        new[node] = rule(node, [new[arg] for arg in node.args])
        made = [new[node]]
        while made:
            if (each := made.pop()).time > start:
                each.time = node.time
                made += each.args
    return [new[output] for output in outputs]


def freeze(outputs: Sequence[Node], first: Sequence[Node] = (), cut: Container[Node] = ()) -> tuple[Graph, list[Node]]:
    """The graph that computes `outputs`, and its inputs. These begin with `first`, whether those are used or not.

    The nodes in `cut` count as arrays. An operation that the program repeats keeps a row for each time, since to merge
    them may keep a large array alive.
    """
    rows: list[Row] = []
    times: list[int] = []
    shared: dict[Row, int] = {}
    numbers: dict[Node, int] = {}
    inputs: list[Node] = []
    for node in in_order([*first, *outputs], cut):
        form, detail, args = (Form.ARRAY, node.detail, ()) if node in cut else (node.form, node.detail, node.args)
        if form is Form.ARRAY or form is Form.SCALAR:
            detail = len(inputs)
            inputs.append(node)
        elif form is Form.CALL and detail.scan:
            detail = detail._replace(scan=detail.scan.frozen)
        elif isinstance(detail, Marker):
            if not detail.wanted:
                numbers[node] = numbers[node.args[0]]
                continue
            detail = detail.time
        row = (form, detail, tuple([numbers[arg] for arg in args]), node.dtype, node.layout)
        is_timed = bool(args) and node.is_operation
        numbers[node] = len(rows) if is_timed else shared.setdefault(row, len(rows))
        if numbers[node] == len(rows):
            rows.append(row)
            times.append(node.time if is_timed else -sys.maxsize)
    ranks = {time: -rank for rank, time in enumerate(sorted(set(times), reverse=True), 1)}
    return Graph(tuple(rows), tuple([numbers[node] for node in outputs]), tuple([ranks[t] for t in times])), inputs
