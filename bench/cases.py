"""The table of cases: a formula, and how to make its arguments at each size."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import formulas

SIZES = {"small": 1_000, "medium": 230_400, "large": 20_000_000}
DTYPES = ("float32", "float64")

Draw = Callable[..., NDArray[Any]]
"""`draw(*shape, low=-2, high=2)` gives uniform values of the case's dtype."""


@dataclass(frozen=True)
class Case:
    formula: Callable[..., Any]
    size: str
    dtype: str
    make: Callable[[Draw], list[NDArray[Any]]]
    takes_scalar: bool = False
    """Whether a last argument is a float that changes on each call."""

    @property
    def name(self) -> str:
        return f"{self.formula.__name__} {self.size} {self.dtype}"

    def arrays(self) -> list[NDArray[Any]]:
        rng = np.random.default_rng(0)
        return self.make(lambda *shape, low=-2, high=2: rng.uniform(low, high, shape).astype(self.dtype))


def _elementwise(size: str, dtype: str) -> list[Case]:
    n = SIZES[size]
    side = math.isqrt(n)
    return [
        Case(formulas.exp, size, dtype, lambda draw: [draw(n)]),
        Case(formulas.axpby, size, dtype, lambda draw: [draw(n), draw(n)], takes_scalar=True),
        Case(formulas.gelu, size, dtype, lambda draw: [draw(n, low=-4, high=4)]),
        Case(formulas.haversine, size, dtype, lambda draw: [draw(n, low=-1, high=1) for _ in range(4)]),
        Case(formulas.polynomial, size, dtype, lambda draw: [draw(n, low=-1, high=1)]),
        Case(formulas.transposed, size, dtype, lambda draw: [draw(side, side, low=0), draw(side, low=0.1, high=1)]),
        Case(formulas.outer, size, dtype, lambda draw: [draw(side), draw(side), draw(side, side)]),
        Case(formulas.stencil, size, dtype, lambda draw: [draw(side + 2, side + 2)]),
        Case(formulas.collatz, size, dtype.replace("float", "int"), lambda draw: [draw(n, low=1, high=1e6)]),
    ]


CASES = {case.name: case for size in SIZES for dtype in DTYPES for case in _elementwise(size, dtype)}
