"""Folds the zeros, ones, signs and copies that the chain rule leaves, and gathers its constant and broadcast factors.

Only derivatives change: a zero may lose its sign, and a product may round in another order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout, through
from fuseops.graph.node import Call, Const, Map, Node, Update
from fuseops.graph.primitives.products import ABSORBING_MATMUL
from fuseops.graph.traversal import in_order, rewrite
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.slopes import TIMES, UNIT
from fuseops.scalar.table import CAST, OPS, WHERE
from fuseops.scalar.value import DType

_ADD, _SUBTRACT, _MULTIPLY, _NEGATIVE = (OPS[name] for name in ("add", "subtract", "multiply", "negative"))
_EXACT = (TIMES, UNIT, CAST, WHERE, _ADD, _SUBTRACT, _MULTIPLY, _NEGATIVE)
"""NumPy gives these the bits that a kernel does."""
MAX_FACTOR = 1e6
"""A larger constant, or one as small, may be there to keep a product in range, and stays where it is."""


def derivatives_among(nodes: Sequence[Node]) -> set[Node]:
    """Those that are computed from a product of the chain rule or from a unit vector. Operands come first."""
    found: set[Node] = set()
    for node in nodes:
        if node.op in (TIMES, UNIT) or not found.isdisjoint(node.args):
            found.add(node)
    return found


def has_clutter(nodes: Sequence[Node]) -> bool:
    """Whether a graph has a Jacobian or a stencil's second derivative. A gradient keeps the form that kernels match."""
    return any(node.op is UNIT or (type(node.kind) is Update and node.kind.is_padded) for node in nodes)


def simplify(outputs: list[Node]) -> list[Node]:
    """The outputs, with each map of a derivative folded as far as its operands allow."""
    derivatives = derivatives_among(in_order(outputs))
    fillings: dict[Node, Node] = {}
    """The constant that fills each map of constants."""

    def rule(node: Node, args: list[Node]) -> Node:
        if node.kind == Call(ABSORBING_MATMUL):
            return _product(node, args)
        if type(node.kind) is not Map or not is_folded(node):
            return node.with_args(args)
        plain = [fillings.get(old.base) or _original(new) for old, new in zip(node.args, args, strict=True)]
        found = folded(node.kind.op, plain, node.dtype, node.layout, node in derivatives)
        if type(found.kind) is Const:
            fillings[node] = found
        if node not in derivatives:
            return node.with_args(args)
        found = _regrouped(found) if found.layout == node.layout and found not in plain else found
        if (found.kind, found.args, found.layout) == (node.kind, node.args, node.layout):
            return node
        is_own = type(found.kind) is Map and found.layout == node.layout
        return found if is_own else build.copy(found, node.layout)

    return rewrite(outputs, rule)


def _product(node: Node, args: list[Node]) -> Node:
    """A matrix product of the chain rule. One with unit vectors is its other operand."""
    if all(len(arg.shape) == 2 for arg in args) and (rest := [args[1 - i] for i in (0, 1) if _is_identity(args[i])]):
        return build.copy(rest[0], node.layout)
    return node.with_args(list(map(_in_order_of_source, args)))


def _is_identity(matrix: Node) -> bool:
    """Whether an operand is the unit vectors of a Jacobian, as its rows or its columns."""
    window, node = matrix.layout, matrix.base
    if not window.size:
        return False
    while node.is_cast and node.args[0].shape and (inner := through(window, node.layout, node.args[0].layout)):
        window, node = inner, node.args[0].base
    count = window.shape[0]
    is_whole = window.shape == (count, count) and not window.offset and node.layout.size == window.size
    return node.op is UNIT and is_whole and window.strides in ((count, 1), (1, count))


def _in_order_of_source(operand: Node) -> Node:
    """A matrix that maps compute from one as large, in that one's memory order. A product takes either order."""
    source = operand
    while type(source.kind) is Map and (whole := [x for x in source.args if x.shape and all(x.layout.strides)]):
        source = whole[0]
    if len(operand.shape) != 2 or source.layout.order() == operand.layout.order():
        return operand
    return build.copy(operand, source.layout.compacted(operand.dtype.itemsize))


def _regrouped(node: Node) -> Node:
    """A map. If it is a product, it is one of whole arrays, times one factor that is constant or broadcast."""
    if node.dtype.kind != "f" or not node.shape or not (operands := node.args if node.op is TIMES else _scaled(node)):
        return node
    wholes, factors = (list(filter(None, each)) for each in zip(*map(_parts, operands), strict=True))
    if not (wholes and factors and (factor := factors[0] if len(factors) == 1 else _joined(*factors))):
        return node
    whole = wholes[0] if len(wholes) == 1 else build.apply(TIMES, wholes, node.dtype, node.layout)
    return folded(TIMES, [whole, factor], node.dtype, node.layout, True)


def _is_factor(operand: Node) -> bool:
    return not operand.shape or operand.layout.reach != operand.layout.size


def _parts(operand: Node) -> tuple[Node | None, Node | None]:
    """A whole array and a factor, whose product is the operand. None stands for 1."""
    if _is_factor(operand):
        return None, operand
    if operand.op is TIMES and _is_factor(operand.args[1]) and not _is_factor(operand.args[0]):
        return operand.args[0], operand.args[1]
    return _scaled(operand) or (operand, None)


def _scaled(node: Node) -> tuple[Node, Node] | None:
    """An array and a moderate constant, if a node is their product."""
    if node.op is _NEGATIVE and node.args[0].shape:
        return node.args[0], build.constant(-1, node.dtype)
    for array, factor in (node.args, node.args[::-1]) if node.op is _MULTIPLY else ():
        if array.shape and _is_moderate(build.number_of(factor)):
            return array, factor
    return None


def _is_moderate(number: Any) -> bool:
    return number is not None and 1 / MAX_FACTOR <= abs(number) <= MAX_FACTOR


def _joined(a: Node, b: Node) -> Node | None:
    """The product of two factors, if that is broadcast as much as one of them."""
    shapes = {tuple(n if step else 1 for n, step in zip(*x.layout[:2], strict=True)) for x in (a, b) if x.shape}
    if len(shapes) > 1:
        return None
    shape = next(iter(shapes), ())
    args = [build.view(x, x.layout._replace(shape=shape)) if x.shape else x for x in (a, b)]
    product = folded(TIMES, args, a.dtype, Layout.dense(shape, a.dtype.itemsize), True)
    if type(product.kind) is Const:
        return product if _is_moderate(build.number_of(product)) else None
    return build.spread(product, a.shape or b.shape)


def is_folded(node: Node) -> bool:
    """Whether `folded` takes a map."""
    return node.op in _EXACT and all(x.dtype.char in "?lqfd" and x.dtype.isnative for x in (node, *node.args))


def _original(operand: Node) -> Node:
    """What an operand is a copy of."""
    while (copy := operand.base).is_cast and (source := copy.args[0]).dtype == copy.dtype and source.shape:
        if not operand.layout.size or (window := through(operand.layout, copy.layout, source.layout)) is None:
            break
        operand = build.view(source, window)
    return operand


def folded(op: ScalarOp, args: Sequence[Node], dtype: DType, layout: Layout, is_derivative: bool) -> Node:
    """A map for which `is_folded` holds, or else a constant or an operand that equals it."""
    numbers: list[Any] = list(map(build.number_of, args))
    if all(number is not None for number in numbers):
        with np.errstate(all="ignore"):
            if op is not CAST or dtype.kind == "f" or args[0].dtype.kind != "f":
                return build.constant(np.asarray(op.evaluate(numbers, dtype)).astype(dtype), dtype)
    if op is CAST and args[0].dtype == dtype:
        return args[0]
    if op is WHERE and numbers[0] is not None:
        return args[1 if numbers[0] else 2]
    if op is _NEGATIVE and args[0].op is _NEGATIVE:
        return args[0].args[0]
    if op is WHERE and is_derivative and numbers[1] == numbers[2] == 0:
        return args[1]
    for index in (1, 0) if is_derivative and len(args) == 2 and op is not UNIT else ():
        number, other = numbers[index], args[1 - index]
        if number is None:
            continue
        if op is TIMES and number == 0:
            return args[index]
        if op is TIMES and np.isfinite(number):
            op = _MULTIPLY
        if number == (op is _MULTIPLY) and op is not TIMES and (index or op is not _SUBTRACT):
            return other
        if (op is _MULTIPLY and number == -1) or (op is _SUBTRACT and number == 0):
            return folded(_NEGATIVE, [other], dtype, layout, True)
    return build.apply(op, args, dtype, layout)
