"""Times one case for one contender, in that contender's process."""

from __future__ import annotations

import time
import timeit
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bench.runner.case import LIBRARIES, OURS, WITHOUT_REUSE, Call, Case, Indirect
from bench.runner.suites import CASES, FORMULAS, SUITE_OF, SUITES

BATCH_SECONDS, BATCHES = 0.02, 9
SLOW_SECONDS, SLOW_BATCHES = 0.1, 3
QUICK_BATCH_SECONDS, QUICK_BATCHES = 0.001, 5
SAMPLE = 100_003
"""The elements of a large result, evenly spread, that are checked."""
TIERS = "small", "cache-resident", "large"
SMALL_BYTES, CACHED_BYTES = 64 << 10, 16 << 20
"""The most that the arguments and results of a small case take, and of one that stays in the caches."""
COPY_BYTES = 256 << 20
IN_NUMPY_MEMORY = "fuseops", "numpy", "numexpr"
"""The libraries that allocate through NumPy, where tracemalloc sees it."""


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
    """From now on, this process times fewer and shorter batches."""
    global BATCH_SECONDS, BATCHES
    BATCH_SECONDS, BATCHES = QUICK_BATCH_SECONDS, QUICK_BATCHES


def versions(contender: str, case: Case, args: list[Any]) -> list[Indirect]:
    prepare = SUITES[SUITE_OF[case.name]].ways.get(contender)
    ways = prepare(case, args) if prepare else []
    return [way if isinstance(way, Indirect) else Indirect(way, lambda result: result) for way in ways]


def _result(way: Indirect, case: Case) -> tuple[list[NDArray[Any]], float]:
    """The arrays to check, and the seconds of the first call."""
    start = time.perf_counter()
    result = way.call()
    first_call = time.perf_counter() - start
    for _ in range(case.checked_call - 1):
        result = way.call()
    return _arrays(way.read(result)), first_call


def expect(name: str) -> Expected:
    """NumPy's result in float64, since its float32 column sums drift."""
    case = CASES[name]
    args = case.arrays()
    wide = [x.astype(float) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x for x in case.arrays()]
    exact = _parts(_result(versions("numpy", case, wide)[0], case)[0])
    held = [x.data if sparse.issparse(x) else x for x in args] + _result(versions("numpy", case, args)[0], case)[0]
    return Expected(exact, sum(x.nbytes for x in held if isinstance(x, np.ndarray)))


def measure(contender: str, name: str, expected: Expected) -> Timing | str | None:
    """The timing, or what went wrong. None if the contender cannot express the case."""
    case = CASES[name]
    if contender != WITHOUT_REUSE:
        ways = versions(contender, case, case.arrays())
    elif expected.nbytes > CACHED_BYTES:
        ways = list(map(_on_fresh_memory, versions(OURS, case, case.arrays())))
    else:
        return None
    copies = contender == OURS and case.is_streaming and expected.nbytes > CACHED_BYTES
    before = copies and _copy_bandwidth()
    results = [_measure(way, expected, case, contender) for way in ways]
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


def _on_fresh_memory(way: Indirect) -> Indirect:
    from fuseops.cpu.runtime import buffers

    def emptied() -> Any:
        buffers.empty_pool()
        return way.call()

    return Indirect(emptied, way.read)


def _measure(way: Indirect, expected: Expected, case: Case, contender: str) -> Timing | str:
    try:
        result, first_call = _result(way, case)
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    agrees = _is_alike if contender in case.own_draws else _agrees
    if not all(agrees(a, b, case) for a, b in zip(_parts(result), expected.parts, strict=True)):
        return "wrong result"
    size = sum(part.nbytes for part in result)
    del result
    shows_peak = LIBRARIES[contender] in IN_NUMPY_MEMORY and SUITE_OF[case.name] in FORMULAS
    return Timing(_seconds(way.call), first_call, _peak_bytes(way.call) / size if shows_peak else None, expected.nbytes)


def _arrays(result: Any) -> list[NDArray[Any]]:
    return [x for each in result for x in _arrays(each)] if isinstance(result, tuple | list) else [np.asarray(result)]


def _parts(result: Any) -> list[Part]:
    places = [(x, np.linspace(0, x.size - 1, min(x.size, SAMPLE)).astype(int)) for x in _arrays(result)]
    return [Part(x.shape, x.flat[where]) for x, where in places]


def _agrees(got: Part, want: Part, case: Case) -> bool:
    if got.shape != want.shape:
        return False
    if want.sample.dtype.kind not in "fc":
        return np.allclose(got.sample, want.sample, 0, case.slack)
    tolerance = case.tolerance or (1e-10 if case.dtype == "float64" else 1e-3)
    return np.allclose(got.sample, want.sample, tolerance, tolerance * np.nanmax(abs(want.sample)) / 100, True)


def _is_alike(got: Part, want: Part, case: Case) -> bool:
    """Whether two results of different random numbers have about the same shape and mean magnitude."""
    ours, theirs = ([*part.shape, abs(part.sample).mean(dtype=float)] for part in (got, want))
    return len(ours) == len(theirs) and np.allclose(ours, theirs, case.noise, 0)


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
