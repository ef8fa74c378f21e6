"""Whether a call is too small to repay a trace, given that it would need one every time.

Such a call runs as plain NumPy. The answer follows from what the call has seen before its first effect, and from
nothing that earlier calls did, so the same call always gives the same bits.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.proxies import bytecode, classify, trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Lazy, Number
from fuseops.proxies.storage import Known
from fuseops.trace import host
from fuseops.trace.replay import budget
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import overflows

DEPTH, MEMBERS = 3, 16
"""How far into objects and containers arrays are looked for, and how many members of each are looked at."""

_LEAVES = frozenset({bool, str, type(None), types.FunctionType, types.ModuleType, type, np.random.Generator})
_LEAVES |= classify.NUMBERS
_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_namespace__", "__cuda_array_interface__")


def is_small(tracer: Tracer, step: Any = (), draw: Function | None = None) -> bool:
    """The answer, under guards. `step` holds the arguments of the step that rules out a replay, maybe a `draw`.

    The best evidence that there is decides: the work so far and that of the step, or else the arrays within reach, or
    else the integers, which may be the sizes of arrays to come. Code that may need a stable rewrite is never small.
    """
    journal, parts = tracer.journal, list(trees.walk(step))
    tracer.fix_size()
    work = max([tracer.budget.largest_operation, *(x.proxy_layout.size for x in parts if type(x) is Lazy)])
    objects = [x.proxy_known for x in parts if type(x) is Guarded and x.proxy_parts is None]
    if work >= budget.PLAIN_ELEMENTS or tracer.rewrites or any(_is_foreign(x.value) for x in objects):
        return False
    if (tables := [x for x in objects if _is_pandas(x.value)]) and not journal.ask(_arrays_within, *tables):
        return False
    functions = list(filter(classify.is_users, tracer.code.entered))
    holders = [x.proxy_known for x in tracer.identities.guarded.values()]
    holders += list(_named(tracer, functions, [value for value, _ in holders], with_data=not work))
    if tracer.options.stabilize and overflows.may_be_rewritten([function.__code__ for function in functions]):
        return False
    shape = trees.walk(_shape_of(draw, *step)) if draw else ()
    sizes = [Known(trees.sample(x), host.emit_source(tracer, x)) for x in shape if type(x) in (Number, int)]
    if not journal.ask(_is_small_shape, *sizes):
        return False
    if work or any(isinstance(size, int | np.integer) for size, _ in sizes):
        return True
    if tracer.budget.largest >= budget.PLAIN_ELEMENTS:
        return False
    holders = [x for x in holders if type(x.value) not in _LEAVES and not inspect.isroutine(x.value)]
    if (found := journal.ask(_arrays_within, *holders)) is not None or tracer.budget.largest or draw:
        return found is not False
    literals = (x for function in functions for x in bytecode.scan(function.__code__).literals if type(x) is int)
    counts = [*holders, *tracer.identities.numbers(), *map(journal.constant, literals)]
    return bool(journal.ask(_has_small_counts, *counts))


def functions_within_reach(tracer: Tracer) -> list[types.FunctionType]:
    """The user's functions that the trace has entered or holds, and the helpers and methods that those name."""
    objects = [x.proxy_value for x in tracer.identities.guarded.values() if x.proxy_parts is None]
    held = [each for each in objects if type(each) is types.FunctionType]
    functions = list(filter(classify.is_users, dict.fromkeys([*tracer.code.entered, *held])))
    list(_named(tracer, functions, objects, with_data=False))
    return functions


def _named(tracer: Tracer, functions: list[types.FunctionType], objects: list[Any], with_data: bool) -> Iterator[Known]:
    """The globals with data that some functions name. The helpers and methods that they name join the functions."""
    classes = [vars(base) for kind in {*map(type, objects)} if classify.is_users(kind) for base in kind.__mro__]
    for function in functions:  # which grows
        names = bytecode.scan(function.__code__).names
        scopes = (function.__globals__, *classes)
        for scope, name in [(each, name) for each in scopes for name in sorted(names & each.keys())]:
            helper = inspect.unwrap(value) if callable(value := scope[name]) else None
            if type(helper) is types.FunctionType and classify.is_users(helper):
                tracer.recorder.guard_identity(tracer.journal.item(tracer.journal.constant(scope), name).source, value)
                functions += [helper] if helper not in functions else []
            elif with_data and not callable(value):
                yield tracer.journal.item(tracer.journal.constant(scope), name)


def _shape_of(draw: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The arguments that give the shape of a random draw."""
    with faults.suppress(TypeError, ValueError):  # they are wrong, or it has no signature
        given = inspect.signature(draw).bind(*args, **kwargs).arguments
        return given.get("size", given.get("args", given.get("x")))  # `rand` and `permutation` have no size
    return args


def _is_small_shape(*extents: object) -> bool:
    return math.prod(int(n) for n in extents if isinstance(n, int | np.integer) and n > 0) < budget.PLAIN_ELEMENTS


def _is_foreign(value: object) -> bool:
    """Whether this is an array of another library, which may be lazy or on a GPU."""
    kind: type = type(value)
    return _is_array_class(kind) and not (issubclass(kind, np.ndarray | np.generic) or _is_pandas(value))


@functools.lru_cache(maxsize=256)
def _is_array_class(kind: type) -> bool:
    return any(getattr(kind, name, None) for name in _PROTOCOLS)  # a polynomial opts out, with None


def _is_pandas(value: object) -> bool:
    kind: type = type(value)
    return _is_array_class(kind) and classify.package_of(kind) == "pandas" and classify.is_array_like(value)


def _members(value: Any) -> Any:
    if type(value) in (list, tuple):
        return value[:MEMBERS]
    own = value if type(value) is dict else getattr(value, "__dict__", None)
    return itertools.islice(own.values(), MEMBERS) if type(own) is dict else ()


def _arrays_within(*values: object) -> bool | None:
    """Whether the arrays among these and their nearest members that have any are small, or None if there are none."""
    level: Sequence[Any] = values
    for _ in range(DEPTH + 1):  # a replay runs this, and plain loops take half the time of comprehensions
        largest, has_foreign, holders = -1, False, []
        for x in level:
            if (kind := type(x)) in _LEAVES:
                continue
            if kind is list or kind is tuple or kind is dict:
                holders.append(x)
            elif isinstance(x, np.ndarray) or _is_pandas(x):
                largest = max(largest, x.size)
            else:
                has_foreign = has_foreign or _is_foreign(x)
                holders.append(x)
        if largest >= 0 or has_foreign:
            return 0 <= largest < budget.PLAIN_ELEMENTS
        level = []
        for x in holders:
            level += _members(x)
    return None


def _has_small_counts(*values: object) -> bool:
    """Whether no integer among these and their members could be the side of a large square array."""
    return not any(
        type(x) is int and x * x >= budget.PLAIN_ELEMENTS for value in values for x in (value, *_members(value))
    )
