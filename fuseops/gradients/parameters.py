"""Trees of parameters: tuples, lists and dicts of floats and float arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.builder import Builder
from fuseops.graph import build
from fuseops.graph.node import POINT, Alias, Node
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy
from fuseops.proxies.structures import leaves, mapped, opened
from fuseops.scalar.half import is_float, is_half
from fuseops.scalar.op import COMPLEX_DTYPES, DTYPES
from fuseops.scalar.table import OPS


class _Leaf:
    """What an outline keeps of an array."""

    def __init__(self, x: Lazy) -> None:
        self.dtype, self.is_scalar = x.dtype.newbyteorder("="), x.proxy_is_scalar
        self.layout = x.proxy_layout.compacted(x.dtype.itemsize)


def is_real(value: Any) -> bool:
    """Whether a value or a dtype is of a float type that kernels compute in."""
    dtype = np.result_type(value).newbyteorder("=")
    return is_half(dtype) or (is_float(dtype) and dtype in DTYPES)


def _is_inexact(value: Any) -> bool:
    return is_real(value) or np.result_type(value).newbyteorder("=") in COMPLEX_DTYPES


def _conjugated(node: Node) -> Node:
    """A gradient in `x + iy` is `dL/dx + i dL/dy`, which points uphill. The backward pass works on its conjugate."""
    if node.dtype.kind != "c":
        return node
    return build.apply(OPS["conjugate"], [node], node.dtype, build.result_layout((node.layout,), node.dtype.itemsize))


def describe(value: object) -> str:
    """What an error message calls a value's type."""
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__


def leaves_of(builder: Builder, argument: object, position: int) -> Any:
    """The argument, with a node of its own for each float. So the function works on copies, which cost nothing."""

    def leaf(value: object) -> Any:
        sample = trees.specimen(value)
        is_array = type(sample) is np.ndarray or isinstance(sample, float | complex | np.generic)
        if not is_array or not _is_inexact(sample):
            given = describe(sample)
            raise TypeError(f"a gradient is taken in floats and arrays of them, but argument {position} has {given}")
        value = elementwise.operand(builder, value)
        node = elementwise.node_of(builder, value, np.result_type(sample).newbyteorder("="))
        node = node if type(value) is Lazy else build.copy(node, POINT)
        return builder.lazy(build.annotated(node, Alias(is_opaque=True)), type(sample) is not np.ndarray)

    return mapped(leaf, opened(argument))


def nodes_of(tree: object) -> list[Node]:
    """The node of each array in a tree."""
    return [leaf.proxy_node for leaf in leaves(tree) if type(leaf) is Lazy]


def outline(tree: object) -> Any:
    """The form of a tree, which keeps no array alive."""
    return mapped(lambda leaf: _Leaf(leaf) if type(leaf) is Lazy else None, tree)


def cotangents(builder: Builder, form: Any, given: Any) -> list[Any]:
    """The cotangent of each array in a result's outline, or None for one of integers."""

    def pairs(form: Any, given: Any) -> Iterator[tuple[_Leaf, Any]]:
        if isinstance(form, _Leaf):
            yield form, given
        elif form is not None:
            keys = form.keys() if isinstance(form, dict) else range(len(form))
            if not isinstance(given, dict if isinstance(form, dict) else tuple | list) or len(given) != len(form):
                raise TypeError(f"the cotangent must be a {type(form).__name__} of {len(form)} items, like the result")
            for key in keys:
                yield from pairs(form[key], given[key])

    found: list[Node | None] = []
    for leaf, value in pairs(form, given):
        if leaf.dtype.kind in "biu":
            found.append(None)
            continue
        if not _is_inexact(leaf.dtype):
            raise TypeError(f"a pullback needs results that are floats, complex numbers or integers, not {leaf.dtype}")
        value = elementwise.operand(builder, value)
        if (shape := elementwise.shape_of(value)) != leaf.layout.shape:
            raise ValueError(f"a cotangent has shape {shape}, but the result has {leaf.layout.shape}")
        found.append(_conjugated(elementwise.node_of(builder, value, leaf.dtype)))
    return found


def filled(builder: Builder, form: object, gradients: list[Node | None]) -> Any:
    """A tree of that form, with new arrays in the arguments' own dtypes and memory order."""
    rest = iter(gradients)

    def leaf(like: _Leaf) -> Lazy:
        node = _conjugated(found) if (found := next(rest)) else build.constant(0, like.dtype)
        is_ready = node.base is node and node.args and node.layout == like.layout
        return builder.lazy(node if is_ready else build.copy(node, like.layout), like.is_scalar)

    return mapped(leaf, form)
