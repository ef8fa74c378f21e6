"""Which nodes a gradient flows through. It follows a History past the arrays that breaks have computed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fuseops.graph.node import Address, BodyNodes, CustomGradient, Node, Scan
from fuseops.graph.traversal import with_rule_operands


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


def beneath(outputs: Sequence[Node], history: History) -> list[Node]:
    """All that a backward pass from the outputs could look at, with what each node refers to before it."""
    found: dict[Node, None] = {}
    stack = list(outputs)
    while stack:
        if (node := stack.pop()) in found:
            continue
        body = node.kind.nodes if type(node.kind) is Scan else None
        parts = [*with_rule_operands(node), *sources(node, history), *(body.inputs + body.outputs if body else ())]
        if waiting := [part for part in parts if part not in found]:
            stack += [node, *waiting]
        else:
            found[node] = None
    return list(found)


def cloned(nodes: Sequence[Node], history: History) -> tuple[dict[Node, Node], History]:
    """A new node for each that `beneath` gave, and the history of those."""
    new: dict[Node, Node] = {}
    pasts: History = {}
    for node in nodes:
        kind = node.kind
        if type(kind) is CustomGradient:
            kind = replace(kind, operands=tuple([new[x] if isinstance(x, Node) else x for x in kind.operands]))
        elif type(kind) is Scan and kind.nodes:
            kind = replace(kind, nodes=BodyNodes(*([new[x] for x in part] for part in kind.nodes)))
        new[node] = Node(kind, tuple([new[arg] for arg in node.args]), node.dtype, node.layout, node.time)
        if node in history and (parts := tuple([new[x] for x in sources(node, history)])):
            past = history[node]
            pasts[new[node]] = past._replace(inputs=parts) if isinstance(past, Untraced) else parts[0]
    return new, pasts
