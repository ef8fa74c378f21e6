"""The arguments of each formula, at several sizes and in both precisions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.formulas import formulas, layers, losses
from bench.runner.case import LIBRARIES, Case, Draw

SIZES = {"small": 1_000, "medium": 230_400, "large": 20_000_000}
DTYPES = ("float32", "float64")


def _elementwise(size: str, dtype: str) -> list[Case]:
    n = SIZES[size]
    side = math.isqrt(n)
    return [
        Case(formulas.exp, size, dtype, lambda draw: [draw(n)], is_streaming=True),
        Case(formulas.axpby, size, dtype, lambda draw: [draw(n), draw(n)], takes_scalar=True, is_streaming=True),
        Case(formulas.gelu, size, dtype, lambda draw: [draw(n, low=-4, high=4)]),
        Case(formulas.haversine, size, dtype, lambda draw: [draw(n, low=-1, high=1) for _ in range(4)]),
        Case(formulas.polynomial, size, dtype, lambda draw: [draw(n, low=-1, high=1)], is_streaming=True),
        Case(formulas.transposed, size, dtype, lambda draw: [draw(side, side, low=0), draw(side, low=0.1, high=1)]),
        Case(formulas.outer, size, dtype, lambda draw: [draw(side), draw(side), draw(side, side)], is_streaming=True),
        Case(formulas.stencil, size, dtype, lambda draw: [draw(side + 2, side + 2)], is_streaming=True),
        Case(formulas.collatz, size, dtype.replace("float", "int"), lambda draw: [draw(n, low=1, high=1e6)]),
    ]


def _at_shapes(
    dtype: str, formula: Callable[..., Any], make: Callable[..., Any], *shapes: tuple[int, ...], **more: Any
) -> list[Case]:
    return [
        Case(formula, "x".join(map(str, s)), dtype, functools.partial(make, *s), reduces=True, **more) for s in shapes
    ]


def _matrix(rows: int, columns: int, draw: Draw) -> list[NDArray[Any]]:
    return [draw(rows, columns, low=-5, high=5)]


def _labelled(axis: int, rows: int, columns: int, draw: Draw) -> list[NDArray[Any]]:
    count, classes = (rows, columns) if axis else (columns, rows)
    return [*_matrix(rows, columns, draw), draw(count, low=0, high=classes - 0.5).astype(np.int64)]


def _reductions(dtype: str) -> list[Case]:
    cases = functools.partial(_at_shapes, dtype)

    def scaled(rows: int, columns: int, draw: Draw) -> list[NDArray[Any]]:
        return [draw(rows, columns), draw(columns), draw(columns)]

    def clustered(points: int, centroids: int, dimensions: int, draw: Draw) -> list[NDArray[Any]]:
        centres = draw(centroids, dimensions)  # points lie near them, so that rounding decides no tie
        return [np.resize(centres, (points, dimensions)) + draw(points, dimensions) / 1000, centres]

    logits = (64, 10), (65536, 10), (4096, 100), (1024, 1000), (512, 50257)
    tables = (100, 10), (100_000, 10), (1000, 300), (20_000, 1000)
    return [
        *cases(formulas.softmax, _matrix, *logits),
        *cases(formulas.softmax_axis0, _matrix, (10, 65536), (1000, 1024)),
        *cases(formulas.cross_entropy, functools.partial(_labelled, 1), *logits),
        *cases(formulas.cross_entropy_axis0, functools.partial(_labelled, 0), (10, 65536), (1000, 1024)),
        *cases(formulas.layer_norm, scaled, (16, 64), (512, 768), (16384, 1024)),
        *cases(formulas.mean_bce, lambda n, draw: [draw(n), draw(n, low=0, high=1)], *((n,) for n in SIZES.values())),
        *cases(formulas.column_sums, _matrix, *tables),
        *cases(formulas.column_variances, _matrix, *tables),
        *cases(formulas.nearest_centroid, clustered, (200, 5, 2), (100_000, 16, 3), (10_000, 100, 64)),
    ]


def _statements(size: str, dtype: str) -> list[Case]:
    n = SIZES[size]
    side = math.isqrt(n // 10 if size == "large" else n)  # a hundred steps make up for it
    makers: dict[Callable[..., Any], Callable[[Draw], list[NDArray[Any]]]] = {
        formulas.black_scholes: lambda draw: [draw(n, low=50, high=150), draw(n, low=50, high=150), draw(n, low=0.1)],
        formulas.adam: lambda draw: [draw(n), draw(n), draw(n), draw(n, low=0.1)],
        formulas.srgb: lambda draw: [draw(n, low=0, high=1) ** 2],
        formulas.jacobi: lambda draw: [draw(side, side, low=1)],
    }
    return [Case(formula, size, dtype, make) for formula, make in makers.items()]


def _gradients(dtype: str) -> list[Case]:
    cases = functools.partial(_at_shapes, dtype)

    def normed(rows: int, columns: int, draw: Draw) -> list[NDArray[Any]]:
        return [draw(rows, columns), draw(columns, low=0), draw(columns, low=0), draw(rows, columns, low=-1)]

    def sampled(rows: int, columns: int, draw: Draw) -> list[NDArray[Any]]:
        return [draw(columns), draw(columns) / 4, draw(rows, columns)]

    def features(rows: int, columns: int, draw: Draw) -> list[NDArray[Any]]:
        return [draw(columns) / 4, draw(1), draw(rows, columns), draw(rows, low=0, high=1).round()]

    def network(batch: int, inputs: int, hidden: int, draw: Draw) -> list[NDArray[Any]]:
        weights = [draw(inputs, hidden) / inputs, draw(hidden), draw(hidden, 10) / hidden, draw(10)]
        return [*weights, draw(batch, inputs), _labelled(1, batch, 10, draw)[1]]

    return [
        *cases(losses.cross_entropy_grad, functools.partial(_labelled, 1), (64, 10), (4096, 100), (512, 50257)),
        *cases(losses.layer_norm_grad, normed, (16, 64), (512, 768), (16384, 1024)),
        *cases(losses.gaussian_grad, sampled, (100, 10), (10_000, 30), (200_000, 100)),
        *cases(losses.logistic_grad, features, (100, 10), (20_000, 20), (500_000, 50)),
        *cases(losses.training_step, network, (32, 16, 32), (256, 64, 128), (2048, 256, 512)),
    ]


def _layers(dtype: str) -> list[Case]:
    random: dict[str, Any] = {"own_draws": tuple(LIBRARIES), "noise": 0.02}
    cases = functools.partial(_at_shapes, dtype)

    def images(batch: int, channels: int, side: int, draw: Draw) -> list[NDArray[Any]]:
        return [draw(batch, channels, side, side, low=0), draw(channels, channels // 2, 4, 4, low=0)]

    return [
        *cases(layers.recurrence, lambda n, draw: [draw(n, low=0)], (1_000_000,)),
        *cases(layers.moving_average, lambda *args: [abs(*_matrix(*args))], (1000, 1000), (20_000, 1000)),
        *cases(layers.gelu_dropout, lambda m, n, draw: [draw(m, n), draw(n)], (128, 768), (8192, 3072), **random),
        *cases(layers.option_price, lambda n, draw: [draw(n)], (200_000,), (10_000_000,), **random),
        *cases(layers.conv_transpose, images, (1, 16, 16), (16, 64, 32)),
    ]


OVERHEAD = Case(formulas.call_overhead, "16", "float64", lambda draw: [draw(16), draw(16)])
"""Shown in the table, and left out of the means."""
ELEMENTWISE = [*(case for size in SIZES for dtype in DTYPES for case in _elementwise(size, dtype)), OVERHEAD]
REDUCTIONS = [case for dtype in DTYPES for case in _reductions(dtype)]
STATEMENTS = [case for size in SIZES for dtype in DTYPES for case in _statements(size, dtype)]
"""These have more than one expression's worth of NumPy in them: writes, masks, loops or SciPy."""
_LOSSES = [case for dtype in DTYPES for case in _gradients(dtype)]
GRADIENTS = [case for case in _LOSSES if case.formula is not losses.training_step]
TRAINING = [case for case in _LOSSES if case.formula is losses.training_step]
_LAYERS = [case for dtype in DTYPES for case in _layers(dtype)]
SCANS = [case for case in _LAYERS if case.formula is not layers.conv_transpose]
CONVOLUTION = [case for case in _LAYERS if case.formula is layers.conv_transpose]
