"""Tells whether two nodes of a graph that is still being built compute the same value.

Until a graph is thawed, each operation that the program repeats is a node of its own, with its own time. What such
nodes share is their expression, which is interned.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable

from fuseops.graph.node import Alias, CustomGradient, Node, RoundEnd
from fuseops.scalar.memory import EMPTY
from fuseops.scalar.table import WHERE
from fuseops.weak import WeakValues


class _Expression:
    """Stands for all the nodes that are computed alike from the same inputs."""


class _Table(threading.local):
    """The expressions that are in use. A graph is built by one thread."""

    def __init__(self) -> None:
        self.expressions: WeakValues[Hashable, _Expression] = WeakValues()


_table = _Table()


def without_holes(node: Node) -> Node:
    """`x`, given `where(mask, x, empty)`, since any value will do for the holes. Otherwise the node itself."""
    if node.op is not WHERE:
        return node
    _, x, holes = node.args
    return x if holes.op is EMPTY and not holes.shape and x.shape == node.shape else node


def unannotated(node: Node) -> Node:
    """The node beneath the annotations that a rewrite may look through: all but where a gradient begins or ends."""
    while True:
        match node.kind:
            case RoundEnd() | Alias(is_opaque=False):
                (node,) = node.args
            case CustomGradient(rule) if rule:
                (node,) = node.args
            case _:
                return without_holes(node)


def expression(node: Node) -> object:
    """An object that is the same for nodes that are computed alike. Each node's is found once."""
    known, stack = _table.expressions, [root := unannotated(node)]
    while stack:
        if hasattr(node := stack.pop(), "expression"):
            continue
        args = [unannotated(arg) for arg in node.args]
        if waiting := [arg for arg in args if not hasattr(arg, "expression")]:
            stack += [node, *waiting]
        elif node.is_input:
            node.expression = _Expression()
        else:
            key = node.kind, node.dtype, node.layout, *(arg.expression for arg in args)
            if (found := known.get(key)) is None:
                known[key] = found = _Expression()
            node.expression = found
    return root.expression


def is_same(a: Node, b: Node) -> bool:
    """Whether two nodes are computed alike from the same inputs."""
    return a is b or expression(a) is expression(b)
