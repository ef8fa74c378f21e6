"""`grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops.builder.arguments import settled
from fuseops.fused import AlwaysFused, Fused
from fuseops.gradients import parameters
from fuseops.graph.node import Input, Node
from fuseops.passes.dependence import sources
from fuseops.passes.differentiate import backward
from fuseops.proxies import structures, trees
from fuseops.proxies.operators import Function
from fuseops.proxies.storage import Known
from fuseops.trace import migration
from fuseops.trace.inlining import Inlined, call_any, inlined_as
from fuseops.trace.tracer import Tracer


class _Traced(AlwaysFused[..., Any]):
    """A fused function with no plain form to fall back on."""

    __slots__ = ()
    has_plain_form = False


def _fused(function: Function) -> Fused[..., Any]:
    return _Traced(function, "auto", False, True)


class _TraceOnly(Inlined):
    """A callable that can only be traced, and so fuses itself if it is called outside a trace."""

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return _fused(self)(*args, **kwargs)


def _forward(
    tracer: Tracer, function: Any, args: Sequence[Any], kwargs: Any, positions: Sequence[int]
) -> tuple[Any, _Pullback]:
    """The function's result on copies of some arguments, and its pullback. The caller ends the tape."""
    args = list(args)
    for position in positions:
        args[position] = parameters.leaves_of(tracer, args[position], position)
    wanted = tuple(args[position] for position in positions)
    leaves, inputs = parameters.nodes_of(wanted), parameters.outline(wanted)
    tracer.tape.begin(leaves)
    try:
        result = structures.opened(call_any(tracer, function, args, kwargs))
    except BaseException:
        tracer.tape.end_forward(leaves)
        tracer.tape.end()
        raise
    tracer.tape.end_forward(leaves)
    return result, _Pullback(tracer, leaves, inputs, result)


class _Pullback(_TraceOnly):
    """Takes a cotangent in the form of the result, and gives one for each argument."""

    def __init__(self, tracer: Tracer, leaves: list[Node], inputs: object, result: object) -> None:
        self._backend, self._history, self._bindings = tracer.backend, tracer.tape.history, tracer.pending.bindings
        self._leaves, self._inputs = leaves, inputs
        self._kept: dict[Node, Known] = {}
        self._outputs, self._outline = parameters.nodes_of(result), parameters.outline(result)

    def traced(self, tracer: Tracer, proxy: object, /, *args: object, **kwargs: object) -> Any:
        tracer.disable_replay("it calls the pullback of an earlier call")
        migration.move(tracer, self._backend)
        for node, real in self._kept.items():
            tracer.pending.bindings[node] = real
        return self.pull(tracer, *args, **kwargs)

    def pull(self, tracer: Tracer, cotangent: object) -> Any:
        seeds = parameters.cotangents(tracer, self._outline, structures.opened(cotangent))
        found = backward(tracer, self._history, self._leaves, list(zip(self._outputs, seeds, strict=True)))
        return parameters.filled(tracer, self._inputs, found)

    def detach(self) -> None:
        """Keep the arrays that the forward pass read as they are now, for a backward pass after the trace."""
        seen, stack = set(), list(self._outputs)
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                stack += [*node.args, *sources(node, self._history)]
        for node in seen:
            if real := self._bindings.get(node):
                self._kept[node] = Known(self._backend.copy(real.value) if type(node.kind) is Input else real.value, "")
                self._bindings[node] = self._kept[node]  # which lets go of the caller's array


def _differentiate(
    tracer: Tracer, function: object, argnums: object, with_value: bool, /, *args: object, **kwargs: object
) -> Any:
    numbers = _numbers(argnums)
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise TypeError(f"argnums is {argnums}, but the call has {len(args)} positional arguments")
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums names an argument twice: {argnums}")
    value, pullback = _forward(tracer, function, args, kwargs, positions)
    try:
        sample = trees.specimen(value)
        if not isinstance(sample, float | np.generic | np.ndarray) or np.ndim(sample) or not parameters.is_real(sample):
            raise TypeError(f"a gradient needs a result that is one real float, not {parameters.describe(sample)}")
        gradients = pullback.pull(tracer, True)  # a 1 that is compiled in, in any dtype
    finally:
        tracer.tape.end()
    gradients = gradients if isinstance(argnums, Sequence) else gradients[0]
    return (value, gradients) if with_value else gradients


def _numbers(argnums: Any) -> list[int]:
    return list(map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums]))


class _Gradient(_TraceOnly):
    """What `grad` and `value_and_grad` fuse."""

    def __init__(self, function: Function, argnums: int | Sequence[int], with_value: bool) -> None:
        if not callable(function):
            raise TypeError(f"a gradient is taken of a function, not of {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        numbers = tuple(_numbers(argnums))
        self._options = numbers if isinstance(argnums, Sequence) else numbers[0], with_value

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _differentiate(tracer, proxy.__wrapped__, *self._options, *args, **kwargs)


def _traced_gradient(with_value: bool, tracer: Tracer, f: object, argnums: object = 0) -> Function:
    return functools.partial(_differentiate, tracer, f, settled(tracer, argnums), with_value)


@inlined_as(functools.partial(_traced_gradient, False))
def grad(f: Function, argnums: int | Sequence[int] = 0) -> Fused[..., Any]:
    """A fused function that gives the gradient of `f`, whose result is one float, in one argument or in several.

    An argument is a float, an array of floats, or a tuple, list or dict of those. Its gradient has the same form.
    """
    return _fused(_Gradient(f, argnums, with_value=False))


@inlined_as(functools.partial(_traced_gradient, True))
def value_and_grad(f: Function, argnums: int | Sequence[int] = 0) -> Fused[..., Any]:
    """Like `grad`, but the function gives the pair of `f`'s result and the gradient."""
    return _fused(_Gradient(f, argnums, with_value=True))


class _Forward(_TraceOnly):
    """Runs a function, and keeps its graph."""

    pullback: _Pullback

    def traced(self, tracer: Tracer, proxy: object, /, *args: object, **kwargs: object) -> Any:
        tracer.disable_replay("it keeps its graph for a pullback")
        result, self.pullback = _forward(tracer, args[0], args[1:], {}, range(len(args) - 1))
        return result


def _traced_vjp(tracer: Tracer, f: object, /, *args: object) -> tuple[Any, Function]:
    """`vjp` inside a trace. The tape stays on, since the pullback may be called at any time."""
    result, pullback = _forward(tracer, f, args, {}, range(len(args)))
    return result, functools.partial(pullback.pull, tracer)


@inlined_as(_traced_vjp)
def vjp(f: Function, /, *args: object) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)`, and a function that takes a cotangent of that result and gives one for each argument."""
    forward = _Forward()
    result = forward(f, *args)
    forward.pullback.detach()
    return result, forward.pullback
