"""Makes nodes, with every cast and broadcast spelled out, and folds what is constant."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseops.graph.layout import Layout, Shape, result_order
from fuseops.graph.node import POINT, Fold, Form, Marker, Node
from fuseops.scalar.half import is_float
from fuseops.scalar.memory import EMPTY
from fuseops.scalar.op import Constant, ScalarOp
from fuseops.scalar.reduction import SUM, Position, Reduction
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import DType

EXACT_POWERS = {2: OPS["square"], 1: CAST, 0.5: OPS["sqrt"], -1: OPS["reciprocal"]}
"""The scalar exponents for which NumPy itself applies another op."""


def constant(number: Any, dtype: DType) -> Node:
    return Node(Form.CONSTANT, Constant.of(number, dtype), (), dtype, POINT)


def view(node: Node, layout: Layout) -> Node:
    base = node.base
    return base if layout == base.layout else Node(Form.VIEW, None, (base,), base.dtype, layout)


def spread(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else view(node, node.layout.broadcast(shape))


def cast(node: Node, dtype: DType) -> Node:
    return node if node.dtype == dtype else apply(CAST, [node], dtype, result_layout((node.layout,), dtype.itemsize))


def apply(op: ScalarOp, args: Sequence[Node], dtype: DType, layout: Layout) -> Node:
    """`op` on operands that have its dtypes and broadcast to `layout`, which is dense."""
    if op is OPS["power"] and is_float(dtype) and args[1].form is Form.CONSTANT:
        exact = EXACT_POWERS.get(args[1].detail.number)
        op, args = (exact, args[:1]) if exact else (op, args)
    if op is not CAST and all(arg.form is Form.CONSTANT for arg in args):
        with np.errstate(all="ignore"):
            op, args = CAST, [constant(op.evaluate([arg.detail.number for arg in args], dtype), dtype)]
    return Node(Form.MAP, op, tuple([spread(arg, layout.shape) if arg.shape else arg for arg in args]), dtype, layout)


def copy(node: Node, layout: Layout) -> Node:
    """The values of `node`, broadcast to a dense layout."""
    return apply(CAST, [node], node.dtype.newbyteorder("="), layout)


def marked(node: Node, marker: Marker) -> Node:
    """The same value as a node of its own, which costs nothing unless the marker is wanted."""
    own = node.layout.compacted(node.dtype.itemsize)
    if node.form is Form.VIEW or node.layout != own:
        node = Node(Form.MAP, CAST, (node,), node.dtype.newbyteorder("="), own, node.time)
    return Node(Form.STORE, marker, (node,), node.dtype, own, node.time)


def empty(dtype: DType, layout: Layout) -> Node:
    return Node(Form.MAP, EMPTY, (constant(0, dtype),), dtype, layout)


def update(base: Node, pieces: Sequence[tuple[Layout, Node]]) -> Node:
    """`base`, with each of some disjoint windows holding a value of its dtype that broadcasts to the window."""
    pieces = [(window, value) for window, value in pieces if window.size]
    if not pieces:
        return base
    values = [spread(value, window.shape) for window, value in pieces]
    return Node(Form.UPDATE, tuple(window for window, _ in pieces), (base, *values), base.dtype, base.layout)


def addresses(node: Node) -> Node:
    return view(Node(Form.ADDRESS, None, (node.base,), np.dtype(np.int64), node.base.layout), node.layout)


def iota(shape: Shape, dtype: DType) -> Node:
    """Each element's position in C order."""
    return Node(Form.IOTA, None, (), dtype, Layout.dense(shape, 1))


def reduce(op: Reduction, args: Sequence[Node], axes: tuple[int, ...], dtype: DType, layout: Layout) -> Node:
    """`op` over `axes`, which hold at least one element. `layout` is dense, and has the operands' other axes."""
    shape = args[0].shape
    axes = tuple(axis for axis in sorted(axes) if shape[axis] > 1)
    if axes:
        return Node(Form.REDUCE, Fold(op, axes), tuple(args), dtype, layout)
    if isinstance(op, Position):
        return apply(CAST, [constant(0, dtype)], dtype, layout)
    only = view(args[0], rows_of(args[0].layout, axes, layout.shape))
    if op is SUM:  # which makes -0.0 positive
        return apply(OPS["add"], [only, constant(0, dtype)], dtype, layout)
    return apply(CAST, [only], dtype, layout)


def rows_of(operand: Layout, axes: tuple[int, ...], shape: Shape) -> Layout:
    """The first element of each row that is folded over `axes`, in the `shape` of the result."""
    kept = iter(operand.transposed([axis for axis in range(len(operand.shape)) if axis not in axes]).squeezed().strides)
    return Layout(shape, tuple(0 if extent == 1 else next(kept) for extent in shape), operand.offset)


@functools.lru_cache(maxsize=4096)
def result_layout(operands: tuple[Layout, ...], itemsize: int) -> Layout:
    """The layout that a ufunc allocates. Shapes that do not broadcast raise ValueError."""
    shapes = {operand.shape for operand in operands} - {()}
    shape: Shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    order = result_order([x.broadcast(shape) for x in operands], len(shape)) if len(shape) > 1 else None
    return Layout.dense(shape, itemsize, order)
