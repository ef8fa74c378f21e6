"""Times each program in Python, in fuseops and in Numba, after checking their results."""

from __future__ import annotations

import inspect
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from tabulate import tabulate

import fuseops
from bench.loops.programs import PROGRAMS, Program


def first_call(function: Callable[..., Any], program: Program) -> tuple[Any, float]:
    args, start = program.arguments(np.random.default_rng(0)), time.perf_counter()
    return function(*args), (time.perf_counter() - start) * 1e3


def measure(program: Program) -> list[Any]:
    """A row of the table, in milliseconds."""
    want, plain = first_call(program.function, program)
    forms = [fuseops.fuse(program.function), numba.njit(program.by_hand, error_model="numpy")]
    if "prange" in inspect.getsource(program.by_hand):
        forms.append(numba.njit(program.by_hand, error_model="numpy", parallel=True))
    results, firsts = zip(*(first_call(form, program) for form in forms), strict=True)
    for result in results:
        np.testing.assert_allclose(result, want, 1e-10)
    args = program.arguments(np.random.default_rng(0))
    rounds = [[min(timeit.repeat(partial(form, *args), number=1, repeat=10)) for form in forms] for _ in range(5)]
    ours, *theirs = np.min(rounds, axis=0) * 1e3
    return [program.function.__name__, plain, ours, min(theirs), min(theirs) / ours, *firsts[:2]]


def main() -> None:
    rows = [measure(each) for each in PROGRAMS if each.function.__name__ in sys.argv[1:] or not sys.argv[1:]]
    names = ["Program", "Python", "fuseops", "Numba", "Lead", "fuseops, first call", "Numba, first call"]
    print(tabulate(rows, names, "github", floatfmt=("", ".0f", ".2f", ".2f", ".2f", ".0f", ".0f")))
    print(f"\nTimes are in ms. The geometric mean of the leads is {statistics.geometric_mean(x[4] for x in rows):.2f}.")


main()
