"""Prints a graph as text, one node a line."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import assert_never

from fuseops.graph.freezing import thaw
from fuseops.graph.layout import Layout
from fuseops.graph.node import (
    Address,
    Alias,
    Call,
    Check,
    Const,
    CustomGradient,
    Graph,
    Input,
    Iota,
    Item,
    Map,
    Node,
    Parameter,
    Reduce,
    RoundEnd,
    Scan,
    Scatter,
    Store,
    Update,
    View,
    name_of,
)


def format_graph(graph: Graph) -> str:
    """A line for each row, with the body of a scan indented under it, and a last line for the outputs."""
    _, nodes, outputs = thaw(graph, intern=False)
    names = node_names(nodes)
    lines = []
    for node in nodes:
        lines.append(format_node(node, names))
        if isinstance(node.kind, Scan):
            lines += [f"    {line}" for line in format_graph(node.kind.body).splitlines()]
    return "\n".join([*lines, f"return {', '.join(names[node] for node in outputs)}".rstrip()])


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
    kind, listed = node.kind, f"({', '.join(operands)})" if operands else ""
    match kind:
        case Input() | Parameter() | Iota() | View() | Store() | Address() | Check():
            return type(kind).__name__.lower() + listed
        case Alias() | CustomGradient() | RoundEnd():
            return f"annotation {type(kind).__name__}{listed}"
        case Const(constant):
            return f"const {constant.number}"
        case Map(op):
            return f"map {op.name}{listed}"
        case Reduce(op, axes):
            return f"reduce {op.name}{listed} over {'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"
        case Update(windows):
            return f"update{listed} at {', '.join(map(_window, windows))}"
        case Scatter(window):
            return f"scatter {name_of(kind)}{listed} at {_window(window)}"
        case Call(primitive):
            return f"call {primitive.name}{listed}"
        case Scan(_, rounds, carries, sequences, checks):
            return f"scan{listed} with {rounds=}, {carries=}, {sequences=}, {checks=}"
        case Item(output, timed):
            return f"item {output}{listed}" + (f" stacked in {_window(timed)}" if timed else "")
        case _:
            assert_never(kind)


def _window(window: Layout) -> str:
    return f"<shape {window.shape}, strides {window.strides}, offset {window.offset}>"
