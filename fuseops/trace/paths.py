"""Follows a step's branches on its stand-ins: each path is traced, and the conditions choose between their results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops import faults
from fuseops.builder.builder import ScanStep
from fuseops.builder.refusals import NeedsValues, Unfused, supported
from fuseops.graph import build, scans
from fuseops.graph.interning import expression
from fuseops.graph.layout import Layout
from fuseops.graph.node import POINT, Call, CustomGradient, Node, Scan, next_time
from fuseops.graph.primitives.linalg import SOLVE
from fuseops.graph.primitives.products import ABSORBING_MATMUL, DOT, MATMUL
from fuseops.graph.traversal import in_order
from fuseops.scalar.table import OPS, WHERE
from fuseops.trace.journal.purity import without_effects
from fuseops.trace.tracer import Tracer

MAX_PATHS, MAX_BRANCHES = 32, 16
"""The most paths through a step, and the most branches on one. A `while` on values has no end of either."""
MAX_WASTE = 20_000
"""Every path is computed. So many more elements than the longest path has take about as long as a step in Python."""

_BOOL = np.dtype(bool)

Run = Callable[[], tuple[Any, list[Node]]]
"""Traces a step once. It gives what must be equal on every path, such as the form of the result, and the results."""


class _Path(NamedTuple):
    """The outcome of each branch that was met, with its condition, and the results. There are none if it raises."""

    branches: list[tuple[Node, bool]]
    results: list[Node] | None


def along_each(tracer: Tracer, step: ScanStep, run: Run, function: object) -> tuple[Any, list[Node]]:
    """What `run` gives inside a step, whichever way it branches. `function` is watched for effects.

    It raises NeedsValues if the paths are too many or do not agree. A path that raises is a fault of the step's.
    """
    explorer = _Explorer(tracer, step, run, function)
    try:
        results = explorer.results_after([])
    finally:
        step.decide = None
    if results is None:
        raise NeedsValues("it raises an exception on every path")
    step.checks = explorer.checks
    if len(explorer.paths) > 1:
        explorer.review()
    return explorer.form, results


class _Explorer:
    """Runs a step again for each path, depth first."""

    def __init__(self, tracer: Tracer, step: ScanStep, run: Run, function: object) -> None:
        self._tracer, self._step, self._run, self._function = tracer, step, run, function
        self._draws, self._start = len(tracer.journal.draws), next_time()
        self._has_derivative = False
        """Whether a derivative is taken across a branch, which would make the cases far slower one by one."""
        self.paths: list[_Path] = []
        self.checks: list[Node] = []
        self.form: Any = None

    def results_after(self, outcomes: list[bool]) -> list[Node] | None:
        """Those of all the paths that begin with these outcomes."""
        branches, results = self._trace(outcomes)
        for depth in reversed(range(len(outcomes), len(branches))):
            others = self.results_after([*(outcome for _, outcome in branches[:depth]), False])
            if results is not None and others is not None:
                others = [_chosen(branches[depth][0], *pair) for pair in zip(results, others, strict=True)]
            results = results if others is None else others
        return results

    def _trace(self, outcomes: list[bool]) -> _Path:
        """The path that goes on from some outcomes by taking each further condition to hold."""
        tracer, step, known = self._tracer, self._step, len(self._step.faults)
        branches: dict[object, tuple[Node, bool]] = {}

        def decide(condition: Node) -> bool:
            if (key := expression(condition)) not in branches:
                if len(branches) == MAX_BRANCHES or len(self.paths) == MAX_PATHS:
                    raise NeedsValues("it branches on its values too often")
                self._has_derivative |= bool(tracer.tape)
                branches[key] = condition, len(branches) >= len(outcomes) or outcomes[len(branches)]
            return branches[key][1]

        step.decide, results = decide, None
        with tracer.running(step), without_effects(self._function):
            try:
                form, results = self._run()
            except Exception as error:
                if not branches or tracer.phase.failure or isinstance(error, Unfused) or faults.is_interruption(error):
                    raise
                step.faults.append(build.constant(True, _BOOL))
        if results is not None:
            if any(path.results is not None for path in self.paths) and form != self.form:
                raise NeedsValues("its branches give results of different forms")
            self.form = form
        if branches:
            taken = functools.reduce(_both, (x if outcome else _negated(x) for x, outcome in branches.values()))
            step.faults[known:] = [_both(fault, taken) for fault in step.faults[known:]]
        self.checks += step.checks
        self.paths.append(path := _Path(list(branches.values()), results))
        return path

    def review(self) -> None:
        """Raise NeedsValues if computing every path would be wrong or slow."""
        if len(self._tracer.journal.draws) > self._draws:
            raise NeedsValues("it both draws random numbers and branches on its values")
        each = [[x for x in in_order(path.results or []) if x.time > self._start] for path in self.paths]
        if self._tracer.tape and any(not _absorbs(x) for nodes in each for x in _with_bodies(nodes)):
            raise NeedsValues("a gradient rule might make NaN of a branch that is not taken")
        if not self._has_derivative and _work([x for nodes in each for x in nodes]) > max(map(_work, each)) + MAX_WASTE:
            raise NeedsValues("it branches around much work")


def _with_bodies(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if type(node.kind) is Scan:
            inputs, outputs = scans.body_of(node)[1]
            yield from _with_bodies(in_order(outputs, set(inputs)))


def _absorbs(node: Node) -> bool:
    """Whether a node is known to hand on a cotangent of 0 as 0, whatever its operands are."""
    if type(node.kind) is Call:
        return node.kind.primitive in (MATMUL, ABSORBING_MATMUL, DOT, SOLVE) or node.dtype.kind in "biu"
    return type(node.kind) is not CustomGradient or node.kind.rule is None


def _work(nodes: Sequence[Node]) -> int:
    """About how many elements the operations among some nodes go through. Those that are alike count once."""
    distinct = {expression(node): node for node in nodes if node.is_operation}.values()
    sizes = (max(x.layout.size for x in (node, *node.args)) for node in distinct)
    loops = (node.kind.rounds * len(node.kind.body.rows) for node in distinct if type(node.kind) is Scan)
    return sum(sizes) + sum(loops)


def _both(a: Node, b: Node) -> Node:
    return build.apply(OPS["logical_and"], [a, b], _BOOL, Layout.dense(a.shape, 1))


def _negated(condition: Node) -> Node:
    return build.apply(OPS["logical_not"], [condition], _BOOL, POINT)


def _chosen(condition: Node, a: Node, b: Node) -> Node:
    """In the dtype that stacking the two would give."""
    if a.shape != b.shape:
        raise NeedsValues("its branches give results of different shapes")
    dtype = supported(np.result_type(a.dtype, b.dtype))
    args = [condition, build.cast(a, dtype), build.cast(b, dtype)]
    return build.apply(WHERE, args, dtype, Layout.dense(a.shape, dtype.itemsize))


def truth(step: ScanStep, array: Node) -> bool:
    """`bool` of an array with one element, on the path that a step is being traced along."""
    assert step.decide
    return step.decide(build.cast(build.view(array, Layout((), (), array.layout.offset)), _BOOL))
