"""Checks the invariants of each kind of node, in time linear in the size of the graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

import numpy as np

from fuseops.graph import regions
from fuseops.graph.freezing import thaw
from fuseops.graph.layout import Layout, Shape
from fuseops.graph.node import (
    POINT,
    Address,
    Alias,
    Call,
    Check,
    Const,
    CustomGradient,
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
)
from fuseops.graph.primitives.primitive import ArrayType, Primitive
from fuseops.graph.printer import format_node, node_names
from fuseops.graph.sizes.extent import is_symbolic
from fuseops.graph.traversal import in_order
from fuseops.scalar.complex.table import ComplexOp
from fuseops.scalar.composite import Composite
from fuseops.scalar.interpolation import INTERPOLATE
from fuseops.scalar.memory import EMPTY, GATHER, REDO_PRODUCT, SEARCH
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.reduction import Position, Reduction
from fuseops.scalar.sparse import RowProduct
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import BOOL, DType

MAX_NEIGHBOURS = 32
"""How many of an update's windows, in memory order, each is compared with. All pairs would take quadratic time."""

_ADDRESS = np.dtype(np.int64)


class InvalidGraphError(AssertionError):
    """A graph breaks an invariant, which is a bug in whatever made it."""


class _Violation(Exception):
    """The invariant that one node breaks."""


@dataclass
class _Before:
    time: int

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.time < self.time


def verify(outputs: Sequence[Node], stage: str, since: int | None = None) -> None:
    """Raise InvalidGraphError at the first invalid node. `stage` says when this is, as in "after merge_writes".

    With `since`, it looks no deeper than the nodes that were made before that time.
    """
    nodes = in_order(outputs, () if since is None else _Before(since))
    if any(is_symbolic((node.layout, node.changes)) for node in nodes):  # each check would be a guard
        return
    for node in nodes:
        try:
            _check(node, stage)
        except _Violation as violation:
            names = node_names([*nodes, *node.args])
            lines = "".join(f"\n    {format_node(each, names)}" for each in dict.fromkeys([*node.args, node]))
            raise InvalidGraphError(f"invalid graph {stage}, at {names[node]}: {violation}{lines}") from None


def _require(holds: object, invariant: str) -> None:
    if not holds:
        raise _Violation(invariant)


def _check(node: Node, stage: str) -> None:
    kind, (shape, strides, offset) = node.kind, node.layout
    _require(len(shape) == len(strides) and min(shape, default=0) >= 0, "each axis must have an extent and a stride")
    _require(type(kind) is View or not offset, "only a view may have an offset")
    _require(type(kind) is Item or all(x.has_value for x in node.args), "a node that has no value cannot be an operand")
    match kind:
        case Input():
            _operands(node, 0)
        case Parameter() | Const():
            _operands(node, 0)
            _require(node.layout == POINT, "a number must have no axes")
            is_typed = isinstance(kind, Parameter) or kind.constant.dtype == node.dtype
            _require(is_typed, "a constant must have its number's dtype")
        case Iota():
            _operands(node, 0)
            _require(node.dtype.kind in "iu", "an iota must have an integer dtype")
        case Map(op):
            _check_map(node, op)
        case Reduce(op, axes):
            _check_reduce(node, op, axes)
        case View():
            base = _memory_operand(node, *_operands(node, 1))
            _require(node.dtype == base.dtype, "a view must have its base's dtype")
        case Update(windows):
            _check_update(node, windows)
        case Store() | Alias() | CustomGradient() | RoundEnd():
            (value,) = _operands(node, 1)
            _require(_is_like(node, value.dtype, value.shape), "a store must have its operand's dtype and shape")
            if node.layout != value.layout:
                _check_dense(node)
        case Address():
            base = _memory_operand(node, *_operands(node, 1))
            _require((node.dtype, node.layout) == (_ADDRESS, base.layout), "addresses must be int64, in their layout")
        case Call(primitive):
            types = _result_types(node, primitive)
            if node.has_value:
                _check_result(node, *types)
        case Scatter(window):
            _check_scatter(node, window)
        case Check():
            _require(_operands(node, 1)[0].dtype == BOOL, "a check's operand must be boolean")
        case Scan():
            _check_scan(node, kind, stage)
        case Item(output, timed):
            _check_item(node, output, timed)
        case _:
            assert_never(kind)


def _operands(node: Node, count: int) -> tuple[Node, ...]:
    if len(node.args) != count:
        raise _Violation(f"the number of operands must be {count}")
    return node.args


def _native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _is_like(node: Node, dtype: DType, shape: Shape) -> bool:
    """Whether a node has this shape, and this dtype in either byte order."""
    return node.shape == shape and _native(node.dtype) == _native(dtype)


def _broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise _Violation("the operands must broadcast") from None


@functools.lru_cache(maxsize=1024)
def _is_dense(layout: Layout, itemsize: int) -> bool:
    return layout.transposed(layout.order()).is_contiguous(itemsize)


def _check_dense(node: Node) -> None:
    _require(_is_dense(node.layout, node.dtype.itemsize), "a result's layout must be dense")


@functools.lru_cache(maxsize=1024)
def _is_in_bounds(window: Layout, layout: Layout) -> bool:
    """Whether a window stays between the ends of a layout, and on the grid of its strides."""
    (low, high), (first, end) = window.span(1), layout.span(1)
    grid = math.gcd(*layout.squeezed().strides)
    is_on_grid = math.gcd(grid, window.offset, *window.squeezed().strides) == grid
    return not window.size or (first <= low and high <= end and is_on_grid)


def _memory_operand(node: Node, base: Node) -> Node:
    """The operand in whose memory the node's layout lies."""
    _require(type(base.kind) is not View, "the base must not be a view")
    _require(_is_in_bounds(node.layout, base.layout), "a view must be in its base's bounds")
    return base


def _check_map(node: Node, op: ScalarOp) -> None:
    _require(not isinstance(op, Reduction), "a map's op must be elementwise")
    _require(all(arg.shape in ((), node.shape) for arg in node.args), "an operand must have the map's shape or no axes")
    dtypes = tuple([_native(arg.dtype) for arg in node.args])
    _require(dtypes and _has_signature(op, dtypes, node.dtype), "the op must take and give these dtypes")
    _check_dense(node)


def _has_signature(op: ScalarOp, inputs: tuple[DType, ...], output: DType) -> bool:
    """Whether an op takes these operands with no cast, and gives this dtype."""
    if op is CAST or op is EMPTY:
        return len(inputs) == 1
    if op is GATHER:
        return inputs == (_ADDRESS, _ADDRESS)
    if op is REDO_PRODUCT or op is INTERPOLATE:
        return inputs == (output, *[_ADDRESS] * 5)
    if isinstance(op, RowProduct):
        return inputs[0] == inputs[1] and inputs[2:] == (_ADDRESS,) * 5
    if op in SEARCH.values():
        return (*inputs[:-1], output) == (_ADDRESS,) * 4
    if (
        OPS.get(op.name) is op
        or isinstance(op.numpy, np.ufunc)
        or isinstance(op, Composite | ComplexOp)
        or op.is_linked
    ):
        try:
            return op.signature(inputs) == (inputs, output)
        except (TypeError, ValueError):
            return False
    return len(set(inputs)) == 1 and output in (inputs[0], BOOL)  # its type rule would run the user's code


def _check_reduce(node: Node, op: Reduction, axes: tuple[int, ...]) -> None:
    operands = _operands(node, 2 if isinstance(op, Position) else 1)
    shape = operands[0].shape
    _require(operands[-1].shape == shape, "the operands must have one shape")
    _require(_native(operands[-1].dtype) == node.dtype, "a reduction must have its last operand's dtype")
    _require(axes and list(axes) == [a for a in range(len(shape)) if a in axes], "the axes must exist, and ascend")
    _require(all(shape[axis] > 1 for axis in axes), "each folded axis must have more than one element")
    kept = tuple(extent for axis, extent in enumerate(shape) if axis not in axes and extent != 1)
    _require(node.layout.squeezed().shape == kept, "a reduction must have the axes that it does not fold")
    _check_dense(node)


def _check_version(node: Node, windows: Sequence[Layout]) -> None:
    """The invariants of a node that is its first operand with some windows changed."""
    base = node.args[0]
    _require(type(base.kind) is not View, "the base must not be a view")
    _require((node.dtype, node.layout) == (base.dtype, base.layout), "a version must have its base's dtype and layout")
    _require(all(_is_in_bounds(window, base.layout) for window in windows), "a window must be in its base's bounds")


def _check_update(node: Node, windows: tuple[Layout, ...]) -> None:
    _, *values = _operands(node, 1 + len(windows))
    _require(windows and all(window.size for window in windows), "an update must have windows, and none empty")
    _check_version(node, windows)
    for window, value in zip(windows, values, strict=True):
        _require(_is_like(value, node.dtype, window.shape), "a value must have its window's dtype and shape")
    _require(len(windows) == 1 or _are_disjoint(windows), "the windows must be disjoint")


@functools.lru_cache(maxsize=256)
def _are_disjoint(windows: tuple[Layout, ...]) -> bool:
    spans = sorted((window.span(1), window) for window in windows)
    return not any(
        low < end and regions.overlaps(window, later)
        for index, ((_, end), window) in enumerate(spans, 1)
        for (low, _), later in spans[index : index + MAX_NEIGHBOURS]
    )


def _result_types(call: Node, primitive: Primitive) -> list[ArrayType]:
    operands = _operands(call, len(primitive.cotangents))
    try:
        return primitive.result_types(*(ArrayType(arg.dtype, arg.layout) for arg in operands))
    except (TypeError, ValueError) as error:
        raise _Violation(str(error)) from None


def _check_result(node: Node, result: ArrayType) -> None:
    _require(_is_like(node, result.dtype, result.layout.shape), "a result must have the type that its primitive gives")
    _check_dense(node)


def _check_scatter(node: Node, window: Layout) -> None:
    _require(1 <= len(node.args) - 2 <= len(window.shape), "a scatter must have a base, a value and 1 to ndim indices")
    _check_version(node, [window])
    _, value, *indices = node.args
    _require(all(index.dtype.kind in "iu" for index in indices), "indices must be integers")
    picked = _broadcast(*(index.shape for index in indices)) + window.shape[len(indices) :]
    _require(_is_like(value, node.dtype, picked), "a value must have the dtype and shape of what the indices pick")


def _check_scan(node: Node, loop: Scan, stage: str) -> None:
    inputs, body, outputs = thaw(loop.body, intern=False)
    verify(body, f"{stage}, in the body of a scan")
    _require(loop.carries + loop.sequences <= len(inputs), "the body must have an input for each carry and sequence")
    _require(loop.carries + loop.checks <= len(outputs), "the body must have an output for each carry and check")
    for index, (operand, inner) in enumerate(zip(_operands(node, len(inputs)), inputs, strict=True)):
        is_sequence = 0 <= index - loop.carries < loop.sequences
        shape = (loop.rounds, *inner.shape) if is_sequence else inner.shape
        _require(_is_like(operand, inner.dtype, shape), "an operand must have the dtype and shape of the body's input")
    for carry, following in zip(inputs[: loop.carries], outputs, strict=False):
        _require(_is_like(following, carry.dtype, carry.shape), "a carry must keep its dtype and shape")
    checks = outputs[len(outputs) - loop.checks :]
    _require(all(x.can_fail for x in checks), "a check must be able to fail")


def _check_item(node: Node, output: int, timed: Layout | None) -> None:
    (source,) = _operands(node, 1)
    if isinstance(source.kind, Call) and not source.has_value:
        types = _result_types(source, source.kind.primitive)
        _require(0 <= output < len(types) and timed is None, "an item must be one of its call's results")
        return _check_result(node, types[output])
    if not isinstance(loop := source.kind, Scan):
        raise _Violation("an item's operand must be a scan, or a call with several results")
    count = loop.carries if timed is None else len(loop.body.outputs) - loop.checks
    _require(0 <= output < count, "an item must be a carry, or stack an output of the body")
    *_, dtype, layout = loop.body.rows[loop.body.outputs[output]]
    if timed is None:
        _require(_is_like(node, dtype, layout.shape), "a carry must keep its dtype and shape")
    else:
        is_whole = (loop.is_parallel or timed.size == node.layout.size) and _is_in_bounds(timed, node.layout)
        _require(is_whole and timed.shape == (loop.rounds, *layout.shape), "the rounds must fill the item")
        _require(node.dtype == _native(dtype), "an item must have its output's dtype")
    return _check_dense(node)
