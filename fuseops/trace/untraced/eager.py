"""The rest of a call that NumPy has taken over too late for a new start. Each step runs at once, on real values.

The function still holds proxies, and its copy has variables of its own. So objects that could run code stay wrapped,
and each call through one first brings the outside up to date.
"""

from __future__ import annotations

import enum
import functools
import operator
from typing import Any

import numpy as np

from fuseops.proxies import classify
from fuseops.proxies.operators import BINARY, COMPARISONS, IN_PLACE, UNARY
from fuseops.proxies.proxy import PROXIES, Guarded, Lazy, Number
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary

_PLAIN = frozenset({np.ndarray, str, bool, np.bool_, type(None), type(...), *classify.NUMBERS})
_OPERATORS = (*(BINARY | COMPARISONS | UNARY).values(), *IN_PLACE.values(), operator.getitem, operator.setitem, len)
_SILENT = frozenset(map(id, (*_OPERATORS, getattr, setattr, next)))
"""These look at no caller's frame, so they need none that passes for the user's."""


def call(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
    """Do one step at once, on real values, and give what the function holds for its result."""
    if id(function) not in _SILENT or tracer.journal.rehearsal:
        return wrap(tracer, boundary.at_once(tracer, function, args, kwargs or {}, "NumPy does the rest"))
    values = [x if type(x) in _PLAIN else _real(tracer, x) for x in args]
    if type(args[0]) is Lazy and function is operator.getitem and not values[0].dtype.hasobject:
        return values[0][values[1]]
    tracer.commit()
    try:
        return wrap(tracer, function(*values))
    finally:
        tracer.journal.variables.pull(tracer.wrap)


def _real(tracer: Tracer, value: Any) -> Any:
    kind = type(value)
    if kind is Number:
        return value.proxy_value
    if kind is tuple and _PLAIN.issuperset(map(type, value)):
        return value
    return value.proxy_real() if kind in PROXIES else tracer.journal.shared.release(value)


def wrap(tracer: Tracer, value: object) -> Any:
    """`Tracer.wrap`, without the steps that only a replay or a kernel needs."""
    kind: Any = type(value)
    if kind in _PLAIN and not tracer.identities.are_compared:
        return value
    if (
        tracer.journal.rehearsal
        or not _is_ordinary(kind)
        or classify.is_transparent(value)
        or value in tracer.journal.shared
    ):
        return tracer.wrap(value)
    known = tracer.identities.guarded.get(id(value))
    return tracer.identities.add(Guarded(tracer, value, "")) if known is None else known


@functools.lru_cache(maxsize=256)
def _is_ordinary(kind: type) -> bool:
    """Whether a class's instances are always held as Guarded objects."""
    special: tuple[Any, ...] = (
        *_PLAIN,
        *PROXIES,
        type,
        enum.Enum,
        BaseException,
        *classify.OPERATIONS,
        tuple,
        slice,
        bytes,
        complex,
        range,
    )
    return not issubclass(kind, (*special, np.generic, np.dtype, *classify.SINGLETONS))
