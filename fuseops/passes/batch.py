"""Batching: from the graph of one case, on stand-ins, to that of all the cases at once.

One case is traced like the step of a scan with no carry. The batched form of a node has one more axis, the first, and
the node's own strides along the others. So a window on the node is also one on each case of its batched form.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, assert_never

import numpy as np

from fuseops import faults
from fuseops.builder.builder import Builder, ScanStep, builder_of
from fuseops.builder.refusals import NeedsValues
from fuseops.graph import build, scans
from fuseops.graph.layout import Layout, Shape, broadcast_shapes
from fuseops.graph.node import (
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
    next_time,
)
from fuseops.graph.primitives.primitive import NoBatchingRuleError, Primitive
from fuseops.graph.traversal import in_order, with_rule_operands
from fuseops.graph.verifier import verify
from fuseops.passes import scalarise
from fuseops.passes.batch_calls import as_product, batched_call
from fuseops.proxies.proxy import Lazy
from fuseops.scalar.memory import GATHER


class CaseFails(NeedsValues):
    """Sends a batch whose check has failed to the Python loop, which raises the case's own exception."""


def batch(builder: Builder, step: ScanStep, outputs: Sequence[Node]) -> list[Node]:
    """Each output of a step for all its rounds, along a new first axis. The builder takes over the step's checks.

    A graph with an operation that has no batching rule becomes a scan, which is compiled too.
    """
    builder.note_size()
    if not step.rounds:
        return [build.empty(x.dtype, Layout.dense((0, *x.shape), x.dtype.itemsize)) for x in outputs]
    if step.checks and not builder.can_defer_checks:
        raise NeedsValues("it may fail, and the call has had effects that it could not take back")
    wanted, start = [*outputs, *step.faults], next_time()
    try:
        with builder.running(ScanStep(1, builder.step)), builder.own_work(), np.errstate(all="ignore"):
            batcher = _Batcher(builder, step.rounds, step.sequences, [*wanted, *step.checks])
        found = list(map(batcher.whole, wanted))
        checks = [each for check in step.checks for each in batcher.checks.get(check, [check])]
    except (NoBatchingRuleError, NeedsValues):
        loop = scans.scan(step.rounds, {}, step.sequences, wanted, step.checks)
        found, checks = [scans.collected(loop, index) for index in range(len(wanted))], [loop] if step.checks else []
    if faults.is_debugging():
        verify([*found, *checks], "after batch", since=start)
    builder.checks += checks
    for fault in found[len(outputs) :]:
        builder.defer_check(builder.holding(fault).any(), _fail)
    return found[: len(outputs)]


def _fail() -> NoReturn:
    raise CaseFails("one of the cases fails")


def _inside(layout: Layout, whole: Layout) -> Layout:
    """A window on one case, for every case of a batched node whose layout is `whole`."""
    return Layout((whole.shape[0], *layout.shape), (whole.strides[0], *layout.strides), whole.offset + layout.offset)


def _owned(node: Node, layout: Layout) -> Node:
    """The values of a node as an array of its own, in this layout."""
    return node if node.base is node and node.layout == layout else build.copy(node, layout)


def _time_major(layout: Layout) -> Layout:
    """A batch of sequences as a sequence of batches."""
    return layout.transposed([1, 0, *range(2, len(layout.shape))])


class _Batcher:
    """The batched form of each node beneath some outputs that differs between the cases."""

    def __init__(self, builder: Builder, size: int, given: Mapping[Node, Node], outputs: Sequence[Node]) -> None:
        self.builder, self.size = builder, size
        self._batched = dict(given)
        self.checks: dict[Node, list[Node]] = {}
        """For a node that can fail, those that do so in its place."""
        self._results: dict[Node, list[Node]] = {}
        """Those of each call that has several."""
        self._scalarised: dict[Node, scalarise.Scalarised] = {}
        self._visit(outputs)

    def _visit(self, outputs: Sequence[Node]) -> None:
        for node in in_order(outputs, self._batched, with_rules=True):
            if node not in self._batched and any(arg in self._batched for arg in with_rule_operands(node)):
                self._batched[node] = self._by_kind(node)

    def whole(self, node: Node) -> Node:
        """The batched form of any node. One that is the same in every case is broadcast."""
        return self._batched.get(node) or build.spread(node, (self.size, *node.shape))

    def _layout(self, node: Node) -> Layout:
        """That of the batched form of a node that is computed."""
        stride = math.prod(extent or 1 for extent in node.shape) * node.dtype.itemsize
        return _inside(node.layout, Layout((self.size,), (stride,)))

    def _aligned(self, node: Node, shape: Shape) -> Node:
        """The batched form of a node, as if it had been broadcast to a shape."""
        whole = self.whole(node)
        return whole if node.shape == shape else self._window(whole, node.layout._replace(offset=0).broadcast(shape))

    def _window(self, whole: Node, layout: Layout) -> Node:
        return build.view(whole, _inside(layout, whole.layout))

    def _by_kind(self, node: Node) -> Node:
        layout = self._layout(node)
        match kind := node.kind:
            case View():
                return self._window(self._batched[node.args[0]], node.layout)
            case Address():
                return build.addresses(self._batched[node.args[0]])
            case Map(op):
                if op is not GATHER and any(type(x.base.kind) is Address and x in self._batched for x in node.args):
                    raise NoBatchingRuleError  # such an op reads one table in all its lanes
                args = [self._aligned(x, node.shape) if x.shape or x in self._batched else x for x in node.args]
                return Node(kind, tuple(args), node.dtype, layout)
            case Reduce(op, axes):
                if (product := as_product(self.builder, node, self._batched)) is not None:
                    return self._like(product, node)
                fold = Reduce(op, tuple(axis + 1 for axis in axes))
                return Node(fold, tuple(map(self.whole, node.args)), node.dtype, layout)
            case Alias(is_opaque=False):
                return self._batched[node.args[0]]
            case Store() | Alias() | RoundEnd():
                return Node(kind, (_owned(self.whole(node.args[0]), layout),), node.dtype, layout)
            case CustomGradient():
                return Node(self._custom(kind), (_owned(self.whole(node.args[0]), layout),), node.dtype, layout)
            case Update(windows):
                base, *values = map(self.whole, node.args)
                update = replace(kind, windows=tuple(_inside(window, layout) for window in windows))
                return Node(update, (_owned(base, layout), *values), node.dtype, layout)
            case Scatter(window, ufunc):
                base, value = map(self.whole, node.args[:2])
                return build.scatter(_owned(base, layout), _inside(window, layout), value, self._picks(node), ufunc)
            case Check():
                self.checks[node] = [check := build.check(self.whole(node.args[0]))]
                return check
            case Call(primitive):
                return self._call(node, primitive)
            case Scan() if scalarise.suits(node):
                self._scalarised[node] = scalarise.Scalarised(node)
                return node
            case Scan():
                return self._scan(node)
            case Item() if node.args[0] in self._scalarised:
                self._visit([joined := self._scalarised[node.args[0]].item(node, kind)])
                return self._like(self.whole(joined), node)
            case Item(output, timed):
                return self._item(node, output, timed)
            case Input() | Parameter() | Const() | Iota():
                raise AssertionError(f"a {type(kind).__name__} has no operands")
            case _:
                assert_never(kind)

    def _picks(self, scatter: Node) -> list[Node]:
        """The indices of a scatter, after one that picks the case."""
        indices = scatter.args[2:]
        shape, dtype = broadcast_shapes(*(index.shape for index in indices)), np.dtype(np.intp)
        cases = build.copy(build.iota((self.size,), dtype), Layout.dense((self.size,), dtype.itemsize))
        return [self._window(cases, Layout(shape, (0,) * len(shape))), *(self._aligned(x, shape) for x in indices)]

    def _like(self, whole: Node, node: Node) -> Node:
        """The values of all the cases, with the strides that a node has."""
        cases = Layout(node.shape, whole.layout.strides[1:])
        if cases.squeezed() == node.layout.squeezed():
            return self._window(whole, node.layout)
        return build.copy(whole, self._layout(node))

    def _call(self, node: Node, primitive: Primitive) -> Node:
        operands = [self._batched.get(arg, arg) for arg in node.args]
        found = batched_call(self.builder, primitive, operands, [arg in self._batched for arg in node.args], self.size)
        made = in_order(found, cut := {operand.base for operand in operands})
        self.checks[node], self._results[node] = [x for x in made if x.can_fail and x not in cut], found
        return self._like(found[0], node) if node.has_value else found[0]

    def _item(self, node: Node, output: int, timed: Layout | None) -> Node:
        source, layout = node.args[0], self._layout(node)
        if source in self._results:
            return self._like(self._results[source][output], node)
        if timed is None:
            return self._like(scans.last(self._batched[source], output), node)
        return Node(Item(output, _time_major(_inside(timed, layout))), (self._batched[source],), node.dtype, layout)

    def _scan(self, node: Node) -> Node:
        """One loop, each of whose rounds takes all the cases."""
        scan, (inputs, results) = scans.body_of(node)
        if scan.checks:
            raise NoBatchingRuleError
        given, carries, sequences = {}, {}, {}
        for index, (inner, operand) in enumerate(zip(inputs, node.args, strict=True)):
            whole = self.whole(operand)
            if index < scan.carries:
                given[inner] = scans.stand_in(inner.dtype, self._layout(inner))
                carries[given[inner]] = whole
            elif index >= scan.carries + scan.sequences:
                given |= {inner: whole} if operand in self._batched else {}
            elif operand in self._batched:
                sequence = self._sequence(whole, inner)
                given[inner] = scans.element_of(sequence)
                sequences[given[inner]] = sequence
            else:
                sequences[inner] = operand
        outputs = results[: len(results) - scan.carries]
        body = _Batcher(self.builder, self.size, given, outputs)
        return scans.scan(scan.rounds, carries, sequences, list(map(body.whole, outputs)), (), scan.may_reorder)

    def _sequence(self, whole: Node, element: Node) -> Node:
        """A batch of sequences with the rounds first, whose elements have the strides of a stand-in."""
        if Layout(element.shape, whole.layout.strides[2:]).squeezed() != element.layout.squeezed():
            raise NoBatchingRuleError
        shape, strides, offset = _time_major(whole.layout)
        return build.view(whole, Layout(shape, (*strides[:2], *element.layout.strides), offset))

    def _custom(self, kind: CustomGradient) -> CustomGradient:
        if kind.rule is None:
            return kind
        varies = [isinstance(operand, Node) and operand in self._batched for operand in kind.operands]
        operands = tuple(self._batched.get(x, x) if isinstance(x, Node) else x for x in kind.operands)
        return CustomGradient(functools.partial(_for_each_case, kind.rule, [True, True, *varies]), operands)


def _for_each_case(rule: Callable[..., Sequence[object]], varies: list[bool], *args: Any) -> list[Any]:
    """A gradient rule for a batch, of whose arguments some have an axis for the cases."""
    builder, size = builder_of(args[0]), args[0].proxy_layout.shape[0]

    def for_one(case: Callable[[Any], Any]) -> list[Any]:
        given = [case(arg) if flag else arg for arg, flag in zip(args, varies, strict=True)]
        pairs = zip(rule(*given), given[2:], strict=False)
        return [_of_rank(builder, found, x.ndim) if type(x) is Lazy else None for found, x in pairs]

    try:
        with builder.running(step := ScanStep(size, builder.step)):
            found = for_one(lambda x: builder.holding(step.element(x.proxy_node)))
            found = [None if each is None else each.proxy_node for each in found]
        wholes = iter(batch(builder, step, [each for each in found if each]))
        return [each and next(wholes) for each in found]
    except NeedsValues:
        if builder.step:
            raise
    rows = [for_one(operator.itemgetter(index)) for index in range(size)]
    columns = zip(*rows, strict=True)
    return [_stacked(builder, column) for column in columns]


def _stacked(builder: Builder, cotangents: Sequence[Any]) -> Any:
    """Those of all the cases as one array, or None if each is."""
    if (like := next((each for each in cotangents if each is not None), None)) is None:
        return None
    return builder.call(np.stack, ([np.zeros_like(like) if each is None else each for each in cotangents],))


def _of_rank(builder: Builder, cotangent: Any, rank: int) -> Any:
    """A cotangent with as many axes as its value, so that an axis for the cases can go before them."""
    if cotangent is None:
        return None
    if isinstance(cotangent, Node):
        cotangent = builder.holding(_owned(cotangent, cotangent.layout.compacted(cotangent.dtype.itemsize)))
    extra = cotangent.ndim - rank
    return cotangent.sum(tuple(range(extra))) if extra > 0 else cotangent[(*[None] * -extra, ...)]
