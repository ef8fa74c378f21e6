"""Evaluates a graph with NumPy alone. It defines what each node means, and passes and plans are tested against it.

Each node that is no view gets a buffer of its own, in its own layout. An address is a buffer's number and a position in
it, so a wrong graph raises an error where a kernel would read stray memory.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, assert_never

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuseops.graph.freezing import thaw
from fuseops.graph.layout import Layout
from fuseops.graph.node import (
    Address,
    Alias,
    Call,
    Check,
    Const,
    CustomGradient,
    Graph,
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
from fuseops.graph.primitives.primitive import Array, Primitive, Routine
from fuseops.scalar.interpolation import INTERPOLATE
from fuseops.scalar.memory import GATHER, REDO_PRODUCT, SEARCH
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.reduction import MANTISSA_PRODUCT, Position
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.sparse import RowProduct
from fuseops.scalar.value import DType

_POSITION_BITS = 40
"""The low bits of an address, which give the position in a buffer."""
_SIDES: dict[ScalarOp, Any] = {op: side for side, op in SEARCH.items()}


class CheckFailedError(Exception):
    """A call that can fail did so, as when an index is out of bounds. A compiled plan returns None instead."""


def evaluate(graph: Graph, inputs: Sequence[ArrayLike]) -> list[Array]:
    """The value of each output, in its node's layout. A node with no value gives 0. The inputs are left unchanged."""
    given, nodes, outputs = thaw(graph, intern=False)
    interpreter = _Interpreter(dict(zip(given, inputs, strict=True)))
    with np.errstate(all="ignore"):
        for node in nodes:
            interpreter.run(node)
    return list(map(interpreter.value, outputs))


class _Buffer(NamedTuple):
    """A node's memory. `origin` is the position of its first element, which negative strides move off 0."""

    number: int
    memory: NDArray[np.uint8]
    origin: int


class _Interpreter:
    """The values of one graph's nodes, which are run with operands first."""

    def __init__(self, inputs: dict[Node, ArrayLike]) -> None:
        self._inputs = inputs
        self._buffers: dict[Node, _Buffer] = {}
        self._memories: list[NDArray[np.uint8]] = []
        self._results: dict[Node, tuple[list[Array], list[list[Array]]]] = {}
        """For each scan, its last carries and the outputs of each round. For a call with several results, those."""

    def value(self, node: Node) -> Array:
        return self._window(node.base, node.layout)

    def run(self, node: Node) -> None:
        kind, operands = node.kind, [self.value(arg) for arg in node.args]
        match kind:
            case View() | Iota() | Address():
                pass  # they have no memory, and `_window` gives their values
            case Input() | Parameter():
                self._store(node, self._inputs[node])
            case Const(constant):
                self._store(node, constant.number)
            case Map(op):
                self._store(node, self._map(op, operands, node.dtype))
            case Reduce():
                self._store(node, _reduce(kind, operands, node.dtype).reshape(node.shape))
            case Store() | Alias() | CustomGradient() | RoundEnd():
                self._store(node, operands[0])
            case Update(windows):
                self._store(node, operands[0])
                for window, value in zip(windows, operands[1:], strict=True):
                    self._window(node, window)[...] = value
            case Scatter(window, ufunc):
                self._store(node, operands[0])
                scatter: Routine = ufunc.at if ufunc else operator.setitem
                scatter(self._window(node, window), tuple(operands[2:]), operands[1])
            case Check():
                if operands[0].any():
                    raise CheckFailedError("a check on values fails")
                self._store(node, 0)
            case Call(primitive):
                self._call(node, primitive, operands)
            case Scan():
                self._results[node] = _scan(kind, operands)
                self._store(node, 0)
            case Item(output, timed):
                lasts, rounds = self._results[node.args[0]]
                self._store(node, lasts[output] if timed is None else 0)
                for index, outputs in enumerate(rounds if timed else ()):
                    self._window(node, timed or node.layout)[index] = outputs[output]
            case _:
                assert_never(kind)

    def _store(self, node: Node, value: ArrayLike) -> None:
        """Give a node a new buffer that holds `value`."""
        low, high = node.layout.span(node.dtype.itemsize)
        self._buffers[node] = buffer = _Buffer(len(self._memories), np.zeros(high - low, np.uint8), -low)
        self._memories.append(buffer.memory)
        self.value(node)[...] = value

    def _window(self, base: Node, window: Layout) -> Array:
        if not window.size:
            return np.empty(window.shape, base.dtype)
        if type(base.kind) is Iota:
            return _offsets(window).astype(base.dtype)
        if type(base.kind) is Address:
            number, _, origin = self._buffers[base.args[0]]
            return _offsets(window._replace(offset=(number << _POSITION_BITS) + origin + window.offset))
        _, memory, origin = self._buffers[base]
        return np.ndarray(window.shape, base.dtype, memory, origin + window.offset, window.strides)

    def _load(self, addresses: ArrayLike, dtype: DType) -> Array:
        numbers, positions = np.divmod(np.ravel(addresses), 1 << _POSITION_BITS)
        found = np.empty((len(numbers), dtype.itemsize), np.uint8)
        for number in np.unique(numbers):
            chosen = numbers == number
            found[chosen] = self._memories[number][positions[chosen, None] + np.arange(dtype.itemsize)]
        return found.view(dtype).reshape(np.shape(addresses))

    def _load_rows(self, starts: Array, stride: Array, count: Array, dtype: DType) -> Array:
        """`count` evenly spaced values from each start, along a new last axis."""
        return self._load(starts[..., None] + stride.item() * np.arange(count.item()), dtype)

    def _map(self, op: ScalarOp, operands: list[Array], dtype: DType) -> ArrayLike:
        if op is GATHER:
            return self._load(operands[0] + operands[1], dtype)
        if op in _SIDES:
            start, stride, count, queries = operands
            return np.searchsorted(self._load_rows(start, stride, count, queries.dtype), queries, _SIDES[op])
        if op is INTERPOLATE:
            queries, *table, count = operands
            knots, values = (self._load_rows(table[at], table[at + 1], count, dtype) for at in (0, 2))
            return np.interp(queries, knots, values)
        if op is REDO_PRODUCT:
            found, rows, along, columns, down, terms = operands
            factors = self._load_rows(rows, along, terms, dtype), self._load_rows(columns, down, terms, dtype)
            return np.where(np.isnan(found), TIMES.numpy(*factors).sum(-1, np.float64), found)
        if isinstance(op, RowProduct):
            start, stop, x, stride, _, data, indices = np.broadcast_arrays(*operands)
            total = np.zeros(start.shape, dtype)
            for step in range((stop - start).max(initial=0)):
                places = (start + step)[is_live := start + step < stop]
                columns = self._load(indices[is_live] + places * start.itemsize, start.dtype)
                factors = data[is_live] + places * dtype.itemsize, x[is_live] + columns * stride[is_live]
                total[is_live] += self._load(factors[0], dtype) * self._load(factors[1], dtype)
            return total
        return op.evaluate(operands, dtype)

    def _call(self, node: Node, primitive: Primitive, operands: list[Array]) -> None:
        results: Any = primitive.reporting_failure(primitive.numpy)(*operands)
        if results is False:
            raise CheckFailedError(f"{primitive.name} fails")
        if isinstance(results, tuple):
            self._results[node] = list(results), []
        self._store(node, 0 if isinstance(results, tuple) else results)


def _offsets(window: Layout) -> Array:
    """Each element's offset, as int64."""
    moves = (index * stride for index, stride in zip(np.indices(window.shape, np.int64), window.strides, strict=True))
    return np.asarray(sum(moves, np.int64(window.offset)))


def _reduce(fold: Reduce, operands: list[Array], dtype: DType) -> Array:
    """The result, without the folded axes."""
    op, axes, shape = fold.op, fold.axes, operands[0].shape
    length = math.prod(shape[axis] for axis in axes)
    rows = [np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, length) for x in operands]
    if isinstance(op, Position):
        return np.take_along_axis(rows[1], op.numpy(rows[0], 1, keepdims=True), 1)
    if op is MANTISSA_PRODUCT:  # whose ufunc would underflow
        return functools.reduce(op.pairwise.numpy, rows[0].T)
    return op.numpy(rows[0], 1, dtype.type)


def _scan(loop: Scan, operands: list[Array]) -> tuple[list[Array], list[list[Array]]]:
    """The last carries, and the outputs of each round."""
    carries, rest = operands[: loop.carries], operands[loop.carries :]
    sequences, captured = rest[: loop.sequences], rest[loop.sequences :]
    rounds = []
    for index in range(loop.rounds):
        rounds.append(evaluate(loop.body, [*carries, *(each[index] for each in sequences), *captured]))
        carries = rounds[-1][: loop.carries]
    return carries, rounds
