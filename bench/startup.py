"""Measures what the table of steady-state times leaves out: start-up, contention for cores, and memory over time."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tabulate import tabulate

import fuseops

ROUNDS = 5
"""Contenders take turns this many times, and each figure is the median."""
ROUND_SECONDS = 0.25
"""Many of the scheduler's time slices, so that a mean includes the stalls."""
SETTLE_SECONDS = 0.15
"""OpenBLAS's idle threads spin for about 0.1 s, which must not fall into the next contender's turn."""
HOGGED_SIZES = (30_000, 300_000, 3_000_000)
LAYER_SIZES = (64, 128, 256, 512, 1000, 2000)
MEMORY_CALLS = 100_000

FORMULAS = {
    "first": "x / (1 + np.exp(-1.702 * x)) + np.exp(-x * x)",
    "axpy": "2 * x + 3 * x * x",
    "gelu": "0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))",
    "waves": "np.sin(x) * np.cos(2 * x) + np.log(1 + x * x)",
    "softmax": "(e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True)",
    "layer norm": "(x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)",
}
_PRELUDES = {
    "fuseops": "import numpy as np; from fuseops import fuse as jit",
    "jax": "import jax.numpy as np; from jax import jit",
}
_SESSION = """
import json, time, numpy
x, stamps = numpy.linspace(-3, 3, 128_000, dtype="float32").reshape(128, 1000), []
for formula in [{formulas}]:
    numpy.asarray(jit(formula)(x))
    stamps.append(time.time())
print(json.dumps(stamps))
"""


def _session(library: str, cache: str, bytecode: str) -> list[float]:
    """Milliseconds from starting a process to its first result, and then to the result of each further formula."""
    code = _PRELUDES[library] + _SESSION.format(formulas=", ".join(f"lambda x: {f}" for f in FORMULAS.values()))
    env = os.environ | {"FUSEOPS_CACHE_DIR": cache, "JAX_PLATFORMS": "cpu", "PYTHONPYCACHEPREFIX": bytecode}
    start = time.time()
    output = subprocess.check_output([sys.executable, "-c", code], env=env | {"PYTHONDONTWRITEBYTECODE": ""})
    return list(1e3 * np.diff([start, *json.loads(output)]))


def start_up() -> str:
    """Python's bytecode is compiled beforehand, as an installer does. JAX runs as it comes, with no disk cache."""
    libraries = ["fuseops", "fuseops", *["jax"] * bool(importlib.util.find_spec("jax"))]
    rounds = []
    with tempfile.TemporaryDirectory() as bytecode:
        for _ in range(1 + ROUNDS):
            with tempfile.TemporaryDirectory() as cache:
                rounds.append([_session(library, cache, bytecode) for library in libraries])
    names = ["new process to first result", *(f"new formula: {name}" for name in list(FORMULAS)[1:])]
    rows = [
        [name, cold, warm, *(figure for jax in peer for figure in (jax, cold / jax, warm / jax))]
        for name, (cold, warm, *peer) in zip(names, np.median(rounds[1:], axis=0).T, strict=True)
    ]
    return _table(rows, "ms", "cold", "warm", "jax.jit", "cold / jax.jit", "warm / jax.jit")


def _mean_microseconds(call: Callable[[], object]) -> float:
    time.sleep(SETTLE_SECONDS)
    call()
    calls, start = 0, timeit.default_timer()
    while (elapsed := timeit.default_timer() - start) < ROUND_SECONDS:
        call()
        calls += 1
    return 1e6 * elapsed / calls


def _in_turns(*turns: Callable[[], float]) -> list[float]:
    """The two figures, and their ratio."""
    first, second = map(statistics.median, zip(*([turn() for turn in turns] for _ in range(ROUNDS)), strict=True))
    return [first, second, first / second]


def hogged_core() -> str:
    """The process that holds a core is free to move, as another program would be."""
    threads, fused = fuseops.get_num_threads(), fuseops.fuse(lambda x: np.tanh(x) * x + 1, strict=True)

    def turn(x: Any, count: int) -> Callable[[], float]:
        def measure() -> float:
            fuseops.set_num_threads(count)
            return _mean_microseconds(lambda: fused(x))

        return measure

    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            arrays = [np.linspace(-3, 3, size, dtype="float32") for size in HOGGED_SIZES]
            rows = [[f"{x.size:,} elements", *_in_turns(turn(x, threads), turn(x, 1))] for x in arrays]
        finally:
            hog.kill()
            fuseops.set_num_threads(threads)
    return _table(rows, "us, with a core taken", f"{threads} threads", "1 thread", "ratio")


def _layer(x: Any, w: Any, b: Any, v: Any) -> Any:
    return np.tanh(x @ w + b) @ v


def beside_blas() -> str:
    fused, rng = fuseops.fuse(_layer, strict=True), np.random.default_rng(0)

    def row(n: int, dtype: str) -> list[Any]:
        args = [(rng.standard_normal(shape) / n**0.25).astype(dtype) for shape in ((n, n), (n, n), n, (n, n))]
        np.testing.assert_allclose(fused(*args), _layer(*args), atol=1e-3)
        ours, plain = (lambda f=f: _mean_microseconds(lambda: f(*args)) for f in (fused, _layer))
        return [f"{n} x {n} {dtype}", *_in_turns(ours, plain)]

    rows = [row(n, dtype) for dtype in ("float32", "float64") for n in LAYER_SIZES]
    return _table(rows, "us, tanh(x @ w + b) @ v", "fuseops", "NumPy", "ratio")


def changing_calls(count: int) -> Iterator[int]:
    """Calls whose scalars never repeat and whose shapes seldom do. Gives the number made, after each fifth of them."""
    scale = fuseops.fuse(lambda x, k: np.exp(x * k) + 1, strict=True)
    centre = fuseops.fuse(lambda x, k: (x - x.mean(-1, keepdims=True)) * k, strict=True)
    rng, data = np.random.default_rng(0), np.ones(400 * 400, "float32")
    for call in range(1, count + 1):
        rows, columns = rng.integers(2, 400, 2)
        (scale if call % 2 else centre)(data[: rows * columns].reshape(rows, columns), rng.random())
        if call % (count // 5) == 0:
            yield call


def memory() -> str:
    import psutil

    rows = []
    for calls in changing_calls(MEMORY_CALLS):
        resident, info = psutil.Process().memory_info().rss, fuseops.cache_info()
        rows.append(
            [f"after {calls:,} calls", resident / 2**20, info.pooled_bytes / 2**20, info.compiled + info.loaded]
        )
    return _table(rows, "changing shapes and scalars", "resident MiB", "pooled MiB", "kernels")


def _table(rows: list[list[Any]], *headers: str) -> str:
    return tabulate(rows, headers[: len(rows[0])], "github", floatfmt=".2f")


PARTS = {"start": start_up, "hog": hogged_core, "blas": beside_blas, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.startup", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    for part in parser.parse_args().parts:
        print(PARTS[part](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
