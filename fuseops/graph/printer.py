"""Prints a graph as text, one node a line. An input shows only its dtype and layout, never the caller's data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import assert_never

from fuseops.graph.layout import Layout
from fuseops.graph.node import Form, Graph, Node
from fuseops.graph.scans import Steps


def format_graph(graph: Graph) -> str:
    """A line for each row, with the body of a scan indented under its call, and a last line for the outputs."""
    nodes = graph.thaw(merge=False)
    names = node_names(nodes)
    lines = []
    for node in names:
        lines.append(format_node(node, names))
        if node.form is Form.CALL and node.detail.scan:
            lines += [f"    {line}" for line in format_graph(node.detail.scan.frozen.graph).splitlines()]
    return "\n".join([*lines, f"return {', '.join(names[nodes[row]] for row in graph.outputs)}".rstrip()])


def node_names(nodes: Iterable[Node]) -> dict[Node, str]:
    """The names n0, n1 and so on, in the order given."""
    return {node: f"n{index}" for index, node in enumerate(dict.fromkeys(nodes))}


def format_node(node: Node, names: Mapping[Node, str]) -> str:
    """One node's line. It shows the strides unless they are those of C order, and the offset unless it is 0."""
    shape, strides, offset = node.layout
    text = f"{names[node]}: {node.dtype}{list(shape) or ''} = {_expression(node, [names[arg] for arg in node.args])}"
    if len(strides) != len(shape) or not node.layout.is_contiguous(node.dtype.itemsize):
        text += f" with strides {strides}"
    return f"{text} from byte {offset}" if offset else text


def _expression(node: Node, operands: Sequence[str]) -> str:
    form, detail, listed = node.form, node.detail, f"({', '.join(operands)})" if operands else ""
    match form:
        case Form.ARRAY | Form.SCALAR | Form.IOTA | Form.VIEW | Form.STORE | Form.ADDRESS:
            return form.value + listed
        case Form.CONSTANT:
            return f"constant {detail.number}"
        case Form.MAP:
            return f"map {detail.name}{listed}"
        case Form.REDUCE:
            axes = ", ".join(map(str, detail.axes))
            return f"reduce {detail.op.name}{listed} over {'axis' if len(detail.axes) == 1 else 'axes'} {axes}"
        case Form.UPDATE:
            return f"update{listed} at {', '.join(map(_window, detail))}"
        case Form.CALL:
            place = f" at {_window(detail.window)}" if detail.window else ""
            return f"call {detail.function.value}{listed}{place}{_loop(detail.scan.frozen) if detail.scan else ''}"
        case Form.ITEM:
            return f"item {detail.output}{listed}" + (f" stacked in {_window(detail.timed)}" if detail.timed else "")
        case _:
            assert_never(form)


def _window(window: Layout) -> str:
    return f"<shape {window.shape}, strides {window.strides}, offset {window.offset}>"


def _loop(steps: Steps) -> str:
    return f" with rounds={steps.rounds}, carries={steps.carries}, sequences={steps.sequences}, checks={steps.checks}"
