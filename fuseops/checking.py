"""What `check` returns: whether a fused function does what the plain one does, and how much faster."""

from __future__ import annotations

import contextlib
import copy
import io
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuseops import faults
from fuseops.proxies import classify
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.journal.rehearsal import Rehearsal, contents

SECONDS, MOST_CALLS = 0.1, 200
"""Each function is timed for so long, or so many times, and at least twice."""


@dataclass(frozen=True)
class Check:
    """The comparison of one call with the plain function's."""

    name: str
    agrees: bool
    """Whether the results, the arguments afterwards and any exception are the same, but for the rounding of floats."""
    difference: float
    """The largest, as a fraction of the largest finite magnitude in its array. It is infinite for other mismatches."""
    where: str
    """Which value has that difference, such as `result[0]` or `args[0].x`."""
    seconds: float
    plain_seconds: float

    @property
    def speedup(self) -> float:
        return self.plain_seconds / self.seconds

    def __str__(self) -> str:
        verdict = "agrees with" if self.agrees else "DIFFERS from"
        if not self.difference:
            detail = "exactly"
        else:
            detail = f"in {self.where}" if math.isinf(self.difference) else f"to {self.difference:.1e}, in {self.where}"
        times = f"{_duration(self.seconds)} against {_duration(self.plain_seconds)}"
        return f"{self.name} {verdict} the plain function {detail}\n{self.speedup:.3g}x as fast: {times}"

    __repr__ = __str__


def _duration(seconds: float) -> str:
    unit, size = next(
        (unit, size) for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if seconds >= size or unit == "us"
    )
    return f"{seconds / size:.3g} {unit}"


class Call(NamedTuple):
    """A function and its arguments, on which any form of that function can be tried."""

    function: Callable[..., Any]
    backend: ArrayBackend
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @contextlib.contextmanager
    def copied(self) -> Iterator[tuple[list[Any], dict[str, Any]]]:
        """Copies of the arguments. What has no copy, and what the function captures, is put back afterwards."""
        given: Any = [list(self.args), dict(self.kwargs)]
        with faults.suppress(TypeError, ValueError, copy.Error):
            given = copy.deepcopy(given)
        with Rehearsal() as rehearsal, contextlib.redirect_stdout(io.StringIO()):
            rehearsal.admits(self.backend, self.function, given, despite_lasting=True)
            yield given[0], given[1]

    def outcome(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Each value that the call gives or leaves in its arguments, by its path."""
        with self.copied() as (args, kwargs):
            try:
                found = {"result": function(*args, **kwargs)}
            except Exception as error:
                if faults.is_interruption(error):
                    raise
                found = {"the exception": type(error)}
            seen: set[int] = set()
            roots = found | {"args": args, "kwargs": kwargs}
            return {path: leaf for name, root in roots.items() for path, leaf in self._leaves(name, root, seen)}

    def _leaves(self, path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
        yield f"the type of {path}", type(value)
        if classify.is_array_like(value) or hasattr(value, "__cuda_array_interface__"):
            yield path, np.array((self.backend.of(value) or self.backend).fetch(value))
        elif classify.is_inert(value):
            yield path, np.array(value) if isinstance(value, float | complex) else value
        elif id(value) not in seen:
            for step, part in contents(value):
                yield from self._leaves(path + step, part, seen | {id(value)})

    def seconds(self, function: Callable[..., Any]) -> float:
        """The least time of some calls, one after another on the same copies."""
        times: list[float] = []
        with self.copied() as (args, kwargs):
            while len(times) < 2 or (sum(times[1:]) < SECONDS and len(times) < MOST_CALLS):
                start = time.perf_counter()
                try:
                    function(*args, **kwargs)
                except Exception as error:
                    if faults.is_interruption(error):
                        raise
                    return min(times, default=time.perf_counter() - start)
                times.append(time.perf_counter() - start)
        return min(times)


def _difference(ours: Any, theirs: Any) -> tuple[float, float]:
    """How far apart two values are, and how far they may be: half the digits of their dtype."""
    if type(ours) is not np.ndarray or type(theirs) is not np.ndarray:
        return (0.0 if type(ours) is type(theirs) and ours == theirs else math.inf), 0.0
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return math.inf, 0.0
    is_same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
    if np.all(is_same) or ours.dtype.kind not in "fc":
        return (0.0 if np.all(is_same) else math.inf), 0.0
    with np.errstate(all="ignore"):
        gap = np.abs(ours - theirs)[~is_same].max() / np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return (math.inf if np.isnan(gap) else float(gap)), math.sqrt(np.finfo(ours.dtype).eps)


def check(name: str, fused: Callable[..., Any], plain: Callable[..., Any], call: Call) -> Check:
    """Compare the fused function's first call, which traces, and its second, which may be a replay."""
    theirs, missing = call.outcome(plain), object()
    found = [
        (*_difference(ours.get(path, missing), theirs.get(path, missing)), path)
        for ours in (call.outcome(fused), call.outcome(fused))
        for path in theirs | ours
    ]
    difference, allowed, where = max(found, key=lambda each: (each[0] > each[1], each[0]))
    return Check(name, difference <= allowed, difference, where, call.seconds(fused), call.seconds(plain))
