"""From nodes to a frozen Graph, which is the key of a plan, and back."""

from __future__ import annotations

import sys
import typing
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from fuseops.graph.node import INPUT, Annotation, Graph, Input, Item, Node, Parameter, RoundEnd, Row, Scan, Store
from fuseops.graph.traversal import in_order

_ANNOTATIONS = frozenset(typing.get_args(Annotation))


class Thawed(NamedTuple):
    """A graph as nodes. `nodes` has operands first."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]


def freeze(outputs: Sequence[Node], first: Sequence[Node] = (), cut: Container[Node] = ()) -> tuple[Graph, list[Node]]:
    """The graph that computes `outputs`, and its inputs. These begin with `first`, whether those are used or not.

    The nodes in `cut` count as input arrays. An operation that the program repeats keeps a row for each time, since to
    merge them may keep a large array alive.
    """
    rows: list[Row] = []
    times: list[int] = []
    shared: dict[Row, int] = {}
    numbers: dict[Node, int] = {}
    inputs: list[Node] = []
    for node in in_order([*first, *outputs], cut):
        kind, args = (INPUT, ()) if node in cut else (node.kind, node.args)
        if type(kind) is RoundEnd and kind.is_long():
            kind = Store(kind.round)
        elif type(kind) in _ANNOTATIONS:
            numbers[node] = numbers[args[0]]
            continue
        elif type(kind) is Scan:
            kind = replace(kind, nodes=None)
        row = (kind, tuple([numbers[arg] for arg in args]), node.dtype, node.layout)
        is_timed, is_input = bool(args) and node.is_operation, type(kind) in (Input, Parameter)
        if is_input:
            inputs.append(node)
        numbers[node] = len(rows) if is_timed or is_input else shared.setdefault(row, len(rows))
        if numbers[node] == len(rows):
            rows.append(row)
            times.append(node.time if is_timed else -sys.maxsize)
    ranks = {time: -rank for rank, time in enumerate(sorted(set(times), reverse=True), 1)}
    return Graph(tuple(rows), tuple([numbers[node] for node in outputs]), tuple([ranks[t] for t in times])), inputs


def thaw(graph: Graph, intern: bool = True) -> Thawed:
    """The graph's nodes. If they are interned, common subexpressions are one node, at the time of the earliest."""
    firsts: list[int] = []
    known: dict[Row, int] = {}
    times = list(graph.times)
    for number, (kind, args, dtype, layout) in enumerate(graph.rows):
        is_interned = type(kind) is Item or (intern and type(kind) not in (Input, Parameter))  # one Item for a result
        key = kind, tuple([firsts[arg] for arg in args]), dtype, layout
        firsts.append(first := known.setdefault(key, number) if is_interned else number)
        times[first] = min(times[first], times[number])
    made: dict[int, Node] = {}
    for number in dict.fromkeys(firsts):
        kind, args, dtype, layout = graph.rows[number]
        made[number] = Node(kind, tuple([made[firsts[arg]] for arg in args]), dtype, layout, times[number])
    nodes = list(made.values())
    return Thawed([node for node in nodes if node.is_input], nodes, [made[firsts[row]] for row in graph.outputs])
