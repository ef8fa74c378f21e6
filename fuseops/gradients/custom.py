"""The user's own say in a derivative: `stop_gradient` and `custom_vjp`."""

from __future__ import annotations

import contextlib
import functools
import types
import typing
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from fuseops.builder.builder import builder_of
from fuseops.builder.refusals import NeedsValues
from fuseops.gradients import parameters, transforms
from fuseops.gradients.forms import Form, copied, flattened, refuse_objects
from fuseops.gradients.parameters import Leaf, conjugated, opaque
from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import CustomGradient, Node
from fuseops.passes import linearity
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import PROXIES, Guarded, Lazy, Selected
from fuseops.scalar.complex.table import REAL
from fuseops.trace.inlining import Inlined, call_any, inlined_as
from fuseops.trace.journal.purity import proxies_in
from fuseops.trace.tracer import Tracer

Tree = TypeVar("Tree")


def _is_differentiable(leaf: object) -> bool:
    return type(leaf) is Lazy and parameters.is_inexact(leaf.dtype)


def _stopped(tracer: Tracer, x: Any) -> Any:
    form, leaves = flattened(x, is_for_copy=True) if tracer.tape else (None, [])
    if not form or not any(map(_is_differentiable, leaves)):
        return x

    def held(leaf: Lazy) -> Lazy:
        return tracer.lazy(build.annotated(leaf.proxy_node, CustomGradient(None)), leaf.proxy_is_scalar)

    return form.filled(tracer, [held(leaf) if _is_differentiable(leaf) else leaf for leaf in leaves])


def _traced_stop(tracer: Tracer, x: Any) -> Any:
    if tracer.tape:
        refuse_objects(flattened(x)[1], "what stop_gradient takes")
    return _copied(tracer, _stopped(tracer, x))


def _copied(tracer: Tracer | None, x: Any) -> Any:
    form, leaves = flattened(x, is_for_copy=True)
    return form.filled(tracer, map(copied, leaves))


@inlined_as(_traced_stop)
def stop_gradient(x: Tree) -> Tree:
    """A copy of `x`, which every derivative takes to be constant. It is an array, a number, or a container of those."""
    return _copied(None, x)


class _Tree:
    """A tree that keeps only the place and the kind of each of its arrays."""

    def __init__(self, form: Form, leaves: list[Any]) -> None:
        self.form = form
        self.leaves = [Leaf(x.proxy_node, x.proxy_is_scalar) if type(x) is Lazy else x for x in leaves]
        self.arrays = [leaf for leaf in self.leaves if type(leaf) is Leaf]
        self.floats = [leaf for leaf in self.arrays if parameters.is_inexact(leaf.dtype)]
        self.others = [leaf for leaf in self.arrays if leaf not in self.floats]

    def filled(self, tracer: Tracer, floats: Sequence[Node], others: Sequence[Node] | None) -> Any:
        """The tree with these arrays. With no `others`, all but the floats are None."""
        rest = iter(floats), iter(others or ())

        def leaf(like: Any) -> Any:
            is_float = type(like) is Leaf and parameters.is_inexact(like.dtype)
            if is_float or (type(like) is Leaf and others is not None):
                return tracer.lazy(build.copy(next(rest[not is_float]), like.layout), like.is_scalar)
            return None if others is None else _at_home(tracer, like)

        return self.form.filled(tracer, map(leaf, self.leaves))


def _at_home(tracer: Tracer, value: Any) -> Any:
    """The value for this tracer. A pullback may be called after the trace of its forward pass has ended."""
    return tracer.wrap(value) if type(value) in PROXIES and value.proxy_owner is not tracer else value


def _joined(leaves: list[Leaf]) -> Node:
    """One array that holds them all, so that their cotangents arrive together."""
    if len(leaves) == 1:
        return leaves[0].node
    dtype = np.result_type(*(leaf.dtype for leaf in leaves))
    whole = build.empty(dtype, Layout.dense((sum(leaf.layout.size for leaf in leaves),), dtype.itemsize))
    windows = _windows(leaves, dtype.itemsize)
    return build.update(whole, [(at, build.cast(leaf.node, dtype)) for at, leaf in zip(windows, leaves, strict=True)])


def _windows(leaves: list[Leaf], itemsize: int) -> Iterator[Layout]:
    start = 0
    for leaf in leaves:
        yield Layout.dense(leaf.node.shape, itemsize)._replace(offset=start * itemsize)
        start += leaf.layout.size


def _split(whole: Node, leaves: list[Leaf]) -> list[Node]:
    """The inverse of `_joined`."""
    if len(leaves) == 1:
        return [whole]
    whole = build.copy(whole, Layout.dense(whole.shape, whole.dtype.itemsize))
    parts = (build.view(whole, window) for window in _windows(leaves, whole.dtype.itemsize))
    return [
        build.cast(build.part(REAL, part) if part.dtype.kind == "c" != leaf.dtype.kind else part, leaf.dtype)
        for part, leaf in zip(parts, leaves, strict=True)
    ]


@contextlib.contextmanager
def _as_users_work(tracer: Tracer) -> Iterator[None]:
    """Inside a pass, around the user's code, whose indices need checks and whose numbers may change."""
    outer = tracer.is_own_work, tracer.rule_depth
    tracer.is_own_work, tracer.rule_depth = False, 0
    tracer.parameters.note_variation()
    try:
        yield
    finally:
        tracer.is_own_work, tracer.rule_depth = outer


def _rule(backward: Any, given: _Tree, result: _Tree, g: Lazy, value: Lazy, _: Lazy, *operands: Lazy) -> list[Any]:
    """The cotangents of the result as it was computed, which leads to what `f` captured, and of the arguments."""
    tracer, nodes = typing.cast(Tracer, builder_of(g)), [operand.proxy_node for operand in operands]
    count, total = len(given.floats), len(given.arrays)

    def pull(cotangent: Node) -> list[Node | None]:
        args = [
            result.filled(tracer, _split(conjugated(cotangent), result.floats), None),
            result.filled(tracer, _split(value.proxy_node, result.floats), nodes[total:]),
            *given.filled(tracer, nodes[:count], nodes[count:total]),
        ]
        found = _cotangents(given.form, call_any(tracer, _at_home(tracer, backward), args))
        return [
            None if each is None else conjugated(parameters.seed(tracer, leaf, each, "custom cotangent", "argument"))
            for leaf, each in zip(given.leaves, found, strict=True)
            if type(leaf) is Leaf and leaf in given.floats
        ]

    with _as_users_work(tracer):
        linearity.require(tracer, pull, g.proxy_node)
        return [g, *pull(g.proxy_node)]


def _cotangents(form: Form, found: Any) -> Iterator[Any]:
    """What `backward` returned for each leaf of the arguments. None may stand for a whole argument."""
    if type(found) not in (tuple, list) or len(found) != len(form.parts):
        given = f"{len(found)} of them" if type(found) in (tuple, list) else parameters.describe(found)
        raise TypeError(f"backward must return a tuple of {len(form.parts)} cotangents, one per argument, not {given}")
    for part, each in zip(form.parts.values(), found, strict=True):
        yield from [None] * part.size if each is None else part.leaves_in(each, "a cotangent from backward")


def _call(tracer: Tracer, f: Any, backward: Any, /, *args: Any, **kwargs: Any) -> Any:
    _refuse_keywords(kwargs)
    args = tuple(map(copied, args))
    if not tracer.tape:
        return call_any(tracer, f, args)
    given = _Tree(*flattened(args))
    held = proxies_in([backward, *(leaf for leaf in given.leaves if type(leaf) is not Leaf)]) if tracer.step else ()
    if any(_is_of_a_step(tracer, proxy) for proxy in held):
        raise NeedsValues("the backward function of a custom_vjp captures one of its arrays")
    form, leaves = flattened(call_any(tracer, f, [_stopped(tracer, arg) for arg in args]))
    refuse_objects(leaves, "the results of a function with a custom_vjp")
    leaves = [parameters.as_array(tracer, leaf) for leaf in leaves]
    result = _Tree(form, leaves)
    if not result.floats:
        return form.filled(tracer, leaves)
    computed = _joined(result.floats)
    operands = computed, *(leaf.node for leaf in (*given.floats, *given.others, *result.others))
    whole = opaque(
        build.annotated(computed, CustomGradient(functools.partial(_rule, backward, given, result), operands))
    )
    return result.filled(tracer, _split(whole, result.floats), [leaf.node for leaf in result.others])


def _is_of_a_step(tracer: Tracer, proxy: Any) -> bool:
    """Whether a proxy may hold a stand-in, which means nothing once its round or case has been traced."""
    if type(proxy) is Guarded and proxy.proxy_parts is None:
        value = proxy.proxy_value
        return tracer.journal.stores.is_made(value.__self__ if type(value) is types.MethodType else value)
    step, storage = tracer.step, proxy.proxy_storage if type(proxy) in (Lazy, Selected) else None
    while step and storage not in step.own:
        step = step.outer
    return bool(step and storage)


def _refuse_keywords(kwargs: dict[str, Any]) -> None:
    if kwargs:
        raise TypeError(f"a function with a custom_vjp takes its arguments by position, and not as {min(kwargs)}=")


class _Custom(Inlined):
    """A function with a backward rule."""

    __wrapped__: Function

    def __init__(self, function: Function, backward: Function) -> None:
        functools.update_wrapper(self, transforms.checked(function), updated=())
        self._backward = transforms.checked(backward)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        _refuse_keywords(kwargs)
        return self.__wrapped__(*map(copied, args))

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        """As a method, it gets the instance as its first argument."""
        is_method = instance is not None and type(self.__wrapped__) is types.FunctionType
        return types.MethodType(self, instance) if is_method else self

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        backward = tracer.wrap(*tracer.journal.constant(self._backward))
        return _call(tracer, proxy.__wrapped__, backward, *args, **kwargs)


@inlined_as(lambda tracer, f, backward: functools.partial(_call, tracer, f, backward))
def custom_vjp(f: Function, backward: Function) -> Function:
    """Give `f` a derivative of your own, so that it may run any code, such as a solver from another library.

    `backward(cotangent, result, *args)` gets the gradient of the loss in `f`'s result. It returns a tuple with the
    gradient in each argument, or None for one that is zero.
    """
    return _Custom(f, backward)
