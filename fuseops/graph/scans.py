"""A scan: one step's graph, which a CALL repeats. Each of its results is an ITEM of that call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fuseops.graph.layout import Layout
from fuseops.graph.node import Form, Graph, Node, freeze, in_order


class Item(NamedTuple):
    """The detail of an ITEM: which of the step's outputs it collects."""

    output: int
    timed: Layout | None = None
    """The window on it whose first axis is the steps, in the order in which they run. A carry has none."""


class Steps(NamedTuple):
    """A scan as a plan sees it. The graph's inputs go with the call's operands: carries, sequences, and the rest.

    Its outputs are the next carries, then what can be collected, and then `checks` calls that must not fail.
    """

    graph: Graph
    rounds: int
    carries: int
    sequences: int
    checks: int

    @property
    def frozen(self) -> Steps:
        return self


class Scan:
    """A step that was traced on stand-ins for the carries and for an element of each sequence."""

    def __init__(
        self, rounds: int, carries: list[Node], elements: list[Node], outputs: list[Node], checks: Sequence[Node] = ()
    ) -> None:
        self.rounds, self.carries, self.outputs = rounds, carries, outputs
        everything, own = [*outputs, *checks], {*carries, *elements}
        captured: dict[Node, None] = {}
        nodes = in_order(everything)
        for node in nodes:
            if not own.isdisjoint(node.args) or _is_free(node):
                own.add(node)
        stack, seen = list(everything), set()
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                if node in own or node.form in (Form.VIEW, Form.ADDRESS, Form.CONSTANT, Form.IOTA):
                    stack += node.args
                else:
                    captured[node] = None
        self.elements = [node for node in elements if node in seen]
        self.captured = list(captured)
        """What the step reads that is the same in every round. It is computed once, outside."""
        inputs = [*carries, *self.elements, *captured]
        graph = freeze(everything, inputs, cut=captured)[0]
        self.frozen = Steps(graph, rounds, len(carries), len(self.elements), len(checks))


def _is_free(node: Node) -> bool:
    """An array that is filled with a constant costs less to make again than to load."""
    return node.form is Form.MAP and all(arg.form is Form.CONSTANT for arg in node.args)
