"""Chooses how each matrix product is computed, once the whole graph is known: by BLAS, by our kernel, or as a sum."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Call, Map, Node, Reduce
from fuseops.graph.primitives.primitive import Primitive
from fuseops.graph.primitives.products import ABSORBING_MATMUL, DOT, MATMUL
from fuseops.graph.traversal import in_order, rewrite
from fuseops.passes.blocking import blocked, is_copy_of_windows, keeps_up
from fuseops.rules.table import GraphBuilder
from fuseops.scalar.complex.table import IMAG, REAL
from fuseops.scalar.memory import REDO_PRODUCT
from fuseops.scalar.slopes import TIMES

MAX_PRODUCT_IN_LOOP = 16_384
"""The most multiplications in a product that a scan's step fuses. Below this, calling BLAS costs more than it gains."""

MAX_TERMS, MIN_RESULTS = 4, 256
"""A product whose many results each have so few terms, such as a rotation of points, wastes BLAS's blocking."""

CHAIN, MAX_TINY = range(6, 33), 8
"""So many products of matrices with sides up to this, as in a Kalman filter, are mostly the cost of calling BLAS."""

MIN_STACKED_TERMS = 32
"""A stack of matrices times a stack of vectors is slow as a sum, if its rows are shorter."""

MIN_TRANSPOSED = 16
"""With sides of so many, a kernel transposes a slab's matrix in a fifth of the time that packing it would take."""

THREADED_MATRIX = 64**3
"""From so many multiplications, OpenBLAS may share a product among threads."""


def lower_products(
    outputs: list[Node], in_loop: bool = False, on_gpu: bool = False, in_slab: bool = False
) -> list[Node]:
    """The outputs, with sums for the products that are better fused. `in_loop` is true for the step of a scan.

    The products `in_slab` never go to BLAS, which would start threads of its own.
    """
    nodes = in_order(outputs)
    if not (products := {node: primitive for node in nodes if (primitive := _product_of(node))}):
        return outputs
    swept = {_source(arg) for node in nodes if node.op is TIMES for arg in node.args}

    is_chain = not on_gpu and len(products) in CHAIN and all(map(_is_tiny, products))

    shuns_blas = in_slab or (not on_gpu and _can_do_without_blas(products))

    def rule(node: Node, args: list[Node]) -> Node:
        if node not in products:
            return node.with_args(args)
        absorbs = products[node] is ABSORBING_MATMUL
        if in_slab or (shuns_blas and _is_threaded_sweep(node)):
            return without_blas(node, args)
        if _is_better_fused(node, in_loop or is_chain, swept) or (absorbs and not all(arg.layout.size for arg in args)):
            return _summed(node, args, absorbs)
        if not on_gpu and (product := blocked(node, args, absorbs)):
            return product
        return _absorbing(node, args, on_gpu) if absorbs else node.with_args(args)

    return rewrite(outputs, rule)


def as_sum(node: Node, most_terms: int) -> Node | None:
    """A product of floats as a sum, if each of its elements has no more than so many terms."""
    if not (primitive := _product_of(node)) or node.dtype.char not in "fd" or not node.layout.size:
        return None
    is_short = 0 < node.args[0].shape[-1] <= most_terms
    return _summed(node, list(node.args), primitive is ABSORBING_MATMUL) if is_short else None


def _product_of(node: Node) -> Primitive | None:
    """The primitive of a node that contracts as `matmul` does."""
    primitive = node.kind.primitive if type(node.kind) is Call else None
    is_matmul = primitive in (MATMUL, ABSORBING_MATMUL) or (primitive is DOT and len(node.args[1].shape) <= 2)
    return primitive if is_matmul else None


def suits_a_slab(node: Node) -> bool:
    """Whether a node is a product that a kernel of ours does about as quickly as BLAS."""
    if not _product_of(node) or node.dtype.char not in "fd":
        return False
    if not all(x.dtype == node.dtype and x.layout.size for x in node.args):
        return False
    is_short = len(node.shape) > 2 and MAX_TERMS < node.args[0].shape[-1] < MIN_STACKED_TERMS
    return not is_short if _has_vector(node) else keeps_up(node)


def has_few_terms(product: Node) -> bool:
    """Whether a product is spelled out as maps, which fuse with what is around them."""
    return 0 < product.args[0].shape[-1] <= MAX_TERMS and product.layout.size >= MIN_RESULTS


def without_blas(node: Node, args: list[Node]) -> Node:
    """A product that `suits_a_slab`, as a sum or by the blocked kernel."""
    absorbs, is_sum = _product_of(node) is ABSORBING_MATMUL, _has_vector(node) or _is_better_fused(node, False, set())
    if is_sum:
        return _summed(node, args, absorbs)
    a, b = args
    is_transposed = b.layout.strides[-2] == b.dtype.itemsize and b.layout.is_nested(b.dtype.itemsize)
    if is_transposed and min(b.shape[-2:]) >= MIN_TRANSPOSED and not is_copy_of_windows(b.base):
        b = build.copy(b, Layout.dense(b.shape, b.dtype.itemsize))
    product = blocked(node, [a, b], absorbs, always=True)
    assert product
    return product


def _has_vector(product: Node) -> bool:
    a, b = product.args
    return min(len(a.shape), len(b.shape)) == 1 or a.shape[-2] == 1 or b.shape[-1] == 1


def _is_threaded_sweep(product: Node) -> bool:
    """Whether it is a large matrix times a vector, which takes a kernel as long as it takes BLAS's threads."""
    is_large = max(x.layout.size for x in product.args) > THREADED_MATRIX
    return is_large and suits_a_slab(product) and _has_vector(product)


def _can_do_without_blas(products: Collection[Node]) -> bool:
    """Whether there are several products, and none but such sweeps would start BLAS's threads.

    Those spin for a tenth of a second after each call, on the cores that our own threads need.
    """
    large = [x for x in products if x.layout.size * x.args[0].shape[-1] > THREADED_MATRIX]
    return len(large) > 1 and all(_is_threaded_sweep(x) or blocked(x, list(x.args), False) for x in large)


def _is_tiny(product: Node) -> bool:
    return all(0 < extent <= MAX_TINY for operand in product.args for extent in operand.shape)


def _source(node: Node) -> Node:
    """The array that an operand is a view or a cast of."""
    while node.base.is_cast:
        (node,) = node.base.args
    return node.base


def _is_better_fused(node: Node, in_loop: bool, swept: set[Node]) -> bool:
    """Whether a product is faster as a sum in a kernel. `swept` has the arrays that a gradient's kernels read.

    A product with a vector waits on memory, so it joins such a kernel if that reads the same matrix.
    """
    (a, b), results = node.args, node.layout.size
    if node.dtype.kind in "iu":  # NumPy has only a plain loop for them
        return bool(results)
    if node.dtype.kind not in "fc" or node.dtype.itemsize < 4:
        return False
    if has_few_terms(node):
        return True
    ranks = len(a.shape), len(b.shape)
    if ranks == (1, 1):  # BLAS is no faster, and would need both operands in memory
        return True
    is_small = a.layout.size * math.prod(b.shape[1:]) <= MAX_PRODUCT_IN_LOOP
    is_swept = 1 in ranks and any(_is_in_kernels(_source(x), swept) for x in (a, b) if len(x.shape) == max(ranks))
    return max(ranks) <= 2 and (is_swept or (in_loop and is_small))


def _is_in_kernels(matrix: Node, swept: set[Node]) -> bool:
    """Whether a kernel reads a matrix anyway. One has to copy a part of complex numbers before BLAS can take it."""
    return matrix in swept or matrix.op in (REAL, IMAG)


def _summed(node: Node, args: list[Node], absorbs: bool) -> Node:
    """The product as a sum. A few terms are spelled out, so that they fuse with what follows."""
    builder = GraphBuilder()
    with builder.own_work():
        a, b = map(builder.holding, args)
        if b.ndim > 1:
            a, b = (a[..., None], b[..., None, :, :]) if a.ndim > 1 else (a[:, None], b)
        terms = np.moveaxis(TIMES(a, b) if absorbs else a * b, -min(2, b.ndim), -1)
        if 1 < terms.shape[-1] <= MAX_TERMS and terms.ndim > 1:
            summed: Any = sum((terms[..., k] for k in range(terms.shape[-1])), False)  # a 0 that widens no dtype
        else:
            summed = np.add.reduce(terms, -1, node.dtype)
    total: Node = summed.proxy_node
    if total.layout.squeezed() == node.layout.squeezed() and type(total.kind) in (Map, Reduce):
        return Node(total.kind, total.args, total.dtype, node.layout)
    return build.copy(total, node.layout)


def _absorbing(node: Node, args: list[Node], on_gpu: bool) -> Node:
    """The library call for a product in which 0 absorbs NaN.

    On a GPU that is the usual product, and a kernel that redoes each NaN, so the host never waits to look for one.
    """
    a, b = (build.copy(x, Layout.dense(x.shape, x.dtype.itemsize)) if _is_broadcast(x) else x for x in args)
    if not on_gpu:
        return node.with_args([a, b])
    rows = build.addresses(build.view(a, a.layout._replace(shape=(*a.shape[:-1], 1))))
    columns = build.addresses(build.view(b, b.layout._replace(shape=(*b.shape[:-2], 1, b.shape[-1]))))
    along, down, terms = map(build.size, (a.layout.strides[-1], b.layout.strides[-2], a.shape[-1]))
    plain, _ = build.call(MATMUL, [a, b])
    return build.apply(REDO_PRODUCT, [plain, rows, along, columns, down, terms], node.dtype, node.layout)


def _is_broadcast(node: Node) -> bool:
    """Whether an operand repeats elements, which BLAS does not take."""
    return node.layout.reach < node.layout.size
