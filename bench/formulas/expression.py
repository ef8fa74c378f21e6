"""Turns a formula into a compiled numexpr program, with its views taken beforehand and its constants typed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numexpr
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}
_OPERATORS |= {"remainder": "%", "floor_divide": "//", "equal": "==", "less_equal": "<="}
_OPERATORS |= {"bitwise_xor": "^", "right_shift": ">>"}


class _Term(NDArrayOperatorsMixin):
    """An array, or a function of terms and numbers."""

    def __init__(self, head: Any, *args: Any) -> None:
        self.head, self.args = head, args

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> _Term:
        return _Term(ufunc.__name__, *args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> _Term:
        if function is not np.where:
            raise NotImplementedError(f"numexpr cannot fuse {function.__name__}")
        return _Term("where", *args)

    def __getitem__(self, key: Any) -> _Term:
        return _Term(self.head[key])

    @property
    def T(self) -> _Term:
        if not self.args:
            return _Term(np.atleast_2d(self.head).T)
        return _Term(self.head, *(arg.T if isinstance(arg, _Term) else arg for arg in self.args))


def compile_expression(formula: Callable[..., Any], arrays: list[Any], takes_scalar: bool) -> tuple[Any, list[Any]]:
    """The program and its operands. A changing scalar is one more operand, after these."""
    dtype, scalar = arrays[0].dtype, _Term("scalar")
    operands: dict[int, Any] = {}

    def text(term: Any, exponent: bool = False) -> str:
        if term is scalar:
            return "scalar"
        if not isinstance(term, _Term):  # a float literal would make the whole expression float64
            return str(term) if exponent or dtype != np.float32 else text(_Term(np.array(term, dtype)))
        if not term.args:
            operands.setdefault(id(term.head), term.head)
            return f"x{list(operands).index(id(term.head))}"
        parts = [text(arg, term.head == "power") for arg in term.args]
        return (
            f"({_OPERATORS[term.head].join(parts)})" if term.head in _OPERATORS else f"{term.head}({','.join(parts)})"
        )

    source = text(formula(*map(_Term, arrays), *[scalar] * takes_scalar))
    names = [f"x{index}" for index in range(len(operands))] + ["scalar"] * takes_scalar
    program = numexpr.NumExpr(source, [(name, numexpr.necompiler.getType(arrays[0])) for name in names], truediv=True)
    return program, list(operands.values())
