"""Trees of parameters, and of the cotangents and tangents that go with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, supported
from fuseops.gradients import forms
from fuseops.gradients.forms import flattened
from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import POINT, Alias, Node
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy
from fuseops.scalar.half import is_float, is_half
from fuseops.scalar.op import COMPLEX_DTYPES, DTYPES
from fuseops.scalar.table import OPS
from fuseops.scalar.value import DType
from fuseops.trace import deferred
from fuseops.trace.tracer import Tracer


def is_real(value: Any) -> bool:
    """Whether a value or a dtype is of a float type that kernels compute in."""
    dtype = np.result_type(value).newbyteorder("=")
    return is_half(dtype) or (is_float(dtype) and dtype in DTYPES)


def is_inexact(value: Any) -> bool:
    """The same, or of a complex type."""
    return is_real(value) or np.result_type(value).newbyteorder("=") in COMPLEX_DTYPES


def has_floats(value: object) -> bool:
    """Whether a value is a float, a complex number or an array of either."""
    sample = trees.specimen(value)
    return (type(sample) is np.ndarray or isinstance(sample, float | complex | np.generic)) and is_inexact(sample)


def conjugated(node: Node) -> Node:
    """A gradient in `x + iy` is `dL/dx + i dL/dy`, which points uphill. The backward pass works on its conjugate."""
    if node.dtype.kind != "c":
        return node
    return build.apply(OPS["conjugate"], [node], node.dtype, build.result_layout((node.layout,), node.dtype.itemsize))


def describe(value: object) -> str:
    """What an error message calls a value's type."""
    sample = trees.sample(value)
    return f"{sample.dtype}{list(sample.shape)}" if isinstance(sample, np.ndarray) else type(sample).__name__


def node_of(builder: Builder, value: object) -> Node:
    """The node of an array or a number, in its own dtype. It raises Unfused for anything else."""
    if (scalar := deferred.scalar_of(value)) is not None:
        return build.cast(scalar.proxy_node, supported(np.result_type(scalar.proxy_sample().item())))
    value = elementwise.operand(builder, value)
    node = elementwise.node_of(builder, value, supported(np.result_type(trees.specimen(value))))
    return node if type(value) is Lazy else build.copy(node, POINT)


def opaque(node: Node) -> Node:
    """The same value as a node of its own, through which no rewrite looks."""
    return build.annotated(node, Alias(is_opaque=True))


def as_array(builder: Builder, value: Any) -> Any:
    """A float of any kind as a Lazy. Anything else stays as it is."""
    if type(value) is Lazy or not has_floats(value):
        return value
    return builder.lazy(node_of(builder, value), type(trees.specimen(value)) is not np.ndarray)


def leaves_of(tracer: Tracer, argument: object, position: int) -> Any:
    """The argument, with a node of its own for each float. So the function works on copies, which cost nothing."""

    def leaf(value: object) -> Lazy:
        if not has_floats(value):
            given = describe(value)
            raise TypeError(f"a gradient is taken in floats and arrays of them, but argument {position} has {given}")
        return tracer.lazy(opaque(node_of(tracer, value)), type(trees.specimen(value)) is not np.ndarray)

    form, leaves = flattened(argument, is_for_copy=True)
    return form.filled(tracer, map(leaf, leaves))


class Leaf(NamedTuple):
    """What an outline keeps of an array."""

    node: Node
    is_scalar: bool

    @property
    def dtype(self) -> DType:
        return self.node.dtype.newbyteorder("=")

    @property
    def layout(self) -> Layout:
        return self.node.layout.compacted(self.dtype.itemsize)

    def holding(self, builder: Builder, node: Node | None) -> Lazy:
        """A new array like this one, in its memory order too, with a node's values or else with zeros."""
        node = node or build.constant(0, self.dtype)
        is_ready = node.base is node and node.args and node.layout == self.layout
        return builder.lazy(node if is_ready else build.copy(node, self.layout), self.is_scalar)


class Outline:
    """A tree's form and the nodes of its arrays. It keeps no storage alive, so no flush computes anything for it."""

    def __init__(self, tree: object) -> None:
        self.form, leaves = flattened(tree)
        self._leaves = [Leaf(x.proxy_node, x.proxy_is_scalar) if type(x) is Lazy else None for x in leaves]
        self._objects = [forms.kind_of(x) if forms.is_object(x) else None for x in leaves]
        self.arrays = [leaf for leaf in self._leaves if leaf]
        self.nodes = [leaf.node for leaf in self.arrays]

    def filled(self, tracer: Tracer, values: Sequence[Any]) -> Any:
        """A tree of this form with a value for each array, and None for any other leaf."""
        rest = iter(values)
        return self.form.filled(tracer, [next(rest) if leaf else None for leaf in self._leaves])

    def seeds(self, builder: Builder, given: object, name: str, owner: str) -> list[Node | None]:
        """The node that a tree of cotangents or tangents has for each array, or None for one of integers."""
        values = list(self.form.leaves_in(given, f"the {name}, like the {owner},"))
        for kind, value in zip(self._objects, values, strict=True):
            if kind and value is not None:
                raise TypeError(f"a {kind.__name__} takes no {name}, since it is no array and no tree of arrays")
        pairs = zip(self._leaves, values, strict=True)
        return [None if x.dtype.kind in "biu" else seed(builder, x, value, name, owner) for x, value in pairs if x]


def seed(builder: Builder, leaf: Leaf, value: Any, name: str, owner: str) -> Node:
    """The node of a cotangent or a tangent, which `name` says, in the dtype of the array that it goes with."""
    if not is_inexact(leaf.dtype):
        raise TypeError(f"a derivative needs results that are floats, complex numbers or integers, not {leaf.dtype}")
    try:
        node = elementwise.node_of(builder, elementwise.operand(builder, value), leaf.dtype)
    except Unfused:
        raise TypeError(f"a {name} is {describe(value)}, but the {owner} has {leaf.dtype}") from None
    if node.shape != leaf.node.shape:
        raise ValueError(f"a {name} has shape {node.shape}, but the {owner} has {leaf.node.shape}")
    return node
