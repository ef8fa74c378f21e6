"""Times `@njit` loops over our ops beside the same loops over `math`: python -m bench.numba_loops"""

from __future__ import annotations

import functools
import math
import timeit
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from fuseops import scalar

ELEMENTS = 4000


def nanoseconds(function: Callable[[Any], Any], dtype: str, is_recurrence: bool) -> float:
    """The least time for one element."""

    def loop(x: NDArray[Any], out: NDArray[Any]) -> None:
        last = x[0]
        for i in range(len(x)):
            out[i] = last = function(x[i] - last if is_recurrence else x[i])

    x = np.random.default_rng(0).uniform(1, 2, ELEMENTS).astype(dtype)
    run = functools.partial(numba.njit(loop), x, np.empty_like(x))
    return min(timeit.repeat(run, number=20, repeat=30)) / 20 / ELEMENTS * 1e9


def main() -> None:
    rows = []
    for name, is_recurrence in (("exp", False), ("log", False), ("sin", False), ("tanh", False), ("exp", True)):
        for dtype in ("float32", "float64"):
            theirs, ours = (nanoseconds(getattr(module, name), dtype, is_recurrence) for module in (math, scalar))
            rows.append((f"{name} of the last result" if is_recurrence else name, dtype, theirs, ours, theirs / ours))
    print(tabulate(rows, ["Loop", "dtype", "math, ns", "scalar, ns", "Lead"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
