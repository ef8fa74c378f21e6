"""Planned calls that give something new each time: draws from random generators, and readings of a clock."""

from __future__ import annotations

import functools
import inspect
import random
import time
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.builder import arguments
from fuseops.graph.layout import Layout, Shape, broadcast_shapes
from fuseops.graph.sizes.extent import is_symbolic, pinned, present
from fuseops.proxies import classify, data, trees
from fuseops.proxies.proxy import Guarded, Lazy, Number, Selected
from fuseops.trace import flushing, host
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary, steps

CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time, time.time_ns, time.perf_counter_ns)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_OF_PYTHON = ("expovariate", "gauss", "normalvariate", "randint", "random", "randrange", "seed", "uniform")
_OTHERS = ("bytes", "get_state", "permuted", "random_integers", "set_state", "spawn")
"""The public methods of NumPy's that do something other than draw numbers or seed."""
_NOT_ELEMENTWISE = ("choice", "dirichlet", "multinomial", "multivariate_", "permutation")
"""How the names begin of the draws whose shape is not just their `size`, or that of their parameters."""
_SHAPING = ("size", "args", "x", "axis")
"""The parameters whose values decide the result's shape. `rand` takes `args`, and `permutation` takes `x`."""


def is_draw(function: Any) -> bool:
    """Whether this is a method of a generator that draws numbers from it."""
    if type(function) not in (types.MethodType, types.BuiltinMethodType) or type(function.__self__) not in _GENERATORS:
        return False
    name = function.__name__
    is_known = name in _OF_PYTHON if type(function.__self__) is random.Random else name not in _OTHERS
    return is_known and not name.startswith("_") and function == getattr(function.__self__, name, None)


def seeding_method(tracer: Tracer, callee: Guarded) -> Guarded | None:
    """The method that `np.random.seed` calls, unless the user has given NumPy another bit generator."""
    journal = tracer.journal
    tracer.recorder.guard_identity(callee.proxy_source, callee.proxy_value)
    generator = journal.constant(np.random.mtrand._rand)
    bits = journal.attribute(generator, "_bit_generator")
    tracer.recorder.guard_type(bits.source, bits.value)
    return tracer.wrap(*journal.attribute(generator, "seed")) if type(bits.value) is np.random.MT19937 else None


def call(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a draw, and have a replay make it too. It gives NotImplemented for one that has to be a break."""
    method = callee.proxy_value
    name, parts = method.__name__, list(trees.walk((args, kwargs)))
    lazies = [part for part in parts if type(part) in (Lazy, Selected)]
    if tracer.on_gpu or tracer.step or tracer.foreign.visited or (lazies and tracer.tape) or "out" in kwargs:
        return NotImplemented
    is_numpys = type(method.__self__) is not random.Random  # whose methods check their arguments before they draw
    if not is_numpys and not all(type(trees.sample(each)) in (int, float) for each in (*args, *kwargs.values())):
        return NotImplemented
    bound = _bind(method, args, kwargs)
    if bound is None or "out" in bound or not all(map(_is_operand, parts)):
        return NotImplemented
    if any(type(x) is Lazy and x.proxy_is_scalar for x in trees.walk([bound.get(each) for each in _SHAPING])):
        return NotImplemented
    if any(type(x) is Lazy for x in trees.walk(bound.get("size"))) or (
        name == "shuffle" and type(bound["x"]) is not Lazy
    ):
        return NotImplemented

    for selected in [each for each in lazies if type(each) is Selected]:
        tracer.pick(selected)
    shape = _symbolic_shape(tracer, name, bound)
    args, kwargs = trees.substitute((args, kwargs), lambda x: data.pin(x) if type(x) is Guarded else x)
    generator = _generator(tracer, callee)
    changed = [generator, bound["x"]] if name == "shuffle" else [generator]
    tracer.note_step(f"{type(method.__self__).__name__}.{name}")
    flushing.shed(tracer)
    steps.prepare(tracer, (args, kwargs), changed, is_atomic=True)
    line, draw = _forms(tracer, generator, name, args, kwargs)
    result = steps.take(tracer, line, draw, changed, is_atomic=is_numpys)
    is_fresh = not any(np.may_share_memory(result.value, each.proxy_storage.array) for each in lazies)
    if type(result.value) is not np.ndarray or tracer.phase.is_eager:
        return steps.held(tracer, result, is_fresh)
    layout = tracer.backend.describe(result.value)[1]
    if is_symbolic(shape) and present(symbolic := Layout.dense(shape, result.value.itemsize)) == layout:
        layout = symbolic
    else:
        pinned(shape)
    tracer.budget.spend(layout.size)
    tracer.fix_size()
    # Its layout follows from what has been checked already, so a replay does not check it.
    storage = tracer.pending.add(tracer.backend, result, layout, is_fresh, is_replayed=False)
    return tracer.wrap(storage.array, result.source, is_fresh)


def _symbolic_shape(tracer: Tracer, name: str, bound: dict[str, Any]) -> Shape:
    """The shape of a draw that gives a number for each element, with its symbols. Any other draw's are pinned."""
    size, others = bound.get("size", bound.get("args")), [bound.get(each) for each in ("x", "axis")]
    trees.substitute(others, lambda x: x if type(x) is Lazy else data.pin(x))
    shapes = [part.proxy_layout.shape for part in trees.walk(bound) if type(part) is Lazy]
    if name.startswith(_NOT_ELEMENTWISE) and (name != "choice" or max(map(len, shapes), default=0) > 1):
        pinned(shapes)
    if size is not None and (type(size) is not tuple or size):
        size = arguments.extents(tracer, size)
        extents: Any = size if isinstance(size, tuple | list) else [size]
        if all(isinstance(extent, int | np.integer) for extent in extents):
            return tuple([int(extent) if isinstance(extent, np.integer) else extent for extent in extents])
    elif not any(type(part) in (list, tuple, Guarded) for part in bound.values()):
        with faults.suppress(ValueError):
            return broadcast_shapes(*shapes)
    pinned(shapes)
    return ()


def read_clock(tracer: Tracer, callee: Guarded) -> Any:
    """Read one of CLOCKS, once the work so far is done. Reading it again changes nothing, so it is no effect."""
    clock = callee.proxy_value
    tracer.recorder.guard_identity(callee.proxy_source, clock)
    tracer.note_step(f"time.{clock.__name__}")
    tracer.flush()
    return steps.held(tracer, steps.take(tracer, f"{callee.proxy_source}()", clock, ()), False)


def _forms(
    tracer: Tracer, generator: Guarded, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[str, Callable[[], Any]]:
    """The expression by which a replay makes a draw, and the call by which the trace does."""
    recorder, method = tracer.recorder, getattr(generator.proxy_value, name)
    named = dict(_bind(method, args, kwargs) or {})
    size, faster = named.pop("size", None), None
    if size is not None and type(generator.proxy_value) is np.random.Generator:
        faster = tracer.backend.faster_draw(name, {key: type(trees.sample(each)) for key, each in named.items()})
    function, source = method, recorder.member(generator.proxy_source, name)
    if faster:
        function, source, args, kwargs = faster, recorder.constant(faster), (generator, size), named
    given = [host.emit_source(tracer, arg) for arg in args]
    given += [f"{each}={host.emit_source(tracer, kwargs[each])}" for each in _parameters(method) if each in kwargs]
    draw = functools.partial(boundary.from_user_line(), function, *boundary.real_arguments(tracer, (args, kwargs)))
    return f"{source}({', '.join(given)})", draw


def _generator(tracer: Tracer, callee: Guarded) -> Guarded:
    """The generator that a method is bound to, under a guard that it is still that method."""
    recorder, method = tracer.recorder, callee.proxy_value
    owner = tracer.identities.guarded.get(id(method.__self__))
    if owner is None or recorder.known(recorder.member(owner.proxy_source, method.__name__)) != callee.proxy_source:
        owner = tracer.wrap(*tracer.journal.attribute(callee.proxy_known, "__self__"))
        recorder.guard(f"{callee.proxy_source} == {recorder.member(owner.proxy_source, method.__name__)}")
    return owner


def _is_operand(part: Any) -> bool:
    """Whether a part of the arguments holds only numbers, so that the type of the result follows from types."""
    if type(part) in (Lazy, Selected):
        return part.dtype.kind in "biuf"
    if type(part) is Guarded:
        return part.proxy_parts is None and all(map(_is_number_or_sequence, trees.walk(part.proxy_value)))
    return type(part) is Number or type(part) in (tuple, list, dict) or classify.is_inert(part)


def _is_number_or_sequence(value: object) -> bool:
    return type(value) in classify.NUMBERS or type(value) in (list, tuple)


def _bind(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments by name, or None if they are wrong or would draw something other than numbers."""
    names = _parameters(method)
    if not kwargs.keys() <= set(names):
        return None
    if names != ("args",) and (len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)])):
        return None
    bound = {"args": args} if names == ("args",) else dict(zip(names, args, strict=False)) | kwargs
    population = trees.specimen(bound.get("a", bound.get("x", 0)))
    is_numeric = all(_is_number_or_sequence(x) or type(x) is np.ndarray for x in trees.walk(population))
    return bound if is_numeric else None


def _parameters(method: Any) -> tuple[str, ...]:
    kind: Any = type(method.__self__)
    return _parameters_of(kind, method.__name__)


@functools.cache
def _parameters_of(kind: type, name: str) -> tuple[str, ...]:
    return tuple(inspect.signature(getattr(kind, name)).parameters)[1:]
