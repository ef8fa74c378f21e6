"""Reverse-mode differentiation: one sweep from the outputs to the leaves, with a rule for each kind of node."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, assert_never

import numpy as np

from fuseops import faults
from fuseops.builder.builder import Builder
from fuseops.builder.elementwise import counting
from fuseops.errors import FusionError
from fuseops.graph import build, regions
from fuseops.graph.layout import Layout, broadcast_shapes, relaid, through
from fuseops.graph.node import (
    IOTA,
    POINT,
    VIEW,
    Address,
    Alias,
    Annotation,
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
    next_time,
)
from fuseops.graph.primitives.primitive import Array, Primitive
from fuseops.graph.verifier import verify
from fuseops.passes import slices
from fuseops.passes.dependence import History, Untraced, affected
from fuseops.passes.formulas import builtin_name
from fuseops.passes.reverse_scan import reverse_scan
from fuseops.proxies import classify
from fuseops.proxies.proxy import Lazy
from fuseops.scalar.complex.table import REAL, ComplexOp
from fuseops.scalar.composite import Composite
from fuseops.scalar.half import computed_in
from fuseops.scalar.memory import GATHER
from fuseops.scalar.op import Constant, ScalarOp
from fuseops.scalar.reduction import REDUCTIONS, SUM, Reduction
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.table import CAST

_EXTREMES = [REDUCTIONS[ufunc] for ufunc in (np.maximum, np.minimum, np.fmax, np.fmin)]

MAX_FREE_WRITES = 16
"""The most writes whose cotangents stay views of the array's.

Each later one is stored before its place is cleared, or every version of the array's cotangent would be kept.
"""


def backward(
    builder: Builder,
    history: History,
    leaves: list[Node],
    seeds: Sequence[tuple[Node, Node | None]],
    is_nested: bool = False,
) -> list[Node | None]:
    """The cotangent of each leaf, given those of some nodes. It is None where it is zero.

    A pass `is_nested` if it is one of several that make up a derivative.
    """
    sweep, start = _Sweep(builder, history, leaves, is_nested), next_time()
    order = list(affected([node for node, _ in seeds], sweep.requires_grad, history))
    with builder.own_work(), np.errstate(all="ignore"):
        for node, seed in seeds:
            sweep.add(node, seed)
        for node in reversed(order):
            sweep.step(node)
        found = [sweep.total(leaf) for leaf in leaves]
    if faults.is_debugging():
        verify([node for node in found if node], "after backward", since=start)
    return found


class _Sweep:
    """One backward pass. A cotangent is a node of its value's shape and dtype, in any layout."""

    def __init__(self, builder: Builder, history: History, leaves: list[Node], is_nested: bool) -> None:
        self.builder, self.history, self._is_nested = builder, history, is_nested
        self.requires_grad = dict.fromkeys(leaves, True)
        """Whether each node depends on a leaf."""
        self._whole: dict[Node, Node] = {}
        """The sum of the terms that cover a whole node."""
        self._parts: dict[Node, list[tuple[Layout, Node]]] = {}
        """The terms from views of part of a node."""
        self._picks: dict[Node, list[list[Node]]] = defaultdict(list)
        """The terms from gathers, each with the places that were read."""
        self._items: dict[Node, dict[int, Node]] = defaultdict(dict)
        """The cotangents of the results of each Scan, and of each Call that has several."""
        self._sums: set[Node] = set()
        """The nodes that have got a further term in the current round of a loop."""
        self._rounds: dict[RoundEnd, RoundEnd] = {}
        self._writes = 0

    def value(self, node: Node) -> Any:
        """The node as an array, even if it is a constant."""
        return self.builder.holding(build.copy(node, node.layout) if type(node.kind) is Const else node)

    def add(self, node: Node, cotangent: Any) -> None:
        """Add to a node's cotangent. The term may have a shape to which the node was broadcast."""
        if cotangent is None or not self.requires_grad.get(node) or not node.layout.size:
            return
        cotangent = self.value(cotangent) if isinstance(cotangent, Node) else cotangent
        extra = cotangent.ndim - len(node.shape)
        extents = enumerate(cotangent.proxy_layout.shape)
        axes = tuple(axis for axis, n in extents if n != 1 and (axis < extra or node.shape[axis - extra] == 1))
        cotangent = cotangent.sum(axes, keepdims=True) if axes else cotangent
        cotangent = cotangent[(0,) * extra + (...,)] if extra > 0 else cotangent
        cotangent = REAL(cotangent) if cotangent.dtype.kind == "c" and node.dtype.kind != "c" else cotangent
        cotangent = cotangent.astype(node.dtype.newbyteorder("="), copy=False)
        if node in self._whole:
            cotangent = self.value(self._whole[node]) + cotangent
            self._sums.add(node)
        self._whole[node] = build.spread(cotangent.proxy_node, node.shape)

    def total(self, node: Node) -> Node | None:
        """A node's cotangent, once all its users have added their terms."""
        found = self._whole.pop(node, None)
        if parts := self._parts.pop(node, None):
            found = slices.summed(found, parts, _dense(node), self._is_nested)
        return self._with_picks(node, found) if node in self._picks else found

    def _with_picks(self, node: Node, found: Node | None) -> Node:
        """Add in place what all the gathers from a node give back. Halves are summed in float32."""
        dtype = computed_in(node.dtype)
        home = node.layout.compacted(dtype.itemsize)
        total = build.apply(CAST, [found or build.constant(0, dtype)], dtype, home)
        flat = Layout.dense((home.size,), dtype.itemsize)
        for cotangents, places in self._picks.pop(node):
            total = build.scatter(total, flat, build.cast(cotangents, dtype), [places], np.add)
        return build.cast(total, node.dtype)

    def step(self, node: Node) -> None:
        """Hand a node's cotangent on to its operands."""
        if (gradient := self.total(node)) is None:
            return
        if isinstance(past := self.history.get(node), Untraced):
            raise FusionError(f"{past.step}, so the gradient cannot pass through it.")
        if past:
            self.add(past, gradient)
        else:
            self._by_kind(node, gradient)

    def _by_kind(self, node: Node, gradient: Node) -> None:
        match kind := node.kind:
            case Map(op):
                self._gather(node, gradient) if op is GATHER else self._map(node, op, gradient)
            case View():
                self._view(node, gradient)
            case Reduce(op, axes):
                self._reduce(node, op, axes, gradient)
            case Alias() | Store():
                self.add(node.args[0], gradient)
            case RoundEnd():
                self.add(node.args[0], self._end_round(kind, gradient) if kind.is_long() else gradient)
            case CustomGradient():
                self._custom(node, kind, gradient)
            case Update(windows):
                self._update(node, windows, gradient)
            case Scatter(window, ufunc):
                self._scatter(node, window, ufunc, gradient)
            case Call(primitive):
                self._call(node, primitive, gradient)
            case Scan():
                self._scan(node)
            case Item(output, timed):
                self._item(node.args[0], output, _window(gradient, node.layout, timed) if timed else gradient)
            case Input() | Parameter() | Const() | Iota() | Address() | Check():
                raise AssertionError(f"no gradient flows through a {type(kind).__name__}")
            case _:
                assert_never(kind)

    def _map(self, node: Node, op: ScalarOp, gradient: Node) -> None:
        g = self.value(gradient)
        if isinstance(op, Composite):
            return self._inside(_spelled_out(node, op), gradient)
        is_users = not builtin_name(node) and any(classify.package_of(each) != "fuseops" for each in op.derivatives)
        operands = [self._for_user(arg) if is_users else self.builder.holding(arg) for arg in node.args]
        for index, arg in enumerate(node.args):
            if not self.requires_grad.get(arg):
                continue
            if isinstance(op, ComplexOp) and op.cotangents:
                self.add(arg, op.cotangents[index](g, *operands))
                continue
            if index >= len(op.derivatives) or (derivative := op.derivatives[index]) is None:
                raise FusionError(f"the op {op.name} has no derivative in operand {index}, and the gradient needs one.")
            self.add(arg, _times(g, derivative(*operands)))
        return None

    def _for_user(self, node: Node) -> Lazy | np.generic:
        """An operand for a user's derivative, which may take a break, and so need the values."""
        return (
            self.builder.holding(node)
            if type(node.kind) is Const
            else self.builder.lazy(build.copy(node, _dense(node)))
        )

    def _inside(self, node: Node, gradient: Node) -> None:
        """Differentiate nodes that have just been made, down to some that the sweep has yet to reach."""
        order = list(affected([node], self.requires_grad, self.history))
        self.add(node, gradient)
        for each in reversed(order):
            self.step(each)

    def _view(self, node: Node, gradient: Node) -> None:
        base, (shape, strides, offset) = node.base, node.layout
        repeated = tuple(axis for axis, extent in enumerate(shape) if extent > 1 and not strides[axis])
        cotangent = self.value(gradient).sum(repeated, keepdims=True).proxy_node if repeated else gradient
        window = Layout(cotangent.shape, strides, offset)
        if not window.is_nested(1):  # sliding windows overlap, so they add one element of each at a time
            axis = min((axis for axis, extent in enumerate(cotangent.shape) if extent > 1), key=shape.__getitem__)
            for index in range(shape[axis]):
                ends = ((index, index + 1) if a == axis else (0, n) for a, n in enumerate(cotangent.shape))
                box = tuple(regions.Interval(*pair) for pair in ends)
                part = Node(VIEW, (base,), base.dtype, regions.part(window, box))
                self._view(part, build.view(cotangent, regions.part(cotangent.layout, box)))
        elif whole := through(base.layout, window.squeezed(), cotangent.layout.squeezed()):
            self.add(base, build.view(cotangent, whole))
        else:
            self._parts.setdefault(base, []).append((_in_dense(window, base), cotangent))

    def _reduce(self, node: Node, op: Reduction, axes: tuple[int, ...], gradient: Node) -> None:
        if op not in (SUM, *_EXTREMES):
            raise FusionError(f"the reduction {op.name} has no derivative, and the gradient needs one.")
        (operand,) = node.args
        kept = [1 if axis in axes else extent for axis, extent in enumerate(operand.shape)]
        g = self.value(gradient).reshape(kept)
        if op is not SUM:  # it is split evenly among the extreme elements
            is_extreme = self.value(operand) == self.value(node).reshape(kept)
            g = _times(g / is_extreme.sum(axes, keepdims=True).astype(g.dtype), is_extreme)
        self.add(operand, g)

    def _custom(self, node: Node, kind: CustomGradient, gradient: Node) -> None:
        assert kind.rule
        operands = [self.value(x) if isinstance(x, Node) else x for x in kind.operands]
        cotangents = kind.rule(self.value(gradient), self.value(node), *operands)
        for operand, cotangent in zip(kind.operands, cotangents, strict=False):
            if isinstance(operand, Node):
                self.add(operand, cotangent)

    def _end_round(self, forward: RoundEnd, gradient: Node) -> Node:
        """The rounds of a long loop stay apart on the way back too, and so do the sums that run through them."""
        annotation = self._rounds.setdefault(forward, RoundEnd(self.builder.operations))
        for node in self._sums & self._whole.keys():
            self._whole[node] = build.annotated(self._whole[node], annotation)
        self._sums.clear()
        return build.annotated(gradient, annotation)

    def _update(self, node: Node, windows: tuple[Layout, ...], gradient: Node) -> None:
        whole, cleared = _laid_out(gradient, _dense(node)), []
        self._writes += 1
        for window, value in zip((_in_dense(each, node) for each in windows), node.args[1:], strict=True):
            cotangent, zero = build.view(whole, window), build.constant(0, whole.dtype)
            if self._writes > MAX_FREE_WRITES and self.requires_grad.get(node.args[0]):
                cotangent = build.annotated(cotangent, RoundEnd(self.builder.operations))
                zero = build.apply(TIMES, [cotangent, zero], cotangent.dtype, cotangent.layout)
            self.add(value, cotangent)
            cleared.append((window, zero))
        if sum(window.size for window in windows) < node.layout.size:
            self.add(node.args[0], build.update(whole, cleared))

    def _gather(self, node: Node, gradient: Node) -> None:
        """Each element adds to the place that it was read from."""
        starts, offsets = node.args
        source = starts.base.args[0]
        if source.layout != _dense(source):
            raise FusionError("the gradient cannot pass through an index into a captured array that has gaps.")
        own = Node(IOTA, (), offsets.dtype, source.layout)
        places = (self.value(build.view(own, starts.layout)) + self.value(offsets)) // source.dtype.itemsize
        flat = (self.value(build.spread(x, node.shape)).copy().reshape(-1) for x in (gradient, places.proxy_node))
        self._picks[source].append([each.proxy_node for each in flat])

    def _call(self, node: Node, primitive: Primitive, gradient: Node) -> None:
        g: object
        result: object
        if node.has_value:
            g, result = self.value(gradient), self.value(node)
        else:
            found, items = self._items.pop(node), [x.with_args([node]) for x in build.call(primitive, node.args)[1]]
            g = tuple(self.value(found.get(index) or build.zeros_like(item)) for index, item in enumerate(items))
            result = tuple(map(self.value, items))
        for arg, rule in zip(node.args, primitive.cotangents, strict=True):
            if self.requires_grad.get(arg):
                self.add(arg, rule(g, result, *map(self.value, node.args)))

    def _item(self, source: Node, output: int, gradient: Node) -> None:
        """One result may have several Items, since each backward pass makes its own."""
        found = self._items[source]
        found[output] = (self.value(found[output]) + self.value(gradient)).proxy_node if output in found else gradient
        self._whole[source] = gradient  # so that the sweep stops there

    def _scan(self, node: Node) -> None:
        inner = functools.partial(backward, self.builder, self.history)
        for operand, cotangent in reverse_scan(self.builder, node, self._items.pop(node), self.requires_grad, inner):
            self.add(operand, cotangent)

    def _scatter(self, node: Node, window: Layout, ufunc: np.ufunc | None, gradient: Node) -> None:
        if ufunc and ufunc is not np.add:
            raise FusionError(f"np.{ufunc.__name__}.at has no derivative, and the gradient needs one.")
        base, value, *indices = node.args
        whole, window = _laid_out(gradient, _dense(node)), _in_dense(window, node)
        if self.requires_grad.get(value):
            part, index = self.value(build.view(whole, window)), tuple(map(self.value, indices))
            self.add(value, part[index] if ufunc else _assigned(self.builder, part, index))
        if not ufunc:
            zeros = build.spread(build.copy(build.constant(0, value.dtype), POINT), value.shape)
            whole = build.scatter(whole, window, zeros, indices, None)
        self.add(base, whole)


def _assigned(builder: Builder, g: Array, index: tuple[Array, ...]) -> Array:
    """The cotangent of what was assigned through index arrays. Of the values for one place, only the last is there."""
    picked = broadcast_shapes(*(each.shape for each in index))
    turns = counting(builder, math.prod(picked), np.dtype(np.intp)).reshape(picked)
    winners = builder.call(np.empty, (g.shape[: len(index)], np.intp))
    winners[index] = turns
    return np.where((winners[index] == turns)[(..., *[None] * (g.ndim - len(index)))], g[index], 0)


def _times(g: Any, slope: Any) -> Any:
    """The chain rule's product, in which 0 absorbs even NaN. It is None if the slope is the number 0."""
    if type(slope) is not Lazy:
        if slope == 0:
            return None
        if slope in (1, -1):
            return g if slope == 1 else -g
        slope = complex(slope) if np.iscomplexobj(slope) else float(slope)
        return g * slope if np.isfinite(slope) else TIMES(g, slope)
    if slope.dtype == np.bool_:
        return np.where(slope, g, 0)
    slope = slope.astype(g.dtype, copy=False)
    return slope if _is_one(g.proxy_node) and slope.proxy_layout.shape == g.proxy_layout.shape else TIMES(g, slope)


def _is_one(node: Node) -> bool:
    while type(node.kind) is View or node.is_cast:
        (node,) = node.args
    return bool(build.number_of(node) == 1)


def _dense(node: Node) -> Layout:
    return node.layout.compacted(node.dtype.itemsize)


def _in_dense(window: Layout, node: Node) -> Layout:
    """A window on a node that may have gaps, as one on its cotangent, which has none."""
    return relaid(window, node.layout, _dense(node))


def _window(gradient: Node, layout: Layout, window: Layout) -> Node:
    """The cotangent of a window on a dense layout."""
    inner = through(window, layout, gradient.layout)
    return build.view(gradient, inner) if inner else build.view(_laid_out(gradient, layout), window)


def _laid_out(node: Node, layout: Layout) -> Node:
    is_ready = isinstance(node.kind, Map | Update | Annotation) and node.layout == layout
    return node if is_ready else build.copy(node, layout)


def _spelled_out(node: Node, body: Composite) -> Node:
    """A map whose op is a Composite, as a map for each step."""
    nodes = list(node.args)
    for op, refs, dtype in body.steps:
        args = [build.constant(ref.number, ref.dtype) if isinstance(ref, Constant) else nodes[ref] for ref in refs]
        nodes.append(build.apply(op, args, dtype, node.layout.compacted(dtype.itemsize)))
    return nodes[body.outputs[0]]
