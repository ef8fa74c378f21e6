"""Attention and its backward pass, which the CPU computes without storing the scores.

All operands have the same leading axes. The queries are already scaled, and a `bias` of `-inf` hides a key. A weight of
0 absorbs even NaN, so what a hidden key holds does not matter, and a kernel may skip it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from fuseops.graph.layout import Shape
from fuseops.graph.primitives.primitive import Array, Primitive, copying
from fuseops.graph.primitives.products import chain_product
from fuseops.scalar.slopes import TIMES


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Attention(Primitive):
    """Forward, `(q, k, v, bias)` gives the result and each query's `logsumexp` of its scores, in a column.

    Backward, `(q, k, v, bias, g, logsumexp, mean)` gives the cotangents of `q`, `k` and `v`. `g` is that of the result,
    and `mean` is the weighted mean of those of a query's weights.
    """

    is_causal: bool
    is_backward: bool


def _scores(is_causal: bool, q: Array, k: Array, bias: Array) -> Array:
    scores = np.where(bias == -np.inf, -np.inf, q @ k.mT + bias)
    return np.where(np.tri(q.shape[-2], k.shape[-2], dtype=bool), scores, -np.inf) if is_causal else scores


def _exponentials(scores: Array, top: Array) -> Array:
    return np.where(scores == -np.inf, 0, np.exp(scores - top))


def attend(is_causal: bool, q: Array, k: Array, v: Array, bias: Array) -> tuple[Array, Array]:
    """The forward pass as a formula, which stores the scores. A query that sees no key gives zeros."""
    scores = _scores(is_causal, q, k, bias)
    top = scores.max(-1, keepdims=True) if scores.size else scores.sum(-1, keepdims=True)
    weights = _exponentials(scores, top)
    total = weights.sum(-1, keepdims=True)
    return chain_product(weights, v) / np.where(total == 0, 1, total), top + np.log(total)


def _slopes(is_causal: bool, *operands: Array) -> tuple[Array, Array]:
    """The weights, and the factor by which each gives its score's cotangent."""
    q, k, v, bias, g, logsumexp, mean = operands
    return _exponentials(_scores(is_causal, q, k, bias), logsumexp), chain_product(g, v.mT) - mean


def _backward(is_causal: bool, *operands: Array) -> tuple[Array, Array, Array]:
    (q, k, _, _, g, *_), (weights, slopes) = operands, _slopes(is_causal, *operands)
    of_scores = TIMES(weights, slopes)
    return chain_product(of_scores, k), chain_product(of_scores.mT, q), chain_product(weights.mT, g)


def _of_forward(is_causal: bool, index: int, gs: tuple[Array, ...], results: tuple[Array, ...], *args: Array) -> Array:
    operands = *args, gs[0], results[1], TIMES(gs[0], results[0]).sum(-1, keepdims=True) - gs[1]
    return BACKWARD[is_causal](*operands)[index] if index < 3 else TIMES(*_slopes(is_causal, *operands))


def _of_backward(is_causal: bool, index: int, gs: tuple[Array, ...], results: object, *operands: Array) -> Array:
    """Second derivatives are formulas. `a`, `b` and `c` are the cotangents of the three results."""
    (a, b, c), (q, k, v, _, g, *_), (weights, slopes) = gs, operands, _slopes(is_causal, *operands)
    first = TIMES(weights, slopes)
    of_slopes = TIMES(chain_product(a, k.mT) + chain_product(q, b.mT), weights)
    of_scores = TIMES(of_slopes, slopes) + TIMES(chain_product(g, c.mT), weights)
    cotangents: tuple[Array, ...] = (
        chain_product(of_scores, k) + chain_product(first, b),
        chain_product(of_scores.mT, q) + chain_product(first.mT, a),
        chain_product(of_slopes.mT, g),
        of_scores,
        chain_product(of_slopes, v) + chain_product(weights, c),
        -of_scores.sum(-1, keepdims=True),
        -of_slopes.sum(-1, keepdims=True),
    )
    return cotangents[index]


def _shapes(q: Shape, k: Shape, v: Shape, bias: Shape, *rest: Shape) -> tuple[Shape, ...]:
    results = (*q[:-1], v[-1]), (*q[:-1], 1)
    fits = (k, v[:-1], bias) == ((*q[:-2], k[-2], q[-1]), k[:-1], (*q[:-1], k[-2]))
    if not fits or rest not in ((), (*results, results[1])):
        raise ValueError("the operands of attention do not fit")
    return (q, k, v) if rest else results


def _only_on_cpu(*arguments: object) -> NoReturn:
    raise AssertionError("for a GPU, `nn.attention` records the formula")


def _primitive(is_causal: bool, is_backward: bool) -> Attention:
    formula, rule, operands, results = (_backward, _of_backward, 7, 3) if is_backward else (attend, _of_forward, 4, 2)
    numpy = functools.partial(np.errstate(all="ignore")(formula), is_causal)
    return Attention(
        name="attention_backward" if is_backward else "attention",
        numpy=numpy,
        shapes=_shapes,
        fails_with=None,
        cotangents=tuple(functools.partial(rule, is_causal, index) for index in range(operands)),
        batched=lambda *stacks: (BACKWARD if is_backward else FORWARD)[is_causal](*stacks),
        on_cpu=copying(numpy, results),
        on_gpu=_only_on_cpu,
        results=results,
        is_causal=is_causal,
        is_backward=is_backward,
    )


FORWARD: tuple[Attention, ...] = _primitive(False, False), _primitive(True, False)
BACKWARD: tuple[Attention, ...] = _primitive(False, True), _primitive(True, True)
"""Each by whether it is causal."""
