"""Whether a call is too small to repay a trace, given that it would need one every time.

Such a call runs as plain NumPy. The answer follows from what the call can see before its first effect, and from nothing
that earlier calls did, so the same call always gives the same bits.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.trace import bytecode, host, kinds, trees
from fuseops.trace.proxies import Number
from fuseops.trace.recorder import Recorder, Source

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

ELEMENTS = 200_000
"""Tracing an arithmetic operation takes about as long as fusing it saves on this many."""
DEPTH, MEMBERS = 3, 32
"""How far into objects and containers large arrays are looked for, and how many members of each are looked at."""

_LOGARITHMS = frozenset({"log", "log2", "log10", "log1p", "xlogy", "xlog1py"})
_EXPONENTIALS = frozenset({"exp", "expit", "sigmoid", "softmax"})
_LEAVES = frozenset({float, bool, str, type(None), types.FunctionType, types.ModuleType, type, np.random.Generator})


def is_small(tracer: Tracer, step: Any = (), is_draw: bool = False) -> bool:
    """The answer, under guards. `step` holds the arguments of the step that rules out a replay.

    Integers may be the sizes of arrays to come. They count as such in a random draw, and anywhere if no array has been
    met and the step is no draw. Code that may need a stable rewrite is never small.
    """
    tracer.any_size = False
    if tracer.budget.largest >= ELEMENTS or tracer.rewrites:
        return False
    recorder, counts = tracer.recorder, not (tracer.budget.largest or is_draw)
    functions = list(filter(kinds.is_users, tracer.scopes.entered))
    seen = [(x.proxy_value, x.proxy_source) for x in tracer.identities.watched.values()]
    seen += list(_named(recorder, functions, [value for value, _ in seen]))
    facts = [bytecode.scan(function.__code__) for function in functions]
    if tracer.stabilize and all(any(each.names & group for each in facts) for group in (_LOGARITHMS, _EXPONENTIALS)):
        return False
    if counts:
        seen += tracer.identities.numbers()
        seen += [(x, recorder.constant(x)) for each in facts for x in each.literals if type(x) is int]
    holders = [(x, source) for x, source in seen if type(x) not in _LEAVES and not inspect.isroutine(x)]
    sizes = [
        (trees.sample(x), host.spell(tracer, x))
        for x in trees.walk(step if is_draw else ())
        if type(x) in (Number, int)
    ]
    is_little = _guarded(recorder, functools.partial(_are_small, counts), holders)
    return is_little and _guarded(recorder, _is_small_shape, sizes)


def _guarded(recorder: Recorder, question: Callable[..., bool], given: list[tuple[Any, Source]]) -> bool:
    """The answer for some values, which a replay must get too."""
    answer = question(*(value for value, _ in given))
    if given:
        recorder.guard(f"{recorder.call(question, *(source for _, source in given))} is {answer}")
    return answer


def _named(recorder: Recorder, functions: list[types.FunctionType], objects: list[Any]) -> Iterator[tuple[Any, Source]]:
    """The globals that some functions name. The helpers and the objects' methods that they name join the functions."""
    classes = [vars(base) for kind in {*map(type, objects)} if kinds.is_users(kind) for base in kind.__mro__]
    for function in functions:  # which grows
        own = bytecode.scan(function.__code__).names
        places = [(scope, name) for scope in (function.__globals__, *classes) for name in sorted(own & scope.keys())]
        found = [
            (scope[key], recorder.read(f"{recorder.constant(scope)}[{recorder.constant(key)}]"))
            for scope, key in places
        ]
        for value, source in found:
            helper = inspect.unwrap(value) if callable(value) else None
            if type(helper) is types.FunctionType and kinds.is_users(helper):
                recorder.guard_identity(source, value)
                functions += [helper] if helper not in functions else []
            elif not callable(value):
                yield value, source


def _is_small_shape(*extents: Any) -> bool:
    return math.prod(int(n) for n in extents if isinstance(n, int | np.integer) and n > 0) < ELEMENTS


def _are_small(counts: bool, *values: Any, depth: int = DEPTH) -> bool:
    """Whether these hold no large array. With `counts`, an integer stands for a square one."""
    for value in values:
        kind = type(value)
        if kind is np.ndarray:
            if value.size >= ELEMENTS:
                return False
        elif kind is int:
            if counts and value * value >= ELEMENTS:
                return False
        elif kind not in _LEAVES and kind not in kinds.NUMBERS and not _holds_little(counts, value, depth):
            return False
    return True


def _holds_little(counts: bool, value: Any, depth: int) -> bool:
    if type(value) in (list, tuple):
        members = value[:MEMBERS]
    elif kinds.is_array_like(value) or hasattr(type(value), "__cuda_array_interface__"):
        return isinstance(value, np.ndarray | np.generic) and value.size < ELEMENTS  # others may be lazy, or on a GPU
    else:
        own = value if type(value) is dict else getattr(value, "__dict__", None)
        members = itertools.islice(own.values(), MEMBERS) if type(own) is dict else ()
    return not depth or _are_small(counts, *members, depth=depth - 1)
