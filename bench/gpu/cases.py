"""The cases of the GPU half, all in float32. They are few, so that `torch.compile` can compile each in the time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.formulas import formulas
from bench.gpu import programs
from bench.runner.case import Case, Draw

SMALL, LARGE = 1 << 10, 1 << 25
"""Elements. A large array has 128 MB, where an H100's cache holds 50."""
_OPERANDS: dict[Callable[..., Any], int] = {formulas.axpby: 2, formulas.gelu: 1, formulas.haversine: 4}


def _map(formula: Callable[..., Any], n: int) -> Case:
    def make(draw: Draw) -> list[Any]:
        return [draw(n, low=-0.7, high=0.7) for _ in range(_OPERANDS[formula])]

    return Case(formula, str(n), "float32", make, takes_scalar=formula is formulas.axpby)


def _table(formula: Callable[..., Any], rows: int, columns: int) -> Case:
    def make(draw: Draw) -> list[Any]:
        others: dict[Any, list[Any]] = {
            formulas.cross_entropy: [draw(rows, low=0, high=columns - 0.5).astype(np.int64)],
            formulas.layer_norm: [draw(columns), draw(columns)],
            formulas.transposed: [draw(columns, low=0.1, high=1)],
        }
        return [draw(rows, columns, low=0, high=5), *others.get(formula, [])]

    return Case(formula, f"{rows}x{columns}", "float32", make, reduces=formula is not formulas.transposed)


_CONTESTED = [
    *(_map(formula, n) for formula in _OPERANDS for n in (SMALL, LARGE)),
    *(_table(formulas.softmax, *shape) for shape in ((64, 10), (32768, 1000), (8192, 4096), (512, 50257))),
    _table(formulas.cross_entropy, 512, 50257),
    _table(formulas.layer_norm, 32768, 1024),
    _table(formulas.column_sums, 32768, 1000),
    _table(formulas.transposed, 5792, 5792),
    *programs.LARGE,
]
LADDERS = {
    formula.__name__: {n: _map(formula, n) for n in (SMALL, *(1 << power for power in range(12, 24, 2)), LARGE)}
    for formula in (formulas.axpby, formulas.gelu)
}
"""The sizes among which the GPU overtakes the CPU. The peers run only the first and the last."""
CONTESTED = frozenset(case.name for case in _CONTESTED)
_RUNGS = [case for steps in LADDERS.values() for case in steps.values()]
CASES = {case.name: case for case in (*_CONTESTED, *programs.SMALL, *_RUNGS)}
QUICK = [name for name, case in CASES.items() if case in programs.SMALL or case.size in (str(SMALL), "64x10")]
"""The small cases, which the emulator can run too."""
COPY = Case(np.copy, str(LARGE), "float32", lambda draw: [draw(LARGE)])
"""What measures the device's bandwidth."""
