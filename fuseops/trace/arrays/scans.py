"""Records a scan: traces its step once, on stand-ins that hold no values, and adds the call that repeats it."""

from __future__ import annotations

import contextlib
import types
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import POINT, Form, Marker, Node
from fuseops.graph.routines import Library, Routine
from fuseops.graph.scans import Item, Scan
from fuseops.scalar.value import DType
from fuseops.trace.arrays.elementwise import Unfused
from fuseops.trace.arrays.loops import Loops
from fuseops.trace.python import bytecode
from fuseops.trace.python.proxies import Lazy, holding
from fuseops.trace.state.snapshot import Snapshot, reachable
from fuseops.trace.state.storage import Storage

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_NUMBER = np.dtype(np.uint32)


class NeedsValues(BaseException):
    """Abandons a step that cannot be traced on stand-ins. The message says why."""


class Step:
    """The state of a step while it is traced."""

    def __init__(self, tracer: Tracer, rounds: int) -> None:
        self._tracer, self._outer, self.rounds = tracer, tracer.step, rounds
        self.own: weakref.WeakSet[Storage] = weakref.WeakSet()
        """The arrays that the step made. It may write to no others."""
        self.faults: list[Node] = []
        self.checks: list[Node] = []
        self.sequences: dict[Node, Node] = {}
        """For the stand-in of each sequence's element, the sequence, with the rounds as its first axis."""
        self._number: Node | None = None
        self._draws = len(tracer.pending.draws)

    def take_back(self) -> None:
        """Undo the step's draws, for a trace of it that is not used."""
        self._tracer.pending.draws.undo(self._draws)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        tracer, pending = self._tracer, self._tracer.pending
        outer, known = tracer.loops, len(pending.checks)
        tracer.step, tracer.loops = self, Loops(pending)
        try:
            yield
        except NeedsValues:
            self.take_back()
            raise
        finally:
            tracer.step, tracer.loops = self._outer, outer
            self.checks, pending.checks[known:] = pending.checks[known:], []
            for time in [time for time, storage in pending.changed.items() if storage in self.own]:
                del pending.changed[time]

    def element(self, sequence: Node) -> Node:
        """The stand-in for what each round gets of a sequence."""
        shape, strides, _ = sequence.layout
        self.sequences[node := stand_in(sequence.dtype, Layout(shape[1:], strides[1:]))] = sequence
        return node

    def given(self, node: Node) -> Lazy:
        """What the step's function gets for a stand-in: a copy, which costs nothing."""
        native = node if node.dtype.isnative else build.copy(node, node.layout.compacted(node.dtype.itemsize))
        return self._tracer.lazy(build.marked(native, Marker()), scalar=not node.shape)

    def number(self) -> Any:
        """Which round this is, counted through all the scans that it is inside."""
        if self._number is None:
            numbers = build.iota((self.rounds,), np.dtype(np.int64))
            self._number = self.element(build.cast(numbers, _NUMBER))
        own = holding(self._tracer, self._number)
        return own if self._outer is None else self._outer.number() * np.uint32(self.rounds) + own


@contextlib.contextmanager
def without_effects(function: Any) -> Iterator[None]:
    """Around the one trace of a step, which must leave alone what the traced code has made, since no proxy shows that.

    If it does not, that is put back, and the step runs in a loop.
    """
    before = Snapshot()
    for value in reachable([function], {}):
        if isinstance(value, Iterator):
            raise NeedsValues("it may advance an iterator")
        if type(value) is types.FunctionType and "" in bytecode.scan(value.__code__).stored:
            raise NeedsValues("it assigns a global variable")
        before.add(value)
    try:
        yield
    except (NeedsValues, Unfused):
        before.restore()
        raise
    if before.restore():
        raise NeedsValues("it changes a variable or a container outside itself")


def stand_in(dtype: DType, layout: Layout) -> Node:
    return Node(Form.ARRAY, (None, ""), (), dtype, layout)


def carry_like(node: Node) -> Node:
    dtype = node.dtype.newbyteorder("=")
    return stand_in(dtype, Layout.dense(node.shape, dtype.itemsize))


def repeated(step: Step, carries: dict[Node, Node], outputs: Sequence[Node]) -> Node:
    """The call that runs a step. `carries` has the first value for each stand-in, and `outputs` begins with the next.

    After the outputs, the carries that each round began with can be collected too.
    """
    scan = Scan(step.rounds, list(carries), list(step.sequences), [*outputs, *carries], step.checks)
    firsts = [build.copy(first, carry.layout) for carry, first in carries.items()]
    captured = [build.copy(node, POINT) if node.form is Form.SCALAR else node for node in scan.captured]
    operands = (*firsts, *(step.sequences[node] for node in scan.elements), *captured)
    return Node(Form.CALL, Routine(Library.SCAN, scan=scan), operands, np.dtype(float), POINT)


def last(call: Node, index: int) -> Node:
    """A carry after the last round."""
    carry = call.detail.scan.carries[index]
    return Node(Form.ITEM, Item(index), (call,), carry.dtype, carry.layout)


def collected(call: Node, index: int, axis: int = 0, reverse: bool = False, order: list[int] | None = None) -> Node:
    """An output of every round, stacked along `axis`."""
    scan = call.detail.scan
    shape, dtype = scan.outputs[index].shape, scan.outputs[index].dtype.newbyteorder("=")
    layout = Layout.dense((*shape[:axis], scan.rounds, *shape[axis:]), dtype.itemsize, order)
    return Node(Form.ITEM, Item(index, by_rounds(layout, axis, reverse)), (call,), dtype, layout)


def by_rounds(layout: Layout, axis: int, reverse: bool) -> Layout:
    """The window whose first axis is `axis`, in the order in which the rounds run."""
    others = (each for each in range(len(layout.shape)) if each != axis)
    return layout.flipped([axis] if reverse else []).transposed([axis, *others])
