"""Drops the square root of a complex `abs` that is only squared, or only compared with one number."""

from __future__ import annotations

from collections import Counter

from fuseops.graph import build
from fuseops.graph.node import Node
from fuseops.graph.traversal import in_order, rewrite
from fuseops.scalar.complex.table import COMPLEX_OPS, SIZE_BESIDE, SQUARED_SIZE
from fuseops.scalar.table import OPS

ABSOLUTE = COMPLEX_OPS[OPS["absolute"]]
_ORDERINGS = [OPS[name] for name in ("less", "less_equal", "greater", "greater_equal")]


def skip_roots(outputs: list[Node]) -> list[Node]:
    """The outputs, with a cheaper op for each such `abs`. A comparison's result stays the same."""
    uses = Counter([*outputs, *(arg for node in in_order(outputs) for arg in node.args)])

    def rule(node: Node, args: list[Node]) -> Node:
        for index, size in enumerate(args):
            if size.op is not ABSOLUTE or uses[node.args[index]] > 1:
                continue
            if node.op is OPS["square"]:
                return build.apply(SQUARED_SIZE, size.args, node.dtype, node.layout)
            if node.op in _ORDERINGS and not args[1 - index].shape:
                args[index] = build.apply(SIZE_BESIDE, [*size.args, args[1 - index]], size.dtype, size.layout)
                break
        return node.with_args(args)

    return rewrite(outputs, rule)
