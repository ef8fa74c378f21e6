"""The order of a graph's nodes, and the rewriter that the passes are written with."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from fuseops.graph.node import CustomGradient, Map, Node, View, next_time


def with_rule_operands(node: Node) -> tuple[Node, ...]:
    """A node's operands, and those that only its own gradient rule reads."""
    if type(node.kind) is not CustomGradient:
        return node.args
    return (*node.args, *(operand for operand in node.kind.operands if isinstance(operand, Node)))


def in_order(outputs: Sequence[Node], cut: Container[Node] = (), with_rules: bool = False) -> list[Node]:
    """`outputs` and all that they are computed from, operands first. Nodes in `cut` are listed but not entered.

    `with_rules` adds what their gradient rules read.
    """
    found: dict[Node, None] = {}
    stack: list[Node | None] = list(reversed(outputs))
    entered: list[Node] = []
    while stack:
        node = stack.pop()
        if node is None:  # the operands of the latest one that was entered are done
            found[entered.pop()] = None
        elif node not in found:
            entered.append(node)
            stack.append(None)
            if node not in cut:
                stack += reversed(with_rule_operands(node) if with_rules else node.args)
    return list(found)


def through_maps(nodes: Sequence[Node], starts: Callable[[Node], Sequence[Node]]) -> set[Node]:
    """The operands that `starts` gives for each of the nodes, which are in order, and all that maps make those from."""
    found: set[Node] = set()
    for node in reversed(nodes):
        found.update(node.args if node in found and type(node.kind) in (Map, View) else starts(node))
    return found


def rewrite(outputs: Sequence[Node], rule: Callable[[Node, list[Node]], Node]) -> list[Node]:
    """The outputs, with each node replaced by `rule(node, its new operands)`, which keeps the node's layout.

    The nodes that the rule makes get the time of the one that they replace.
    """
    new: dict[Node, Node] = {}
    retimed: dict[Node, Node] = {}
    start = next_time()

    def at(time: int, node: Node) -> Node:
        if node.time > start and node not in retimed:
            retimed[node] = Node(node.kind, tuple([at(time, arg) for arg in node.args]), node.dtype, node.layout, time)
        return retimed.get(node, node)

    for node in in_order(outputs):
        new[node] = at(node.time, rule(node, [new[arg] for arg in node.args]))
    return [new[output] for output in outputs]
