"""Runs the GPU half against a deadline. A case that fails, crashes or hangs is reported, and the rest go on."""

from __future__ import annotations

import importlib.util
import multiprocessing
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from bench.gpu.cases import CASES, CONTESTED, COPY
from bench.gpu.contenders import CONTENDERS, COPIER, PEERS, REFERENCE
from bench.runner.case import Call
from fuseops import cuda, devices
from fuseops.cuda import toolkit

SECONDS = 450
CASE_SECONDS = 60
BATCHES, BATCH_SECONDS = 5, 0.02
SLOW_SECONDS = 0.1
"""A call that takes this long is timed once."""
SAMPLE = 4099
"""The elements of a result, evenly spread, that are compared with NumPy's."""


class Figure(NamedTuple):
    seconds: float
    nbytes: int
    """Those of the arguments and the result, which is the least that a call can move."""
    sample: list[float]


Results = dict[str, dict[str, Figure | str | None]]
"""By case, and then by contender: a figure, what went wrong, or None if the contender cannot express the case."""


def device_name() -> str | None:
    if not cuda.is_available():
        return None
    if toolkit.is_simulated():
        return "the emulator on the CPU, so none of these figures is a GPU's"
    name = toolkit.numba_cuda().get_current_device().name
    return name.decode() if isinstance(name, bytes) else name


def _batch(call: Call, count: int, with_events: bool) -> float:
    """The events are on the default stream, which CuPy and PyTorch use too. JAX has its own, so it is awaited."""
    start, end = (toolkit.numba_cuda().event(), toolkit.numba_cuda().event()) if with_events else (None, None)
    began = start.record() if start else time.perf_counter()
    for _ in range(count - 1):
        call()
    if hasattr(type(result := call()), "block_until_ready"):
        result.block_until_ready()
    if not (start and end):
        return time.perf_counter() - began
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def _figure(call: Call, nbytes: int, with_events: bool) -> Figure:
    result = call()
    flat = np.ravel(home.fetch(result) if (home := devices.backend_of(result)) else np.asarray(result))
    sample, nbytes = flat[np.linspace(0, flat.size - 1, SAMPLE).astype(int)].tolist(), nbytes + flat.nbytes
    del result, flat
    if (seconds := _batch(call, 1, with_events)) < SLOW_SECONDS:
        count = 1 + int(BATCH_SECONDS / max(seconds, 1e-5))
        seconds = float(np.median([_batch(call, count, with_events) for _ in range(BATCHES)])) / count
    return Figure(seconds, nbytes, sample)


def measure(contender: str, name: str) -> Figure | None:
    """The fastest of the contender's ways."""
    case, entry = COPY if contender == COPIER else CASES[name], CONTENDERS[contender]
    arrays, with_events = case.arrays(), entry.on_gpu and cuda.is_available() and not toolkit.is_simulated()
    nbytes = sum(array.nbytes for array in arrays)
    return min((_figure(call, nbytes, with_events) for call in entry.prepare(case, arrays)), default=None)


def _work(pipe: Connection, job: Callable[[str, str], Any], contender: str, names: list[str]) -> None:
    """It stops at the first failure, which may have left the device's context unusable."""
    try:
        for name in names:
            pipe.send(job(contender, name))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")


def outcomes(job: Callable[[str, str], Any], contender: str, names: list[str], deadline: float) -> Iterator[Any]:
    """What the job gives for each name, or a string that says why it gave nothing."""
    context, names = multiprocessing.get_context("spawn"), list(names)
    while names and time.monotonic() < deadline:
        ours, theirs = context.Pipe(duplex=False)
        process, outcome = context.Process(target=_work, args=(theirs, job, contender, names)), None
        process.start()
        theirs.close()
        try:
            while names and not isinstance(outcome, str):
                try:
                    is_ready = ours.poll(max(0, min(CASE_SECONDS, deadline - time.monotonic())))
                    outcome = ours.recv() if is_ready else "it did not finish in time"
                except EOFError:
                    process.join(5)
                    outcome = f"its process ended with status {process.exitcode}"
                names.pop(0)
                yield outcome
        finally:
            process.kill()
            process.join()
    yield from ["no time was left for it"] * len(names)


def checked(outcome: Figure | str | None, reference: Figure | str | None) -> Figure | str | None:
    if not isinstance(outcome, Figure) or not isinstance(reference, Figure):
        return outcome
    is_right = np.allclose(outcome.sample, reference.sample, 1e-3, 1e-5 * np.abs(reference.sample).max())
    return outcome if is_right and outcome.nbytes == reference.nbytes else "wrong result"


def run(names: list[str], peers: list[str], seconds: float = SECONDS) -> Results:
    """The contenders take turns, and each gets its share of the time that is left."""
    wanted = [name for name in CONTENDERS if name not in PEERS or name in peers]
    entrants = [name for name in wanted if importlib.util.find_spec(CONTENDERS[name].module)]
    results: Results = {name: {} for name in (*names, COPY.name)}
    end = time.monotonic() + seconds
    for index, contender in enumerate(entrants):
        own = [COPY.name] if contender == COPIER else [n for n in names if contender not in PEERS or n in CONTESTED]
        share = CONTENDERS[contender].share / sum(CONTENDERS[name].share for name in entrants[index:])
        deadline = time.monotonic() + share * (end - time.monotonic())
        found = tqdm(outcomes(measure, contender, own, deadline), contender, len(own), unit="case")
        for name, outcome in zip(own, found, strict=True):
            results[name][contender] = checked(outcome, results[name].get(REFERENCE))
    return results
