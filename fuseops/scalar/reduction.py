"""Ops that fold many elements into one. A back end chooses the order, so each folds states that merge freely."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fuseops.scalar.floating import frexp
from fuseops.scalar.half import is_float
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import UFUNCS
from fuseops.scalar.value import BOOL, DType, Value, select

State: TypeAlias = tuple[Value, ...]
"""What stands for some elements. One element's state is the op's operands."""


class Reduction(ScalarOp):
    """The `reduce` of a ufunc. As a step of a kernel's body, it folds its operands over the kernel's inner axes.

    Elements are `add`ed to a state in short blocks, blocks are `carry`ed into a total, and totals are `merge`d.
    """

    def __init__(self, name: str, ufunc: np.ufunc, start: Callable[[DType], float]) -> None:
        (self.pairwise,) = UFUNCS[ufunc]
        super().__init__(name, ufunc.reduce, self.pairwise.lower, self.pairwise.cost)
        self._start, self._is_parity = start, ufunc in (np.logical_xor, np.bitwise_xor)

    def identity(self, dtypes: Sequence[DType]) -> tuple[float, ...]:
        return (self._start(dtypes[0]),)

    def neutral(self, dtype: DType) -> Any:
        """What leaves every element as it is. For a sum that is -0.0, since 0.0 + -0.0 is 0.0."""
        return -np.zeros((), dtype) if self is SUM and dtype.kind in "fc" else self._start(dtype)

    def short_circuits(self, dtype: DType) -> bool:
        """Whether the first element of this dtype that is not the identity decides the result."""
        return dtype == BOOL and not self._is_parity

    def merge(self, a: State, b: State) -> State:
        return (self.lower(a[0], b[0]),)

    def add(self, state: State, element: State) -> State:
        return self.merge(state, element)

    def begin(self, block: State) -> State:
        """The total of one block."""
        return block

    def carry(self, total: State, block: State) -> State:
        return self.merge(total, block)

    def settle(self, total: State) -> State:
        return total

    def result(self, state: State) -> Value:
        return state[-1]


class _Sum(Reduction):
    """A float total keeps the rounding errors of its carries, so a sum of any length errs as a short one does."""

    def begin(self, block: State) -> State:
        (x,) = block
        return (x, x.constant(0).splat(x.lanes)) if x.dtype.kind == "f" else block

    def carry(self, total: State, block: State) -> State:
        if len(total) == 1:
            return self.merge(total, block)
        (high, low), (x,) = total, block
        rounded = high + x
        taken = rounded - high
        return rounded, low + ((high - (rounded - taken)) + (x - taken))

    def settle(self, total: State) -> State:
        if len(total) == 1:
            return total
        high, low = total
        return (select(low == low, high + low, high),)  # the error of an infinity is NaN


class _Extreme(Reduction):
    def __init__(self, name: str, is_max: bool) -> None:
        super().__init__(name, np.maximum if is_max else np.minimum, _lowest if is_max else _highest)
        self.is_max = is_max

    def merge(self, a: State, b: State) -> State:
        (held,), (new,) = a, b
        best = select(new > held if self.is_max else new < held, new, held)  # one instruction, which keeps a held NaN
        return (select(new != new, np.nan, best) if new.dtype.kind == "f" else best,)


class _MantissaProduct(Reduction):
    """The mantissa of a product of mantissas. Unlike the product of some lanes, it cannot overflow."""

    def __init__(self) -> None:
        super().__init__("prod", np.multiply, lambda dtype: 1)
        self.lower = lambda a, b: frexp(a * b)[0]
        self.pairwise = ScalarOp("prod", lambda a, b: np.frexp(a * b)[0], self.lower, 9)


class Position(Reduction):
    """`argmax` or `argmin`, of a value and its position. NaN is the extreme, and the first of equals wins.

    `ascending` promises that positions only grow along the inner axis, which makes a step cheaper.
    """

    def __init__(self, name: str, extreme: _Extreme, ascending: bool = True) -> None:
        ScalarOp.__init__(self, name, getattr(np, name), extreme.lower, 4)
        self.extreme, self._ascending = extreme, ascending
        self.unordered: Position = Position(name, extreme, False) if ascending else self

    def identity(self, dtypes: Sequence[DType]) -> tuple[float, ...]:
        return (*self.extreme.identity(dtypes), 0)  # it ties only if all the elements do, and then 0 is right

    def short_circuits(self, dtype: DType) -> bool:
        return dtype == BOOL and self._ascending

    def _beats(self, challenger: Value, holder: Value) -> Value:
        no_better = challenger <= holder if self.extreme.is_max else challenger >= holder
        return ~no_better & (holder == holder)

    def add(self, state: State, element: State) -> State:
        return (
            _choose(self._beats(element[0], state[0]), element, state)
            if self._ascending
            else self.merge(state, element)
        )

    def merge(self, a: State, b: State) -> State:
        return _choose(self._beats(b[0], a[0]) | (~self._beats(a[0], b[0]) & (b[1] < a[1])), b, a)


def _choose(condition: Value, yes: State, no: State) -> State:
    return tuple(select(condition, a, b) for a, b in zip(yes, no, strict=True))


def _lowest(dtype: DType) -> float:
    return -np.inf if is_float(dtype) else 0 if dtype.kind == "b" else np.iinfo(dtype).min


def _highest(dtype: DType) -> float:
    return np.inf if is_float(dtype) else 1 if dtype.kind == "b" else np.iinfo(dtype).max


SUM = _Sum("sum", np.add, lambda dtype: 0)
PROD = Reduction("prod", np.multiply, lambda dtype: 1)
MANTISSA_PRODUCT = _MantissaProduct()
MAX, MIN = _Extreme("max", is_max=True), _Extreme("min", is_max=False)
ARGMAX, ARGMIN = Position("argmax", MAX), Position("argmin", MIN)

REDUCTIONS: dict[np.ufunc, Reduction] = {
    np.add: SUM,
    np.multiply: PROD,
    np.maximum: MAX,
    np.minimum: MIN,
    np.fmax: Reduction("nanmax", np.fmax, lambda dtype: np.nan if is_float(dtype) else _lowest(dtype)),
    np.fmin: Reduction("nanmin", np.fmin, lambda dtype: np.nan if is_float(dtype) else _highest(dtype)),
    np.logical_or: Reduction("any", np.logical_or, lambda dtype: 0),
    np.logical_and: Reduction("all", np.logical_and, lambda dtype: 1),
    np.logical_xor: Reduction("parity", np.logical_xor, lambda dtype: 0),
    np.bitwise_or: Reduction("reduce_or", np.bitwise_or, lambda dtype: 0),
    np.bitwise_and: Reduction("reduce_and", np.bitwise_and, lambda dtype: -1 if dtype.kind == "i" else _highest(dtype)),
    np.bitwise_xor: Reduction("reduce_xor", np.bitwise_xor, lambda dtype: 0),
}
