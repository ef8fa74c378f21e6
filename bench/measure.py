"""Times one case for one contender, in that contender's process."""

from __future__ import annotations

import time
import timeit
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench import (
    derivatives,
    derivatives_peers,
    layers,
    numerics,
    numerics_peers,
    ordering,
    ordering_peers,
    workload_contenders,
)
from bench.case import Case
from bench.cases import CASES
from bench.contenders import CONTENDERS, OURS, SCALARS, WITHOUT_REUSE
from bench.programs import Call

BATCH_SECONDS, BATCHES = 0.02, 9
SLOW_SECONDS, SLOW_BATCHES = 0.1, 3
SAMPLE = 100_003
"""The elements of a large result, evenly spread, that are checked."""
TIERS = "small", "cache-resident", "large"
SMALL_BYTES, CACHED_BYTES = 64 << 10, 16 << 20
"""The most that the arguments and results of a small case take, and of one that stays in the caches."""
COPY_BYTES = 256 << 20
WAYS_BY_TOPIC = {
    numerics.TOPIC: numerics_peers.WAYS,
    ordering.TOPIC: ordering_peers.WAYS,
    derivatives.TOPIC: derivatives_peers.WAYS,
}


class Part(NamedTuple):
    """One array of a result."""

    shape: tuple[int, ...]
    sample: NDArray[Any]


class Expected(NamedTuple):
    parts: list[Part]
    nbytes: int
    """Those of the arguments and the results, which is the least that a call can move."""


class Timing(NamedTuple):
    seconds: float
    first_call: float
    peak: float | None
    """The most memory in use during a call, beyond the arguments, as a multiple of the result's."""
    nbytes: int
    copy: float = 0
    """For fuseops on a large case that waits on memory, the bandwidth of a copy just before and after it."""

    @property
    def tier(self) -> str:
        return TIERS[(self.nbytes > SMALL_BYTES) + (self.nbytes > CACHED_BYTES)]


def shorten() -> None:
    """From now on, a batch in this process is a single call."""
    global BATCH_SECONDS
    BATCH_SECONDS = 0


def expect(name: str) -> Expected:
    """NumPy's result in float64, since its float32 column sums drift."""
    case = CASES[name]
    arrays, scalars = case.arrays(), SCALARS[: case.takes_scalar]
    exact = _parts(case.formula(*[x.astype(float) if x.dtype.kind == "f" else x for x in arrays], *scalars))
    dense = [x if isinstance(x, np.ndarray) else x.data for x in arrays]  # of a sparse matrix, its entries
    return Expected(exact, sum(x.nbytes for x in (*dense, *_arrays(case.formula(*arrays, *scalars)))))


def measure(contender: str, name: str, expected: Expected) -> Timing | str | None:
    """The timing, or what went wrong. None if the contender cannot express the case."""
    case, entry = CASES[name], CONTENDERS[contender]
    if contender == WITHOUT_REUSE and expected.nbytes <= CACHED_BYTES:
        return None
    prepare = workload_contenders.WAYS.get(contender) if case.interface else entry.prepare
    if case.topic:
        prepare = WAYS_BY_TOPIC[case.topic].get(contender)
    calls = prepare(case, case.arrays()) if prepare else []
    if contender == WITHOUT_REUSE:
        calls = list(map(_on_fresh_memory, calls))
    copies = contender == OURS and case.is_streaming and expected.nbytes > CACHED_BYTES
    before = copies and _copy_bandwidth()
    results = [_measure(call, expected, case, entry.numpy_memory) for call in calls]
    best = min((result for result in results if isinstance(result, Timing)), default=next(iter(results), None))
    return best._replace(copy=(before + _copy_bandwidth()) / 2) if copies and isinstance(best, Timing) else best


def _copy_bandwidth() -> float:
    """Bytes read and written in a second by a copy on every core, into mapped memory: NumPy's, or ours if faster."""
    import fuseops

    source, target = np.ones(COPY_BYTES, np.uint8), np.ones(COPY_BYTES, np.uint8)
    cores, copy = fuseops.get_num_threads(), fuseops.fuse(np.positive, strict=True)
    parts = np.array_split(target, cores), np.array_split(source, cores)
    with ThreadPoolExecutor(cores) as threads:
        ways: list[Call] = [lambda: list(threads.map(np.copyto, *parts)), lambda: copy(source, out=target)]
        return 2 * COPY_BYTES / min(map(_seconds, ways))


def _on_fresh_memory(call: Call) -> Call:
    from fuseops.cpu.runtime import buffers

    def emptied() -> Any:
        buffers.empty_pool()
        return call()

    return emptied


def _measure(call: Call, expected: Expected, case: Case, numpy_memory: bool) -> Timing | str:
    try:
        start = time.perf_counter()
        result = call()
        first_call = time.perf_counter() - start
        got, size = _parts(result), sum(part.nbytes for part in _arrays(result))
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    if not all(_agrees(a, b, case) for a, b in zip(got, expected.parts, strict=True)):
        return "wrong result"
    del result
    return Timing(_seconds(call), first_call, _peak_bytes(call) / size if numpy_memory else None, expected.nbytes)


def _arrays(result: Any) -> list[NDArray[Any]]:
    return [x for each in result for x in _arrays(each)] if isinstance(result, tuple | list) else [np.asarray(result)]


def _parts(result: Any) -> list[Part]:
    places = [(x, np.linspace(0, x.size - 1, min(x.size, SAMPLE)).astype(int)) for x in _arrays(result)]
    return [Part(x.shape, x.flat[where]) for x, where in places]


def _agrees(got: Part, want: Part, case: Case) -> bool:
    if got.shape != want.shape:
        return False
    if case.formula in layers.RANDOM:
        return np.isclose(got.sample.mean(dtype=float), want.sample.mean(), 0.02).item()
    if want.sample.dtype.kind not in "fc":
        return np.allclose(got.sample, want.sample, 0, case.slack)
    tolerance = 1e-10 if case.dtype == "float64" else 1e-3
    return np.allclose(got.sample, want.sample, tolerance, tolerance * np.nanmax(abs(want.sample)) / 100, True)


def _seconds(call: Call) -> float:
    """The median of several batches' means, once warm."""
    timer, calls = timeit.Timer(call), 1
    while (seconds := timer.timeit(calls)) < BATCH_SECONDS:
        calls = max(calls + 1, int(calls * min(10, 1.2 * BATCH_SECONDS / seconds)))
    return float(np.median(timer.repeat(SLOW_BATCHES if seconds > SLOW_SECONDS else BATCHES, calls))) / calls


def _peak_bytes(call: Call) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
