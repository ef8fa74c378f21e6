"""Work on numbers alone, which stays out of the kernels. Python does it at once, and again on each replay."""

from __future__ import annotations

import cmath
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fuseops.proxies import classify, trees
from fuseops.proxies.operators import BINARY, COMPARISONS, CONVERSIONS, ROUNDINGS, UNARY, Function
from fuseops.proxies.proxy import Guarded, Lazy, Number
from fuseops.proxies.storage import Source
from fuseops.trace.backend import element
from fuseops.trace.replay import errstate
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer

FUNCTIONS = frozenset(
    {*BINARY.values(), *COMPARISONS.values(), *UNARY.values(), *ROUNDINGS.values(), *CONVERSIONS.values(), pow}
)
"""Pure, on numbers."""
_TYPES = set(np.sctypeDict.values()) - {np.object_, np.datetime64}  # which can be "now"
_CMATH = [value for value in vars(cmath).values() if callable(value) and not isinstance(value, type)]
ON_SEQUENCES = frozenset[Function](
    {np.eye, *_TYPES, *classify.MATH, *_CMATH, normalize_axis_index, normalize_axis_tuple, np.broadcast_shapes}
)
"""Pure on numbers and on sequences of them, as is every NumPy function that has a rule."""

_SYMBOLS: dict[Function, str] = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"}
"""Written inline in a replay. The type of the result follows from the types of the operands."""


def evaluate(tracer: Tracer, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a pure function on data."""
    values, recorder = trees.sample(args), tracer.recorder
    result = function(*values, **trees.sample(kwargs))
    is_constant = not any(type(value) in (Number, Guarded) for value in trees.walk((args, kwargs)))
    if is_constant and all(type(part) is tuple or classify.is_inert(part) for part in trees.walk(result)):
        return result
    if function is operator.eq and all(isinstance(value, float | np.floating) for value in values):
        tracer.identities.guard_nan(*args)
    if type(result) in trees.MUTABLE:  # such as `[0] * n`, which the function may go on to change
        return function(*trees.real(args), **trees.real(kwargs))
    if (
        is_constant and tracer.backend.is_device and type(result) is np.ndarray
    ):  # it crosses once, and not on each replay
        return tracer.constant_array(result).copy("K")
    parts = [emit_source(tracer, arg) for arg in args] + ([f"**{emit_source(tracer, kwargs)}"] if kwargs else [])
    if isinstance(result, np.generic | np.ndarray):
        function = as_here(tracer, function)
    if function in _SYMBOLS and type(result) in classify.NUMBERS:
        source = recorder.read(f" {_SYMBOLS[function]} ".join(parts))
        return Number(tracer, result, source) if source else result
    source = recorder.fresh(function, *parts, role=Role.READ)
    if type(result) is tuple:  # `shape * 1` is `shape` itself, which a replay may build anew
        result = (*result,)
    if tracer.backend.is_device and (moved := tracer.backend.adopt(result)) is not result:
        result, source = moved, recorder.fresh(tracer.backend.adopt, source)
    return tracer.wrap(result, source, fresh=True)


def as_here(tracer: Tracer, function: Function) -> Function:
    """The function, under the `np.errstate` that is in force. A replay enters no `with` block."""
    return function if errstate.current() is tracer.errstate else np.errstate(**np.geterr())(function)


def emit_source(tracer: Tracer, tree: Any, named: Mapping[int, Source] | None = None) -> Source:
    """An expression that builds the tree on a replay. Its arrays must exist by then. `named` has parts, by id."""
    recorder, kind = tracer.recorder, type(tree)
    if recorder.no_replay_reason:
        return ""
    if kind is Number or kind is Guarded:
        return tree.proxy_source
    if kind is Lazy:
        source = tree.proxy_storage.source
        for step in tracer.backend.steps(tree.proxy_views, tree.proxy_layout, tree.proxy_is_scalar):
            source = recorder.read(f"{source}[()]") if step is element else tracer.view_source(step, source)
        return source
    if original := tracer.identities.original(tree):
        return original.source
    if named and id(tree) in named:
        return named[id(tree)]
    if (children := trees.children(tree)) is None:
        if not classify.is_inert(tree):
            recorder.disable_replay(f"it returns a new {kind.__name__}")
        return recorder.constant(tree)
    sources = [emit_source(tracer, child, named) for child in children]
    if kind is dict:
        return f"{{{', '.join(map('{}: {}'.format, sources, sources[len(tree) :]))}}}"
    parts = "".join(f"{source}, " for source in sources)
    if kind is tuple or kind is list:
        return f"({parts})" if kind is tuple else f"[{parts}]"
    return f"{recorder.constant(trees.assemble)}({recorder.constant(kind)}, {parts})"
