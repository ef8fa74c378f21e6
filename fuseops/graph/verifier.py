"""Checks the invariants of each kind of node, in time linear in the size of the graph."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from fuseops.graph import regions
from fuseops.graph.layout import Layout, Shape
from fuseops.graph.node import POINT, Form, Node, in_order
from fuseops.graph.printer import format_node, node_names
from fuseops.graph.routines import Library
from fuseops.graph.scans import Steps
from fuseops.scalar.composite import Composite
from fuseops.scalar.memory import EMPTY, GATHER, REDO_PRODUCT, SEARCH
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.reduction import Position, Reduction
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import BOOL, DType

MAX_NEIGHBOURS = 32
"""How many of an update's windows, in memory order, each is compared with. All pairs would take quadratic time."""

_ADDRESS = np.dtype(np.int64)


class InvalidGraphError(AssertionError):
    """A graph breaks an invariant, which is a bug in whatever made it."""


class _Violation(Exception):
    """The invariant that one node breaks."""


def verify(outputs: Sequence[Node], stage: str) -> None:
    """Raise InvalidGraphError at the first invalid node. `stage` says when this is, as in "after merge_writes"."""
    nodes = in_order(outputs)
    for node in nodes:
        try:
            _check(node, stage)
        except _Violation as violation:
            names = node_names(nodes)
            lines = "".join(f"\n    {format_node(each, names)}" for each in dict.fromkeys([*node.args, node]))
            raise InvalidGraphError(f"invalid graph {stage}, at {names[node]}: {violation}{lines}") from None


def _require(holds: object, invariant: str) -> None:
    if not holds:
        raise _Violation(invariant)


def _check(node: Node, stage: str) -> None:
    form, (shape, strides, offset) = node.form, node.layout
    _require(len(shape) == len(strides) and min(shape, default=0) >= 0, "each axis must have an extent and a stride")
    _require(form is Form.VIEW or not offset, "only a view may have an offset")
    _require(form is Form.ITEM or all(map(_has_value, node.args)), "a check or a scan has no value to be an operand")
    match form:
        case Form.ARRAY:
            _operands(node, 0)
        case Form.SCALAR | Form.CONSTANT:
            _operands(node, 0)
            _require(node.layout == POINT, "a number must have no axes")
            _require(form is Form.SCALAR or node.detail.dtype == node.dtype, "a constant must have its number's dtype")
        case Form.IOTA:
            _operands(node, 0)
            _require(node.dtype.kind in "iu", "an iota must have an integer dtype")
        case Form.MAP:
            _check_map(node)
        case Form.REDUCE:
            _check_reduce(node)
        case Form.VIEW:
            base = _memory_operand(node, *_operands(node, 1))
            _require(node.dtype == base.dtype, "a view must have its base's dtype")
        case Form.UPDATE:
            _check_update(node)
        case Form.STORE:
            (value,) = _operands(node, 1)
            _require(_is_like(node, value.dtype, value.shape), "a store must have its operand's dtype and shape")
            if node.layout != value.layout:
                _check_dense(node)
        case Form.ADDRESS:
            base = _memory_operand(node, *_operands(node, 1))
            _require((node.dtype, node.layout) == (_ADDRESS, base.layout), "addresses must be int64, in their layout")
        case Form.CALL:
            _check_call(node, stage)
        case Form.ITEM:
            _check_item(node)
        case _:
            assert_never(form)


def _has_value(node: Node) -> bool:
    return node.form is not Form.CALL or node.detail.function not in (Library.CHECK, Library.SCAN)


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
    _require(base.form is not Form.VIEW, "the base must not be a view")
    _require(_is_in_bounds(node.layout, base.layout), "a view must be in its base's bounds")
    return base


def _check_map(node: Node) -> None:
    _require(not isinstance(node.detail, Reduction), "a map's op must be elementwise")
    _require(all(arg.shape in ((), node.shape) for arg in node.args), "an operand must have the map's shape or no axes")
    dtypes = tuple([_native(arg.dtype) for arg in node.args])
    _require(dtypes and _has_signature(node.detail, dtypes, node.dtype), "the op must take and give these dtypes")
    _check_dense(node)


def _has_signature(op: ScalarOp, inputs: tuple[DType, ...], output: DType) -> bool:
    """Whether an op takes these operands with no cast, and gives this dtype."""
    if op is CAST or op is EMPTY:
        return len(inputs) == 1
    if op is GATHER:
        return inputs == (_ADDRESS, _ADDRESS)
    if op is REDO_PRODUCT:
        return inputs == (output, *[_ADDRESS] * 5)
    if op in SEARCH.values():
        return (*inputs[:-1], output) == (_ADDRESS,) * 4
    if OPS.get(op.name) is op or isinstance(op.numpy, np.ufunc) or isinstance(op, Composite):
        try:
            return op.signature(inputs) == (inputs, output)
        except (TypeError, ValueError):
            return False
    return len(set(inputs)) == 1 and output in (inputs[0], BOOL)  # its type rule would run the user's code


def _check_reduce(node: Node) -> None:
    op, axes = node.detail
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
    _require(base.form is not Form.VIEW, "the base must not be a view")
    _require((node.dtype, node.layout) == (base.dtype, base.layout), "a version must have its base's dtype and layout")
    _require(all(_is_in_bounds(window, base.layout) for window in windows), "a window must be in its base's bounds")


def _check_update(node: Node) -> None:
    windows = node.detail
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


def _check_call(node: Node, stage: str) -> None:
    function: Library = node.detail.function
    is_scatter = function in (Library.ASSIGN, Library.ADD_AT)
    _require((node.detail.window is not None) == is_scatter, "a scatter, and no other call, must have a window")
    _require((node.detail.scan is not None) == (function is Library.SCAN), "a scan, and no other call, has a body")
    match function:
        case Library.MATMUL | Library.ABSORBING_MATMUL | Library.DOT | Library.SOLVE:
            _check_product(node, function)
        case Library.ASSIGN | Library.ADD_AT:
            _check_scatter(node)
        case Library.SCAN:
            _check_scan(node, node.detail.scan.frozen, stage)
        case Library.CHECK:
            _require(_operands(node, 1)[0].dtype == BOOL, "a check's operand must be boolean")
        case _:
            assert_never(function)


def _check_product(node: Node, function: Library) -> None:
    """`solve(a, b)` counts as a product, since it has the shape of `a @ b`."""
    a, b = (arg.shape for arg in _operands(node, 2))
    _require(a and b and a[-1] == b[-2:][0], "the contracted axes must have one extent")
    _require(function is not Library.SOLVE or a[-2:] == (a[-1], a[-1]), "the matrix must be square")
    rows = a[:-1] + b[:-2] if function is Library.DOT else _broadcast(a[:-2], b[:-2]) + a[-2:-1]
    _require(node.shape == rows + b[1:][-1:], "a product must have the axes that it does not contract")
    _require(all(np.can_cast(arg.dtype, node.dtype) for arg in node.args), "a product's dtype must hold its operands'")
    _check_dense(node)


def _check_scatter(node: Node) -> None:
    window = node.detail.window
    _require(1 <= len(node.args) - 2 <= len(window.shape), "a scatter must have a base, a value and 1 to ndim indices")
    _check_version(node, [window])
    _, value, *indices = node.args
    _require(all(index.dtype.kind in "iu" for index in indices), "indices must be integers")
    picked = _broadcast(*(index.shape for index in indices)) + window.shape[len(indices) :]
    _require(_is_like(value, node.dtype, picked), "a value must have the dtype and shape of what the indices pick")


def _check_scan(node: Node, steps: Steps, stage: str) -> None:
    body = steps.graph.thaw(merge=False)
    verify(body, f"{stage}, in the body of a scan")
    inputs = [each for each in body if each.form in (Form.ARRAY, Form.SCALAR)]
    outputs = [body[row] for row in steps.graph.outputs]
    _require(steps.carries + steps.sequences <= len(inputs), "the body must have an input for each carry and sequence")
    _require(steps.carries + steps.checks <= len(outputs), "the body must have an output for each carry and check")
    for index, (operand, inner) in enumerate(zip(_operands(node, len(inputs)), inputs, strict=True)):
        is_sequence = 0 <= index - steps.carries < steps.sequences
        shape = (steps.rounds, *inner.shape) if is_sequence else inner.shape
        _require(_is_like(operand, inner.dtype, shape), "an operand must have the dtype and shape of the body's input")
    for carry, following in zip(inputs[: steps.carries], outputs, strict=False):
        _require(_is_like(following, carry.dtype, carry.shape), "a carry must keep its dtype and shape")
    checks = outputs[len(outputs) - steps.checks :]
    _require(all(x.form is Form.CALL and x.detail.function.can_fail for x in checks), "a check must be able to fail")


def _check_item(node: Node) -> None:
    (call,), (output, timed) = _operands(node, 1), node.detail
    _require(call.form is Form.CALL and call.detail.scan, "an item's operand must be a scan")
    steps: Steps = call.detail.scan.frozen
    count = steps.carries if timed is None else len(steps.graph.outputs) - steps.checks
    _require(0 <= output < count, "an item must be a carry, or stack an output of the body")
    *_, dtype, layout = steps.graph.rows[steps.graph.outputs[output]]
    if timed is None:
        _require(_is_like(node, dtype, layout.shape), "a carry must keep its dtype and shape")
    else:
        is_whole = timed.size == node.layout.size and _is_in_bounds(timed, node.layout)
        _require(is_whole and timed.shape == (steps.rounds, *layout.shape), "the rounds must fill the item")
        _require(node.dtype == _native(dtype), "an item must have its output's dtype")
    _check_dense(node)
