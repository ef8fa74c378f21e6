"""How our own callables, such as a fused function or `grad`, join a trace."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fuseops.proxies.operators import Function
from fuseops.trace.tracer import Tracer

Decorated = TypeVar("Decorated", bound=Function)


class Inlined:
    """A callable that says how a trace goes on inside it."""

    __slots__ = ()

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Do the call. What is read from `proxy`, which stands for `self`, is guarded."""
        raise NotImplementedError


INLINED: dict[Function, Function] = {}
"""What a trace calls in place of each function that `inlined_as` decorates."""


def inlined_as(traced: Function) -> Callable[[Decorated], Decorated]:
    """In a trace, the decorated function is replaced by `traced`, which takes the tracer and its arguments."""

    def register(function: Decorated) -> Decorated:
        INLINED[function] = traced
        return function

    return register


def call_any(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
    """Call a function that the traced code passed. One that the code made itself is traced already."""
    is_local = type(function) in (types.FunctionType, functools.partial)
    return function(*args, **kwargs or {}) if is_local else tracer.call(function, tuple(args), kwargs)
