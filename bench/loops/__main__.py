"""Checks each program's results, and times it in Python, fuseops, Numba and JAX."""

from __future__ import annotations

import dataclasses
import inspect
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import numba
import numpy as np
from tabulate import tabulate

from bench.contenders import configure_jax
from bench.loops import in_jax, in_numba, later, tuned
from bench.loops.program import PROGRAMS, Array, Function, Program

Call: TypeAlias = Callable[[], Any]

TURNS, BATCH_SECONDS = 3, 0.1
PAUSE_SECONDS = 0.15
"""Long enough for the idle threads of the last library, or of OpenBLAS, to stop spinning."""


class Row(NamedTuple):
    """A line of the table, in milliseconds."""

    name: str
    python: float
    fuseops: float
    numba: float
    jax: float
    lead: float
    fuseops_cold: float
    numba_cold: float


def arguments(program: Program, flat: bool = False) -> list[Any]:
    """Fresh arguments. If `flat`, an object becomes the tuple of its fields."""
    args: list[Any] = list(program.arguments(np.random.default_rng(0)))
    return [tuple(vars(x).values()) if flat and dataclasses.is_dataclass(x) else x for x in args]


def fused_call(program: Program) -> Call:
    import fuseops  # only once the cache folder is set

    return partial(fuseops.fuse(program.function), *arguments(program))


def numba_calls(function: Function, program: Program) -> list[Call]:
    """The serial version, and the parallel one if it has a `prange`."""
    choices = [False, True] if "prange" in inspect.getsource(function) else [False]
    return [partial(numba.njit(function, error_model="numpy", parallel=x), *arguments(program, True)) for x in choices]


def jax_call(function: Function, program: Program) -> Call:
    args = [jax.random.key(0) if isinstance(x, np.random.Generator) else x for x in arguments(program, True)]
    args = [jax.numpy.array(x) if isinstance(x, np.ndarray) else x for x in args]
    jitted = jax.jit(function, static_argnums=[i for i, x in enumerate(args) if not isinstance(x, jax.Array)])
    return lambda: jax.block_until_ready(jitted(*args))


def arrays(result: Any) -> list[Array]:
    """Flat copies of a result's parts, less the NaNs that pad a list in JAX."""
    return [x[~np.isnan(x)] for x in map(np.asarray, result if isinstance(result, tuple) else [result])]


def first_call(call: Call) -> tuple[list[Array], float]:
    start, result = time.perf_counter(), call()
    milliseconds = (time.perf_counter() - start) * 1e3
    return arrays(result), milliseconds


def check(label: str, results: list[Array], expected: list[Array], same_draws: bool = True) -> None:
    for got, want in zip(results, expected, strict=True):
        if same_draws:
            tolerance = 1e-4 if want.dtype == np.float32 else 1e-10
            np.testing.assert_allclose(got, want, tolerance, tolerance * abs(want).mean(), err_msg=label)
        else:
            np.testing.assert_allclose([abs(got).mean(), got.size], [abs(want).mean(), want.size], 0.05, err_msg=label)


def fastest(call: Call) -> float:
    """The least time of a call in a batch, in milliseconds."""
    time.sleep(PAUSE_SECONDS)
    times: list[float] = []
    while len(times) < 2 or sum(times) < BATCH_SECONDS:
        times.append(timeit.timeit(call, number=1))
    return min(times) * 1e3


def measure(name: str) -> Row:
    program = PROGRAMS[name]
    expected, plain = first_call(partial(program.function, *arguments(program)))
    by_hand = numba_calls(getattr(in_numba, name), program)
    calls = [fused_call(program), *by_hand, jax_call(getattr(in_jax, name), program)]
    draws = any(isinstance(x, np.random.Generator) for x in arguments(program))
    results, colds = zip(*map(first_call, calls), strict=True)
    for form, result in zip(["fuseops", *["Numba"] * len(by_hand), "JAX"], results, strict=True):
        check(f"{name} in {form}", result, expected, same_draws=not (draws and form == "JAX"))
    ours, *peers = np.min([list(map(fastest, calls)) for _ in range(TURNS)], axis=0)
    return Row(name, plain, ours, min(peers[:-1]), peers[-1], min(peers) / ours, colds[0], colds[1])


def running_sum(x: Array) -> Array:
    x = x.copy()
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    return x


def start_compilers() -> None:
    """Compile a trivial loop in fuseops and in Numba, so that no first call pays for their start-up."""
    trivial = Program(running_sum, lambda rng: (rng.random(100_000),))
    for call in (fused_call(trivial), *numba_calls(running_sum, trivial)):
        call()


def main() -> None:
    names = sys.argv[1:] or sorted(PROGRAMS, key=lambda name: PROGRAMS[name].function.__module__, reverse=True)
    if unknown := [name for name in names if name not in PROGRAMS]:
        sys.exit(f"No program is called {unknown[0]}. Choose from {', '.join(PROGRAMS)}.")
    configure_jax()
    with tempfile.TemporaryDirectory() as os.environ["FUSEOPS_CACHE_DIR"]:
        start_compilers()
        rows = list(map(measure, names))
    headers = ["Program", "Python", "fuseops", "Numba", "JAX", "Lead", "fuseops, cold", "Numba, cold"]
    print(tabulate(rows, headers, "github", floatfmt=("", ".0f", *[".2f"] * 4, ".0f", ".0f")))
    print("\nTimes are in ms. Numba's cold call is that of its serial version. The geometric mean of the leads:")
    for label, modules in {"the first ten": [tuned], "the later ten": [later], "all": [tuned, later]}.items():
        if leads := [row.lead for row in rows if inspect.getmodule(PROGRAMS[row.name].function) in modules]:
            print(f"- {label} ({len(leads)}): {statistics.geometric_mean(leads):.2f}")


if __name__ == "__main__":
    main()
