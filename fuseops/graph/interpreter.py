"""Evaluates a graph with NumPy alone. It defines what each node means, and passes and plans are tested against it.

Each node that is no view gets a buffer of its own, in its own layout. An address is a buffer's number and a position in
it, so a wrong graph raises an error where a kernel would read stray memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, assert_never

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuseops.graph.layout import Layout
from fuseops.graph.node import Fold, Form, Graph, Node
from fuseops.graph.routines import Library
from fuseops.graph.scans import Steps
from fuseops.scalar.memory import GATHER, REDO_PRODUCT, SEARCH
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.reduction import MANTISSA_PRODUCT, Position
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.value import DType

Array: TypeAlias = NDArray[Any]

_POSITION_BITS = 40
"""The low bits of an address, which give the position in a buffer."""
_SIDES: dict[ScalarOp, Any] = {op: side for side, op in SEARCH.items()}


class CheckFailedError(Exception):
    """A call that can fail did so, as when an index is out of bounds. A compiled plan returns None instead."""


def evaluate(graph: Graph, inputs: Sequence[ArrayLike]) -> list[Array]:
    """The value of each output, in its node's layout. A check or a scan gives 0. The inputs are left unchanged."""
    nodes, interpreter = graph.thaw(merge=False), _Interpreter(inputs)
    with np.errstate(all="ignore"):
        for node in dict.fromkeys(nodes):
            interpreter.run(node)
    return [interpreter.value(nodes[row]) for row in graph.outputs]


class _Buffer(NamedTuple):
    """A node's memory. `origin` is the position of its first element, which negative strides move off 0."""

    number: int
    memory: NDArray[np.uint8]
    origin: int


class _Interpreter:
    """The values of one graph's nodes, which are run with operands first."""

    def __init__(self, inputs: Sequence[ArrayLike]) -> None:
        self._inputs = inputs
        self._buffers: dict[Node, _Buffer] = {}
        self._memories: list[NDArray[np.uint8]] = []
        self._scans: dict[Node, tuple[list[Array], list[list[Array]]]] = {}
        """For each scan, its last carries, and the outputs of each round."""

    def value(self, node: Node) -> Array:
        return self._window(node.base, node.layout)

    def run(self, node: Node) -> None:
        form, operands = node.form, [self.value(arg) for arg in node.args]
        match form:
            case Form.VIEW | Form.IOTA | Form.ADDRESS:
                pass  # they have no memory, and `_window` gives their values
            case Form.ARRAY | Form.SCALAR:
                self._store(node, self._inputs[node.detail])
            case Form.CONSTANT:
                self._store(node, node.detail.number)
            case Form.MAP:
                self._store(node, self._map(node.detail, operands, node.dtype))
            case Form.REDUCE:
                self._store(node, _reduce(node.detail, operands, node.dtype).reshape(node.shape))
            case Form.STORE:
                self._store(node, operands[0])
            case Form.UPDATE:
                self._store(node, operands[0])
                for window, value in zip(node.detail, operands[1:], strict=True):
                    self._window(node, window)[...] = value
            case Form.CALL:
                self._call(node, operands)
            case Form.ITEM:
                self._item(node)
            case _:
                assert_never(form)

    def _store(self, node: Node, value: ArrayLike) -> None:
        """Give a node a new buffer that holds `value`."""
        low, high = node.layout.span(node.dtype.itemsize)
        self._buffers[node] = buffer = _Buffer(len(self._memories), np.zeros(high - low, np.uint8), -low)
        self._memories.append(buffer.memory)
        self.value(node)[...] = value

    def _window(self, base: Node, window: Layout) -> Array:
        if not window.size:
            return np.empty(window.shape, base.dtype)
        if base.form is Form.IOTA:
            return _offsets(window).astype(base.dtype)
        if base.form is Form.ADDRESS:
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
        if op is REDO_PRODUCT:
            found, rows, along, columns, down, terms = operands
            factors = self._load_rows(rows, along, terms, dtype), self._load_rows(columns, down, terms, dtype)
            return np.where(np.isnan(found), _absorbing_sum(*factors), found)
        return op.evaluate(operands, dtype)

    def _call(self, node: Node, operands: list[Array]) -> None:
        function: Library = node.detail.function
        match function:
            case Library.MATMUL:
                self._store(node, np.matmul(*operands))
            case Library.ABSORBING_MATMUL:
                a, b = operands
                self._store(node, _absorbing_sum(a[..., None, :], b.mT[..., None, :, :]))
            case Library.DOT:
                self._store(node, np.dot(*operands))
            case Library.SOLVE:
                try:
                    self._store(node, np.linalg.solve(*operands))
                except np.linalg.LinAlgError as error:
                    raise CheckFailedError("a matrix is singular") from error
            case Library.ASSIGN | Library.ADD_AT:
                base, value, *indices = operands
                self._store(node, base)
                scatter: Any = np.add.at if function is Library.ADD_AT else np.ndarray.__setitem__
                scatter(self._window(node, node.detail.window), tuple(indices), value)
            case Library.SCAN:
                self._scans[node] = _scan(node.detail.scan, operands)
                self._store(node, 0)
            case Library.CHECK:
                if operands[0].any():
                    raise CheckFailedError("a check on values fails")
                self._store(node, 0)
            case _:
                assert_never(function)

    def _item(self, node: Node) -> None:
        (carries, rounds), (output, timed) = self._scans[node.args[0]], node.detail
        self._store(node, carries[output] if timed is None else 0)
        if timed is not None:
            for index, outputs in enumerate(rounds):
                self._window(node, timed)[index] = outputs[output]


def _offsets(window: Layout) -> Array:
    """Each element's offset, as int64."""
    moves = (index * stride for index, stride in zip(np.indices(window.shape, np.int64), window.strides, strict=True))
    return np.asarray(sum(moves, np.int64(window.offset)))


def _reduce(fold: Fold, operands: list[Array], dtype: DType) -> Array:
    """The result, without the folded axes."""
    (op, axes), shape = fold, operands[0].shape
    length = math.prod(shape[axis] for axis in axes)
    rows = [np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, length) for x in operands]
    if isinstance(op, Position):
        return np.take_along_axis(rows[1], op.numpy(rows[0], 1, keepdims=True), 1)
    if op is MANTISSA_PRODUCT:  # whose ufunc would underflow
        return functools.reduce(op.pairwise.numpy, rows[0].T)
    return op.numpy(rows[0], 1, dtype.type)


def _absorbing_sum(a: Array, b: Array) -> Array:
    """The sum of products along the last axis, in which 0 times anything is 0."""
    return TIMES.numpy(a, b).sum(-1, np.float64)


def _scan(steps: Steps, operands: list[Array]) -> tuple[list[Array], list[list[Array]]]:
    """The last carries, and the outputs of each round."""
    carries, rest = operands[: steps.carries], operands[steps.carries :]
    sequences, captured = rest[: steps.sequences], rest[steps.sequences :]
    rounds = []
    for index in range(steps.rounds):
        rounds.append(evaluate(steps.graph, [*carries, *(each[index] for each in sequences), *captured]))
        carries = rounds[-1][: steps.carries]
    return carries, rounds
