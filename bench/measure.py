"""Times one case for one contender, in that contender's process."""

from __future__ import annotations

import time
import timeit
import tracemalloc
from typing import Any, NamedTuple

import numpy as np

from bench import layers
from bench.cases import CASES, Case
from bench.contenders import CONTENDERS, SCALARS
from bench.programs import Call

BATCHES = 9
BATCH_SECONDS = 0.02


class Timing(NamedTuple):
    seconds: float
    first_call: float
    peak: float | None
    """The most memory in use during a call, beyond the arguments, as a multiple of the result's."""


def measure(contender: str, name: str) -> Timing | str | None:
    """The timing, or what went wrong. None if the contender cannot express the case."""
    case, entry = CASES[name], CONTENDERS[contender]
    arrays = case.arrays()
    calls = entry.prepare(case, arrays)
    if not calls:
        return None
    exact = [x.astype(float) if x.dtype.kind == "f" else x for x in arrays]  # NumPy's float32 column sums drift
    want = case.formula(*exact, *SCALARS[: case.takes_scalar])
    del exact
    results = [_measure(call, want, case, entry.numpy_memory) for call in calls]
    return min((result for result in results if isinstance(result, Timing)), default=results[0])


def _measure(call: Call, want: Any, case: Case, numpy_memory: bool) -> Timing | str:
    try:
        start = time.perf_counter()
        got = call()
        first_call = time.perf_counter() - start
        got = _parts(got)
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    if not all(_agrees(a, b, case) for a, b in zip(got, _parts(want), strict=True)):
        return "wrong result"
    size = sum(part.nbytes for part in got)
    del got
    return Timing(_seconds(call), first_call, _peak_bytes(call) / size if numpy_memory else None)


def _parts(result: Any) -> list[Any]:
    """Copies, which leave JAX free to reuse its buffers."""
    return (
        [part for each in result for part in _parts(each)] if isinstance(result, tuple | list) else [np.array(result)]
    )


def _agrees(got: Any, want: Any, case: Case) -> bool:
    if case.formula in layers.RANDOM:
        return got.shape == want.shape and np.isclose(got.mean(dtype=float), want.mean(), 0.02).item()
    tolerance = {"float32": 1e-3, "float64": 1e-10}.get(case.dtype, 0) if want.dtype.kind == "f" else 0
    return got.shape == want.shape and np.allclose(got, want, tolerance, tolerance * np.abs(want).max() / 100)


def _seconds(call: Call) -> float:
    """The median of several batches' means, once warm."""
    timer, calls = timeit.Timer(call), 1
    while (seconds := timer.timeit(calls)) < BATCH_SECONDS:
        calls = max(calls + 1, int(calls * min(10, 1.2 * BATCH_SECONDS / seconds)))
    return float(np.median(timer.repeat(BATCHES, calls))) / calls


def _peak_bytes(call: Call) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
