"""Traces the step of a scan once, on stand-ins."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.builder import elementwise
from fuseops.builder.builder import ScanStep
from fuseops.builder.refusals import NeedsValues, supported
from fuseops.graph import build, scans
from fuseops.graph.node import Node
from fuseops.proxies import structures, trees
from fuseops.scalar.table import OPS
from fuseops.scalar.value import part_of
from fuseops.trace import deferred, flushing, paths
from fuseops.trace.inlining import call_any
from fuseops.trace.journal.purity import without_effects
from fuseops.trace.tracer import Tracer

_WEAK = (int, float, complex)
"""Python's numbers, which take the precision of what they meet."""


def carry_and_output(result: Any, init: Any) -> tuple[Any, Any]:
    """The carry and the output that a step returned, with the carry's dicts in the order of `init`'s."""
    if type(result) not in (tuple, list) or len(result) != 2:
        raise TypeError("the step must return a pair: the next carry, and an output or None")
    if structures.skeleton(carry := structures.in_order_of(init, result[0])) != structures.skeleton(init):
        raise TypeError("the step must return a carry with the same tuples, lists and dicts as init")
    return carry, result[1]


def _is_alike(first: Any, then: Any) -> bool:
    return (first.dtype.type, first.shape) == (then.dtype.type, then.shape)


def check_carry(number: int, first: Any, then: Any) -> None:
    if not _is_alike(first, then):
        a, b = (f"{each.dtype}{list(each.shape)}" for each in (first, then))
        raise TypeError(f"carry {number} begins as {a}, but the step makes it {b}: they must agree")


class ScanTracer:
    """Traces the step on stand-ins, and makes the Scan node."""

    def __init__(
        self, tracer: Tracer, function: object, init: object, xs: object, rounds: int, axis: int, reverse: bool
    ):
        self.tracer, self.function, self.init, self.xs = tracer, function, init, xs
        self.rounds, self.axis, self.reverse = rounds, axis, reverse
        self._draws = len(tracer.journal.draws)

    def take_back(self) -> None:
        """Undo the draws of a trace of the step that is not used."""
        self.tracer.journal.draws.undo(self._draws)

    def record(self) -> tuple[Any, Any]:
        """The last carry and the stacked outputs. It raises NeedsValues or Unfused if the step must run in a loop."""
        tracer, sequences = self.tracer, structures.leaves(self.xs)
        flushing.settle_gaps(tracer)
        tracer.begin_operation()
        values = [elementwise.operand(tracer, each) for each in structures.leaves(self.init)]
        weak = {index: x for index, x in enumerate(values) if type(trees.specimen(x)) in (bool, *_WEAK)}
        firsts = [self._node(value) for value in values]
        if weak and any(part_of(supported(x.dtype)).itemsize < 8 and x.dtype != bool for x in sequences):
            step, _, nexts, _ = self._trace(firsts, weak)  # only as a number does it not widen what it meets
            self.take_back()
            firsts = [self._like(x, nexts[i]) if i in weak else firsts[i] for i, x in enumerate(values)]
        for _ in range(2 * len(weak) + 1):  # a Python number takes the shape and dtype that the step gives it
            step, carries, nexts, y = self._trace(firsts, {})
            changed = {i for i, then in enumerate(nexts) if not _is_alike(firsts[i], then)}
            if not changed or not changed <= weak.keys():
                break
            self.take_back()
            firsts = [self._like(x, nexts[i]) if i in changed else firsts[i] for i, x in enumerate(values)]
        for number, pair in enumerate(zip(carries, nexts, strict=True)):
            check_carry(number, *pair)
        return self._results(step, dict(zip(carries, firsts, strict=True)), nexts, y)

    def _like(self, number: object, node: Node) -> Node:
        return build.spread(elementwise.node_of(self.tracer, number, node.dtype.newbyteorder("=")), node.shape)

    def _trace(self, firsts: list[Node], numbers: dict[int, Any]) -> tuple[ScanStep, list[Node], list[Node], Any]:
        tracer, step = self.tracer, ScanStep(self.rounds, self.tracer.step)
        carries = list(map(scans.carry_like, firsts))
        sequences = [x.proxy_node for x in structures.leaves(self.xs)]
        windows = [scans.by_rounds(x.layout, self.axis % len(x.shape), self.reverse) for x in sequences]
        elements = list(map(step.element, map(build.view, sequences, windows)))

        def run() -> tuple[Any, list[Node]]:
            given = [numbers[i] if i in numbers else tracer.given(node) for i, node in enumerate(carries)]
            args = structures.refilled(self.init, given), structures.refilled(self.xs, map(tracer.given, elements))
            carry, y = carry_and_output(structures.opened(call_any(tracer, self.function, args)), self.init)
            nexts = [self._node(value, like) for value, like in zip(structures.leaves(carry), carries, strict=True)]
            return structures.mapped(lambda _: 0, y), [*nexts, *map(self._node, structures.leaves(y))]

        if tracer.step and tracer.step.decide:
            form, nodes = paths.along_each(tracer, step, run, self.function)
        else:
            with tracer.running(step), without_effects(self.function):
                form, nodes = run()
        return step, carries, nodes[: len(carries)], structures.refilled(form, nodes[len(carries) :])

    def _node(self, value: object, like: Node | None = None) -> Node:
        if (scalar := deferred.scalar_of(value)) is not None:
            number = scalar.proxy_sample().item()
            return build.cast(scalar.proxy_node, supported(np.result_type(number, *([like.dtype] if like else []))))
        value = elementwise.operand(self.tracer, value)
        sample = trees.sample(value)
        dtype = np.result_type(sample, like.dtype) if like and type(sample) in _WEAK else np.result_type(sample)
        return elementwise.node_of(self.tracer, value, supported(dtype))

    def _results(self, step: ScanStep, carries: dict[Node, Node], nexts: list[Node], y: object) -> tuple[Any, Any]:
        tracer, count, ys = self.tracer, len(carries), structures.leaves(y)
        if step.checks and not tracer.phase.is_restartable:
            raise NeedsValues("it may fail, and the call has had effects that it could not take back")
        if step.faults:  # they are gathered in one more carry, and checked at the end
            clear = build.constant(False, np.dtype(bool))
            carries[flag := scans.carry_like(clear)] = clear
            faults = [tracer.holding(node).any() for node in (flag, *step.faults)]
            nexts = [*nexts, functools.reduce(OPS["logical_or"], faults).proxy_node]
            del faults
        call = scans.scan(self.rounds, carries, step.sequences, [*nexts, *ys], step.checks)
        axes = [normalize_axis_index(self.axis, len(node.shape) + 1, "an output") for node in ys]
        stacks = [scans.collected(call, len(nexts) + i, axis, self.reverse) for i, axis in enumerate(axes)]
        lasts = [scans.last(call, index) for index in range(len(carries))]
        if not self.rounds:
            lasts = [build.copy(first, carry.layout) for carry, first in carries.items()]
            stacks = [build.empty(node.dtype, node.layout) for node in stacks]
        if step.checks and self.rounds:
            tracer.checks.append(call)
        results = [tracer.lazy(node, scalar=not node.shape) for node in (*lasts, *stacks)]
        if step.faults:
            tracer.defer_check(results[count], _raise_error)
        return structures.refilled(self.init, results[:count]), structures.refilled(y, results[len(lasts) :])


class RoundFails(NeedsValues):
    """Sends a scan whose check has failed to the Python loop, which raises the round's own exception."""


def _raise_error() -> None:
    raise RoundFails("one of its rounds fails")
