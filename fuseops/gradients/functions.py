"""Reverse mode: `grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops.builder.arguments import settled
from fuseops.fused import Fused
from fuseops.gradients import parameters, transforms
from fuseops.gradients.parameters import Outline, conjugated
from fuseops.gradients.transforms import TraceOnly, Transformed, fused
from fuseops.graph.node import Input, Node
from fuseops.graph.traversal import with_rule_operands
from fuseops.passes.dependence import sources
from fuseops.passes.differentiate import backward
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.storage import Known
from fuseops.trace import migration
from fuseops.trace.inlining import inlined_as
from fuseops.trace.tracer import Tracer

_Traced = transforms.Traced
"""Stored pickles name this and `_Gradient`."""


class _Pullback(TraceOnly):
    """Takes a cotangent in the form of the result, and gives one for each argument."""

    def __init__(self, tracer: Tracer, inputs: Outline, result: object) -> None:
        self._backend, self._history, self._bindings = tracer.backend, tracer.tape.history, tracer.pending.bindings
        self._inputs, self._outputs = inputs, Outline(result)
        self._kept: dict[Node, Known] = {}

    def traced(self, tracer: Tracer, proxy: object, /, *args: object, **kwargs: object) -> Any:
        tracer.disable_replay("it calls the pullback of an earlier call")
        migration.move(tracer, self._backend)
        for node, real in self._kept.items():
            tracer.pending.bindings[node] = real
        return self.pull(tracer, *args, **kwargs)

    def pull(self, tracer: Tracer, cotangent: object) -> Any:
        inputs, outputs = self._inputs, self._outputs
        seeds = [seed and conjugated(seed) for seed in outputs.seeds(tracer, cotangent, "cotangent", "result")]
        found = backward(tracer, self._history, inputs.nodes, list(zip(outputs.nodes, seeds, strict=True)))
        pairs = zip(inputs.arrays, found, strict=True)
        return inputs.filled(tracer, [leaf.holding(tracer, node and conjugated(node)) for leaf, node in pairs])

    def detach(self) -> None:
        """Keep the arrays that the forward pass read as they are now, for a backward pass after the trace."""
        seen, stack = set(), list(self._outputs.nodes)
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                stack += [*with_rule_operands(node), *sources(node, self._history)]
        for node in seen:
            if real := self._bindings.get(node):
                self._kept[node] = Known(self._backend.copy(real.value) if type(node.kind) is Input else real.value, "")
                self._bindings[node] = self._kept[node]  # which lets go of the caller's array


def _differentiate(
    tracer: Tracer, function: object, argnums: object, with_value: bool, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    result, inputs = transforms.forward(tracer, function, args, kwargs, transforms.positions_of(argnums, len(args)))
    try:
        if has_aux and (type(result) not in (tuple, list) or len(result) != 2):
            given = parameters.describe(result)
            raise TypeError(f"with has_aux, the function must return a pair of a float and anything else, not {given}")
        value = result[0] if has_aux else result
        sample = trees.specimen(value)
        if not isinstance(sample, float | np.generic | np.ndarray) or np.ndim(sample) or not parameters.is_real(sample):
            raise TypeError(f"a gradient needs a result that is one real float, not {parameters.describe(value)}")
        gradients = _Pullback(tracer, inputs, value).pull(tracer, True)  # a 1 that is compiled in, in any dtype
    finally:
        tracer.tape.end()
    gradients = gradients if isinstance(argnums, Sequence) else gradients[0]
    if with_value:
        return tuple(result) if has_aux else value, gradients
    return (gradients, result[1]) if has_aux else gradients


class _Gradient(Transformed):
    """What `grad` and `value_and_grad` fuse."""

    _has_aux = False

    def __init__(self, function: Function, argnums: int | Sequence[int], with_value: bool, has_aux: bool) -> None:
        super().__init__(_differentiate, function, transforms.numbers_of(argnums), with_value)
        self._has_aux = bool(has_aux)

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        argnums, with_value = self._options
        return _differentiate(tracer, proxy.__wrapped__, argnums, bool(with_value), self._has_aux, *args, **kwargs)


def _traced_gradient(with_value: bool, tracer: Tracer, f: object, argnums: object = 0, has_aux: object = False) -> Any:
    return functools.partial(_differentiate, tracer, f, settled(tracer, argnums), with_value, bool(has_aux))


@inlined_as(functools.partial(_traced_gradient, False))
def grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Fused[..., Any]:
    """A fused function that gives the gradient of `f`, whose result is one float, in one argument or in several.

    An argument is a float, an array of floats, or a tuple, list, dict or dataclass of those. Its gradient has the same
    form. With `has_aux`, `f` returns `value, aux`, and the function gives `gradient, aux`.
    """
    return fused(_Gradient(f, argnums, False, has_aux))


@inlined_as(functools.partial(_traced_gradient, True))
def value_and_grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Fused[..., Any]:
    """Like `grad`, but the function gives the pair of `f`'s whole result and the gradient."""
    return fused(_Gradient(f, argnums, True, has_aux))


class _Forward(TraceOnly):
    """Runs a function, and keeps its graph."""

    pullback: _Pullback

    def traced(self, tracer: Tracer, proxy: object, /, *args: object, **kwargs: object) -> Any:
        tracer.disable_replay("it keeps its graph for a pullback")
        result, inputs = transforms.forward(tracer, args[0], args[1:], {}, range(len(args) - 1))
        self.pullback = _Pullback(tracer, inputs, result)
        return result


def _traced_vjp(tracer: Tracer, f: object, /, *args: object) -> tuple[Any, Function]:
    """`vjp` inside a trace. The tape stays on, since the pullback may be called at any time."""
    result, inputs = transforms.forward(tracer, f, args, {}, range(len(args)))
    pullback = _Pullback(tracer, inputs, result)

    def pull(cotangent: object) -> Any:  # a search for the user's state does not enter a function of ours
        return pullback.pull(tracer, cotangent)

    return result, functools.partial(pull)


@inlined_as(_traced_vjp)
def vjp(f: Function, /, *args: object) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`f(*args)`, and a function that takes a cotangent of that result and gives one for each argument."""
    forward = _Forward()
    result = forward(f, *args)
    forward.pullback.detach()
    return result, forward.pullback
