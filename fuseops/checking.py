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
from fuseops.trace.journal.rehearsal import Rehearsal, contents, iterators_within

SECONDS, MOST_CALLS = 0.1, 200
"""Each function is timed for so long, or so many times, and at least twice."""
_LABELS = {"pandas": ("index", "columns", "name"), "xarray": ("dims", "name"), "numpy": ("mask",)}


@dataclass(frozen=True)
class Check:
    """What `check` returns: the comparison of one fused call with the plain function's. Print it for a summary."""

    name: str
    agrees: bool
    """Whether the results, the arguments afterwards and any exception are the same, but for the rounding of floats."""
    difference: float
    """The largest difference, as a fraction of the largest finite magnitude in its array. Other mismatches give inf."""
    where: str
    """Which value has that difference, such as `result[0]` or `args[0].x`."""
    seconds: float
    """The time of the fastest fused call. Compiling is not counted."""
    plain_seconds: float
    """The time of the fastest plain call."""
    raised: str | None = None
    """The type and the message of the exception, if the plain function raised one."""

    @property
    def speedup(self) -> float:
        """How many times as fast the fused function is."""
        return self.plain_seconds / self.seconds

    def __str__(self) -> str:
        verdict = "agrees with" if self.agrees else "DIFFERS from"
        if not self.difference:
            detail = "exactly"
        else:
            detail = f"in {self.where}" if math.isinf(self.difference) else f"to {self.difference:.1e}, in {self.where}"
        times = f"{_duration(self.seconds)} against {_duration(self.plain_seconds)}"
        speedup = np.format_float_positional(self.speedup, 3, fractional=False, trim="-")
        outcome = f"the plain function raises {self.raised}" if self.raised else f"{speedup}x as fast: {times}"
        return f"{self.name} {verdict} the plain function {detail}\n{outcome}"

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
        with faults.suppress(Exception):
            given = copy.deepcopy(given)
        with Rehearsal() as rehearsal, contextlib.redirect_stdout(io.StringIO()):
            rehearsal.admits(self.backend, self.function, given, despite_lasting=True)
            yield given[0], given[1]

    def outcome(self, function: Callable[..., Any]) -> tuple[dict[str, Any], str | None]:
        """Each value that the call gives or leaves in its arguments, by its path; and what it raises, as text."""
        with self.copied() as (args, kwargs):
            try:
                found, raised = {"result": function(*args, **kwargs)}, None
            except Exception as error:
                if faults.is_interruption(error):
                    raise
                found, raised = {"the exception": type(error)}, f"{type(error).__name__}: {error}"
            return dict(self._leaves(found | {"args": args, "kwargs": kwargs})), raised

    def _leaves(self, roots: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """An object that holds others and can change is gone through once, so it may hold itself."""
        stack, seen = [*reversed(roots.items())], dict[int, object]()
        while stack:
            path, value = stack.pop()
            yield f"the type of {path}", type(value)
            if _has_elements(value):
                array = np.array((self.backend.of(value) or self.backend).fetch(value))
                yield path, array.shape if array.dtype == object else array
                parts = [(".flat", array.ravel().tolist())] if array.dtype == object else []
            else:
                yield path, _whole(value)
                parts = contents(value)
            if id(value) not in seen:
                stack += [(path + step, part) for step, part in reversed(parts + _labels(value))]
            if parts and not (isinstance(value, tuple) or _labels(value)):  # which of those are shared is chance
                seen[id(value)] = value

    def seconds(self, function: Callable[..., Any]) -> float:
        """The least time of some calls, one after another on the same copies, unless they would use up an iterator."""
        times: list[float] = []
        has_iterators = bool(iterators_within(self.function, self.args, self.kwargs))
        with contextlib.ExitStack() as copies:
            while len(times) < 2 or (sum(times[1:]) < SECONDS and len(times) < MOST_CALLS):
                if has_iterators or not times:
                    copies.close()
                    args, kwargs = copies.enter_context(self.copied())
                start = time.perf_counter()
                try:
                    function(*args, **kwargs)
                except Exception as error:
                    if faults.is_interruption(error):
                        raise
                    return min(times, default=time.perf_counter() - start)
                times.append(time.perf_counter() - start)
        return min(times)


def _is_table(value: object) -> bool:
    return classify.package_of(type(value)) in _LABELS and type(value).__name__ in ("DataFrame", "Dataset")


def _has_elements(value: object) -> bool:
    return (classify.is_array_like(value) and not _is_table(value)) or hasattr(value, "__cuda_array_interface__")


def _whole(value: object) -> object:
    """What is compared of a constant, a set, or a library's value such as a date. Of anything else, None."""
    if isinstance(value, set | frozenset):
        return len(value), {*filter(classify.is_inert, value)}
    if isinstance(value, float | complex):
        return np.array(value)
    has_hash = type(value).__hash__ not in (None, object.__hash__) and not (isinstance(value, tuple) or callable(value))
    return value if classify.is_inert(value) or (has_hash and not classify.is_users(type(value))) else None


def _labels(value: Any) -> list[tuple[str, Any]]:
    """What a library's array has besides one block of elements, each after the code that would read it."""
    package = classify.package_of(type(value))
    if package == "scipy" and hasattr(value, "tocoo"):
        return [(f".tocoo().{name}", getattr(value.tocoo(), name)) for name in ("shape", "row", "col", "data")]
    parts = [(f".{name}", getattr(value, name)) for name in _LABELS.get(package, ()) if hasattr(type(value), name)]
    if package == "xarray" and hasattr(type(value), "coords"):
        parts += [(f".coords[{name!r}]", each.variable) for name, each in value.coords.items()]
    return parts + [(f"[{name!r}]", each) for name, each in (value.items() if _is_table(value) else ())]


def _difference(ours: Any, theirs: Any) -> tuple[float, float]:
    """How far apart two values are, and how far they may be: half the digits of their dtype."""
    if type(ours) is not np.ndarray or type(theirs) is not np.ndarray:
        return (0.0 if type(ours) is type(theirs) and [ours] == [theirs] else math.inf), 0.0  # which lets pd.NA pass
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
    for each in iterators_within(call.function, call.args, call.kwargs):
        if not classify.is_users(type(each)) and Rehearsal().stand_in(each) is each:
            raise TypeError(
                f"check calls {name} several times, and would use up a {type(each).__name__}, which cannot be copied. "
                "Pass its items as a list."
            )
    (theirs, raised), missing = call.outcome(plain), object()
    found = [
        (*_difference(ours.get(path, missing), theirs.get(path, missing)), path)
        for ours, _ in (call.outcome(fused), call.outcome(fused))
        for path in theirs | ours
    ]
    difference, allowed, where = max(found, key=lambda each: (each[0] > each[1], each[0]))
    return Check(name, difference <= allowed, difference, where, call.seconds(fused), call.seconds(plain), raised)
