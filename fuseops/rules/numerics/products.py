"""Rules for the products. Each records a contraction, for which a pass later picks BLAS or a fused sum."""

from __future__ import annotations

import functools
import math
import operator
import string
from typing import Any

import numpy as np

from fuseops.builder import elementwise, library
from fuseops.builder.arguments import array, axis_argument, coerced, into_out, settled
from fuseops.builder.builder import Builder
from fuseops.builder.models import Model, model
from fuseops.builder.refusals import Unfused, real_or_complex
from fuseops.graph.primitives.primitive import Primitive
from fuseops.graph.primitives.products import DOT, MATMUL
from fuseops.proxies.proxy import Lazy
from fuseops.rules.arrays.views import arranged
from fuseops.rules.registry import rule_for
from fuseops.scalar.half import computed_in
from fuseops.scalar.value import DType


def _product(primitive: Primitive, builder: Builder, a: object, b: object, /) -> Lazy:
    builder.refuse_checked()
    operands = coerced(builder, a), coerced(builder, b)
    return library.call(builder, primitive, operands, model(primitive.numpy, *operands))


rule_for(np.matmul, np.linalg.matmul, operator.matmul, dtypes=real_or_complex, takes_out=True)(
    functools.partial(_product, MATMUL)
)


@rule_for(np.dot, np.ndarray.dot, dtypes=real_or_complex)
def _dot(builder: Builder, a: object, b: object, out: Any = None) -> Any:
    if out is not None:
        if not array(out).proxy_layout.is_contiguous(out.itemsize):
            raise Unfused("its out= is not in C order")
        return into_out(builder, out, _dot(builder, a, b))
    a, b = coerced(builder, a), coerced(builder, b)
    if not (a.ndim and b.ndim):
        if not builder.is_differentiating:  # BLAS has its own ways with zeros
            raise Unfused("an operand has no axes")
        return a * b
    return _product(DOT, builder, a, b)


@rule_for(np.linalg.multi_dot, dtypes=real_or_complex)
def _multi_dot(builder: Builder, arrays: Any) -> Any:
    """The products are bracketed so that they take the fewest multiplications."""
    first, *middle, last = (coerced(builder, each) for each in arrays)
    if not middle:
        return _dot(builder, first, last)
    factors = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    if any(each.ndim != 2 for each in factors):
        raise ValueError("a factor is no matrix")
    sides = [*(each.shape[0] for each in factors), factors[-1].shape[1]]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of a run of factors, and where to split it."""
        splits = range(start + 1, stop)
        costs = (cheapest(start, k)[0] + cheapest(k, stop)[0] + sides[start] * sides[k] * sides[stop] for k in splits)
        return min(zip(costs, splits, strict=True), key=operator.itemgetter(0), default=(0, start))

    def product(start: int, stop: int) -> Any:
        split = cheapest(start, stop)[1]
        return factors[start] if split == start else _dot(builder, product(start, split), product(split, stop))

    return product(0, len(factors))[0 if first.ndim == 1 else slice(None), 0 if last.ndim == 1 else slice(None)]


@rule_for(np.vdot, dtypes=real_or_complex)
def _vdot(builder: Builder, a: object, b: object, /) -> Any:
    first, second = coerced(builder, a).ravel(), coerced(builder, b).ravel()
    return (_vecdot if first.dtype.kind == "c" else _dot)(builder, first, second)


@rule_for(np.vecdot, np.linalg.vecdot, dtypes=real_or_complex)
def _vecdot(builder: Builder, a: object, b: object, /, *, axis: object = -1) -> Any:
    a, b = (
        np.moveaxis(x, axis_argument(builder, axis, x.ndim), -1) for x in (coerced(builder, a), coerced(builder, b))
    )
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("the vectors have different lengths")
    return _sum_of_products([_conjugated(a), b], -1, np.vecdot.resolve_dtypes((a.dtype, b.dtype, None))[-1])


def _conjugated(x: Any) -> Any:
    return x.conj() if x.dtype.kind == "c" else x


@rule_for(np.matvec, dtypes=real_or_complex)
def _matvec(builder: Builder, a: object, x: object, /) -> Any:
    shaped = model(np.matvec, a := coerced(builder, a), x := coerced(builder, x))
    return _laid_out(builder, a @ x if x.ndim == 1 else _vecdot(builder, _conjugated(a), x[..., None, :]), shaped)


@rule_for(np.vecmat, dtypes=real_or_complex)
def _vecmat(builder: Builder, x: object, a: object, /) -> Any:
    shaped = model(np.vecmat, x := coerced(builder, x), a := coerced(builder, a))
    return _laid_out(builder, _conjugated(x) @ a if x.ndim == 1 else _vecdot(builder, x[..., None, :], a.mT), shaped)


def _sum_of_products(factors: list[Any], axes: Any, dtype: DType) -> Any:
    """NumPy multiplies halves in float32 here, so a product that a half cannot hold does not overflow."""
    wide = computed_in(dtype)
    product = functools.reduce(operator.mul, (x.astype(wide, copy=False) for x in factors))
    return np.add.reduce(product, axes, wide).astype(dtype, copy=False)


@rule_for(np.inner, dtypes=real_or_complex)
def _inner(builder: Builder, a: object, b: object, /) -> Any:
    b = coerced(builder, b)
    return _dot(builder, a, b.mT if b.ndim > 1 else b)


@rule_for(np.kron, dtypes=real_or_complex)
def _kron(builder: Builder, a: object, b: object) -> Any:
    a, b = coerced(builder, a), coerced(builder, b)
    if not a.ndim or a.ndim != b.ndim:
        raise Unfused("it is fused only for operands with the same number of axes")
    blocks = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * a.ndim]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def _labels(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """A letter for each axis of the operands and of the result. NumPy has accepted the subscripts."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(hidden)]
    once = sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return terms, wanted.replace("...", spare) if arrow else spare + "".join(once)


@rule_for(np.einsum, dtypes=real_or_complex, takes_out=True)
def _einsum(builder: Builder, subscripts: object, /, *arrays: object, optimize: object = False) -> Any:
    """A product of matrices goes to `matmul`. Any other is a map and a sum, which fuse."""
    operands, optimize = [coerced(builder, each) for each in arrays], settled(builder, optimize)
    if type(subscripts) is not str:
        raise Unfused("only subscripts in a string are fused")
    if len(operands) > 2 and optimize:
        raise Unfused("its optimize= argument is fused only for one or two operands")
    shaped = model(functools.partial(np.einsum, subscripts, optimize=optimize), *operands)
    terms, wanted = _labels(subscripts, [x.ndim for x in operands])
    is_view = len(terms) == 1 and set(terms[0]) == set(wanted)
    if is_view and (len(terms[0]) > len(wanted) or not wanted) and not builder.is_differentiating:
        raise Unfused("a diagonal that can be written to is not fused")
    for index, term in enumerate(terms):
        while label := next((c for c in term if term.count(c) > 1), None):
            one, two = term.index(label), term.rindex(label)
            operands[index] = np.diagonal(operands[index], 0, one, two)
            terms[index] = term = term[:one] + term[one + 1 : two] + term[two + 1 :] + label
    if is_view:
        return arranged(operands[0], terms[0], wanted)
    if optimize and len(operands) == 2:
        operands, terms = _summed_apart(operands, terms, wanted)
    operands = [x.astype(shaped.dtype, copy=False) for x in operands]
    extents = [dict(zip(term, x.shape, strict=True)) for term, x in zip(terms, operands, strict=True)]
    first, last = terms[0], terms[-1]
    summed = "".join(dict.fromkeys(label for label in "".join(terms) if label not in wanted))
    rows, columns = ("".join(c for c in wanted if c not in other) for other in (last, first))
    is_product = len(terms) == 2 and rows and columns and summed
    if is_product and all(extents[0].get(c, -1) == extents[1].get(c) for c in summed):
        batch = "".join(label for label in wanted if label not in rows + columns)
        product = _matrices(operands[0], first, batch, rows, summed) @ _matrices(
            operands[1], last, batch, summed, columns
        )
        sizes = [*(extents[0][c] for c in rows), *(extents[1][c] for c in columns)]
        result = arranged(product.reshape(*product.shape[:-2], *sizes), batch + rows + columns, wanted)
    else:
        factors = [arranged(x, term, wanted + summed) for x, term in zip(operands, terms, strict=True)]
        result = _sum_of_products(factors, tuple(range(len(wanted), len(wanted + summed))), shaped.dtype)
    return _laid_out(builder, result, shaped)


def _summed_apart(operands: list[Any], terms: list[str], wanted: str) -> tuple[list[Any], list[str]]:
    """Two operands and their labels, after the sums that each can take alone, as NumPy does when it optimises.

    An axis of length 1 that is broadcast against the other operand goes too, which may leave a matrix product.
    """
    extents = [dict(zip(term, x.shape, strict=True)) for term, x in zip(terms, operands, strict=True)]
    smaller, labels = [], []
    for x, own, other in zip(operands, extents, extents[::-1], strict=True):
        gone = [c for c, n in own.items() if n != other.get(c) and (c not in wanted or (n == 1 and c in other))]
        if gone and operands[0].dtype != operands[1].dtype:  # versions of NumPy differ in the dtype of such a sum
            raise Unfused("its optimize= argument is fused with these subscripts only for operands of one dtype")
        axes = tuple(axis for axis, label in enumerate(own) if label in gone)
        smaller.append(np.add.reduce(x, axes, x.dtype.type) if gone else x)
        labels.append("".join(label for label in own if label not in gone))
    return smaller, labels


def _laid_out(builder: Builder, result: Any, shaped: Model) -> Any:
    if result.proxy_layout.squeezed() == shaped.layout().squeezed() and result.proxy_is_scalar == shaped.is_scalar:
        return result
    return elementwise.copy(builder, result, shaped.dtype, shaped.order, shaped.is_scalar)


def _matrices(x: object, own: str, batch: str, rows: str, columns: str) -> Any:
    x = arranged(x, own, batch + rows + columns)
    middle = len(batch) + len(rows)
    return x.reshape(*x.shape[: len(batch)], math.prod(x.shape[len(batch) : middle]), math.prod(x.shape[middle:]))
