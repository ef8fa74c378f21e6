"""Times fused functions that call the user's Numba code beside the undecorated ones: python -m bench.numba_calls"""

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

from fuseops import fuse

SIZES = (10, 10_000, 1_000_000)


def _huber(x: float) -> float:
    return 0.5 * x * x if abs(x) < 1 else abs(x) - 0.5


def _collatz(n: int) -> int:
    steps = 0
    while n > 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


def _running_max(x: NDArray[Any]) -> Any:
    for i in range(1, len(x)):
        x[i] = max(x[i], x[i - 1])
    return x[-1]


huber, collatz, error_function = map(numba.vectorize, (_huber, _collatz, lambda x: math.erf(x)))
running_max = numba.njit(_running_max)


def on_a_temporary(x: NDArray[Any]) -> NDArray[Any]:
    y = x * 2
    return y - running_max(y)


CASES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "huber(x)": (lambda x: huber(x), "f8"),
    "huber(x * 2 - 1).sum()": (lambda x: huber(x * 2 - 1).sum(), "f8"),
    "erf(x / 9) * x": (lambda x: error_function(x / 9) * x, "f8"),
    "(collatz(n + 1) * 2).max()": (lambda n: (collatz(n + 1) * 2).max(), "i8"),
    "y = x * 2; y - running_max(y)": (on_a_temporary, "f8"),
    "x - running_max(x)": (lambda x: x - running_max(x), "f8"),
    "running_max(x)": (lambda x: running_max(x), "f8"),
}


def microseconds(function: Callable[[Any], Any], x: NDArray[Any]) -> float:
    """The least time for one call, once warm."""
    run, number = functools.partial(function, x), max(1, 200_000 // (x.size + 300))
    run()
    return min(timeit.repeat(run, number=number, repeat=7)) / number * 1e6


def main() -> None:
    rows = []
    for name, (function, dtype) in CASES.items():
        fused = fuse(function)
        arrays = [np.random.default_rng(0).uniform(0, 20, size).astype(dtype) for size in SIZES]
        rows.append([name, *(f"{microseconds(function, x):.1f} / {microseconds(fused, x):.1f}" for x in arrays)])
    print(tabulate(rows, ["us, plain / fused", *(f"{size:,}" for size in SIZES)], "github"))


if __name__ == "__main__":
    main()
