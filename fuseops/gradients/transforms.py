"""What the transforms share: a function that fuses itself, and the two passes of a derivative."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fuseops.fused import AlwaysFused, Fused
from fuseops.gradients import parameters
from fuseops.gradients.parameters import Outline, conjugated
from fuseops.graph.node import Node
from fuseops.passes.dependence import History
from fuseops.passes.differentiate import backward
from fuseops.proxies import structures
from fuseops.proxies.operators import Function
from fuseops.trace.inlining import Inlined, call_any
from fuseops.trace.tracer import Tracer


class Traced(AlwaysFused[..., Any]):
    """A fused function with no plain form to fall back on."""

    __slots__ = ()
    has_plain_form = False


def fused(function: Function) -> Fused[..., Any]:
    return Traced(function, "auto", False, True)


class TraceOnly(Inlined):
    """A callable that can only be traced, and so fuses itself if it is called outside a trace."""

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return fused(self)(*args, **kwargs)


class Transformed(TraceOnly):
    """A function under a transform, which takes the tracer, the function, some options and the call's arguments."""

    def __init__(self, transform: Function, function: Function, *options: object) -> None:
        functools.update_wrapper(self, checked(function), updated=())
        self._transform, self._options = transform, options

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._transform(tracer, proxy.__wrapped__, *self._options, *args, **kwargs)


def checked(function: Function) -> Function:
    """The function itself. Raises unless it is one."""
    if not callable(function):
        raise TypeError(f"a transform takes a function, not {type(function).__name__}")
    return function


def numbers_of(argnums: Any) -> int | tuple[int, ...]:
    """`argnums` as Python's integers, which the caller cannot change."""
    return tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)


def positions_of(argnums: object, count: int) -> list[int]:
    """The arguments that `argnums` names, among so many."""
    numbers = numbers_of(argnums)
    numbers = numbers if isinstance(numbers, tuple) else (numbers,)
    if not all(-count <= number < count for number in numbers):
        raise TypeError(f"argnums is {argnums}, but the call has {count} positional arguments")
    positions = [number % count for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums names an argument twice: {argnums}")
    return positions


@contextlib.contextmanager
def taping(tracer: Tracer, leaves: list[Node]) -> Iterator[None]:
    """Around a forward pass that is differentiated in `leaves`. Unless it fails, the caller ends the tape."""
    tracer.tape.begin(leaves)
    try:
        yield
    except BaseException:
        tracer.tape.end_forward(leaves)
        tracer.tape.end()
        raise
    tracer.tape.end_forward(leaves)


def forward(
    tracer: Tracer, function: Any, args: Sequence[Any], kwargs: Any, positions: Sequence[int]
) -> tuple[Any, Outline]:
    """The function's result on copies of some arguments, and the outline of those. The caller ends the tape."""
    args = list(args)
    for position in positions:
        args[position] = parameters.leaves_of(tracer, args[position], position)
    inputs = Outline(tuple(args[position] for position in positions))
    with taping(tracer, inputs.nodes):
        result = structures.opened(call_any(tracer, function, args, kwargs))
    return result, inputs


def pull(
    tracer: Tracer,
    history: History,
    inputs: Outline,
    outputs: Outline,
    cotangent: object,
    moved: Callable[[Node], Node] = lambda node: node,
) -> Any:
    """The cotangents of a forward pass's arguments. If its graph has been cloned, `moved` gives each node's clone."""
    seeds = [seed and conjugated(seed) for seed in outputs.seeds(tracer, cotangent, "cotangent", "result")]
    pairs = list(zip(map(moved, outputs.nodes), seeds, strict=True))
    nodes = backward(tracer, history, list(map(moved, inputs.nodes)), pairs, tracer.tape.is_nested)
    found = zip(inputs.arrays, nodes, strict=True)
    return inputs.filled(tracer, [leaf.holding(tracer, node and conjugated(node)) for leaf, node in found])
