"""Makes nodes, with every cast and broadcast spelled out, and folds what is constant."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseops.graph.layout import Layout, Shape, broadcast_shapes, result_order
from fuseops.graph.node import (
    ADDRESS,
    CHECK,
    IOTA,
    POINT,
    VIEW,
    Annotation,
    Call,
    Const,
    Item,
    Map,
    Node,
    Reduce,
    Scatter,
    Update,
    View,
)
from fuseops.graph.primitives.primitive import ArrayType, Primitive
from fuseops.scalar.complex.table import IMAG, PAIR, REAL, for_operands
from fuseops.scalar.half import is_float
from fuseops.scalar.memory import EMPTY
from fuseops.scalar.op import Constant, ScalarOp
from fuseops.scalar.reduction import SUM, Position, Reduction
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import DType, part_of

_INT64 = np.dtype(np.int64)

EXACT_POWERS = {2: OPS["square"], 1: CAST, 0.5: OPS["sqrt"], -1: OPS["reciprocal"]}
"""The scalar exponents for which NumPy itself applies another op."""


def constant(number: object, dtype: DType) -> Node:
    """A number that is compiled in."""
    return Node(Const(Constant.of(number, dtype)), (), dtype, POINT)


def number_of(node: Node) -> Any:
    """The NumPy scalar that a Const holds, or None for any other node."""
    return node.kind.constant.number if type(node.kind) is Const else None


def view(node: Node, layout: Layout) -> Node:
    """A window on the memory that a node lies in. It is the base itself if the window is all of that."""
    base = node.base
    return base if layout == base.layout else Node(VIEW, (base,), base.dtype, layout)


def spread(node: Node, shape: Shape) -> Node:
    """The node, broadcast to a shape."""
    return node if node.shape == shape else view(node, node.layout.broadcast(shape))


def cast(node: Node, dtype: DType) -> Node:
    """The node's values in a dtype, laid out as a ufunc would."""
    return node if node.dtype == dtype else apply(CAST, [node], dtype, result_layout((node.layout,), dtype.itemsize))


def apply(op: ScalarOp, args: Sequence[Node], dtype: DType, layout: Layout) -> Node:
    """`op` on operands that have its dtypes and broadcast to `layout`, which is dense."""
    if op is OPS["power"] and is_float(dtype) and type(args[1].kind) is Const:
        exact = EXACT_POWERS.get(number_of(args[1]))
        op, args = (exact, args[:1]) if exact else (op, args)
    if op is not CAST and type(args[0].kind) is Const and all(type(arg.kind) is Const for arg in args):
        with np.errstate(all="ignore"):
            op, args = CAST, [constant(op.evaluate(list(map(number_of, args)), dtype), dtype)]
    shape, op = layout.shape, for_operands(op, [args[0].dtype])
    return Node(
        Map(op), tuple([arg if arg.layout.shape in (shape, ()) else spread(arg, shape) for arg in args]), dtype, layout
    )


def part(op: ScalarOp, node: Node) -> Node:
    """The `REAL` or the `IMAG` part of a complex node, as an array of its own."""
    dtype = part_of(node.dtype.newbyteorder("="))
    return apply(op, [node], dtype, result_layout((node.layout,), dtype.itemsize))


def copy(node: Node, layout: Layout) -> Node:
    """The values of `node`, broadcast to a dense layout."""
    return apply(CAST, [node], node.dtype.newbyteorder("="), layout)


def annotated(node: Node, annotation: Annotation) -> Node:
    """The same value under an annotation, in a dense layout."""
    own = node.layout.compacted(node.dtype.itemsize)
    if type(node.kind) is View or node.layout != own:
        node = Node(Map(CAST), (node,), node.dtype.newbyteorder("="), own, node.time)
    return Node(annotation, (node,), node.dtype, own, node.time)


def empty(dtype: DType, layout: Layout) -> Node:
    """An array whose values do not matter."""
    return Node(Map(EMPTY), (constant(0, dtype),), dtype, layout)


def zeros_like(node: Node) -> Node:
    """Zeros of a node's shape and dtype, in C order."""
    dtype = node.dtype.newbyteorder("=")
    return copy(constant(0, dtype), Layout.dense(node.shape, dtype.itemsize))


def update(base: Node, pieces: Sequence[tuple[Layout, Node]], is_split: bool = False) -> Node:
    """`base`, with each of some disjoint windows holding a value of its dtype that broadcasts to the window."""
    pieces = [(window, value) for window, value in pieces if window.size]
    if not pieces:
        return base
    values = [spread(value, window.shape) for window, value in pieces]
    return Node(Update(tuple(window for window, _ in pieces), is_split), (base, *values), base.dtype, base.layout)


def addresses(node: Node) -> Node:
    """Where each element of a node lies in memory, for a gather to start from."""
    return view(Node(ADDRESS, (node.base,), _INT64, node.base.layout), node.layout)


def iota(shape: Shape, dtype: DType) -> Node:
    """Each element's position in C order."""
    return Node(IOTA, (), dtype, Layout.dense(shape, 1))


def size(number: int) -> Node:
    """An extent or a stride, as an int64 that is not compiled in, so that a new shape needs no new kernel."""
    magnitude = Node(VIEW, (iota((abs(number) + 1,), _INT64),), _INT64, Layout((), (), abs(number)))
    return magnitude if number >= 0 else apply(OPS["negative"], [magnitude], _INT64, POINT)


def call(primitive: Primitive, args: Sequence[Node], layouts: Sequence[Layout] = ()) -> tuple[Node, list[Node]]:
    """The Call of a primitive, and the node of each result. Those are in C order, unless dense `layouts` are given."""
    types = primitive.result_types(*(ArrayType(arg.dtype, arg.layout) for arg in args))
    if layouts:
        types = [ArrayType(dtype, layout) for (dtype, _), layout in zip(types, layouts, strict=True)]
    if primitive.results == 1:
        node = Node(Call(primitive), tuple(args), *types[0])
        return node, [node]
    node = Node(Call(primitive), tuple(args), np.dtype(float), POINT)
    return node, [Node(Item(index), (node,), *each) for index, each in enumerate(types)]


def scatter(base: Node, window: Layout, value: Node, indices: Sequence[Node], ufunc: np.ufunc | None) -> Node:
    """`base` after `window[indices] = value`, or after `ufunc.at`."""
    return Node(Scatter(window, ufunc), (base, value, *indices), base.dtype, base.layout)


def check(faults: Node) -> Node:
    """A node that makes the launch refuse if any of `faults` is true."""
    return Node(CHECK, (faults,), faults.dtype, POINT)


def reduce(op: Reduction, args: Sequence[Node], axes: tuple[int, ...], dtype: DType, layout: Layout) -> Node:
    """`op` over `axes`, which hold at least one element. `layout` is dense, and has the operands' other axes."""
    shape = args[0].shape
    axes = tuple(axis for axis in sorted(axes) if shape[axis] > 1)
    if axes and dtype.kind == "c":  # the sum of each part, which share a sweep
        assert op is SUM
        half = part_of(dtype)
        totals = [
            reduce(op, [part(each, args[0])], axes, half, layout.compacted(half.itemsize)) for each in (REAL, IMAG)
        ]
        return apply(PAIR, totals, dtype, layout)
    if axes:
        return Node(Reduce(op, axes), tuple(args), dtype, layout)
    if isinstance(op, Position):
        return apply(CAST, [constant(0, dtype)], dtype, layout)
    only = view(args[0], rows_of(args[0].layout, axes, layout.shape))
    if op is SUM:  # which makes -0.0 positive
        return apply(OPS["add"], [only, constant(0, dtype)], dtype, layout)
    return apply(CAST, [only], dtype, layout)


def rows_of(operand: Layout, axes: tuple[int, ...], shape: Shape) -> Layout:
    """The window on the first element of each row that is folded over `axes`, in the `shape` of the result."""
    kept = iter(operand.transposed([axis for axis in range(len(operand.shape)) if axis not in axes]).squeezed().strides)
    return Layout(shape, tuple(0 if extent == 1 else next(kept) for extent in shape), operand.offset)


@functools.lru_cache(maxsize=4096)
def result_layout(operands: tuple[Layout, ...], itemsize: int) -> Layout:
    """The layout that a ufunc allocates. Shapes that do not broadcast raise ValueError."""
    shapes = {operand.shape for operand in operands} - {()}
    shape: Shape = shapes.pop() if len(shapes) == 1 else broadcast_shapes(*shapes)
    order = result_order([x.broadcast(shape) for x in operands], len(shape)) if len(shape) > 1 else None
    return Layout.dense(shape, itemsize, order)
