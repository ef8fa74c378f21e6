"""Which nodes a gradient flows through. It follows a History past the arrays that breaks have computed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fuseops.graph.node import Address, CustomGradient, Node


class Untraced(NamedTuple):
    """The history of what untraced code made of some values."""

    step: str
    inputs: tuple[Node, ...]


History = dict[Node, Node | Untraced]
"""For an array that a break has computed: the node whose value it holds, or the untraced step that made it."""


def sources(node: Node, history: History) -> Sequence[Node]:
    """The nodes that a node's gradient flows to."""
    if node.dtype.kind in "biu":
        return ()
    if (past := history.get(node)) is not None:
        return past.inputs if isinstance(past, Untraced) else (past,)
    if type(node.kind) is CustomGradient:
        return [operand for operand in node.kind.operands if isinstance(operand, Node)]
    return [arg.base.args[0] if type(arg.base.kind) is Address else arg for arg in node.args]


def affected(outputs: Sequence[Node], known: dict[Node, bool], history: History) -> Iterator[Node]:
    """The nodes beneath `outputs` that depend on those for which `known` is true, operands first. It fills `known`."""
    stack = list(outputs)
    while stack:
        node = stack.pop()
        if node in known:
            continue
        inputs = sources(node, history)
        if waiting := [each for each in inputs if each not in known]:
            stack += [node, *waiting]
            continue
        known[node] = any(known[each] for each in inputs)
        if known[node]:
            yield node
