"""Forward mode and whole matrices of derivatives: `jvp`, `jacobian` and `hessian`.

The backward pass is linear in its cotangents. Its own backward pass in those is therefore the forward-mode derivative,
so both modes come from one table. A Jacobian is one of the two, batched over the rows of an identity matrix.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops.builder.arguments import settled
from fuseops.fused import Fused
from fuseops.gradients import batching, parameters, transforms
from fuseops.gradients.forms import copied, flattened, refuse_objects
from fuseops.gradients.parameters import Leaf, Outline
from fuseops.gradients.transforms import TraceOnly, Transformed, fused
from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node, next_time
from fuseops.passes import linearity
from fuseops.passes.differentiate import backward
from fuseops.proxies.operators import Function
from fuseops.scalar.slopes import UNIT
from fuseops.scalar.table import CAST
from fuseops.trace.inlining import inlined_as
from fuseops.trace.tracer import Tracer

Linear = Callable[[Sequence[Node | None]], list[Node | None]]
"""A linear map from some arrays to others. None stands for zeros."""


def _pullback(tracer: Tracer, leaves: list[Node], outputs: Sequence[Node | None]) -> Linear:
    """From the cotangents of the outputs to those of the leaves."""

    def pull(seeds: Sequence[Node | None]) -> list[Node | None]:
        pairs = [(node, seed) for node, seed in zip(outputs, seeds, strict=True) if node and seed]
        return backward(tracer, tracer.tape.history, leaves, pairs, is_nested=True)

    return pull


def _pushforward(tracer: Tracer, inputs: Outline, outputs: Outline) -> Linear:
    """From the tangents of the inputs to those of the outputs. The cotangents that it starts from drop out."""
    ones = [parameters.opaque(build.copy(build.constant(1, x.dtype), x.layout)) for x in outputs.arrays]
    seeds = [one if parameters.is_inexact(one.dtype) else None for one in ones]
    with transforms.taping(tracer, ones), linearity.transposing():
        cotangents = _pullback(tracer, inputs.nodes, outputs.nodes)(seeds)
    tracer.tape.end()
    return _pullback(tracer, ones, cotangents)


def _outline(tracer: Tracer, result: object) -> Outline:
    """That of a result, in which a float that is constant counts as an array."""
    form, leaves = flattened(result)
    refuse_objects(leaves, "the results of a function under a derivative")
    return Outline(form.filled(tracer, [parameters.as_array(tracer, leaf) for leaf in leaves]))


def _traced_jvp(tracer: Tracer, f: object, primals: Any, tangents: Any) -> tuple[Any, Any]:
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        given = " and ".join(map(parameters.describe, (primals, tangents)))
        raise TypeError(f"jvp takes a tuple of arguments and a tuple of their tangents, not {given}")
    args = list(primals)
    form, leaves = flattened(tangents)
    tangents = form.filled(tracer, map(copied, leaves))
    result, inputs = transforms.forward(tracer, f, args, {}, range(len(args)))
    try:
        seeds, outputs = inputs.seeds(tracer, tangents, "tangent", "argument"), _outline(tracer, result)
        if odd := [x.dtype for x in outputs.arrays if x.dtype.kind not in "biu" and not parameters.is_inexact(x.dtype)]:
            raise TypeError(f"a derivative needs results that are floats, complex numbers or integers, not {odd[0]}")
        pairs = zip(outputs.arrays, _pushforward(tracer, inputs, outputs)(seeds), strict=True)
        found = [None if leaf.dtype.kind in "biu" else leaf.holding(tracer, node) for leaf, node in pairs]
    finally:
        tracer.tape.end()
    return result, outputs.filled(tracer, found)


class _Jvp(TraceOnly):
    """What `jvp` fuses when it is called outside a trace."""

    def traced(self, tracer: Tracer, proxy: object, /, *args: object, **kwargs: object) -> Any:
        return _traced_jvp(tracer, *args, **kwargs)


_jvp = fused(_Jvp())


@inlined_as(_traced_jvp)
def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Give `f(*primals)`, and its derivative in the direction of `tangents`: the Jacobian times a vector.

    `primals` is a tuple of arguments, and `tangents` has the same form and shapes.
    """
    return _jvp(f, primals, tangents)


def _images(tracer: Tracer, linear: Linear, sources: list[Leaf], targets: list[Leaf], index: int, axis: int) -> Any:
    """For each target, what a map makes of every unit vector of one source. Those lie along the first or last axis."""
    source = sources[index]

    def image(units: Sequence[Any]) -> list[Any]:
        found = linear([units[0].proxy_node if each == index else None for each in range(len(sources))])
        return [leaf.holding(tracer, node) for leaf, node in zip(targets, found, strict=True)]

    if not source.node.shape:
        return image([source.holding(tracer, build.constant(1, source.dtype))])
    return batching.mapped(tracer, image, [(tracer.holding(_identity(source)), 0)], axis, None)


def _identity(leaf: Leaf) -> Node:
    """The unit vectors of an array, along a new first axis. A kernel reads no memory for them."""
    shape, count, dtype = leaf.node.shape, leaf.layout.size, np.dtype(np.int64)
    rows = build.view(build.iota((count,), dtype), Layout((count, *shape), (1, *[0] * len(shape))))
    whole = functools.partial(Layout.dense, (count, *shape))
    is_one = build.apply(UNIT, [rows, build.iota(shape, dtype)], np.dtype(bool), whole(1))
    return build.apply(CAST, [is_one], leaf.dtype, whole(leaf.dtype.itemsize))


def _blocks(tracer: Tracer, inputs: Outline, outputs: Outline) -> list[list[Any]]:
    """For each output, its derivative in each input. The mode is the one with fewer unit vectors."""
    ins, outs = inputs.arrays, outputs.arrays
    if sum(leaf.layout.size for leaf in ins) < sum(leaf.layout.size for leaf in outs):
        with contextlib.suppress(linearity.NotLinearError):
            push = _pushforward(tracer, inputs, outputs)
            columns = [_images(tracer, push, ins, outs, index, -1) for index in range(len(ins))]
            return [[column[index] for column in columns] for index in range(len(outs))]
    pull = _pullback(tracer, inputs.nodes, outputs.nodes)
    return [_images(tracer, pull, outs, ins, index, 0) for index in range(len(outs))]


def _shaped(block: Any, output: Leaf, given: Leaf) -> Node:
    """A block with the axes of the output and then those of the input, in C order and in a dtype that holds both."""
    shape, dtype = (*output.node.shape, *given.node.shape), _common(output.dtype, given.dtype)
    whole, layout = batching.in_c_order(build.cast(block.proxy_node, dtype)), Layout.dense(shape, dtype.itemsize)
    return batching.in_c_order(build.view(whole, layout))


def _common(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    return a if a == b else np.dtype(f"f{max(4, a.itemsize, b.itemsize)}")


def _jacobian(tracer: Tracer, function: object, argnums: object, /, *args: Any, **kwargs: Any) -> Any:
    start = next_time()
    result, inputs = transforms.forward(tracer, function, args, kwargs, transforms.positions_of(argnums, len(args)))
    try:
        for leaf in flattened(result)[1]:
            if not parameters.has_floats(leaf):
                raise TypeError(f"a Jacobian needs results that are real floats, not {parameters.describe(leaf)}")
        outputs = _outline(tracer, result)
        if not all(parameters.is_real(leaf.dtype) for leaf in (*inputs.arrays, *outputs.arrays)):
            raise TypeError("a Jacobian needs real arguments and results: split a complex one into its two parts")
        result = leaf = None  # or a break would compute them
        tracer.note_size()
        nodes = [
            _shaped(block, output, given)
            for output, blocks in zip(outputs.arrays, _blocks(tracer, inputs, outputs), strict=True)
            for block, given in zip(blocks, inputs.arrays, strict=True)
        ]
    finally:
        tracer.tape.end()
    found = (tracer.lazy(x, not x.shape) for x in batching.finished(tracer, nodes, start, [None] * len(nodes)))
    rows = [inputs.filled(tracer, [next(found) for _ in inputs.arrays]) for _ in outputs.arrays]
    return outputs.filled(tracer, [row if isinstance(argnums, Sequence) else row[0] for row in rows])


def _hessian(tracer: Tracer, function: object, argnums: object, /, *args: Any, **kwargs: Any) -> Any:
    return _jacobian(tracer, functools.partial(_jacobian, tracer, function, argnums), argnums, *args, **kwargs)


def _traced(transform: Function, tracer: Tracer, f: object, argnums: object = 0) -> Function:
    return functools.partial(transform, tracer, f, settled(tracer, argnums))


@inlined_as(functools.partial(_traced, _jacobian))
def jacobian(f: Function, argnums: int | Sequence[int] = 0) -> Fused[..., Any]:
    """Make a fused function that gives the derivative of each element of `f`'s result in each element of an argument.

    `argnums` is the position of that argument, and several positions count as one tuple. The Jacobian has the result's
    axes and then the argument's. If those are tuples, lists or dicts of arrays, each array of the result becomes a
    container of the argument's form.

    Examples
    --------
    >>> jacobian(lambda p: np.array([p[0] * p[1], p[1]]))(np.array([2.0, 5.0]))
    array([[5., 2.],
           [0., 1.]])
    """
    return fused(Transformed(_jacobian, f, transforms.numbers_of(argnums)))


@inlined_as(functools.partial(_traced, _hessian))
def hessian(f: Function, argnums: int | Sequence[int] = 0) -> Fused[..., Any]:
    """A fused function that gives the second derivatives of `f`: the Jacobian of its Jacobian."""
    return fused(Transformed(_hessian, f, transforms.numbers_of(argnums)))
