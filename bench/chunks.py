"""`python -m bench.chunks`: fused Dask arrays against plain ones, on a cluster of worker processes on loopback."""

from __future__ import annotations

import argparse
import math
import resource
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from tabulate import tabulate

import fuseops

CHUNK = 2_000_000
"""Elements: 16 MB of float64, on which a task's overhead is small."""
MEMORY_LIMIT = 1_000_000_000
OVERSIZE = 10
REPEATS = 5


def formula(x: Any) -> Any:
    """A damped wave through a GELU."""
    wave = np.exp(-0.5 * x * x) * np.sin(3 * x) + np.log1p(abs(x)) * np.cos(x)
    return 0.5 * wave * (1 + np.tanh(0.79788456 * (wave + 0.044715 * wave * wave * wave)))


def mean_of_formula(x: Any) -> Any:
    return formula(x).mean()


def _random(chunks: int, dtype: str) -> Any:
    return da.random.default_rng(0).random(chunks * CHUNK, dtype, chunks=CHUNK)


def _seconds(client: Any, function: Callable[[Any], Any], x: Any) -> float:
    """From the call, which builds the graph, until the result is on the workers."""
    while not client.who_has().keys() <= set(x.__dask_keys__()):  # or Dask would reuse the last round's result
        time.sleep(0.01)
    start = time.perf_counter()
    wait(function(x).persist())
    return time.perf_counter() - start


def compare(client: Any, chunks: int) -> str:
    rows = []
    for dtype in ("float32", "float64"):
        x = _random(chunks, dtype).persist()
        sample = x[:: CHUNK // 100].compute()
        for function in (formula, mean_of_formula):
            fused = fuseops.fuse(function, strict=True)
            np.testing.assert_allclose(fused(da.from_array(sample, 100)).compute(), function(sample), 1e-4, 1e-6)
            plain, ours = (min(_seconds(client, each, x) for _ in range(REPEATS)) for each in (function, fused))
            rows.append([function.__name__, dtype, f"{plain * 1e3:.0f}", f"{ours * 1e3:.0f}", f"{plain / ours:.1f}x"])
    return tabulate(rows, ["case", "dtype", "dask.array, ms", "fuseops, ms", "speed-up"], "github")


def small() -> str:
    """Where building the graph takes longer than the arithmetic. It runs on Dask's threaded scheduler."""
    x, fused = da.from_array(np.linspace(0, 1, 40_000), 10_000), fuseops.fuse(formula, strict=True)
    forms: dict[str, Callable[[], Any]] = {
        "dask.array": lambda: formula(x).compute(),
        "map_blocks": lambda: da.map_blocks(fused, x, dtype=x.dtype).compute(),
        "fuseops": lambda: fused(x).compute(),
    }
    times = {name: min(timeit.repeat(form, number=1, repeat=20 * REPEATS)) for name, form in forms.items()}
    return "4 chunks of 10,000 elements: " + ", ".join(f"{name} {t * 1e3:.2f} ms" for name, t in times.items())


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def outgrow(client: Any) -> str:
    """The data is drawn chunk by chunk, and is uniform on [0, 1), so the mean is known as an integral."""
    x = _random(math.ceil(OVERSIZE * MEMORY_LIMIT / (8 * CHUNK)), "float64")
    start = time.perf_counter()
    mean = fuseops.fuse(mean_of_formula, strict=True)(x).compute()
    seconds, peak = time.perf_counter() - start, max(client.run(_peak_bytes).values())
    np.testing.assert_allclose(mean, mean_of_formula(np.linspace(0, 1, CHUNK)), 1e-3)
    return (
        f"{x.nbytes / 1e9:.0f} GB through workers that are limited to {MEMORY_LIMIT / 1e9:.0f} GB each: "
        f"{seconds:.1f} s, and at most {peak / 1e9:.2f} GB in one worker"
    )


def _cluster(workers: int) -> Any:
    local = {"host": "127.0.0.1", "dashboard_address": None}
    return LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=MEMORY_LIMIT, **local)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2, help="processes, each with one thread")
    workers = parser.parse_args().workers
    chunks = 6 * workers
    print(small(), end="\n\n")
    print(f"{workers} worker processes, {chunks} chunks of {CHUNK:,} elements\n")
    with _cluster(workers) as cluster, Client(cluster) as client:
        print(compare(client, chunks), end="\n\n")
    with _cluster(workers) as cluster, Client(cluster) as client:
        print(outgrow(client))


if __name__ == "__main__":
    main()
