"""Traces elementwise steps on Dask arrays of the same chunks, so that a replay adds one layer for each result.

Dask takes longer to add a layer than a small array's arithmetic does. At any other step the trace starts again as the
plain function, whose graph `layers.py` fuses.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from dataclasses import dataclass, field
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from fuseops.builder.arguments import settled
from fuseops.interop.dask.layers import Layers, has_rule
from fuseops.interop.dask.tasks import ChunkCall, FusedTask, Options, Recipe
from fuseops.proxies import classify, trees
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import BINARY, COMPARISONS, IN_PLACE, UNARY, Function
from fuseops.proxies.proxy import Guarded, Number
from fuseops.proxies.storage import Source
from fuseops.trace import host
from fuseops.trace.tracer import Tracer

_OPERATORS = {*(BINARY | COMPARISONS | UNARY).values()} - {operator.matmul, divmod, operator.pos}
_NOT_IN_PLACE = {id(function): BINARY[name] for name, function in IN_PLACE.items()}
"""A Dask array has no `+=` of its own."""
_REDUCTIONS = {name: getattr(np, name) for name in ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all")}


@dataclass(eq=False)
class PendingMap:
    """The parts of a Dask array that is still to come: an elementwise function of others and of numbers."""

    function: Function
    operands: tuple[Any, ...]
    meta: Any
    """An array of its dtype, with no elements."""
    like: Guarded
    """A real Dask array with its chunks."""
    options: Options
    time: int = field(default_factory=itertools.count().__next__)
    is_in_a_task: bool = False
    kind = da.Array

    def chain(self) -> list[PendingMap]:
        """This map and those that lead to it, in the program's order."""
        found, unvisited = {self}, [self]
        while unvisited:
            earlier = {x.proxy_parts for x in unvisited.pop().operands if _is_pending(x)} - found
            found |= earlier
            unvisited += earlier
        return sorted(found, key=lambda each: each.time)

    def assemble(self, tracer: Tracer) -> tuple[Any, Source]:
        for each in (chain := self.chain()):
            if each.is_in_a_task:  # two results share it, and `layers.py` computes it once
                tracer.leave_to_dask()
            each.is_in_a_task = True
        recipe, inputs = _recipe(chain)
        return _replayed(tracer, functools.partial(_layer, FusedTask(recipe, self.options)), *inputs)


@dataclass(eq=False)
class PendingReduction:
    """The same for a reduction of such an array."""

    reduce: Function
    operand: Guarded
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    options: Options
    kind = da.Array

    def assemble(self, tracer: Tracer) -> tuple[Any, Source]:
        inputs = _recipe(self.operand.proxy_parts.chain())[1] if _is_pending(self.operand) else [self.operand]
        build = functools.partial(_reduced, self.reduce, self.options)
        return _replayed(tracer, build, [*filter(_is_array, inputs)], self.operand, *self.arguments)


def _replayed(tracer: Tracer, build: Function, *args: Any) -> tuple[Any, Source]:
    sources = [host.emit_source(tracer, each) for each in args]
    return build(*trees.sample(args)), tracer.recorder.fresh(build, *sources)


def _recipe(chain: list[PendingMap]) -> tuple[Recipe, list[Any]]:
    """A chain's calls, and what they read: numbers, and the Dask arrays that are real by now."""
    keys = {each: [_key(each, number) for number in range(len(each.operands))] for each in chain}
    inputs = {key: x for each in chain for key, x in zip(keys[each], each.operands, strict=True) if not _is_pending(x)}
    places = {key: place for place, key in enumerate([*inputs, *chain])}
    calls = tuple(ChunkCall(each.function, tuple(places[key] for key in keys[each]), {}) for each in chain)
    return Recipe(tokenize(calls), calls), list(inputs.values())


def _key(reader: PendingMap, number: int) -> object:
    """Each number is an input of its own, so that the recipe does not depend on which are equal."""
    x = reader.operands[number]
    return (x.proxy_parts or id(x)) if _is_array(x) else (reader, number)


def _layer(task: FusedTask, *inputs: Any) -> Any:
    """The recipe runs on empty arrays first, which gives the dtype and raises for a number that is out of range."""
    with np.errstate(all="ignore"):
        meta = task.recipe(*(x._meta if type(x) is da.Array else x for x in inputs))
    token = tokenize(task.recipe.token, [x.name if type(x) is da.Array else f"{type(x)}{x}" for x in inputs])
    axes = tuple(range(meta.ndim))
    pairs = (each for x in inputs for each in (x, axes if type(x) is da.Array else None))
    return da.blockwise(task, axes, *pairs, name=f"fused-{token}", meta=meta, align_arrays=False)


def _reduced(reduce: Function, options: Options, given: list[Any], x: Any, args: Any, kwargs: Any) -> Any:
    result = reduce(x, *args, **kwargs)
    return Layers([result], given, options).rebuilt().get(id(result), result)


def _is_pending(x: object) -> bool:
    return type(x) is Guarded and x.proxy_parts is not None


def _is_array(x: Any) -> bool:
    return type(x) is Guarded and (x.proxy_parts.kind if _is_pending(x) else type(x.proxy_value)) is da.Array


def _meta(x: Guarded) -> Any:
    return x.proxy_parts.meta if _is_pending(x) else x.proxy_value._meta


def _fits(meta: Any, x: Any, like: Any) -> bool:
    """Whether an array's chunks are ndarrays like `meta`, and of the same known sizes as another's."""
    is_plain = type(x._meta) is np.ndarray and (x.dtype, x._meta.shape) == (meta.dtype, (0,) * max(meta.ndim, 1))
    return is_plain and x.chunks == like.chunks and x.size > 0


def _is_elementwise(function: Any, args: tuple[Any, ...]) -> bool:
    if type(function) is np.ufunc:
        return has_rule(function) and (function.nin, function.nout, function.signature) == (len(args), 1, None)
    if function is np.where:
        return len(args) == 3 and _is_array(args[0])
    return inspect.isbuiltin(function) and function in _OPERATORS


def _map(options: Options, tracer: Tracer, function: Function, args: tuple[Any, ...]) -> Any:
    arrays = [*filter(_is_array, args)]
    are_operands = all(_is_array(x) or type(x) in (Number, bool, *classify.NUMBERS) for x in args)
    if not are_operands or any(type(x.proxy_parts) is PendingReduction for x in arrays):
        return NotImplemented
    likes, journal = [x.proxy_parts.like if _is_pending(x) else x for x in arrays], tracer.journal
    for x in {id(x): x for x in likes}.values():
        if not journal.ask(_fits, journal.constant(_meta(x)), x.proxy_known, likes[0].proxy_known):
            return NotImplemented
    with np.errstate(all="ignore"):
        meta = function(*(_meta(x) if _is_array(x) else trees.sample(x) for x in args))
    return Guarded.to_come(tracer, PendingMap(function, args, meta, likes[0], options))


def _reduction(options: Options, tracer: Tracer, reduce: Function, x: Guarded, /, *args: Any, **kwargs: Any) -> Any:
    """Dask checks the arguments when the result is assembled, so the axes are checked now."""
    is_known = len(args) < 2 and kwargs.keys() <= {"axis", "keepdims"} and is_data((args, kwargs))
    if tracer.phase.is_restartable and type(operand := x.proxy_parts) is PendingMap and is_known:
        args, kwargs = settled(tracer, (args, kwargs))
        np.sum(operand.meta, *args, **kwargs)
        return Guarded.to_come(tracer, PendingReduction(reduce, x, (args, kwargs), options))
    tracer.leave_to_dask()
    return tracer.call(reduce, (x, *args), kwargs)


def call(options: Options, tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do a call that takes Dask arrays, or go on into the user's function, or else start again."""
    if not any(map(_is_array, trees.walk((function, args, kwargs)))):
        return NotImplemented
    is_outside = type(function) is Guarded and not _is_pending(function)
    target = function.proxy_value if is_outside else function
    if is_outside and callable(target) and classify.is_users(inspect.unwrap(target)):
        return NotImplemented
    if function is getattr and _is_array(args[0]) and args[1] in _REDUCTIONS:
        return functools.partial(_reduction, options, tracer, _REDUCTIONS[args[1]], args[0])
    if is_outside and classify.receiver_of(target) is None:  # each read of a method makes a new object
        tracer.recorder.guard_callee(function.proxy_source, target)
    if any(target is each for each in _REDUCTIONS.values()) and args and _is_array(args[0]):
        return _reduction(options, tracer, target, *args, **kwargs)
    target = _NOT_IN_PLACE.get(id(target), target)
    result = _map(options, tracer, target, args) if not kwargs and _is_elementwise(target, args) else NotImplemented
    if result is NotImplemented:
        tracer.leave_to_dask()
    return result
